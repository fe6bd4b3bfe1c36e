"""The base of the models that are trained by gradient steps."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrec.errors import SettingError
from fastrec.fitted import TrainingData
from fastrec.io.convert import as_ratings
from fastrec.kernels.layout import Rule
from fastrec.models.epoch_model import EpochModel
from fastrec.settings import NON_NEGATIVE, POSITIVE, SWITCH, one_of, setting
from fastrec.training.loop import Arrays, Learner
from fastrec.training.parameters import Weights

OPTIMIZERS = one_of("adam", "sgd")


class GradientLearner(Learner, Protocol):
    def loss(self) -> float:
        """Pass every rating through the training step once, and return the whole loss."""


@dataclass(kw_only=True, eq=False, repr=False)
class GradientModel(EpochModel):
    learning_rate: float = setting(None, POSITIVE, "The rate at its peak.")
    reg: float = setting(None, NON_NEGATIVE, "The weight of the L2 penalty.")
    optimizer: str = setting("adam", OPTIMIZERS, "The update rule.")
    calibrate: bool = setting(True, SWITCH, "Shrink towards the biases as far as a probe says.")

    @abstractmethod
    def _gradient_learner(self, known: TrainingData, weights: Weights) -> GradientLearner:
        """A learner that has added its parameters to `weights`."""

    def _learner(self, known: TrainingData) -> Learner:
        rule = Rule[self.optimizer.upper()]
        weights = Weights(self._training_device(known), np.float32, rule, self.seed)
        return self._gradient_learner(known, weights)

    def _remedy(self) -> str:
        return f"set --learning-rate (learning_rate=) well below {self.learning_rate:.3g}"

    def _recorder(self, data: Any, dtype: DTypeLike) -> tuple[GradientLearner, Weights]:
        self.check_settings()
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise SettingError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        known = self._know(as_ratings(data))
        weights = Weights(self.open_device(), dtype, Rule.RECORD, self.seed)
        return self.resolved(known)._gradient_learner(known, weights), weights

    def initial_parameters(self, data: Any, *, dtype: DTypeLike = np.float64) -> Arrays:
        """The arrays that a fit on `data` starts from, by name."""
        return self._recorder(data, dtype)[1].values()

    def loss_and_gradient(
        self,
        data: Any,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> tuple[float, Arrays]:
        """The training loss on all of `data`, and its gradient for each parameter.

        Features come with `data`, by `Ratings.with_features`. `parameters` are like
        `initial_parameters(data)`, which is the default. The loss is on the
        standardised scale. The code is that of `fit`, and the model is not changed.
        """
        learner, weights = self._recorder(data, dtype)
        if parameters is not None:
            values = {name: np.asarray(value) for name, value in parameters.items()}
            shapes = {name: value.shape for name, value in weights.values().items()}
            if {name: value.shape for name, value in values.items()} != shapes:
                raise SettingError(f"parameters must have these names and shapes: {shapes}")
            weights.assign(values)
        return learner.loss(), weights.gradients()
