"""Every model by name, new or from a file."""

import os
from pathlib import Path
from typing import Any

from fastrec.errors import ModelFileError
from fastrec.models.base import Model
from fastrec.models.ensemble.auto import Auto
from fastrec.models.ensemble.blend import Blend
from fastrec.models.singles import SINGLES, named
from fastrec.storage import model_file
from fastrec.storage.tensors import damaged

MODELS: dict[str, type[Model]] = {**SINGLES, "blend": Blend, "auto": Auto}


def create(name: str, **settings: Any) -> Model:
    """An unfitted model, by the name that `fastrec models` lists."""
    return named(MODELS, name, settings)


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """The model that `save` wrote on any device, to run on `device`. It runs no code from it."""
    file = Path(path).expanduser()
    fitted = model_file.read(file)
    if fitted.model not in MODELS:
        raise ModelFileError(f"{file} holds an unknown model, {fitted.model!r}; upgrade fastrec")
    try:
        return MODELS[fitted.model].restore(fitted).set_params(device=device)
    except ValueError as error:
        raise damaged(file, error) from None
