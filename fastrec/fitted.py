"""All that a fitted model knows. A model file holds exactly this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fastrec.data.csr import Csr
from fastrec.data.ids import Vocabulary
from fastrec.data.ratings import Ratings
from fastrec.data.scale import Scale
from fastrec.kernels.layout import Array


@dataclass(frozen=True, eq=False)
class Known:
    """What the training rows say, whatever the model."""

    users: Vocabulary
    items: Vocabulary
    history: Csr  # each user's ratings
    item_counts: Array
    scale: Scale
    titles: Mapping[str, str]

    @classmethod
    def of(cls, ratings: Ratings) -> Self:
        history, titles = ratings.by_user, ratings.titles
        if titles:
            spelled = map(str, ratings.items.labels.tolist())
            titles = {item: titles[item] for item in spelled if item in titles}
        scale = Scale.of(history.values)
        return cls(ratings.users, ratings.items, history, history.column_counts(), scale, titles)

    def standardised(self) -> Csr:
        return self.history.with_values(self.scale.standardise(self.history.values))

    def bias_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"user_biases": (len(self.users),), "item_biases": (len(self.items),)}

    def standard_biases(self, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
        return arrays["user_biases"] / self.scale.spread, arrays["item_biases"] / self.scale.spread


@dataclass(frozen=True, eq=False)
class Fitted:
    model: str
    given: dict[str, Any]  # the settings as the user gave them
    settings: dict[str, Any]  # the settings as they were used
    known: Known
    arrays: dict[str, Array]
    losses: list[float] = field(default_factory=list)
    validation_rmses: list[float] = field(default_factory=list)
    best_epoch: int = 0
