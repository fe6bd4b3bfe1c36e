"""Each user's ratings: those that `fit` saw, under those that `update` has changed since."""

from dataclasses import dataclass, field

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.shards import Matrix
from fastrec.kernels.layout import Array

Row = tuple[Array, Array]  # rising codes, and their values
Change = tuple[int, Row, Row]  # an id's code, and its ratings before and after
EMPTY: Row = np.empty(0, np.int32), np.empty(0, np.float32)


def merged(old: Row, new: Row) -> Row:
    """Where both have a code, the new value holds."""
    codes, first = np.unique(np.concatenate([new[0], old[0]]), return_index=True)
    return codes, np.concatenate([new[1], old[1]])[first]


def matrix_of(rows: list[Row], columns: int) -> Csr:
    indptr = np.cumsum([0, *(len(codes) for codes, _ in rows)], dtype=np.int64)
    codes, values = map(np.concatenate, zip(EMPTY, *rows, strict=True))
    return Csr(indptr, codes, values, columns)


@dataclass(frozen=True, eq=False)
class History:
    fitted: Matrix
    changed: dict[int, Row] = field(default_factory=dict)

    def row(self, user: int) -> Row:
        if user in self.changed:
            return self.changed[user]
        if not 0 <= user < self.fitted.shape[0]:
            return EMPTY
        if not isinstance(self.fitted, Csr):
            own = self.fitted.row_range(user, user + 1)
            return own.indices, own.values
        part = slice(*self.fitted.indptr[user : user + 2])
        return self.fitted.indices[part], self.fitted.values[part]

    def rows(self, users: Array) -> Csr:
        """A row for each code, which is empty for an unknown one."""
        fitted, first, last = self.fitted, int(users[0]), int(users[-1])
        if self.changed and not self.changed.keys().isdisjoint(users.tolist()):
            return matrix_of(list(map(self.row, users.tolist())), fitted.columns)
        if 0 <= first <= last < fitted.shape[0] and (
            len(users) == 1 or (np.diff(users) == 1).all()
        ):
            return fitted.row_range(first, last + 1)
        return fitted.rows_or_empty(np.where(users < fitted.shape[0], users, -1))
