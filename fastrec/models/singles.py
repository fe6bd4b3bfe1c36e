"""The single models by name. A new one gets a line here."""

from collections.abc import Mapping
from typing import Any, TypeVar

from fastrec.errors import SettingError
from fastrec.models.autoencoder.autorec import IAutoRec, UAutoRec
from fastrec.models.autoencoder.semi_ae import SemiAE
from fastrec.models.base import Model
from fastrec.models.baseline import Baseline
from fastrec.models.bayesian.bayes_mf import BayesMF
from fastrec.models.epoch_model import EpochModel
from fastrec.models.factorisation.biased_svd import BiasedSVD
from fastrec.models.factorisation.dcf import DCF
from fastrec.models.factorisation.mf import MF
from fastrec.models.factorisation.pmf import PMF
from fastrec.models.factorisation.semi_ae_mf import SemiAEMF
from fastrec.models.factorisation.svdpp import SVDPlusPlus
from fastrec.models.item_item.ease import EASE

Chosen = TypeVar("Chosen", bound=Model)
_CLASSES: list[type[EpochModel]] = [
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
