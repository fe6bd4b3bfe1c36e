"""The methods that factorisations and autoencoders share, since both take gradient steps."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrec.data.inputs import RatingsLike
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings
from fastrec.kernels.layout import Rule
from fastrec.models.base import Model
from fastrec.settings import NON_NEGATIVE, POSITIVE, SWITCH, one_of
from fastrec.training.loop import Arrays, Learner
from fastrec.training.parameters import Weights

LEARNING_RATE = POSITIVE, "The rate at its peak."
REG = NON_NEGATIVE, "The weight of the L2 penalty."
OPTIMIZER = one_of("adam", "sgd"), "The update rule."
CALIBRATE = SWITCH, "Shrink towards the biases as far as a few held-out ratings say."


class GradientLearner(Learner, Protocol):
    def loss(self) -> float:
        """Pass every rating through the training step once, and return the whole loss."""


def _learner_with(plan: Model, data: TrainingData, weights: Weights) -> GradientLearner:
    learner: GradientLearner = plan._gradient_learner(data, weights)  # type: ignore[attr-defined]
    return learner


def learner(self: Model, data: TrainingData) -> Learner:
    rule = Rule[self.get_params()["optimizer"].upper()]
    return _learner_with(self, data, Weights(self.open_device(), np.float32, rule, self.seed))


def remedy(self: Model) -> str:
    rate = self.get_params()["learning_rate"]
    return f"set --learning-rate (learning_rate=) well below {rate:.3g}"


def _recorder(
    model: Model, ratings: RatingsLike, dtype: DTypeLike
) -> tuple[GradientLearner, Weights]:
    """A learner that stores each gradient in place of applying it."""
    model.check_settings()
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise SettingError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    data = model.training_data(as_ratings(ratings))
    weights = Weights(model.open_device(), dtype, Rule.RECORD, model.seed)
    return _learner_with(model.resolved(data), data, weights), weights


def initial_parameters(self: Model, data: RatingsLike, *, dtype: DTypeLike = np.float64) -> Arrays:
    """The arrays that a fit starts from.

    Parameters
    ----------
    data : Ratings, or anything that `fit` takes
    dtype : {float64, float32}

    Returns
    -------
    dict of arrays, by name
    """
    return _recorder(self, data, dtype)[1].values()


def loss_and_gradient(
    self: Model,
    data: RatingsLike,
    parameters: Mapping[str, ArrayLike] | None = None,
    *,
    dtype: DTypeLike = np.float64,
) -> tuple[float, Arrays]:
    """The whole training loss and its gradient, by the code of `fit`. The model is not changed.

    Parameters
    ----------
    data : Ratings, or anything that `fit` takes
        Features come with it, by `Ratings.with_features`.
    parameters : dict of arrays, optional
        Like `initial_parameters(data)`, which is the default.
    dtype : {float64, float32}

    Returns
    -------
    loss : float
        On the standardised scale.
    gradient : dict of arrays
        One for each parameter.
    """
    recorder, weights = _recorder(self, data, dtype)
    if parameters is not None:
        values = {name: np.asarray(value) for name, value in parameters.items()}
        shapes = {name: value.shape for name, value in weights.values().items()}
        if {name: value.shape for name, value in values.items()} != shapes:
            raise SettingError(f"parameters must have these names and shapes: {shapes}")
        weights.assign(values)
    return recorder.loss(), weights.gradients()
