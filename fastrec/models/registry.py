"""Models by name."""

import os
from pathlib import Path
from typing import Any

from fastrec import storage
from fastrec.errors import ModelFileError, SettingError
from fastrec.models.auto import Auto
from fastrec.models.autorec import IAutoRec, UAutoRec
from fastrec.models.base import Model
from fastrec.models.baseline import Baseline
from fastrec.models.bayes_mf import BayesMF
from fastrec.models.biased_svd import BiasedSVD
from fastrec.models.blend import Blend
from fastrec.models.dcf import DCF
from fastrec.models.ease import EASE
from fastrec.models.mf import MF
from fastrec.models.pmf import PMF
from fastrec.models.semi_ae import SemiAE
from fastrec.models.semi_ae_mf import SemiAEMF
from fastrec.models.svdpp import SVDPlusPlus

_CLASSES: list[type[Model]] = [
    IAutoRec,
    UAutoRec,
    Baseline,
    MF,
    BiasedSVD,
    PMF,
    SVDPlusPlus,
    SemiAE,
    SemiAEMF,
    DCF,
    EASE,
    BayesMF,
    Blend,
    Auto,
]
MODELS = {model.name: model for model in _CLASSES}


def create(name: str, **settings: Any) -> Model:
    """An unfitted model, by the name that `fastrec models` lists."""
    if (model := MODELS.get(str(name).lower().replace("_", "-"))) is None:
        raise SettingError(f"there is no model {name!r}; the models are {', '.join(MODELS)}")
    created = model().set_params(**settings)
    created.check_settings()
    return created


def load(path: str | os.PathLike[str], device: str = "cpu") -> Model:
    """The model that `save` wrote on any device, to run on `device`. It runs no code from it."""
    file = Path(path).expanduser()
    fitted = storage.read(file)
    if fitted.model not in MODELS:
        raise ModelFileError(f"{file} holds an unknown model, {fitted.model!r}; upgrade fastrec")
    try:
        return MODELS[fitted.model].restore(fitted).set_params(device=device)
    except ValueError as error:
        raise storage.damaged(file, error) from None
