"""A fitted model's state, and the attributes that show it."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, overload

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import NotFittedError
from fastrec.serving.described import with_described
from fastrec.serving.predictor import Predictor
from fastrec.serving.updates import snapshot
from fastrec.storage.fitted import Fitted

# Held to replace a model's state. A fork waits for it, so that the child finds no lock taken.
changing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=changing.acquire, after_in_parent=changing.release, after_in_child=changing.release
    )


class Learned[Value]:
    """Declares an attribute that `fit` sets, as in `user_factors_ = Learned[FloatMatrix]()`."""

    @overload
    def __get__(self, model: None, owner: type) -> Self: ...

    @overload
    def __get__(self, model: object, owner: type) -> Value: ...

    def __get__(self, model: object, owner: type) -> Self | Value:
        if model is None:
            return self
        raise NotFittedError(f"no fit has given this {owner.__name__} that attribute")


class Current[Value](Learned[Value]):
    """An attribute that is read from the model's state when it is asked for."""

    def __init__(self, read: Callable[["FittedState"], Value]) -> None:
        self._read = read

    @overload
    def __get__(self, model: None, owner: type) -> Self: ...

    @overload
    def __get__(self, model: object, owner: type) -> Value: ...

    def __get__(self, model: object, owner: type) -> Self | Value:
        if model is None or "_state" not in vars(model):
            return super().__get__(model, owner)
        return _read_only(self._read(vars(model)["_state"]))


@dataclass(frozen=True, eq=False)
class FittedState:
    """A fitted model at one moment. An update makes another."""

    fitted: Fitted
    make_predictor: Callable[
        [TrainingData], Predictor
    ]  # called on first use, since it copies the arrays
    updated: Predictor | None = None

    @cached_property
    def predictor(self) -> Predictor:
        return self.updated or with_described(self.make_predictor(self.fitted.data))

    @property
    def data(self) -> TrainingData:
        """With the ids and the counts of now."""
        may_have_grown = self.updated or self.fitted.data.features[Side.ITEM]
        return self.predictor.data if may_have_grown else self.fitted.data

    @cached_property
    def attributes(self) -> dict[str, object]:
        """By their public names, which end in an underscore."""
        fitted, data = self.fitted, (self.updated or self.fitted).data
        values = {
            **fitted.arrays,
            "mean": data.scale.mean,
            "spread": data.scale.spread,
            "scale": (data.scale.low, data.scale.high),
            "titles": data.titles,
            "settings": dict(fitted.settings),
            "loss_history": list(fitted.losses),
            "validation_history": list(fitted.validation_errors),
            "best_epoch": fitted.best_epoch,
            **({"report": list(fitted.report)} if fitted.report else {}),
        }
        return {f"{name}_": _read_only(value) for name, value in values.items()}

    def snapshot(self) -> Fitted:
        if not (now := self.updated):
            return self.fitted
        data = replace(self.fitted.data, features=now.data.features, titles=now.data.titles)
        return replace(self.fitted, data=data, updates=snapshot(now))


def _read_only[Value](value: Value) -> Value:
    """Scoring may work on a copy, which writing to a learned array would not change."""
    if isinstance(value, Csr):
        return replace(value, indices=_read_only(value.indices), values=_read_only(value.values))
    if isinstance(value, np.ndarray):
        (value := value.view()).flags.writeable = False
    return value
