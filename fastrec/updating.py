"""Takes new ratings into a fitted model, in time that depends on the users who gave them."""

from dataclasses import replace

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ratings import Ratings
from fastrec.fitted import Updates
from fastrec.history import EMPTY, Row, matrix_of, merged
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.predictor import Predictor
from fastrec.scoring import Scorer


def _rows(own: Array, others: Array, values: Array) -> dict[int, Row]:
    order = np.lexsort((others, own))
    codes, starts = np.unique(own[order], return_index=True)
    parts = zip(
        np.split(others[order], starts[1:]), np.split(values[order], starts[1:]), strict=True
    )
    return dict(zip(codes.tolist(), parts, strict=False))


def _grown(before: Predictor, users: Array, items: Array) -> Predictor:
    """With these ids. It shares the history and, while they have room, the vectors."""
    known, scorer = before.known, before.scorer
    grown = known.users.extended(users), known.items.extended(items)
    counts = np.pad(known.item_counts, (0, len(grown[1]) - len(known.items)))
    known = replace(known, users=grown[0], items=grown[1], item_counts=counts)
    return before.succeeded_by(known, scorer.with_room(*map(len, grown)))


def _move(predictor: Predictor, side: int, code: int, old: Row, new: Row) -> None:
    """A fitted vector moves by the difference that the new ratings make, and keeps the rest."""
    scorer = predictor.scorer
    if isinstance(scorer, Scorer):
        matrix = scorer.matrix(side)
        start = matrix[code] - predictor.fold_in(side, old) if len(old[0]) else 0
        matrix[code] = start + predictor.fold_in(side, new)
        if side:
            scorer.forget_items()


def updated(before: Predictor, ratings: Ratings) -> Predictor:
    """Users move first, and then the items that `fit` did not see. No other vector changes."""
    after = _grown(before, ratings.users.labels, ratings.items.labels)
    users, items = ratings.codes_in(*after.known.vocabularies)
    is_late = items >= len(after.fitted.items)
    with cpu.blas.one_blas_thread:
        for user, row in _rows(users, items, ratings.values).items():
            old = after.history.row(user)
            new = merged(old, row)
            _move(after, 0, user, old, new)
            after.known.item_counts[new[0]] += 1
            after.known.item_counts[old[0]] -= 1
            after.history.changed[user] = new
        for item, row in _rows(items[is_late], users[is_late], ratings.values[is_late]).items():
            after.raters[item] = merged(after.raters.get(item, EMPTY), row)
            _move(after, 1, item, EMPTY, after.raters[item])
    return after


def snapshot(predictor: Predictor) -> Updates | None:
    """What `updated` has changed, for the model file."""
    if not predictor.history.changed:
        return None
    known, fitted, scorer = predictor.known, predictor.fitted, predictor.scorer
    codes = np.array(sorted(predictor.history.changed), np.int32)
    history = matrix_of([predictor.history.row(code) for code in codes.tolist()], len(known.items))
    vectors = (
        np.zeros((len(codes), 0), np.float32),
        np.zeros((len(known.items) - len(fitted.items), 0), np.float32),
    )
    if isinstance(scorer, Scorer):
        vectors = scorer.users[codes], scorer.items[len(fitted.items) : len(known.items)]
    return Updates(known.users, known.items, codes, history, *vectors)


def restored(before: Predictor, updates: Updates) -> Predictor:
    """The inverse of `snapshot`. Raises ValueError if the parts do not fit together."""
    known, fitted, codes = before.known, before.fitted, updates.user_codes
    history: Csr = updates.history
    counts = history.column_counts()
    counts[: len(fitted.items)] += known.item_counts - before.history.rows(codes).column_counts()
    known = replace(known, users=updates.users, items=updates.items, item_counts=counts)
    after = before.succeeded_by(known, before.scorer.with_room(len(known.users), len(known.items)))
    users, late = codes[history.entry_rows()], history.indices >= len(fitted.items)
    after.history.changed.update(_rows(users, history.indices, history.values))
    after.raters.update(_rows(history.indices[late], users[late], history.values[late]))
    if isinstance(after.scorer, Scorer):
        after.scorer.users[codes] = updates.user_vectors
        after.scorer.items[len(fitted.items) : len(known.items)] = updates.item_vectors
    return after
