"""AutoRec (Sedhain, Menon, Sanner and Xie, WWW 2015)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastrec.fitted import Known
from fastrec.kernels.layout import LANES, Activation
from fastrec.models.autorec_learner import AutoRecLearner
from fastrec.models.gradient import GradientLearner, GradientModel
from fastrec.scoring import Scorer
from fastrec.settings import COUNT, PROBABILITY, SIZES, SWITCH, one_of, setting
from fastrec.training import Arrays
from fastrec.weights import Weights

_ACTIVATIONS = one_of(*(kind.name.lower() for kind in Activation))
_MEMORY = 2 << 30  # bytes that the default `hidden` may ask for
_SPARE_LANES = 5  # for biases, in a padded row
_MOST_BATCH_RATINGS = 2_000_000  # keeps a step short enough for Ctrl-C


@dataclass(kw_only=True, eq=False, repr=False)
class AutoRec(GradientModel):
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
    """

    encodes_items: ClassVar[bool]

    hidden: int | tuple[int, ...] = setting(None, SIZES, "The size of each hidden layer.")
    batch_size: int = setting(None, COUNT, "Rows (users or items) in a step.")
    activation: str = setting("sigmoid", _ACTIVATIONS, "The hidden layers' function, g.")
    output_activation: str = setting("identity", _ACTIVATIONS, "The output's function, f.")
    noise: float = setting(0.3, PROBABILITY, "The share of inputs hidden in each training step.")
    residual: bool = setting(True, SWITCH, "Learn on top of biases; false is the paper's model.")

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.hidden if isinstance(self.hidden, tuple) else (self.hidden,)

    def _rows_and_columns(self, known: Known) -> tuple[int, int]:
        users, items = known.history.shape
        return (items, users) if self.encodes_items else (users, items)

    def _defaults(self, known: Known) -> dict[str, Any]:
        rows, columns = self._rows_and_columns(known)
        count = len(known.history.values)
        per_column = count / columns

        # Weights and Adam's state take 24 bytes a column and unit; codes and buffers, 16 a row.
        affordable = int(min(10 * per_column, _MEMORY / (24 * columns + 16 * rows)))
        hidden = 500 if affordable >= 500 else max(affordable // LANES, 2) * LANES - _SPARE_LANES
        sizes = self.sizes if self.hidden else (hidden,)
        deep = len(sizes) > 1

        batch_size = self.batch_size or math.ceil(rows / max(12, count / _MOST_BATCH_RATINGS))
        batches = math.ceil(rows / batch_size)
        usual_steps = (192 if deep else 96) * (1 if self.residual else 2.5)
        epochs = self.epochs or max(8, math.ceil(usual_steps / batches))

        # The short distance travelled regularises, so a longer fit takes smaller steps.
        brevity = usual_steps / (epochs * batches)
        rate = 0.0033 * (500 / sizes[0]) ** 0.4 * min(brevity, math.sqrt(brevity))
        reg = (1.8 if self.residual else 4.5) * (4 if deep else 1) * per_column**0.75
        if self.activation != "sigmoid":  # the others are four times as steep
            rate, reg = rate / 4, reg * 4
        if self.optimizer == "sgd":  # its steps grow with the ratings that a column has in a batch
            rate *= 2.3 / math.sqrt(0.1 + per_column / batches)
        return {
            "hidden": hidden,
            "batch_size": batch_size,
            "epochs": epochs,
            "learning_rate": float(f"{rate:.3g}"),
            "reg": float(f"{reg:.3g}"),
        }

    def _gradient_learner(self, known: Known, weights: Weights) -> GradientLearner:
        return AutoRecLearner(self, known, weights)

    def _shapes(self, known: Known) -> dict[str, tuple[int, ...]]:
        rows, columns = self._rows_and_columns(known)
        shapes: dict[str, tuple[int, ...]] = {}
        for number, layer in enumerate(zip((columns, *self.sizes), self.sizes, strict=False), 1):
            shapes |= {f"weights{number}": layer, f"bias{number}": layer[1:]}
        return shapes | {
            "decoder": (columns, self.sizes[-1]),
            "decoder_bias": (columns,),
            "codes": (rows, self.sizes[-1]),
            "trust": (),
            **known.bias_shapes(),
        }

    def _scorer(self, known: Known, arrays: Arrays) -> Scorer:
        link = known.scale.link(Activation[self.output_activation.upper()])
        users, items = known.standard_biases(arrays)
        rows, columns = (items, users) if self.encodes_items else (users, items)
        known_rows, known_columns = np.ones((len(rows), 1)), np.ones((len(columns), 1))
        terms = [
            (arrays["trust"] * arrays["codes"], arrays["decoder"]),
            (arrays["trust"] * known_rows, arrays["decoder_bias"][:, None]),
        ]
        if not self.residual:  # the biases serve unknown ids only, and cancel for a known pair
            terms += [(-rows[:, None], known_columns), (known_rows, -columns[:, None])]
        scorer = Scorer.of(link, (rows, columns), *terms)
        return scorer.transposed() if self.encodes_items else scorer


class IAutoRec(AutoRec):
    """An autoencoder of each item's ratings by all users."""

    name = "i-autorec"
    encodes_items = True


class UAutoRec(AutoRec):
    """An autoencoder of each user's ratings of all items."""

    name = "u-autorec"
    encodes_items = False
