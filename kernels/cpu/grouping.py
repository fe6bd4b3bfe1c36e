"""A stable counting sort, which builds and transposes CSR matrices."""

import numpy as np

from fastrec.kernels.cpu.jit import kernel
from fastrec.kernels.layout import Array


@kernel
def count_keys(keys: Array, counts: Array) -> None:
    for key in keys:
        counts[np.uint32(key)] += 1


@kernel
def place_by_key(
    keys: Array, cursors: Array, labels: Array, values: Array, out_labels: Array, out_values: Array
) -> None:
    """Move each label and value to its key's cursor, and advance the cursor."""
    for entry in range(len(keys)):
        key = np.uint32(keys[entry])
        place = np.uint64(cursors[key])
        cursors[key] += 1
        out_labels[place] = labels[entry]
        out_values[place] = values[entry]


@kernel
def fill_rows(indptr: Array, rows: Array) -> None:
    """The row of each entry of a CSR matrix."""
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            rows[np.uint64(entry)] = row
