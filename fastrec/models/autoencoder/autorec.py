"""AutoRec (Sedhain, Menon, Sanner and Xie, WWW 2015)."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.kernels.layout import (
    Activation,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Link,
)
from fastrec.models import gradients
from fastrec.models.autoencoder.autoencoder import AutoencoderConfig
from fastrec.models.autoencoder.learner import AutoRecLearner
from fastrec.models.autoencoder.sizing import (
    _rows_and_columns,
    affordable_units,
    batch_size_for,
    layer_sizes,
    network_memory,
    network_seconds,
    network_shapes,
)
from fastrec.models.epoch_model import EpochModel
from fastrec.models.gradients import GradientLearner
from fastrec.models.state import Learned
from fastrec.serving.embedding import EmbeddingScorer
from fastrec.serving.factor_matrices import FactorMatrices
from fastrec.serving.scorer import Scorer
from fastrec.settings import (
    COUNT,
    PROBABILITY,
    SIZES,
    SWITCH,
    Search,
    Settings,
    chosen,
    one_of,
    setting,
)
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.objectives import OBSERVED_LINK, objective_setting
from fastrec.training.parameters import Weights

_ACTIVATIONS = one_of(*(kind.name.lower() for kind in Activation))


class _Recipe(NamedTuple):
    hidden: int
    noise: float
    steps: int
    rate: float  # at 500 units and that many steps
    reg: float  # times (ratings in a column) ** reg_power
    reg_power: float


# Each for one hidden layer, and for several.
_RESIDUAL = _Recipe(500, 0.3, 96, 0.0033, 1.8, 0.75), _Recipe(500, 0.3, 192, 0.0033, 7.2, 0.75)
_PAPERS = _Recipe(500, 0.3, 240, 0.0033, 3, 0.75), _Recipe(500, 0.3, 480, 0.0033, 9, 0.75)
_RANKING = _Recipe(255, 0.5, 240, 0.00594, 0.1, 0.5), _Recipe(255, 0.5, 480, 0.00594, 0.1, 0.5)


class AutoRec(EpochModel):
    """An autoencoder of one row's ratings, with the loss on the observed ones alone.

    With z the standardised ratings, and row k, column j:

        h_k  = g(x_k V + a)                         (further layers likewise, penalised by 0.03 reg)
        ẑ_kj = f(c_kj + t (h_k · W_j + b_j))
        L    = Σ_Ω (z_kj - ẑ_kj)² + reg/2 Σ_j w_j (‖V_j‖² + ‖W_j‖²)

    `residual=False` is the paper's model: x is the ratings mapped onto 1 to 5, c = 0, t = w = 1.
    By default the network learns what user and item biases c leave unexplained. With n for counts
    of ratings, and n̄ for their mean on that side:

        x_kj = 2 √(n̄/n_k) (clip(z_kj - c_kj, -3, 3) + 0.9)        w_j = √(n_j/n̄)

    t is 1 in training, and is then estimated on a few ratings that were kept from the weights, so
    that data with little to learn gets the biases alone. f is mapped onto the rating scale, with
    f(0) = 0 and f'(0) = 1. A pair with an unknown id gets f of the other id's bias.

    Under the ranking objective, x and the targets are preferences, c = 0, t = w = 1, and the loss
    adds a third of the squared score of every unobserved cell.
    """

    search_space: ClassVar[dict[str, Search]] = {
        "hidden": Search.among(59, 123, 251, 500),
        "learning_rate": Search.around(3),
        "reg": Search.around(10),
        "noise": Search.between(0, 0.7),
    }
    learning_rate: float | None = setting(None, *gradients.LEARNING_RATE)
    reg: float | None = setting(None, *gradients.REG)
    optimizer: str = setting("adam", *gradients.OPTIMIZER)
    calibrate: bool = setting(True, *gradients.CALIBRATE)
    objective: str | None = objective_setting()
    hidden: int | tuple[int, ...] | None = setting(None, SIZES, "The size of each hidden layer.")
    batch_size: int | None = setting(None, COUNT, "Rows (users or items) in a step.")
    activation: str = setting("sigmoid", _ACTIVATIONS, "The hidden layers' function, g.")
    output_activation: str = setting("identity", _ACTIVATIONS, "The output's function, f.")
    noise: float | None = setting(
        None, PROBABILITY, "The share of inputs hidden in each training step."
    )
    residual: bool = setting(True, SWITCH, "Learn on top of biases; false is the paper's model.")

    weights1_ = Learned[FloatMatrix]()
    bias1_ = Learned[FloatVector]()
    decoder_ = Learned[FloatMatrix]()
    decoder_bias_ = Learned[FloatVector]()
    codes_ = Learned[FloatMatrix]()
    trust_ = Learned[FloatArray]()
    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    initial_parameters = gradients.initial_parameters
    loss_and_gradient = gradients.loss_and_gradient
    _learner = gradients.learner
    _remedy = gradients.remedy

    @property
    @abstractmethod
    def side(self) -> Side:
        """Whether a row is a user or an item."""

    @property
    def _sizes(self) -> tuple[int, ...]:
        return layer_sizes(self.hidden)

    def _feature_reg(self) -> float:
        return 0.0

    def _defaults(self, data: TrainingData) -> Settings:
        ranks = self.ranks(data)
        if ranks and self.output_activation != "identity":
            raise SettingError("the ranking objective needs the output_activation identity")
        rows, columns = _rows_and_columns(data, self.side)
        per_column = data.history.entries / columns
        recipes = _RANKING if ranks else _RESIDUAL if self.residual else _PAPERS
        recipe = recipes[len(self._sizes) > 1]
        hidden = affordable_units(data, self.side, recipe.hidden)

        batch_size = self.batch_size or batch_size_for(data, self.side)
        batches = math.ceil(rows / batch_size)
        epochs = self.epochs or max(8, math.ceil(recipe.steps / batches))

        # The short distance travelled regularises, so a longer fit takes smaller steps.
        brevity = recipe.steps / (epochs * batches)
        rate = (
            recipe.rate
            * (500 / (self._sizes[0] or hidden)) ** 0.4
            * min(brevity, math.sqrt(brevity), 1.5 if ranks else math.inf)
        )
        reg = recipe.reg * per_column**recipe.reg_power
        if self.activation != "sigmoid":  # the others are four times as steep
            rate, reg = rate / 4, reg * 4
        if self.optimizer == "sgd":  # its steps grow with the ratings that a column has in a batch
            rate *= 2.3 / math.sqrt(0.1 + per_column / batches)
        return {
            "objective": "ranking" if ranks else "rating",
            "noise": recipe.noise,
            "hidden": hidden,
            "batch_size": batch_size,
            "epochs": epochs,
            "learning_rate": float(f"{rate:.3g}"),
            "reg": float(f"{reg:.3g}"),
        }

    def seconds(self, data: TrainingData) -> float:
        return network_seconds(
            data, self.side, self._sizes, chosen(self.batch_size), chosen(self.epochs)
        )

    def memory(self, data: TrainingData) -> float:
        network = network_memory(data, self.side, self._sizes, chosen(self.batch_size))
        return max(network, (12 + 8 * self.side) * data.local_ratings)

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> GradientLearner:
        config = AutoencoderConfig(
            sizes=self._sizes,
            activation=Activation[self.activation.upper()],
            link=OBSERVED_LINK if self.ranks(data) else self._link(data),
            noise=chosen(self.noise),
            reg=chosen(self.reg),
            feature_reg=self._feature_reg(),
            batch_size=chosen(self.batch_size),
            learning_rate=chosen(self.learning_rate),
            epochs=chosen(self.epochs),
            ranks=self.ranks(data),
        )
        return AutoRecLearner(data, weights, config, self.side, self.residual, self.calibrate)

    def _link(self, data: TrainingData) -> Link:
        return data.scale.link(Activation[self.output_activation.upper()])

    def _shapes(self, data: TrainingData) -> Shapes:
        codes = len(data.vocabularies[self.side]), self._sizes[-1]
        shapes = network_shapes(data, self.side, self._sizes) | data.bias_shapes()
        return shapes | {"codes": codes, "trust": ()}

    def _scorer(self, data: TrainingData, arrays: Parts) -> Scorer:
        matrices = self._ranking_matrices if self.ranks(data) else self._rating_matrices
        return EmbeddingScorer.of(matrices(data, arrays), data, self.ranks(data))

    def _rating_matrices(self, data: TrainingData, arrays: Parts) -> FactorMatrices:
        rows, columns = data.standard_biases(arrays)[:: -1 if self.side else 1]
        known_rows, known_columns = np.ones((len(rows), 1)), np.ones((len(columns), 1))
        terms = [
            (arrays["trust"] * arrays["codes"], arrays["decoder"]),
            (arrays["trust"] * known_rows, arrays["decoder_bias"][:, None]),
        ]
        if not self.residual:  # the biases serve unknown ids only, and cancel for a known pair
            terms += [(-rows[:, None], known_columns), (known_rows, -columns[:, None])]
        scorer = FactorMatrices.of(self._link(data), (rows, columns), *terms)
        return scorer.transposed() if self.side else scorer

    def _ranking_matrices(self, data: TrainingData, arrays: Parts) -> FactorMatrices:
        codes = np.column_stack([arrays["codes"], np.ones(len(arrays["codes"]), np.float32)])
        decoder = np.column_stack([arrays["decoder"], arrays["decoder_bias"]])
        factors = (decoder, codes) if self.side else (codes, decoder)
        return FactorMatrices.averaging(
            Link(), factors, (data.counts(Side.USER), data.counts(Side.ITEM))
        )


class IAutoRec(AutoRec):
    """An autoencoder of each item's ratings by all users."""

    name = "i-autorec"
    side = Side.ITEM


class UAutoRec(AutoRec):
    """An autoencoder of each user's ratings of all items."""

    name = "u-autorec"
    side = Side.USER
