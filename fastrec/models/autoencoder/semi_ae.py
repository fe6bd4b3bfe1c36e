"""The semi-autoencoder (Zhang, Yao, Xu, Wang and Zhu 2017)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fastrec.fitted import SIDES, TrainingData
from fastrec.models.autoencoder.autorec import AutoRec
from fastrec.settings import NON_NEGATIVE, Search, one_of, setting


def feature_reg_setting() -> Any:
    return setting(None, NON_NEGATIVE, "The L2 penalty on the weights of the features.")


@dataclass(kw_only=True, eq=False, repr=False)
class SemiAE(AutoRec):
    """AutoRec whose input is a row's ratings and features, and whose output is the ratings alone.

        h_k = g(x_k V + y_k F + a)

    The loss is `AutoRec`'s plus feature_reg/2 ‖F‖². With one penalty for both, the features would
    count for nothing beside the ratings.
    """

    name = "semi-ae"
    search_space: ClassVar[dict[str, Search]] = AutoRec.search_space | {
        "feature_reg": Search.around(30)
    }
    takes_features = True

    encodes: str = setting(None, one_of(*SIDES), "Whose ratings and features are a row.")
    feature_reg: float = feature_reg_setting()

    @property
    def side(self) -> int:
        return SIDES.index(self.encodes)

    def _feature_reg(self) -> float:
        return self.feature_reg

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        only_users = data.features[0] and not data.features[1]
        encodes = self.encodes or ("user" if only_users else "item")
        defaults = AutoRec._defaults(self.clone(encodes=encodes), data)
        return defaults | {"encodes": encodes, "feature_reg": 2.0}
