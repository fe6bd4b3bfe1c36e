"""The names of the models by what they can do. The manual's own model is among them."""

import tests.own_model  # noqa: F401
from fastrec.models.registry import MODELS

OBJECTIVES = {name: getattr(model, "objective", "rating") for name, model in MODELS.items()}
RATERS = [name for name in MODELS if OBJECTIVES[name] != "ranking"]
RANKERS = [name for name in MODELS if OBJECTIVES[name] != "rating"]
