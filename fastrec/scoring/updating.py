"""Takes new ratings into a fitted model, in time that depends on the users who gave them."""

from dataclasses import replace

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ratings import Ratings
from fastrec.fitted import Updates
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.scoring.codes import Ids
from fastrec.scoring.history import EMPTY, Change, Row, matrix_of, merged
from fastrec.scoring.predictor import Predictor


def _rows(own: Array, others: Array, values: Array) -> dict[int, Row]:
    order = np.lexsort((others, own))
    codes, starts = np.unique(own[order], return_index=True)
    parts = zip(
        np.split(others[order], starts[1:]), np.split(values[order], starts[1:]), strict=True
    )
    return dict(zip(codes.tolist(), parts, strict=False))


def _grown(before: Predictor, users: Array, items: Array) -> Predictor:
    """With these ids. It shares the history and, while they have room, the vectors."""
    known = before.known
    grown = known.users.extended(users), known.items.extended(items)
    counts = np.pad(known.item_counts, (0, len(grown[1]) - len(known.items)))
    known = replace(known, users=grown[0], items=grown[1], item_counts=counts)
    return before.succeeded_by(known)


def updated(before: Predictor, ratings: Ratings) -> Predictor:
    """Users move first, and then the items that `fit` did not see. No other vector changes."""
    after = _grown(before, ratings.users.labels, ratings.items.labels)
    users, items = ratings.codes_in(*after.known.vocabularies)
    is_late = items >= len(after.fitted.items)
    changes: tuple[list[Change], list[Change]] = [], []
    for user, row in _rows(users, items, ratings.values).items():
        old = after.history.row(user)
        new = after.history.changed[user] = merged(old, row)
        after.known.item_counts[new[0]] += 1
        after.known.item_counts[old[0]] -= 1
        changes[0].append((user, old, new))
    for item, row in _rows(items[is_late], users[is_late], ratings.values[is_late]).items():
        after.raters[item] = merged(after.raters.get(item, EMPTY), row)
        changes[1].append((item, EMPTY, after.raters[item]))
    with cpu.blas.one_blas_thread:
        for side in (0, 1):
            after.form.move(side, changes[side])
    return after


def snapshot(predictor: Predictor) -> Updates | None:
    """What `updated` has changed, for the model file."""
    if not predictor.history.changed:
        return None
    known, fitted, form = predictor.known, predictor.fitted, predictor.form
    codes = np.array(sorted(predictor.history.changed), np.int32)
    history = matrix_of([predictor.history.row(code) for code in codes.tolist()], len(known.items))
    late = np.arange(len(fitted.items), len(known.items))
    vectors = form.vectors(0, Ids(codes)), form.vectors(1, Ids(late))
    return Updates(known.users, known.items, codes, history, *vectors)


def restored(before: Predictor, updates: Updates) -> Predictor:
    """The inverse of `snapshot`. Raises ValueError if the parts do not fit together."""
    known, fitted, codes = before.known, before.fitted, updates.user_codes
    history: Csr = updates.history
    counts = history.column_counts()
    counts[: len(fitted.items)] += known.item_counts - before.history.rows(codes).column_counts()
    known = replace(known, users=updates.users, items=updates.items, item_counts=counts)
    after = before.succeeded_by(known)
    users, late = codes[history.entry_rows()], history.indices >= len(fitted.items)
    after.history.changed.update(_rows(users, history.indices, history.values))
    after.raters.update(_rows(history.indices[late], users[late], history.values[late]))
    after.form.assign(0, codes, updates.user_vectors)
    after.form.assign(1, np.arange(len(fitted.items), len(known.items)), updates.item_vectors)
    return after
