"""Reads ratings on the workers, agrees on their ids, and deals them out by user."""

import hashlib
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.cluster.tasks import KEEP_INPUT, Workers
from fastrec.data.csr import Csr, offsets
from fastrec.data.ids import Vocabulary
from fastrec.data.ratings import Ratings, RatingSet, superseded
from fastrec.data.times import Times
from fastrec.errors import ClusterError, DataError, SettingError
from fastrec.io.columns import Columns, read_columns
from fastrec.io.convert import as_ratings, report_left_out, table_of
from fastrec.io.files import read_parts
from fastrec.io.roles import ROLES, ColumnSelector, plain_name, role_named
from fastrec.io.table import Table
from fastrec.kernels import cpu
from fastrec.kernels.layout import Array
from fastrec.lazy import is_instance

MOST_HELD_OUT = 20_000_000
_FAN_IN = 8


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ClusterRatings(RatingSet):
    by_user: ClusterShards

    def split(
        self, test: float = 0.1, seed: int = 0, *, by: str = "random"
    ) -> tuple[Self, Ratings]:
        if by != "random":
            raise SettingError("a cluster holds out random rows only; give --test a file")
        return self.hold_out(test, seed)

    def hold_out(self, share: float, seed: int) -> tuple[Self, Ratings]:
        """The held-out rows come here. Every user and item keeps a rating for training."""
        matrix, size = self.by_user, int(share * len(self))
        if size > MOST_HELD_OUT:
            raise SettingError(
                f"a cluster holds out at most {MOST_HELD_OUT:,} rows; lower the share"
            )
        entries = np.sort(np.random.default_rng(seed).choice(len(self), size, False, shuffle=False))
        users = np.searchsorted(matrix.indptr, entries, "right") - 1
        (items, values), can_go = matrix.at(entries), np.ones(size, bool)
        for codes, counts in ((users, matrix.row_counts()), (items, matrix.column_counts())):
            can_go &= (np.bincount(codes, minlength=len(counts)) < counts)[codes]
        if not can_go.any():
            raise SettingError(f"this split of {self} leaves one side empty")
        rows = self.users.labels[users[can_go]], self.items.labels[items[can_go]], values[can_go]
        latest = self.kept_times and Times(None, self.kept_times.latest)
        training = replace(self, by_user=matrix.without(entries[can_go]), kept_times=latest)
        return training, as_ratings(rows).amended(rated=self.rated)


class _IdCounts(NamedTuple):
    """What the driver needs to know of some pieces."""

    users: Array
    user_counts: Array
    items: Array
    ratings: dict[str | None, str]  # each column that ratings came from, and a source that has it
    missing: int
    time_problem: DataError | None
    digests: list[bytes]
    latest: float  # of the times, or -inf


class _Piece(NamedTuple):
    columns: Columns
    missing: int
    digest: bytes


def _read_piece(read: Callable[..., Columns], source: Any) -> _Piece | DataError:
    """An error is returned: what it means depends on whether the piece has been read before."""
    try:
        columns, missing = _without_blanks(read(source))
    except DataError as error:
        return error
    digest = hashlib.sha256(repr((columns.rating, missing)).encode())
    times = [columns.times] if isinstance(columns.times, np.ndarray) else []
    for array in (*(ids.labels for ids in columns.ids), *columns.triples, *times):
        is_text = array.dtype == object
        digest.update(
            repr(array.tolist()).encode() if is_text else np.ascontiguousarray(array).data
        )
    return _Piece(columns, missing, digest.digest())


def _without_blanks(columns: Columns) -> tuple[Columns, int]:
    """Without the rows that have no rating, and their count."""
    if not (blank := np.isnan(columns.triples[2])).any():
        return columns, 0
    users, items, values = (each[~blank] for each in columns.triples)
    used = [np.unique(codes, return_inverse=True) for codes in (users, items)]
    left, right = (
        Vocabulary(ids.labels[own]) for ids, (own, _) in zip(columns.ids, used, strict=True)
    )
    times = columns.times[~blank] if isinstance(columns.times, np.ndarray) else columns.times
    triples = [used[0][1], used[1][1], values]
    return Columns(columns.source, (left, right), triples, times, columns.rating), int(blank.sum())


def _with_key(parts: Iterator[Table], key: ColumnSelector) -> Iterator[Table]:
    """One file of a folder of JSON Lines may lack the chosen key: its cells are blank there."""
    for table in parts:
        yield table
    names = list(table.names or [])
    is_name = isinstance(key, str) and key != "none" and not key.isdecimal()
    if table.may_widen and is_name and plain_name(str(key)) not in map(plain_name, names):
        empty = [pa.chunked_array([], pa.string())] * (len(names) + 1)
        yield replace(table, columns=empty, names=[*names, str(key)])


