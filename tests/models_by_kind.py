"""The names of the models by what they can do. The manual's own model is among them."""

import fastrec
import tests.own_model  # noqa: F401
from fastrec.models.registry import MODELS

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
