"""AutoRec (Sedhain, Menon, Sanner and Xie, WWW 2015)."""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.kernels.layout import Activation, FloatArray, FloatMatrix, FloatVector, Link, Rule
from fastrec.models import gradients
from fastrec.models.autoencoder import sizing
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.learner import AutoRecLearner
from fastrec.models.epoch_model import EpochModel
from fastrec.models.state import Learned
from fastrec.serving.embedding.factor_matrices import FactorMatrices
from fastrec.serving.embedding.scorer import EmbeddingScorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import COUNT, SWITCH, Search, Settings, chosen, one_of, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.objectives import (
    RankingLoss,
    objective_setting,
    popularity_weight_setting,
    unseen_weight_setting,
    usual_unseen_weight,
)
from fastrec.training.parameters import Weights

_ACTIVATIONS = one_of(*(kind.name.lower() for kind in Activation))


class _Recipe(NamedTuple):
    """The defaults for one kind of fit."""

    hidden: int
    noise: float
    steps: int
    rate: float  # at 500 units and that many steps
    reg: float  # times (ratings in a column) ** reg_power
    reg_power: float
    batches: int = 12


# Each for one hidden layer, and for several.
_RESIDUAL = _Recipe(383, 0.3, 96, 0.0028, 1.8, 0.75), _Recipe(500, 0.3, 192, 0.0033, 7.2, 0.75)
_PAPERS = _Recipe(500, 0.3, 240, 0.0033, 3, 0.75), _Recipe(500, 0.3, 480, 0.0033, 9, 0.75)


