"""Fits and tests models on several splits of the same ratings."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrec.cluster.tasks import spread
from fastrec.data.ratings import Ratings
from fastrec.errors import DivergenceError, SettingError
from fastrec.evaluation.evaluate import evaluate
from fastrec.io.convert import as_ratings
from fastrec.metrics import NAMES
from fastrec.models.base import Model
from fastrec.models.registry import create
from fastrec.settings import SEED, whole

if TYPE_CHECKING:
    import pandas as pd

MEASURES = ("rmse", "mae", *NAMES, "fit_seconds")
Split = tuple[Ratings, Ratings]
Runs = list[dict[str, float]]


def make_splits(
    ratings: Ratings, folds: int, test: float | None, by: str, seed: int
) -> Iterator[Split]:
    if test is None:
        return ratings.folds(folds, seed, by=by)
    whole(1, 1000).check("folds", folds)
    SEED.check("seed", seed)
    repeats = 1 if by == "time" else folds
    return (ratings.split(test, seed + repeat, by=by) for repeat in range(repeats))


def run_all(
    models: Mapping[str, Model], splits: Iterable[Split], k: int | None, client: Any = None
) -> dict[str, Runs]:
    """On a cluster each fit has one thread, and several run at once."""
    own = {"threads": 1} if client else {}
    jobs = (
        (label, model.clone(**own), *split) for split in splits for label, model in models.items()
    )
    runs: dict[str, Runs] = defaultdict(list)
    for label, result in spread(client, _run, k, jobs):
        runs[label].append(result)
    return runs


def _run(k: int | None, label: str, model: Model, *split: Ratings) -> tuple[str, dict[str, float]]:
    _compile(model)
    start = time.perf_counter()
    model.fit(split[0])
    seconds = time.perf_counter() - start
    return label, evaluate(model, split[1], k=k) | {"fit_seconds": seconds}


def _compile(model: Model) -> None:
    """Load the model's kernels on a few rows, so that its first fit is timed like the others."""
    rows = np.arange(12)
    with contextlib.suppress(DivergenceError):
        model.clone(epochs=1).fit((rows % 3, rows % 4, rows % 5))


def summarise(runs: Mapping[str, Runs]) -> list[dict[str, Any]]:
    """Each measure's mean and standard deviation over the splits, by RMSE and then by nDCG."""
    runs, first = dict(runs), next(iter(runs.values()))
    if all("ndcg" in result for result in first):
        runs["popularity"] = [
            {name: each[f"popularity_{name}"] for name in NAMES} for each in first
        ]
    measures = [name for name in MEASURES if any(name in results[0] for results in runs.values())]
    rows: list[dict[str, Any]] = []
    for label, results in runs.items():
        rows.append({"model": label})
        for measure in measures:
            values = [result[measure] for result in results if measure in result]
            spread = float(np.std(values, ddof=1)) if len(values) > 1 else None
            rows[-1] |= {
                measure: float(np.mean(values)) if values else None,
                f"{measure}_std": spread,
            }
    return sorted(
        rows, key=lambda row: (row.get("rmse") is None, row.get("rmse") or -(row.get("ndcg") or 0))
    )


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
    data: Any,
    *,
    folds: int = 5,
    test: float | None = None,
    by: str = "random",
    seed: int = 0,
    k: int | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """A row for each split, with the results of `evaluate` and `fit_seconds`.

    The splits are `data.folds(folds, seed, by=by)`. With a fraction `test` they are
    `data.split(test, seed + r, by=by)` for r below `folds`. `model` itself is not fitted.
    """
    import pandas as pd

    splits = make_splits(as_ratings(data), folds, test, by, seed)
    [runs] = run_all(_labelled([model]), splits, k, client).values()
    return pd.DataFrame(runs).rename_axis("split")


def compare(
    models: Iterable[Model | str] | Mapping[str, Model],
    data: Any,
    *,
    folds: int = 5,
    test: float | None = None,
    by: str = "random",
    seed: int = 0,
    k: int | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """A row for each model: the mean and spread of its results on `cross_validate`'s splits."""
    import pandas as pd

    splits = make_splits(as_ratings(data), folds, test, by, seed)
    return (
        pd.DataFrame(summarise(run_all(_labelled(models), splits, k, client)))
        .set_index("model")
        .astype(float)
    )
