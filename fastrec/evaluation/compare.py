"""Fits and tests models on several splits of the same ratings."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from fastrec.cluster.tasks import spread
from fastrec.data.inputs import Client, RatingsLike
from fastrec.data.ratings import Ratings
from fastrec.data.splits import Size, checked_kind
from fastrec.devices import thread_count
from fastrec.errors import SettingError
from fastrec.evaluation.evaluate import Lengths, evaluate
from fastrec.io.convert import as_ratings
from fastrec.metrics import NAMES
from fastrec.models.base import Model
from fastrec.models.fitting import fits_at_once
from fastrec.models.registry import create
from fastrec.settings import SEED, Settings, whole
from fastrec.training.validation import BASIS

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("rmse", "mae", *NAMES, "fit_seconds")
Split = tuple[Ratings, Ratings]
Runs = list[dict[str, float]]  # a model's measures on each split
Row = dict[str, float | None]  # each measure's mean, and with "_std" its standard deviation


def make_splits(
    ratings: Ratings, folds: int, test: Size | None, by: str, seed: int
) -> Iterator[Split]:
    if test is None:
        return ratings.folds(folds, seed, by=by)
    whole(1, 1000).check("folds", folds)
    SEED.check("seed", seed)
    repeats = 1 if checked_kind("test", test, by) in ("time", "last") else folds  # not random
    return (ratings.split(test, seed + repeat, by=by) for repeat in range(repeats))


def run_all(
    models: Mapping[str, Model],
    splits: Iterable[Split],
    k: Lengths,
    relevant: float | None,
    client: Client | None,
) -> dict[str, Runs]:
    """Fit and test each model on each split. Fits that run side by side share out the threads."""
    first = next(splits := iter(splits))
    at_once = fits_at_once(models.values(), first[0])
    jobs = (
        (label, model.clone(threads=1 if client else thread_count(model.threads) // at_once), split)
        for split in itertools.chain([first], splits)
        for label, model in models.items()
    )
    del first
    runs: dict[str, Runs] = defaultdict(list)
    for label, result in spread(client, _run, {"k": k, "relevant": relevant}, jobs, at_once):
        runs[label].append(result)
    return runs


def _run(options: Settings, label: str, model: Model, split: Split) -> tuple[str, dict[str, float]]:
    _warm_up(model)
    start = time.perf_counter()
    model.fit(split[0])
    seconds = time.perf_counter() - start
    return label, evaluate(model, split[1], **options) | {"fit_seconds": seconds}


def _warm_up(model: Model) -> None:
    """Load the model's kernels on a few rows, so that its first fit is timed like the others."""
    rows = np.arange(12)
    # A user's model may need more rows than these. A real fault shows in the real fit.
    with contextlib.suppress(Exception):
        model.clone(epochs=1).fit((rows % 3, rows % 4, rows % 5))