def _ranking_recipe(data: TrainingData, is_deep: bool, activation: str) -> _Recipe:
    """A step moves the whole decoder, so sparse data gets few, large steps, and more units."""
    fullness = usual_unseen_weight(data) / 0.33  # from 0.12 to 1
    steps, rate = round(240 * fullness**0.6) * (1 + is_deep), 0.0046 / fullness**0.9
    hidden, batches = 255 if fullness > 0.25 else 319, round(12 * fullness**0.45)
    reg, power = (0.1, 0.5) if activation == "sigmoid" else (10, 0)
    return _Recipe(hidden, 0.45, steps, rate, reg, power, batches)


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

    Under the ranking objective, x and the targets are preferences, w = 1, and the loss adds
    `unseen_weight` times the squared score of every unobserved cell. It trains without c and t.
    With `popularity_weight` as π, t is then 1 - π, and c is π times the share of the users who
    liked the item.

    Parameters
    ----------
    hidden : int or tuple of int, optional
        The size of each hidden layer. By default 383, or 500 without `residual`, or 255 to 319 for
        ranking; fewer where there are few ratings.
    activation : {"sigmoid", "identity", "tanh", "relu"}, optional
        g. By default "sigmoid", or "tanh" for ranking.
    output_activation : {"identity", "sigmoid", "tanh", "relu"}, default "identity"
        f.
    noise : float, optional
        The share of inputs hidden in each training step; by default 0.3, or 0.45 for ranking.
    residual : bool, default True
        Learn on top of biases. False is the paper's model.
    objective : {"rating", "ranking"}, optional
        By default "rating", or "ranking" for data without ratings.
    unseen_weight, popularity_weight : float, optional
        For ranking, as in `MF`. The first is by default 2.8 √density, from 0.04 to 0.33.
    optimizer : {"row-adam", "adam", "sgd"}, optional
        "row-adam" keeps one second moment for each row of V and W, and no first moment for W. It is
        the default, but for ranking and without `residual`, where that is "adam".
    batch_size : int, optional
        Rows in a step. By default a twelfth of them, or about ten million ratings; for ranking
        on sparse data, up to a fifth.
    epochs : int, optional
        By default 8, or 16 with several layers; more for ranking or without `residual`.
    learning_rate : float, optional
        By default 0.0031 at 383 units and 96 steps, and lower for more of either.
    reg : float, optional
        By default 1.8 (ratings a column)^¾, and four times that with several layers; 40 for
        ranking.
    calibrate : bool, default True
        Estimate t on a few held-out ratings. False trains on them too, and keeps t at 1.
    patience, seed, threads, device, include_seen
        As in `Model`.

    Attributes
    ----------
    weights1_, bias1_ : array
        V and a.
    weights2_, bias2_ : array
        Those of a second hidden layer, and so on for further ones.
    decoder_, decoder_bias_ : array
        W and b.
    codes_ : array
        h, for each row.
    trust_ : float array
        t.
    user_biases_, item_biases_ : array
        In rating units.
    """

    form: ClassVar[tuple[str, ...]] = "residual", "activation", "output_activation"
    search_space: ClassVar[dict[str, Search]] = {
        "hidden": Search.among(59, 123, 251, 500),
        "learning_rate": Search.around(3),
        "reg": Search.around(10),
        "noise": Search.between(0, 0.7),
    }
    learning_rate: float | None = setting(None, *gradients.LEARNING_RATE)
    reg: float | None = setting(None, *gradients.REG)
    optimizer: str | None = setting(None, one_of("row-adam", "adam", "sgd"), "The update rule.")
    calibrate: bool = setting(True, *gradients.CALIBRATE)
    objective: str | None = objective_setting()
    unseen_weight: float | None = unseen_weight_setting()
    popularity_weight: float | None = popularity_weight_setting()
    hidden: int | tuple[int, ...] | None = setting(None, *gradients.HIDDEN)
    batch_size: int | None = setting(None, COUNT, "Rows (users or items) in a step.")
    activation: str | None = setting(None, _ACTIVATIONS, "The hidden layers' function, g.")
    output_activation: str = setting("identity", _ACTIVATIONS, "The output's function, f.")
    noise: float | None = setting(None, *gradients.NOISE)
    residual: bool = setting(True, SWITCH, "Learn on top of biases; false is the paper's model.")

    weights1_ = Learned[FloatMatrix]()
    bias1_ = Learned[FloatVector]()
    weights2_ = Learned[FloatMatrix]()
    bias2_ = Learned[FloatVector]()
    decoder_ = Learned[FloatMatrix]()
    decoder_bias_ = Learned[FloatVector]()
    codes_ = Learned[FloatMatrix]()
    trust_ = Learned[FloatArray]()
    user_biases_ = Learned[FloatVector]()
    item_biases_ = Learned[FloatVector]()

    initial_parameters = gradients.initial_parameters
    loss_and_gradient = gradients.loss_and_gradient
    with_parameters = gradients.with_parameters
    _learner = _warm_learner = gradients.learner
    _remedy = gradients.remedy

    @property
    @abstractmethod
    def side(self) -> Side:
        """Whether a row is a user or an item."""

    def _size(self, data: TrainingData) -> sizing.NetworkSize:
        return sizing.NetworkSize(data, self.side, chosen(self.hidden), chosen(self.batch_size))

    def _rules(self) -> tuple[Rule, Rule]:
        by_row = self.optimizer == "row-adam"
        return (Rule.ROW_ADAM, Rule.ROW_RMSPROP) if by_row else (Rule.ADAM, Rule.ADAM)

    def _feature_reg(self) -> float:
        return 0.0

    def _defaults(self, data: TrainingData) -> Settings:
        ranks, is_deep = self.ranks(data), isinstance(self.hidden, tuple) and len(self.hidden) > 1
        if ranks and self.output_activation != "identity":
            raise SettingError("the ranking objective needs the output_activation identity")
        per_column = data.history.entries / data.history.shape[self.side.other]
        activation = self.activation or ("tanh" if ranks else "sigmoid")
        rating_recipe = (_RESIDUAL if self.residual else _PAPERS)[is_deep]
        recipe = _ranking_recipe(data, is_deep, activation) if ranks else rating_recipe
        hidden = self.hidden or sizing.usual_units(data, self.side, recipe.hidden, ranks)

        batch_size = self.batch_size or sizing.usual_batch_size(data, self.side, recipe.batches)
        batches = math.ceil(data.history.shape[self.side] / batch_size)
        epochs = self.epochs or max(8, math.ceil(recipe.steps / batches))

        # Stopping early regularises, so a longer fit takes smaller steps to travel as far.
        step_ratio = recipe.steps / (epochs * batches)
        rate = recipe.rate * (500 / sizing.layer_sizes(hidden)[0]) ** 0.4
        rate *= min(step_ratio, math.sqrt(step_ratio), 1.5 if ranks else math.inf)
        reg = recipe.reg * per_column**recipe.reg_power
        if activation != "sigmoid":  # the others are four times as steep
            rate, reg = rate / 4, reg * 4
        if self.optimizer == "sgd":  # its steps grow with the ratings that a column has in a batch
            rate *= 2.3 / math.sqrt(0.1 + per_column / batches)
        ranking = {"unseen_weight": usual_unseen_weight(data, 2.8), "popularity_weight": 0.0}
        return {
            "objective": "ranking" if ranks else "rating",
            "optimizer": "row-adam" if self.residual and not ranks else "adam",
            "activation": activation,
            "noise": recipe.noise,
            "hidden": hidden,
            "batch_size": batch_size,
            "epochs": epochs,
            "learning_rate": float(f"{rate:.3g}"),
            "reg": float(f"{reg:.3g}"),
        } | (ranking if ranks else {})

    def _warm_defaults(self) -> Settings:
        rate = float(
            f"{(0.4 if self.objective == 'ranking' else 0.3) * chosen(self.learning_rate):.3g}"
        )
        return {"epochs": math.ceil(chosen(self.epochs) / 4), "learning_rate": rate}

    def seconds(self, data: TrainingData) -> float:
        return self._size(data).seconds(chosen(self.epochs), self.ranks(data))

    def memory(self, data: TrainingData) -> float:
        preparation = (20 if self.side == Side.ITEM else 12) * data.local_ratings
        size = self._size(data)
        scorer = 4 * size.rows * size.layers[-1] * self.ranks(data)  # of a first fit, on thin data
        return max(size.memory(self._rules()) + scorer, preparation)

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> AutoRecLearner:
        config = AutoencoderConfig(
            sizes=self._size(data).layers,
            activation=Activation[chosen(self.activation).upper()],
            link=self._link(data),
            noise=chosen(self.noise),
            reg=chosen(self.reg),
            feature_reg=self._feature_reg(),
            batch_size=chosen(self.batch_size),
            learning_rate=chosen(self.learning_rate),
            epochs=chosen(self.epochs),
            ranking=RankingLoss(chosen(self.unseen_weight), chosen(self.popularity_weight))
            if self.ranks(data)
            else None,
            rules=self._rules(),
        )
        return AutoRecLearner(data, weights, config, self.side, self.residual, self.calibrate)

    def _link(self, data: TrainingData) -> Link:
        return data.scale.link(Activation[self.output_activation.upper()])

    def _shapes(self, data: TrainingData) -> Shapes:
        size = self._size(data)
        codes = size.rows, size.layers[-1]
        return {**size.shapes(), **data.bias_shapes(), "codes": codes, "trust": ()}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        if self.ranks(data):
            return EmbeddingScorer.of(
                self._ranking_matrices(data, learned), data, self.unseen_weight
            )
        return EmbeddingScorer.of(self._rating_matrices(data, learned), data)

    def _rating_matrices(self, data: TrainingData, learned: Parts) -> FactorMatrices:
        biases = data.standard_biases(learned)
        rows, columns = biases[self.side], biases[self.side.other]
        row_ones, column_ones = np.ones((len(rows), 1)), np.ones((len(columns), 1))
        terms = [
            (learned["trust"] * learned["codes"], learned["decoder"]),
            (learned["trust"] * row_ones, learned["decoder_bias"][:, None]),
        ]
        if not self.residual:  # the biases serve unknown ids only, and cancel for a known pair
            terms += [(-rows[:, None], column_ones), (row_ones, -columns[:, None])]
        matrices = FactorMatrices.of(self._link(data), (rows, columns), *terms)
        return matrices.transposed() if self.side == Side.ITEM else matrices

    def _ranking_matrices(self, data: TrainingData, learned: Parts) -> FactorMatrices:
        codes, trust = learned["codes"], learned["trust"]
        terms = [
            (codes, trust * learned["decoder"]),
            (np.ones((len(codes), 1)), trust * learned["decoder_bias"][:, None]),
        ]
        terms = [(term[self.side], term[self.side.other]) for term in terms]
        if trust < 1:  # the items' biases are then their popularity
            terms.append((np.ones((len(data.users), 1)), learned["item_biases"][:, None]))
        counts = data.counts(Side.USER), data.counts(Side.ITEM)
        return FactorMatrices.averaging(Link(), counts, *terms)


class IAutoRec(AutoRec):
    """An autoencoder of each item's ratings by all users.

        h_i = g(x_i V + a)        ẑ_ui = f(c_ui + t (h_i · W_u + b_u))

    x_i is the item's ratings, and c the biases. `AutoRec` has the loss and the other symbols.

    Parameters
    ----------
    hidden, activation, output_activation, noise, residual
        The network, as in `AutoRec`.
    objective, unseen_weight, popularity_weight
        Its loss, as in `AutoRec`.
    optimizer, batch_size, epochs, learning_rate, reg, calibrate
        Its training, as in `AutoRec`, which also has the settings of every `Model`.

    Attributes
    ----------
    weights1_, bias1_, decoder_, decoder_bias_ : array
        V, a, W and b. V and W have a row for each user.
    codes_ : array
        h, with a row for each item.
    trust_, user_biases_, item_biases_ : array
        t, and the biases in rating units.
    """

    name = "i-autorec"
    side = Side.ITEM


class UAutoRec(AutoRec):
    """An autoencoder of each user's ratings of all items.

        h_u = g(x_u V + a)        ẑ_ui = f(c_ui + t (h_u · W_i + b_i))

    x_u is the user's ratings, and c the biases. `AutoRec` has the loss and the other symbols.

    Parameters
    ----------
    hidden, activation, output_activation, noise, residual
        The network, as in `AutoRec`.
    objective, unseen_weight, popularity_weight
        Its loss, as in `AutoRec`.
    optimizer, batch_size, epochs, learning_rate, reg, calibrate
        Its training, as in `AutoRec`, which also has the settings of every `Model`.

    Attributes
    ----------
    weights1_, bias1_, decoder_, decoder_bias_ : array
        V, a, W and b. V and W have a row for each item.
    codes_ : array
        h, with a row for each user.
    trust_, user_biases_, item_biases_ : array
        t, and the biases in rating units.
    """

    name = "u-autorec"
    side = Side.USER
