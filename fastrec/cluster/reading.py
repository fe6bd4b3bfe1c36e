"""Has the workers read ratings, agree on their ids, and shard them by user."""

import itertools
import operator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrec.cluster import pieces
from fastrec.cluster.ratings import ClusterRatings
from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.cluster.tasks import Workers
from fastrec.data.csr import Csr, offsets
from fastrec.data.ids import Vocabulary
from fastrec.data.inputs import Client, ClusterSource, PathLike
from fastrec.data.times import Times
from fastrec.errors import DataError, SettingError
from fastrec.io.cleaning import described, report_left_out, settled_kind
from fastrec.io.convert import as_ratings, counts_as_ratings
from fastrec.io.files import FormatOptions
from fastrec.io.roles import Reading, has_plain_counts
from fastrec.lazy import is_instance

if TYPE_CHECKING:
    from distributed import Future

    _Pieces = dict[str, Future[pieces.Piece | DataError]]

_FAN_IN = 8  # how many counts one task merges


def _assembled(
    workers: Workers,
    futures: "_Pieces",
    source: str,
    reading: Reading,
    counts_are_ratings: bool = False,
) -> ClusterRatings:
    """`futures` has each piece by its name. It is emptied, so that the workers can free them."""
    submit = workers.submit
    counted = [submit(pieces.count, reading, piece) for piece in futures.values()]
    while len(counted) > 1:
        groups = (counted[at : at + _FAN_IN] for at in range(0, len(counted), _FAN_IN))
        counted = [submit(pieces.merge, *group) for group in groups]
    found: pieces.IdCounts = workers.gather(counted[0])
    if not found.values:
        raise DataError(f"there are no ratings in {source}")
    if len(found.values) > 1:
        listed = " but ".join(
            f"{f'column {name!r}' if name else 'no column'} in {where}"
            for (name, _), where in found.values.items()
        )
        raise DataError(
            f"the parts of {source} differ: the rating is {listed}; "
            "name it with --rating-column, or call it 'rating' in every part"
        )
    [(name, named)] = found.values
    kind = settled_kind(named, found.tally, reading, source)
    if counts_are_ratings and has_plain_counts(described(found.heading, kind)["columns"]):
        kind = "ratings"
    firsts = even_cuts(found.user_counts, len(workers.addresses))
    labels = workers.share([found.users, found.items])  # fixed here, as a recount could differ
    routed = [
        submit(pieces.by_shard, piece, place, digest, labels, firsts)
        for (place, piece), digest in zip(futures.items(), found.digests, strict=True)
    ]
    parts = [
        submit(
            pieces.shard,
            (int(stop - first), len(found.items)),
            workers.threads,
            kind,
            *(submit(operator.getitem, shares, number) for shares in routed),
            near=number,
        )
        for number, (first, stop) in enumerate(itertools.pairwise(firsts))
    ]
    del routed, counted, labels
    futures.clear()
    counts = np.concatenate(workers.gather([submit(Csr.row_counts, part) for part in parts]))
    ratings = ClusterRatings(
        users=Vocabulary(found.users),
        items=Vocabulary(found.items),
        by_user=ClusterShards(offsets(counts), len(found.items), firsts, workers, parts),
        titles=found.titles,
        rated=name is not None or reading.event_weights is not None,
        guests=found.guests,
        kept_times=Times(None, found.latest) if found.latest > -np.inf else None,
        missing=found.missing,
        duplicates=int(found.user_counts.sum() - counts.sum()) if kind == "ratings" else 0,
        **described(found.heading, kind),
    )
    report_left_out(ratings, source, found.time_problem)
    return ratings.with_pairs_summed()


def read_on_cluster(
    client: Client, path: PathLike, counts_are_ratings: bool = False, /, **options: Any
) -> ClusterRatings:
    """A file, or all files in a folder, in the order of their names. Workers open the same path.

    `options` are those of `read_ratings`, and `drop_zeros`.
    """
    root = Path(path).expanduser().absolute()
    paths = [root]
    if root.is_dir():
        # Spark and Dask leave such files as _SUCCESS and .crc beside the data.
        found = (each for each in sorted(root.rglob("*")) if each.is_file())
        paths = [p for p in found if not any(n[0] in "._" for n in p.relative_to(root).parts)]
    if not paths:
        raise DataError(f"there are no files in {path}")
    form: Any = {name: options.pop(name) for name in FormatOptions.__annotations__ & options.keys()}
    drop_zeros, reading = options.pop("drop_zeros", False), Reading.of(**options)
    workers = Workers.of(client)
    parse = partial(pieces.from_file, reading, form, drop_zeros, len(paths) == 1)
    read = partial(workers.submit, pieces.read, parse)
    futures = {str(each): read(each, near=at) for at, each in enumerate(paths)}
    return _assembled(workers, futures, str(path), reading, counts_are_ratings)


def wants_cluster(client: "Client | None", data: ClusterSource) -> bool:
    if client is None and _is_dask_frame(data):
        raise SettingError("a Dask DataFrame needs client=, or else call its compute() first")
    return client is not None or isinstance(data, ClusterRatings)


def _is_dask_frame(data: object) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


def on_cluster(client: Any, data: Any, counts_are_ratings: bool = False) -> ClusterRatings:
    """From a Dask DataFrame, a path, or anything that is in memory here."""
    if isinstance(data, ClusterRatings):
        return data
    if isinstance(data, str | Path):
        return read_on_cluster(client, data, counts_are_ratings)
    workers = Workers.of(client)
    if _is_dask_frame(data):
        read = partial(workers.submit, pieces.read, pieces.from_frame)
        futures = {
            f"partition {at} of the Dask DataFrame": read(frame)
            for at, frame in enumerate(client.compute(data.to_delayed()))
        }
        return _assembled(workers, futures, "the Dask DataFrame", Reading(), counts_are_ratings)
    ratings = as_ratings(data)
    return ClusterRatings.of(counts_as_ratings(ratings) if counts_are_ratings else ratings, workers)