def _row(results: Runs, measures: list[str]) -> Row:
    row: Row = {}
    for measure in measures:
        values = [result[measure] for result in results if measure in result]
        row[measure] = float(np.mean(values)) if values else None
        row[f"{measure}_std"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return row


def measures_among(keys: Iterable[str]) -> list[str]:
    """Those that name a measure, such as `rmse` or `ndcg@5`, in the order of `MEASURES`."""
    distinct = list(dict.fromkeys(keys))
    return [
        key
        for name in MEASURES
        for key in distinct
        if key.partition("@")[0] == name and not key.endswith("_std")
    ]


def _baseline(run: dict[str, float]) -> dict[str, float]:
    prefix = "popularity_"
    return {key.removeprefix(prefix): run[key] for key in run if key.startswith((prefix, *BASIS))}


def summarise(runs: Mapping[str, Runs]) -> dict[str, Row]:
    """A row for each model and one for the popularity baseline, sorted by RMSE and then nDCG."""
    runs, first = dict(runs), next(iter(runs.values()))
    if all(result.get("users") for result in first):
        runs["popularity"] = list(map(_baseline, first))
    keys = [key for results in runs.values() for key in results[0]]
    measures, basis = measures_among(keys), [name for name in BASIS if name in keys]
    rows = {label: _row(results, measures) for label, results in runs.items()}
    for label, row in rows.items():
        means = _row(runs[label], basis)
        row.update({name: means[name] for name in basis})
    return dict(sorted(rows.items(), key=lambda each: _sort_key(each[1])))


def _sort_key(row: Row) -> tuple[bool, float]:
    ndcg = [row[key] for key in measures_among(row) if key.startswith("ndcg")] or [None]
    return row.get("rmse") is None, row.get("rmse") or -(ndcg[-1] or 0)  # of the longest lists


def _labelled(models: Iterable[Model | str] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        return dict(models)
    if isinstance(models, Model | str):
        models = [models]
    listed = [model if isinstance(model, Model) else create(model) for model in models]
    if not listed:
        raise SettingError("name at least one model")
    names = [model.name for model in listed]
    return {model.name if names.count(model.name) == 1 else repr(model): model for model in listed}


def cross_validate(
    model: Model | str,
    data: RatingsLike,
    *,
    folds: int = 5,
    test: Size | None = None,
    by: str = "random",
    seed: int = 0,
    k: Lengths = None,
    relevant: float | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """Fit and test one model on several splits of the same ratings.

    Parameters
    ----------
    model : Model or str
        Or its name. Copies of it are fitted, and it is not.
    data : Ratings, or anything that `fit` takes
    folds : int
        The number of splits. They are `data.folds(folds, seed, by=by)`.
    test : float, int or date, optional
        Hold out this much instead: `data.split(test, seed + r, by=by)` for r below `folds`.
        By "time" or "last" there is only one such split.
    by : {"random", "user", "time", "last"}
    seed : int
        Of the splits. Each model keeps its own.
    k, relevant : optional
        As for `evaluate`.
    client : dask.distributed.Client, optional
        Have its workers run several fits at once.

    Returns
    -------
    DataFrame
        A row for each split, with the results of `evaluate` and `fit_seconds`.

    Examples
    --------
    >>> data = fastrec.synthetic_ratings(100, 80, 3000)
    >>> len(fastrec.cross_validate("baseline", data, folds=3)["rmse"])
    3
    """
    import pandas as pd

    splits = make_splits(as_ratings(data), folds, test, by, seed)
    [runs] = run_all(_labelled([model]), splits, k, relevant, client).values()
    return pd.DataFrame(runs).rename_axis("split")


def compare(
    models: Iterable[Model | str] | Mapping[str, Model],
    data: RatingsLike,
    *,
    folds: int = 5,
    test: Size | None = None,
    by: str = "random",
    seed: int = 0,
    k: Lengths = None,
    relevant: float | None = None,
    client: Client | None = None,
) -> pd.DataFrame:
    """Fit and test several models on the same splits.

    Parameters
    ----------
    models : sequence of models or names, or mapping of labels to models
        Copies of them are fitted, and they are not.
    data, folds, test, by, seed, k, relevant, client
        As for `cross_validate`.

    Returns
    -------
    DataFrame
        A row for each model, best first, with each measure's mean over the splits and, with `_std`
        added, its standard deviation. The row `popularity` lists the items most often liked.
        The last columns are the means of what the list measures rest on, such as `users`.

    Examples
    --------
    >>> data = fastrec.synthetic_ratings(100, 80, 3000)
    >>> fastrec.compare(["baseline", "ease"], data, folds=2).shape[0]
    3
    """
    import pandas as pd

    splits = make_splits(as_ratings(data), folds, test, by, seed)
    summary = summarise(run_all(_labelled(models), splits, k, relevant, client))
    return pd.DataFrame.from_dict(summary, orient="index").rename_axis("model").astype(float)
