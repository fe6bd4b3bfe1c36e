"""Settles the kind, and leaves out rows without a value and all but the latest rating of a pair.

The rules are the same for ratings that are read here and for those that a cluster reads.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastrec.data.csr import Csr, deleted
from fastrec.data.kinds import Tally
from fastrec.data.ratings import Kind, RatingSet
from fastrec.errors import DataError, counted, warn
from fastrec.io.columns import Columns
from fastrec.io.roles import Heading, Reading
from fastrec.kernels.layout import FloatVector, Integers


def without_missing(columns: Columns) -> Columns:
    """Without the rows that have no rating, or the ids that only they use. Consumes `columns`."""
    triples = columns.triples
    if not len(rows := np.flatnonzero(np.isnan(triples[2]))):
        return columns
    for at in range(3):  # one at a time, so that only one is ever held twice
        triples[at] = deleted(triples[at], rows)
    ids = columns.ids[0].pruned(triples[0]), columns.ids[1].pruned(triples[1])
    times = None if columns.times is None else deleted(columns.times, rows)
    return replace(columns, ids=ids, times=times, missing=len(rows))


def settled_kind(named: Kind | None, tally: Tally | None, reading: Reading, source: str) -> Kind:
    """The kind that was `named`, else that of the values. Without a `tally` they are ratings."""
    kind = named or ("events" if tally and tally.are_counts() else "ratings")
    if kind == "ratings" and not reading.kind and tally and tally.has_stray_minus_one():
        raise DataError(
            f"{source}: -1 is the only negative rating, and may mean not rated; leave those rows "
            "out with --missing -1 (missing=-1), or keep them with --kind ratings (kind=)"
        )
    return kind


def described(heading: Heading, kind: Kind) -> dict[str, Any]:
    """The fields of a `RatingSet` that say how it was read, with the values named for `kind`."""
    names = {"weight": "rating"} if kind == "ratings" else {"rating": "weight"}
    columns, example = (
        {names.get(role, role): text for role, text in each.items()}
        for each in (heading.columns, heading.example)
    )
    return {"kind": kind, "columns": columns, "ignored": heading.ignored, "example": example}


def superseded(by_user: Csr, order: Integers, timestamps: FloatVector | None) -> Integers:
    """The entries whose pair has a later rating; among equals in time, the last is the latest."""
    repeats = by_user.repeats()
    if timestamps is None or not len(repeats):
        return repeats
    entries = np.union1d(repeats, repeats + 1)
    is_earlier = np.isin(entries, repeats)
    pairs: Integers = np.cumsum(~is_earlier) - ~is_earlier
    times = np.nan_to_num(timestamps[order[entries]], nan=-np.inf)
    return np.sort(entries[np.lexsort((times, pairs))][is_earlier])


def report_left_out(ratings: RatingSet, source: str, time_problem: DataError | None) -> None:
    """Warn of the rows that were left out, or fail if unreadable times were to choose them."""
    if time_problem and ratings.duplicates:
        raise time_problem
    if ratings.guests:
        warn(f"{source}: left out {counted(ratings.guests, 'row')} with no user or no item")
    if ratings.missing:
        noun = "rating" if ratings.kind == "ratings" else "weight"
        warn(f"{source}: left out {counted(ratings.missing, 'row')} with no {noun}")
    if ratings.duplicates:
        repeats = counted(ratings.duplicates, "earlier rating")
        warn(f"{source}: left out {repeats} of a repeated user and item")
