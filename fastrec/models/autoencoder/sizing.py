"""How large an autoencoder is for some data: its default sizes, arrays, time and memory."""

import itertools
import math

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import LANES, Rule, padded
from fastrec.models.autoencoder.config import KEPT_RATINGS

_MOST_BYTES = 2 << 30  # that the default `hidden` may ask for
_WEIGHT_BYTES = {Rule.ADAM: 16, Rule.ROW_ADAM: 12, Rule.ROW_RMSPROP: 8}  # with moments and a copy
_SPARE_LANES = 5  # for biases, in a padded row
_MOST_BATCH_RATINGS = 10_000_000  # bounds the memory that a step needs


def usual_units(data: TrainingData, side: Side, wanted: int, ranks: bool = False) -> int:
    """`wanted`, or fewer if the ratings or the memory cannot support so many."""
    rows, columns = data.history.shape[side], data.history.shape[side.other]
    # Weights and Adam's state take 24 bytes a column and unit; codes and buffers, 16 a row.
    supported = (50 if ranks else 10) * data.history.entries / columns  # ranking fits all cells
    most = int(min(supported, _MOST_BYTES / (24 * columns + 16 * rows)))
    return wanted if most >= wanted else max(most // LANES, 2) * LANES - _SPARE_LANES


def usual_batch_size(data: TrainingData, side: Side, fewest: int = 12) -> int:
    batches = max(fewest, data.history.entries / _MOST_BATCH_RATINGS)
    return math.ceil(data.history.shape[side] / batches)


def layer_sizes(hidden: int | tuple[int, ...]) -> tuple[int, ...]:
    return hidden if isinstance(hidden, tuple) else (hidden,)


class NetworkSize:
    """The sizes of a network that has a row for each id of `side`, and what a fit of it costs."""

    def __init__(
        self, data: TrainingData, side: Side, hidden: int | tuple[int, ...], batch_size: int
    ) -> None:
        self._data, self.layers, self.batch_size = data, layer_sizes(hidden), batch_size
        self.rows, self.columns = data.history.shape[side], data.history.shape[side.other]
        self._features = data.features[side]
        self._inner_weights = sum(map(math.prod, itertools.pairwise(self.layers)))

    def seconds(self, epochs: int, ranks: bool) -> float:
        ratings = self._data.history.entries
        all_rows = math.ceil(self.rows / self.batch_size) * self.columns  # of W, over the steps
        sparse = (1e-10 * ratings + 7e-10 * min(ratings, all_rows)) * self.layers[0]
        unseen = ranks * 2.4e-11 * (all_rows + self.rows) * self.layers[-1] ** 2
        return 1e-7 * ratings + epochs * (sparse + unseen + 1e-10 * self.rows * self._inner_weights)

    def memory(self, rules: tuple[Rule, Rule], kept_ratings: int = KEPT_RATINGS) -> float:
        ratings, layers = self._data.local_ratings, self.layers
        inputs = self.columns + (self._features.width if self._features else 0)
        outer = _WEIGHT_BYTES[rules[0]] * inputs * padded(layers[0] + 1)
        outer += _WEIGHT_BYTES[rules[1]] * self.columns * padded(layers[-1] + 1)
        cache = 22 * ratings * (ratings <= kept_ratings)
        batches = cache + 45 * ratings * min(self.batch_size / self.rows, 1)
        outputs = 4 * self.rows * layers[-1] + 8 * min(self.batch_size, self.rows) * sum(layers)
        return outer + 16 * self._inner_weights + outputs + 8 * ratings + batches

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {"decoder": (self.columns, self.layers[-1]), "decoder_bias": (self.columns,)}
        for number, layer in enumerate(itertools.pairwise((self.columns, *self.layers)), 1):
            shapes |= {f"weights{number}": layer, f"bias{number}": layer[1:]}
        if self._features:
            shapes["feature_weights"] = self._features.width, self.layers[0]
        return shapes
