"""EASE (Steck 2019)."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import thread_count
from fastrec.errors import SettingError
from fastrec.kernels import cpu
from fastrec.kernels.layout import (
    FloatMatrix,
    Indices,
    aligned_zeros,
    catalogue_width,
    padded,
)
from fastrec.models.item_item.base import ItemItem
from fastrec.models.item_item.ease_scorers import DenseScorer, UserSystemScorer, user_weights
from fastrec.models.state import Current, FittedState
from fastrec.serving.scorer import Scorer
from fastrec.settings import POSITIVE, Search, Settings, chosen, one_of, setting
from fastrec.storage.fitted import Fitted, Parts, Shapes, Sparse, checked
from fastrec.storage.tensors import Tensors
from fastrec.training.objectives import sum_of_squares

_LEAST_DIAGONAL = 1e-4  # of reg P; float32 leaves few digits of a smaller one


def _weights(state: FittedState) -> FloatMatrix:
    """`weights_` of a model that has not stored them."""
    scorer = state.predictor.scorer
    assert isinstance(scorer, UserSystemScorer)
    return scorer.weights


class EASE(ItemItem):
    """Each item's score is a weighted sum of the user's other items, solved in closed form.

        s_u = t_u B        L = ‖T - T B‖² + reg ‖B‖², with diag B = 0
        B = I - P / diag P        P = (TᵀT + reg I)⁻¹ = (I - Tᵀ (T Tᵀ + reg I)⁻¹ T) / reg

    T holds the preferences, and 0 where there is no rating. The first form of P takes 8 bytes for
    each pair of items, and the second for each pair of a user and an item. `GraphFilter` needs
    neither. A user without ratings gets the items' popularity.

    Parameters
    ----------
    reg : float, optional
        The L2 penalty. By default it is 0.55 ‖T‖.
    system : {"items", "users"}, optional
        Which form to solve. Both give the same scores. By default the one with fewer ids.
    recency, popularity_weight, split, objective
        As in `ItemItem`, which also has the settings of every `Model`. `popularity_weight` is 0
        by default if `reg` is given.

    Attributes
    ----------
    weights_ : array
        B, with rows and columns as in `item_ids_`. With the users' system, it is made on first use.
    """

    name = "ease"
    search_space: ClassVar[dict[str, Search]] = {"reg": Search.around(30)}

    reg: float | None = setting(None, POSITIVE, "The weight of the L2 penalty.")
    system: str | None = setting(None, one_of("items", "users"), "Solve among items, or users.")

    weights_ = Current(_weights)

    def _defaults(self, data: TrainingData) -> Settings:
        reg = 0.55 * sum_of_squares(data.preferences()) ** 0.5
        system = "users" if len(data.users) < len(data.items) else "items"
        return super()._defaults(data) | {"reg": float(f"{reg:.3g}"), "system": system}

    @property
    def _side(self) -> Side:
        return Side.USER if self.system == "users" else Side.ITEM

    def seconds(self, data: TrainingData) -> float:
        size, counts = data.history.shape[self._side], data.counts(self._side.other)
        return 7e-12 * size**3 + 1e-8 * size**2 + 3e-10 * float(np.sum(counts**2))

    def memory(self, data: TrainingData) -> float:
        size = data.history.shape[self._side]
        return 4 * size * (size * (2 - self._side) + len(data.items)) + 20 * data.local_ratings

    def _lighter(self) -> list[str]:
        return ["use graph-filter, which is made for large catalogues"]

    def _learn(self, data: TrainingData) -> Parts:
        preferences = data.ratings().converted(data.scale.preferences)
        by_item, reg, threads = (
            preferences.transposed(),
            chosen(self.reg),
            thread_count(self.threads),
        )
        sides = (by_item, preferences) if self._side == Side.USER else (preferences, by_item)
        inverse = _lower_gram(*sides, threads)
        inverse[np.diag_indices_from(inverse)] += reg
        too_small = SettingError(f"reg={reg:g} is too small to solve for; raise it")
        if not cpu.blas.invert(threads, inverse):
            raise too_small
        if self._side == Side.USER:
            links = user_weights(by_item, inverse, cpu.device.Cpu(threads))
            own = np.bincount(
                rows := by_item.entry_rows(),
                by_item.values * links[rows, by_item.indices],
                len(data.items),
            )
            if own.max() > 1 - _LEAST_DIAGONAL:
                raise too_small
            diagonal = (1 - own) / reg
            squares = np.sum(
                (own - own**2 - reg * np.einsum("ij,ij->i", links, links)) / (1 - own) ** 2
            )
            learned = {
                "inverse": inverse,
                "by_item": by_item,
                "own_weights": own.astype(np.float32),
            }
        else:
            diagonal = inverse.diagonal().astype(np.float64)
            inverse /= -diagonal.astype(np.float32)
            np.fill_diagonal(inverse, 0)
            squares = np.einsum("ij,ij->i", inverse, inverse).sum(dtype=np.float64)
            learned = {"weights": inverse}
        # An item's penalised error is 1 / P_jj - reg.
        error = np.sum(1 / diagonal - reg) - reg * squares
        return learned | {"loss": float(error) / preferences.entries}

    def _shapes(self, data: TrainingData) -> Shapes:
        users, items = data.history.shape
        if self._side == Side.ITEM:
            return {"weights": (items, items)}
        return {
            "inverse": (users, users),
            "by_item": Sparse((items, users)),
            "own_weights": (items,),
        }

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        weighting, count = self._weighting, len(data.items)
        if self._side == Side.USER:
            return UserSystemScorer(data, weighting, **learned)
        weights = aligned_zeros((count + 1, catalogue_width(count)), np.float32)
        weights[:-1, :count] = learned["weights"]
        weights[-1, :count] = weighting.shares(data)
        return DenseScorer(data, weighting, weights)

    def _mapped_scorer(self, data: TrainingData, learned: Parts, laid_out: Tensors) -> Scorer:
        users, items = data.history.shape
        if self._side == Side.ITEM:
            weights = checked(laid_out, "weights", (items + 1, catalogue_width(items)))
            return DenseScorer(data, self._weighting, weights)
        scorer = UserSystemScorer(data, self._weighting, **learned)
        scorer.to_users[cpu.device.Cpu] = checked(laid_out, "to_users", (items, padded(users)))
        return scorer

    def _without_users(
        self, learned: Parts, data: TrainingData, rest: TrainingData, gone: Indices
    ) -> Parts:
        """The users' system holds their ratings, so it is solved again."""
        if self._side == Side.ITEM:
            return learned
        return {name: part for name, part in self._learn(rest).items() if name != "loss"}

    def _without_ratings(self) -> Fitted:
        if (fitted := self.fitted).settings["system"] == "items":
            return fitted
        settings, learned = fitted.settings | {"system": "items"}, {"weights": self.weights_}
        return replace(fitted, settings=settings, learned=learned, laid_out={})


def suits_ease(users: int, items: int) -> bool:
    """Whether to try it unasked: it is solved in seconds, and its scorer takes under 2 GB."""
    return min(users, items) <= 12_000 and min(users, items) * items < 4e8


def _lower_gram(matrix: Csr, transposed: Csr, threads: int) -> FloatMatrix:
    gram = np.zeros((matrix.columns,) * 2, np.float32)
    work = 4 * int(np.sum(matrix.row_counts() ** 2))
    operands = matrix.pattern, matrix.values, transposed.pattern, transposed.values, gram
    cpu.sparse.add_lower_gram(threads, work, *operands)
    return gram
