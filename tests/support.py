"""Helpers that several test files share."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fastrec

ROOT = Path(__file__).parent.parent


def python(*arguments, check=True, env=None, **options):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        **{"cwd": ROOT, "capture_output": True, "text": True, "timeout": 240} | options,
        env=os.environ | (env or {}),
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def triples(ratings):
    users, items = ratings.users.labels, ratings.items.labels
    return users[ratings.user_codes], items[ratings.item_codes], ratings.values


def rows(ratings):
    return list(zip(*(column.tolist() for column in triples(ratings)), strict=True))


def assert_same_bits(first, second):
    assert first.fitted.arrays.keys() == second.fitted.arrays.keys()
    for name, array in first.fitted.arrays.items():
        other = second.fitted.arrays[name]
        if isinstance(array, fastrec.Csr):
            array, other = vars(array), vars(other)
        np.testing.assert_equal(array, other, name)


def assert_the_same_in_a_new_process(models, expression, folder):
    """`expression`, of `m`, for each model after `save` and after pickling."""
    paths = [folder / model.name for model in models]
    for model, path in zip(models, paths, strict=True):
        model.save(path)
        path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
    script = f"""import fastrec, pickle, sys, tests.own_model
for path in sys.argv[1:]:
    for m in fastrec.load(path), pickle.load(open(path + '.pickle', 'rb')):
        print(ascii(({expression})))"""
    wanted = [ascii(eval(expression, {"m": model})) for model in models for _ in range(2)]
    assert python("-c", script, *paths).stdout.splitlines() == wanted


def bias_rmse(train, test):
    """The test RMSE of user and item biases, by plain NumPy, at the best of several penalties."""
    users, items, values = triples(test)
    users, items = train.users.lookup(users), train.items.lookup(items)
    mean, rmses = train.values.mean(dtype=float), []
    for penalty in (2, 5, 10):
        user_biases, item_biases = (np.zeros(size + 1) for size in train.shape)
        for _ in range(10):
            for own, codes, other, others in (
                (user_biases, train.user_codes, item_biases, train.item_codes),
                (item_biases, train.item_codes, user_biases, train.user_codes),
            ):
                left = train.values - mean - other[others]
                own[:-1] = np.bincount(codes, left) / (np.bincount(codes) + penalty)
        guess = mean + user_biases[users] + item_biases[items]
        guess = guess.clip(train.values.min(), train.values.max())
        rmses.append(np.sqrt(np.mean((guess - values) ** 2)))
    return min(rmses)


def tasteful(users, items, count):
    """Ratings that depend on each user's group and each item's genre, and those two tables."""
    user, item, _ = triples(fastrec.synthetic_ratings(users, items, count))
    rng = np.random.default_rng(0)
    groups, genres = rng.integers(0, 4, users + 1), rng.integers(0, 5, items + 1)
    liking = rng.normal(3, 1, (4, 5))[groups[user], genres[item]] + rng.normal(0, 0.5, count)
    people = pd.DataFrame(
        {"group": np.take(list("abcd"), groups), "age": rng.uniform(9, 90, users + 1)}
    )
    things = pd.DataFrame({"genres": [f"g{genre}|any" for genre in genres]})
    return fastrec.as_ratings((user, item, liking)), people, things


def wandering(users=300, items=100, steps=12):
    """A dated log in which users mostly go on to one of the next few items, and else jump."""
    rng = np.random.default_rng(0)
    moves = np.where(
        rng.random((users, steps)) < 0.8,
        rng.integers(1, 4, (users, steps)),
        rng.integers(0, items, (users, steps)),
    )
    times = np.sort(rng.permutation(users * steps).reshape(users, steps))
    log = (
        np.arange(users).repeat(steps),
        (moves.cumsum(axis=1) + np.arange(users)[:, None]).ravel() % items,
    )
    return fastrec.as_ratings((*log, np.ones(users * steps), 1000 + times.ravel()), kind="events")
