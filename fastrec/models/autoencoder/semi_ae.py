"""The semi-autoencoder (Zhang, Yao, Xu, Wang and Zhu 2017)."""

from typing import ClassVar

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix
from fastrec.models.autoencoder.autorec import AutoRec
from fastrec.models.state import Learned
from fastrec.settings import NON_NEGATIVE, Search, Settings, chosen, one_of, setting

_SIDES = one_of("user", "item")


def feature_reg_setting() -> float | None:
    return setting(None, NON_NEGATIVE, "The L2 penalty on the weights of the features.")


class SemiAE(AutoRec):
    """AutoRec whose input is a row's ratings and features, and whose output is the ratings alone.

        h_k = g(x_k V + y_k F + a)

    The loss is `AutoRec`'s plus feature_reg/2 ‖F‖². With one penalty for both, the features would
    count for nothing beside the ratings.

    Parameters
    ----------
    encodes : {"item", "user"}, optional
        What a row is. By default "item", or "user" if only users have features.
    feature_reg : float, optional
        The L2 penalty on F; by default 2.
    hidden, activation, output_activation, noise, residual
        The network, as in `AutoRec`.
    objective, unseen_weight, popularity_weight
        Its loss, as in `AutoRec`.
    optimizer, batch_size, epochs, learning_rate, reg, calibrate
        Its training, as in `AutoRec`, which also has the settings of every `Model`.

    Attributes
    ----------
    feature_weights_ : array
        F, if the rows have features. The other attributes are those of `AutoRec`.
    """

    name = "semi-ae"
    search_space: ClassVar[dict[str, Search]] = AutoRec.search_space | {
        "feature_reg": Search.around(30)
    }
    takes_features, form = True, (*AutoRec.form, "encodes")

    encodes: str | None = setting(None, _SIDES, "Whose ratings and features are a row.")
    feature_reg: float | None = feature_reg_setting()

    feature_weights_ = Learned[FloatMatrix]()

    @property
    def side(self) -> Side:
        """Whether a row is a user or an item."""
        return Side[chosen(self.encodes).upper()]

    def _feature_reg(self) -> float:
        return chosen(self.feature_reg)

    def _defaults(self, data: TrainingData) -> Settings:
        only_users = data.features[Side.USER] and not data.features[Side.ITEM]
        encodes = self.encodes or ("user" if only_users else "item")
        defaults = AutoRec._defaults(self.clone(encodes=encodes), data)
        return defaults | {"encodes": encodes, "feature_reg": 2.0}
