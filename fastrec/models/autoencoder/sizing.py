"""How large an autoencoder is for some data: its default sizes, arrays, time and memory."""

import itertools
import math

from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import (
    LANES,
    padded,
)
from fastrec.models.autoencoder.autoencoder import KEPT_RATINGS

_MEMORY = 2 << 30  # bytes that the default `hidden` may ask for
_SPARE_LANES = 5  # for biases, in a padded row
_MOST_BATCH_RATINGS = 10_000_000  # bounds the memory that a step needs


def _rows_and_columns(data: TrainingData, side: Side) -> tuple[int, int]:
    return len(data.vocabularies[side]), len(data.vocabularies[side.other])


def layer_sizes(hidden: int | tuple[int, ...] | None) -> tuple[int, ...]:
    """From the setting `hidden`. Until that is chosen, there is one layer of size 0."""
    return hidden if isinstance(hidden, tuple) else (hidden or 0,)


def affordable_units(data: TrainingData, side: Side, usual: int) -> int:
    """`usual`, or fewer if the ratings or the memory cannot support so many."""
    rows, columns = _rows_and_columns(data, side)
    # Weights and Adam's state take 24 bytes a column and unit; codes and buffers, 16 a row.
    most = int(min(10 * data.history.entries / columns, _MEMORY / (24 * columns + 16 * rows)))
    return usual if most >= usual else max(most // LANES, 2) * LANES - _SPARE_LANES


def batch_size_for(data: TrainingData, side: Side) -> int:
    batches = max(12, data.history.entries / _MOST_BATCH_RATINGS)
    return math.ceil(len(data.vocabularies[side]) / batches)


def network_seconds(
    data: TrainingData, side: Side, sizes: tuple[int, ...], batch_size: int, epochs: int
) -> float:
    (rows, columns), ratings = _rows_and_columns(data, side), data.history.entries
    stepped = min(ratings, math.ceil(rows / batch_size) * columns)
    dense = rows * sum(map(math.prod, itertools.pairwise(sizes)))
    return 1e-7 * ratings + epochs * (
        (1e-10 * ratings + 7e-10 * stepped) * sizes[0] + 1e-10 * dense
    )


def network_memory(
    data: TrainingData,
    side: Side,
    sizes: tuple[int, ...],
    batch_size: int,
    kept: int = KEPT_RATINGS,
) -> float:
    (rows, columns), ratings = _rows_and_columns(data, side), data.local_ratings
    features = data.features[side]
    sparse = (columns + (features.width if features else 0)) * padded(sizes[0] + 1)
    weights = (
        sparse + columns * padded(sizes[-1] + 1) + sum(map(math.prod, itertools.pairwise(sizes)))
    )
    batches = 22 * ratings * (ratings <= kept) + 45 * ratings * min(batch_size / rows, 1)
    layers = 4 * rows * sizes[-1] + 8 * min(batch_size, rows) * sum(sizes)
    return 16 * weights + layers + 8 * ratings + batches


def network_shapes(
    data: TrainingData, side: Side, sizes: tuple[int, ...]
) -> dict[str, tuple[int, ...]]:
    _, columns = _rows_and_columns(data, side)
    shapes: dict[str, tuple[int, ...]] = {
        "decoder": (columns, sizes[-1]),
        "decoder_bias": (columns,),
    }
    for number, layer in enumerate(zip((columns, *sizes), sizes, strict=False), 1):
        shapes |= {f"weights{number}": layer, f"bias{number}": layer[1:]}
    if features := data.features[side]:
        shapes["feature_weights"] = features.width, sizes[0]
    return shapes
