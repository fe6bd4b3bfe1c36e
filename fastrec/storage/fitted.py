"""What a model stores. A model file holds exactly this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastrec.data.csr import Csr
from fastrec.data.ids import Vocabulary
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, FloatVector, Indices
from fastrec.settings import Settings
from fastrec.storage.tensors import Tensors

# By name: arrays, `Csr` matrices or fitted models. The model's `_shapes` says which is which.
Parts = Mapping[str, Any]


@dataclass(frozen=True)
class Dense:
    """Declares a learned array.

    Parameters
    ----------
    shape : tuple of int or None
        None stands for any size. A bare tuple in place of `Dense` declares float32.
    dtype : dtype
        Any type of integer or float. Floats must be finite.

    Examples
    --------
    >>> fastrec.Dense((None, 2), np.int32).holds(np.zeros((5, 2), np.int32))
    True
    """

    shape: tuple[int | None, ...]
    dtype: DTypeLike = np.float32

    def holds(self, part: object) -> bool:
        """Whether `part` is as declared."""
        return (
            isinstance(part, np.ndarray)
            and (part.dtype, part.ndim) == (self.dtype, len(self.shape))
            and all(want in (None, got) for want, got in zip(self.shape, part.shape, strict=True))
            # The extremes show any NaN or infinity, and need no array of flags.
            and bool(np.isfinite([part.min(initial=0), part.max(initial=0)]).all())
        )


@dataclass(frozen=True)
class Sparse:
    """Declares a learned `Csr` of float32, with any number of entries.

    Parameters
    ----------
    shape : pair of int
    """

    shape: tuple[int, int]

    def holds(self, part: object) -> bool:
        """Whether `part` is as declared."""
        return isinstance(part, Csr) and part.shape == self.shape and part.is_well_formed()


Shapes = Mapping[str, tuple[int | None, ...] | Dense | Sparse | type]  # a class declares a model


def sizes_of(declared: tuple[int | None, ...] | Dense | Sparse | type) -> tuple[int | None, ...]:
    """The declared shape; a model has none."""
    return declared if isinstance(declared, tuple) else getattr(declared, "shape", ())


def checked(arrays: Tensors, name: str, shape: tuple[int | None, ...]) -> FloatMatrix:
    """One of a file's laid-out arrays, once it is clear that a kernel can walk it."""
    if not Dense(shape).holds(arrays.get(name)):
        raise ValueError("its scoring arrays do not fit the model")
    return arrays[name]


def misfits(learned: Mapping[str, object], shapes: Shapes) -> list[str]:
    """The names under which `learned` is not as declared."""

    def is_declared(name: str) -> bool:
        if isinstance(shape := shapes[name], type):
            return isinstance(learned[name], shape)
        return (Dense(shape) if isinstance(shape, tuple) else shape).holds(learned[name])

    shared = learned.keys() & shapes.keys()
    return sorted((learned.keys() ^ shapes.keys()) | {n for n in shared if not is_declared(n)})


class ReportRow(TypedDict):
    """An ensemble's verdict on one member: its error, its weight, and why."""

    model: str
    settings: Settings
    validation_error: float | None
    weight: float
    reason: str


@dataclass(frozen=True, eq=False)
class Updates:
    """What `update` has changed since the fit."""

    users: Vocabulary  # the fitted ids, and then the new ones
    items: Vocabulary
    user_codes: Indices  # of the users who gave ratings
    history: Csr  # all ratings of those users
    times: FloatVector  # of those ratings; NaN for an undated one
    vectors: tuple[FloatMatrix, FloatMatrix]  # of those users, and of the new items


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted model as plain data."""

    model: str
    given: Settings  # as the user gave them
    settings: Settings  # as they were used
    data: TrainingData
    learned: Parts
    losses: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    best_epoch: int = 0
    updates: Updates | None = None
    report: tuple[ReportRow, ...] = ()
    laid_out: Tensors = field(default_factory=dict)  # of a large model, as its scorer holds them

    @property
    def fitted(self) -> "Fitted":
        """Like `Model.fitted`. While a file is being read, a member is a `Fitted`, not a model."""
        return self

    @property
    def members(self) -> dict[str, "Fitted"]:
        return members_of(self.learned)

    @property
    def arrays(self) -> dict[str, NDArray[np.number] | Csr]:
        """Its own, and each member's under the member's name, as `member0_weights`."""
        members = self.members
        arrays = {name: part for name, part in self.learned.items() if name not in members}
        for prefix, member in members.items():
            arrays |= {f"{prefix}_{name}": array for name, array in member.arrays.items()}
        return arrays


def members_of(learned: Parts) -> dict[str, Fitted]:
    """The parts that are models."""
    parts = learned.items()
    return {name: part.fitted for name, part in parts if not isinstance(part, np.ndarray | Csr)}