def _from_file(options: dict[str, Any], is_alone: bool, path: Path) -> Columns:
    choices = {role: options.get(role) for role in ROLES}
    others = {
        name: options[name] for name in options.keys() - {*ROLES, "date_format", "drop_zeros"}
    }
    parts = read_parts(path, choices, **others)
    parts = parts if is_alone else _with_key(parts, choices["rating"])
    columns = read_columns(parts, choices, options.get("date_format"), None)
    if columns.rating and choices["rating"]:  # by number, it may have another name in each file
        columns = replace(columns, rating=str(choices["rating"]))
    if options.get("drop_zeros"):
        columns.triples[2][columns.triples[2] == 0] = np.nan
    return columns


def _from_frame(frame: Any) -> Columns:
    return read_columns([table_of(frame)], {}, None, None)


def _count(piece: _Piece | DataError) -> _IdCounts:
    if isinstance(piece, DataError):
        raise piece
    columns, missing, digest = piece
    (users, items), codes = columns.ids, columns.triples[0]
    problem = columns.times if isinstance(columns.times, DataError) else None
    name = "rating" if role_named(columns.rating or "") == "rating" else columns.rating
    ratings = {name: columns.source} if len(codes) else {}
    counts = np.bincount(codes, minlength=len(users))
    times = columns.times if isinstance(columns.times, np.ndarray) else np.empty(0)
    latest = float(np.fmax.reduce(times, initial=-np.inf))
    return _IdCounts(
        users.labels, counts, items.labels, ratings, missing, problem, [digest], latest
    )


def _united(labels: list[Array]) -> tuple[Vocabulary, Array]:
    labels = [each for each in labels if len(each)] or labels
    if len({each.dtype for each in labels}) > 1:  # as in one file: numbers only if all are
        labels = [
            each if each.dtype == object else each.astype(str).astype(object) for each in labels
        ]
    return Vocabulary.encode(np.concatenate(labels))


def _merged(*parts: _IdCounts) -> _IdCounts:
    (users, codes), (items, _) = (
        _united([p.users for p in parts]),
        _united([p.items for p in parts]),
    )
    counts = np.bincount(codes, np.concatenate([part.user_counts for part in parts]), len(users))
    return _IdCounts(
        users.labels,
        counts.astype(np.int64),
        items.labels,
        {name: source for part in parts for name, source in part.ratings.items()},
        sum(part.missing for part in parts),
        next((part.time_problem for part in parts if part.time_problem), None),
        [digest for part in parts for digest in part.digests],
        max(part.latest for part in parts),
    )


def _by_shard(
    piece: _Piece | DataError, name: str, digest: bytes, labels: list[Array], firsts: Array
) -> list[list[Array]]:
    """For each shard: its users, counted from its first, and their items, ratings and times."""
    # Dask reads a piece again if its worker is lost, and ids that were not counted have no code.
    if isinstance(piece, DataError) or piece.digest != digest:
        detail = f" ({piece})" if isinstance(piece, DataError) else ""
        raise ClusterError(f"{name} has changed since it was first read{detail}; {KEEP_INPUT}")
    columns = piece.columns
    users, items = (
        cpu.grouping.take(1, Vocabulary(everyone).lookup(ids.labels), codes)
        for everyone, ids, codes in zip(labels, columns.ids, columns.triples, strict=False)
    )
    owners = np.repeat(np.arange(len(firsts) - 1, dtype=np.int32), np.diff(firsts))
    starts, order = cpu.grouping.group(1, cpu.grouping.take(1, owners, users), len(firsts) - 1)
    times = [columns.times] if isinstance(columns.times, np.ndarray) else []
    return [
        [users[rows] - int(first), *(each[rows] for each in (items, columns.triples[2], *times))]
        for first, rows in zip(firsts, np.split(order, starts[1:-1]), strict=False)
    ]


def _shard(shape: tuple[int, int], threads: int, *shares: list[Array]) -> Csr:
    times = None
    if any(len(share) > 3 for share in shares):
        times = np.concatenate(
            [(share[3:] or [np.full(len(share[0]), np.nan)])[0] for share in shares]
        )
    triples = [np.concatenate([share[at] for share in shares]) for at in range(3)]
    matrix, order = Csr.sorted(triples, shape, threads)
    return matrix.without(earlier) if len(earlier := superseded(matrix, order, times)) else matrix


