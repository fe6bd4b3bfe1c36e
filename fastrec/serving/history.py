"""Each user's ratings: those that `fit` saw, under those that `update` has changed since."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.data.times import Times
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatVector, Indices, Integers, Pattern
from fastrec.serving.overlay import Overlay

Row = tuple[Indices, FloatVector]  # rising codes, and their values
EMPTY: Row = np.empty(0, np.int32), np.empty(0, np.float32)


def merged(old: Row, new: Row) -> Row:
    """Where both have a code, the new value holds."""
    codes, first = np.unique(np.concatenate([new[0], old[0]]), return_index=True)
    return codes, np.concatenate([new[1], old[1]])[first]


def matrix_of(rows: Sequence[Row], columns: int) -> Csr:
    indptr = np.cumsum([0, *(len(codes) for codes, _ in rows)], dtype=np.int64)
    codes, values = map(np.concatenate, zip(EMPTY, *rows, strict=True))
    return Csr(indptr, codes, values, columns)


@dataclass(frozen=True, eq=False)
class History:
    fitted: Matrix
    fitted_times: Times | None = None
    now: float = -np.inf  # the latest time of any rating; -inf if none has one
    changed: Overlay[Row] = field(default_factory=Overlay)
    changed_times: Overlay[FloatVector] = field(default_factory=Overlay)

    @classmethod
    def of(cls, data: TrainingData) -> Self:
        return cls(data.history, data.times, data.times.latest if data.times else -np.inf)

    @cached_property
    def changed_rows(self) -> tuple[Indices, Csr]:
        """The rising codes of the users whom `update` has changed, and a row for each."""
        rows = dict(sorted(self.changed.items()))
        return np.array([*rows], np.int32), matrix_of([*rows.values()], self.fitted.columns)

    def row(self, user: int) -> Row:
        return (
            self.changed[user] if self.changed and user in self.changed else self.fitted_row(user)
        )

    def fitted_row(self, user: int) -> Row:
        return self.fitted.row(user) if 0 <= user < len(self.fitted.indptr) - 1 else EMPTY

    def times(self, user: int) -> FloatVector:
        """Of each rating of `row(user)`, or NaN."""
        if user in self.changed_times:
            return self.changed_times[user]
        values = self.fitted_times.values if self.fitted_times else None
        if values is None or user in self.changed or not 0 <= user < self.fitted.shape[0]:
            return np.full(len(self.row(user)[0]), np.nan)
        return values[slice(*self.fitted.indptr[user : user + 2])].astype(np.float64)

    def times_of(self, users: Integers) -> FloatVector:
        """Of each rating of `rows(users)`, or NaN."""
        times, fitted = self.fitted_times.values if self.fitted_times else None, self.fitted.local
        if len(users) == 1 or times is None or not fitted or self.changed.among(users):
            return np.concatenate([*map(self.times, users.tolist())])
        entries = fitted.entries_of(np.where(users < fitted.shape[0], users, -1))[1]
        return times[entries].astype(np.float64)

    def rows(self, users: Integers) -> Csr:
        """A row for each code, which is empty for an unknown one."""
        if len(users) == 1:  # one user's list takes only microseconds in all
            items, values = self.row(users.item())
            return Csr(np.array((0, len(items)), np.int64), items, values, self.fitted.columns)
        if not (found := self.changed.among(users)):
            return self._fitted_rows(users)
        places, rows, which = found
        kept, order = users.copy(), np.arange(len(users))
        kept[places], order[places] = -1, len(users) + which
        both = self._fitted_rows(kept), matrix_of(rows, self.fitted.columns)
        return Csr.stacked(both).rows_or_empty(order)

    def pattern(self, user: int) -> Pattern:
        """Of `rows([user])`, in half the time."""
        items = self.row(user)[0]
        return Pattern(np.array((0, len(items)), np.int64), items)

    def _fitted_rows(self, users: Integers) -> Csr:
        fitted, first, last = self.fitted, int(users[0]), int(users[-1])
        if 0 <= first <= last < fitted.shape[0] and (np.diff(users) == 1).all():
            return fitted.row_range(first, last + 1)
        return fitted.rows_or_empty(np.where(users < fitted.shape[0], users, -1))
