"""The data that the benchmarks run on, as triples in memory."""

import functools
import os
from pathlib import Path

import numpy as np

import fastrec
from fastrec.models.registry import MODELS

THREADS = 2
RATERS = [name for name in MODELS if getattr(MODELS[name], "objective", None) != "ranking"]
FOLDER = Path(os.environ.get("FASTREC_TEST_DATA", "../shared/data")).resolve()


def source(name):
    """The set's zip if it is at hand, else its name, to download."""
    path = FOLDER / f"{name}.zip"
    return str(path) if path.exists() else name


@functools.cache
def ratings(name):
    if name == "10M":
        return fastrec.synthetic_ratings(70_000, 10_000, 10_000_000, rank=10, step=0.5, seed=10)
    return fastrec.load_dataset(source(name))


@functools.cache
def reference_split(name):
    """Training and test triples. The ids count from 0, as the peers need."""
    return [triples_of(part, ratings(name)) for part in ratings(name).split(0.1, 0)]


def triples_of(part, whole):
    """With the ids numbered as in `whole`."""
    users = whole.users.lookup(part.users.labels)[part.user_codes]
    items = whole.items.lookup(part.items.labels)[part.item_codes]
    return users.astype(np.int64), items.astype(np.int64), part.values


def rmse(predictions, test):
    return float(np.sqrt(np.mean((predictions - test[2]) ** 2)))


def generated_log(events, dated=False):
    """Four events to a user and twenty to an item, long-tailed, and mostly within one group."""
    rng, users, items = np.random.default_rng(0), events // 4, events // 20
    who = np.append(np.arange(users), (users * rng.random(events - users) ** 2).astype(np.int64))
    groups = items // 500
    group = np.where(rng.random(events) < 0.8, who % groups, rng.integers(0, groups, events))
    what = group + groups * (500 * rng.random(events) ** 3).astype(np.int64)
    log = rng.permutation(users)[who], rng.permutation(items)[what]
    if not dated:
        return log
    times = 1.7e9 + rng.integers(0, 30_000_000, events)
    return fastrec.as_ratings((*log, np.ones(events, np.float32), times), kind="events")
