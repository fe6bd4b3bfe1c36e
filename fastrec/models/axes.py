"""Which axes of a model's learned arrays run over its users or its items."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side, Vocabulary
from fastrec.data.training_data import TrainingData
from fastrec.storage.fitted import sizes_of

if TYPE_CHECKING:
    from fastrec.models.base import Model


def id_axes(plan: Model, data: TrainingData, side: Side) -> list[tuple[str, int]]:
    """Names and axes: those whose declared size would grow with one more id of this side."""
    shape = [size + (own == side) for own, size in zip(Side, data.history.shape, strict=True)]
    users, items = (Vocabulary(np.empty(size, np.int64)) for size in shape)
    grown = replace(data, users=users, items=items, history=Csr.empty(*shape))
    before, after = plan._shapes(data), plan._shapes(grown)
    return [
        (name, axis)
        for name in before
        for axis, size in enumerate(sizes_of(before[name]))
        if size != sizes_of(after[name])[axis]
    ]
