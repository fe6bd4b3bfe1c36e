"""The single models by name. A new one gets a line here."""

from collections.abc import Mapping
from typing import Any, TypeVar

from fastrec.errors import SettingError
from fastrec.models.autorec import IAutoRec, UAutoRec
from fastrec.models.base import Model
from fastrec.models.baseline import Baseline
from fastrec.models.bayes_mf import BayesMF
from fastrec.models.biased_svd import BiasedSVD
from fastrec.models.dcf import DCF
from fastrec.models.ease import EASE
from fastrec.models.iterative import Iterative
from fastrec.models.mf import MF
from fastrec.models.pmf import PMF
from fastrec.models.semi_ae import SemiAE
from fastrec.models.semi_ae_mf import SemiAEMF
from fastrec.models.svdpp import SVDPlusPlus

Chosen = TypeVar("Chosen", bound=Model)
_CLASSES: list[type[Iterative]] = [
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
]
SINGLES = {model.name: model for model in _CLASSES}


def named(models: Mapping[str, type[Chosen]], name: str, settings: Mapping[str, Any]) -> Chosen:
    if (model := models.get(str(name).lower().replace("_", "-"))) is None:
        raise SettingError(f"there is no model {name!r} among {', '.join(models)}")
    created = model().set_params(**settings)
    created.check_settings()
    return created
