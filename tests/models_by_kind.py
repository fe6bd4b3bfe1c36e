"""The names of the models by what they can do. The manual's own model is among them."""

import functools
import pickle

import numpy as np
import pytest

import fastrec
import tests.own_model  # noqa: F401
from fastrec.models.registry import MODELS
from tests.support import tasteful, triples

OBJECTIVES = {name: getattr(model, "objective", "rating") for name, model in MODELS.items()}
RATERS = [name for name in MODELS if OBJECTIVES[name] != "ranking"]
RANKERS = [name for name in MODELS if OBJECTIVES[name] != "rating"]


def create(name, **settings):
    """At default settings, but `auto` has a small budget. test_blends.py tries its usual one."""
    return fastrec.create(name, **({"time_budget": 0.5} if name == "auto" else {}) | settings)


def create_for_ratings(name):
    """`create`, where a blend's sampler has a quarter of its sweeps, which only costs accuracy."""
    members = [{"model": "bayes-mf", "epochs": 50}, "semi-ae"]
    return create(name, **{"members": members} if name == "blend" else {})


def brief(name, **settings):
    """For a check that does not depend on accuracy. `auto` still fits all of its members."""
    return fastrec.create(
        name, epochs=10 if name in ("bayes-mf", "blend", "auto") else 2, **settings
    )


KINDS = [(name, ()) for name in MODELS] + [
    (name, ("ranking",)) for name in RANKERS if name in RATERS
]
EVERY_KIND = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: "-".join([kind[0], *kind[1]]))


@functools.cache
def small():
    """Text ids, times, and features: also of a user and of twenty items that have no ratings."""
    ratings, people, things = tasteful(60, 120, 2400)
    users, items, values = triples(ratings)
    items = np.unique(items, return_inverse=True)[1] + 1  # without gaps
    kept = items > 20
    users = np.array([f"u{user}" for user in users[kept]], object)
    rows = users, items[kept], values[kept].clip(1, 5), np.arange(kept.sum()) * 7 % 1009 + 10_000
    return fastrec.as_ratings(rows).with_features(people.rename("u{}".format), things[1:])


def unfitted(kind, **settings):
    name, objective = kind
    budget = {"time_budget": 0.05} if name == "auto" else {}
    return brief(name, **dict(zip(["objective"], objective, strict=False)) | budget | settings)


@functools.cache
def _fitted(kind):
    return pickle.dumps(unfitted(kind).fit(small()))


def fitted(kind):
    """A model of `small` that the test may change. Each kind is fitted once."""
    return pickle.loads(_fitted(kind))
