"""The methods that factorisations and autoencoders share, since both take gradient steps.

`Factorisation` and `AutoRec` assign these functions in their bodies, which saves a common base.
"""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrec.data.inputs import RatingsLike
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatArray, Rule
from fastrec.models.base import Model
from fastrec.settings import NON_NEGATIVE, POSITIVE, PROBABILITY, SIZES, SWITCH, one_of
from fastrec.storage.fitted import Fitted, misfits
from fastrec.training.loop import Arrays, Learner
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

LEARNING_RATE = POSITIVE, "The rate at its peak."
REG = NON_NEGATIVE, "The weight of the L2 penalty."
OPTIMIZER = one_of("adam", "sgd"), "The update rule."
HIDDEN = SIZES, "The size of each hidden layer."
NOISE = PROBABILITY, "The share of inputs hidden in each training step."
CALIBRATE = SWITCH, "Shrink towards the biases as far as a few held-out ratings say."


class GradientLearner(Learner, Protocol):
    def loss(self) -> float:
        """Pass every rating through the training step once, and return the whole loss."""

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        """One of its parameters at a warm start, from the `fresh` one of a cold start."""


@runtime_checkable
class TakesGradientSteps(Protocol):
    """What these functions need of a model."""

    seed: int
    learning_rate: float | None

    @property
    def optimizer(self) -> str | None: ...

    def open_device(self) -> Device: ...

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner: ...


def learner(
    self: TakesGradientSteps, data: TrainingData, start: WarmStart | None = None
) -> Learner:
    rule = Rule.SGD if self.optimizer == "sgd" else Rule.ADAM
    fresh = self._gradient_learner(
        data, weights := Weights(self.open_device(), np.float32, rule, self.seed, start)
    )
    if start:
        weights.assign(
            {name: fresh.earlier(start, name, own) for name, own in weights.values().items()}
        )
    return fresh


def remedy(self: TakesGradientSteps) -> str:
    return f"set --learning-rate (learning_rate=) well below {self.learning_rate:.3g}"


def _recorder(model: Model, rows: RatingsLike, dtype: DTypeLike) -> tuple[GradientLearner, Weights]:
    """A learner that stores each gradient in place of applying it."""
    model.check_settings()
    if (dtype := np.dtype(dtype)) not in (np.float32, np.float64):
        raise SettingError(f"dtype must be float32 or float64, not {dtype}")
    data = model.training_data(as_ratings(rows))
    weights = Weights(model.open_device(), dtype, Rule.RECORD, model.seed)
    plan = model.resolved(data)
    assert isinstance(plan, TakesGradientSteps)
    return plan._gradient_learner(data, weights), weights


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

    Examples
    --------
    >>> ratings = (["ann", "ann", "bo"], [1, 2, 1], [5, 3, 4])
    >>> loss, gradient = fastrec.MF(factors=4).loss_and_gradient(ratings)
    >>> gradient["user_factors"].shape
    (2, 4)
    """
    recorder, weights = _recorder(self, data, dtype)
    if parameters is not None:
        _assign(weights, parameters)
    return recorder.loss(), weights.gradients()


def _assign(weights: Weights, parameters: Mapping[str, ArrayLike]) -> None:
    values = {name: np.asarray(value) for name, value in parameters.items()}
    shapes = {name: value.shape for name, value in weights.values().items()}
    if {name: value.shape for name, value in values.items()} != shapes:
        raise SettingError(f"parameters must have these names and shapes: {shapes}")
    weights.assign(values)


def with_parameters[AnyModel: Model](
    self: AnyModel, data: RatingsLike, parameters: Mapping[str, ArrayLike]
) -> AnyModel:
    """A fitted copy that has these parameters, such as an optimiser of your own has found.

    Its predictions are those that `loss_and_gradient` measures, so nothing is calibrated.

    Parameters
    ----------
    data : Ratings, or anything that `fit` takes
        As given to `loss_and_gradient`.
    parameters : dict of arrays
        Like `initial_parameters(data)`.

    Returns
    -------
    Model
    """
    ratings = as_ratings(data)
    recorder, weights = _recorder(self, ratings, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        _assign(weights, parameters)
        learned, rows = recorder.learned(), self.training_data(ratings)
    plan = self.resolved(rows)
    if wrong := misfits(learned, plan._shapes(rows)):
        raise SettingError(f"parameters must be finite in float32, and make {wrong} not so")
    settings = self.stored_params(), plan.stored_params()
    return self.clone()._adopt(Fitted(self.name, *settings, rows.with_history_of(ratings), learned))
