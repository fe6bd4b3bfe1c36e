"""What a re-ranker learns from: its candidates for some users, and which of them came next."""

from collections.abc import Iterator

import numpy as np

from fastrec.data.csr import find_keys, pair_keys
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatMatrix, Indices, catalogue_width
from fastrec.models.ensemble.network import Examples
from fastrec.models.ensemble.reranker_scorer import as_inputs
from fastrec.models.ensemble.signals import Signals
from fastrec.serving.codes import Ids
from fastrec.serving.query import Query
from fastrec.serving.scorer import BLOCK_CELLS
from fastrec.training.validation import Trial

_LISTING_WORK = 1e11  # multiply-adds that the candidates of one trial may take
_FEWEST_LISTED, _SCALED_USERS = 2000, 200


def _blocks(
    signals: Signals, users: Indices, include_seen: bool, device: Device
) -> Iterator[tuple[int, Query, Indices, Indices]]:
    """Each block's first place in `users`, its query, and its candidates."""
    items = signals.members.items
    offsets = np.where(np.arange(catalogue_width(items)) < items, 0, -np.inf).astype(np.float32)
    size = min(max(BLOCK_CELLS // items, 16), 256)
    for first in range(0, len(users), size):
        query = Query(Ids(users[first : first + size]), signals.likes.history)
        query.include_seen, query.highest_offset = include_seen, 0.0
        yield first, query, *signals.candidates(query, device.put(offsets[None]), 1, device)


def usual_scaling(signals: Signals, device: Device) -> FloatMatrix:
    """Each signal's unit and centre, from the candidates of a sample of the users."""
    count = signals.likes.history.fitted.shape[0]
    users = np.arange(0, count, count // _SCALED_USERS + 1, dtype=np.int32)
    values = np.hstack(
        [signals.at(*block[1:], device) for block in _blocks(signals, users, True, device)]
    )
    units = np.abs(values).sum(axis=1) / np.count_nonzero(values, axis=1).clip(1)
    scaling = np.array([np.where(units > 1e-20, units, 1), 0 * units], np.float32)
    scaling[1] = as_inputs(values, scaling).mean(axis=0)[: len(units)]
    return scaling


def examples_of(
    signals: Signals, trial: Trial, scaling: FloatMatrix, most: int, device: Device
) -> Iterator[Examples]:
    """Of up to about `most` users, from `signals` that know only the trial's training rows."""
    liked = trial.rows.liked(trial.data)
    codes, count = trial.rows.users.codes[liked.users], signals.members.items
    work = sum(count * min(each.width(count), 256) for each in signals.members.scorers)
    known = np.random.default_rng(0).permutation(np.flatnonzero(codes >= 0))
    known = known[: max(int(_LISTING_WORK / work), _FEWEST_LISTED)]
    wanted = np.sort(pair_keys(liked.rows, liked.items))
    for first, query, rows, items in _blocks(
        signals, codes[known], trial.rows.include_seen, device
    ):
        is_relevant = find_keys(wanted, pair_keys(known[first + rows], items))[1]
        has_one = np.bincount(rows[is_relevant], minlength=len(query)) > 0
        if (kept := has_one[rows]).any():
            inputs = as_inputs(signals.at(query, rows[kept], items[kept], device), scaling)
            yield Examples(
                np.bincount(rows, minlength=len(query))[has_one], inputs, is_relevant[kept]
            )
        if (most := most - int(has_one.sum())) <= 0:
            return