def _assembled(workers: Workers, pieces: dict[str, Any], source: str) -> ClusterRatings:
    submit = workers.submit
    counted = [submit(_count, piece) for piece in pieces.values()]
    while len(counted) > 1:
        groups = (counted[at : at + _FAN_IN] for at in range(0, len(counted), _FAN_IN))
        counted = [submit(_merged, *group) for group in groups]
    found: _IdCounts = workers.gather(counted[0])
    if not found.ratings:
        raise DataError(f"there are no ratings in {source}")
    if len(found.ratings) > 1:
        listed = " but ".join(
            f"{f'column {name!r}' if name else 'no column'} in {where}"
            for name, where in found.ratings.items()
        )
        raise DataError(
            f"the parts of {source} differ: the rating is {listed}; "
            "name it with --rating-column, or call it 'rating' in every part"
        )
    firsts = even_cuts(found.user_counts, len(workers.addresses))
    labels = workers.share([found.users, found.items])  # a count made again could differ
    routed = [
        submit(_by_shard, piece, name, digest, labels, firsts)
        for (name, piece), digest in zip(pieces.items(), found.digests, strict=True)
    ]
    parts = [
        submit(
            _shard,
            (int(stop - first), len(found.items)),
            workers.threads,
            *(submit(operator.getitem, shares, number) for shares in routed),
            near=number,
        )
        for number, (first, stop) in enumerate(itertools.pairwise(firsts))
    ]
    del routed, counted, labels  # so that the workers can let them go
    pieces.clear()
    counts = np.concatenate(workers.gather([submit(Csr.row_counts, part) for part in parts]))
    ratings = ClusterRatings(
        users=Vocabulary(found.users),
        items=Vocabulary(found.items),
        by_user=ClusterShards(offsets(counts), len(found.items), firsts, workers, parts),
        rated=None not in found.ratings,
        kept_times=Times(None, found.latest) if found.latest > -np.inf else None,
        missing=found.missing,
        duplicates=int(found.user_counts.sum() - counts.sum()),
    )
    if found.time_problem and ratings.duplicates:
        raise found.time_problem
    report_left_out(ratings, source)
    return ratings


def read_on_cluster(client: Any, path: str | Path, **options: Any) -> ClusterRatings:
    """A file, or all files in a folder, in the order of their names. Workers open the same path."""
    root = Path(path).expanduser().absolute()
    paths = [root]
    if root.is_dir():
        # Spark and Dask leave such files as _SUCCESS and .crc beside the data.
        found = (each for each in sorted(root.rglob("*")) if each.is_file())
        paths = [p for p in found if not any(n[0] in "._" for n in p.relative_to(root).parts)]
    if not paths:
        raise DataError(f"there are no files in {path}")
    workers, read = Workers.of(client), partial(_from_file, options, len(paths) == 1)
    pieces = {
        str(each): workers.submit(_read_piece, read, each, near=at) for at, each in enumerate(paths)
    }
    return _assembled(workers, pieces, str(path))


def wants_cluster(client: Any, data: Any) -> bool:
    if client is None and _is_dask_frame(data):
        raise SettingError("a Dask DataFrame needs client=, or else call its compute() first")
    return client is not None or isinstance(data, ClusterRatings)


def _is_dask_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def on_cluster(client: Any, data: Any) -> ClusterRatings:
    """From a Dask DataFrame, a path, or anything that is in memory here."""
    if isinstance(data, ClusterRatings):
        return data
    if isinstance(data, str | Path):
        return read_on_cluster(client, data)
    workers = Workers.of(client)
    if _is_dask_frame(data):
        pieces = {
            f"partition {at} of the Dask DataFrame": workers.submit(_read_piece, _from_frame, each)
            for at, each in enumerate(client.compute(data.to_delayed()))
        }
        return _assembled(workers, pieces, "the Dask DataFrame")
    ratings = as_ratings(data)
    matrix = ratings.by_user
    firsts = even_cuts(matrix.row_counts(), len(workers.addresses))
    runs = enumerate(itertools.pairwise(firsts))
    parts = [workers.share(matrix.row_range(*ends), number) for number, ends in runs]
    fields: dict[str, Any] = {
        name: getattr(ratings, name) for name in RatingSet.__dataclass_fields__
    }
    shards = ClusterShards(matrix.indptr, matrix.columns, firsts, workers, parts)
    fields |= {"by_user": shards, "kept_times": ratings.entry_times()}
    return ClusterRatings(**fields)
