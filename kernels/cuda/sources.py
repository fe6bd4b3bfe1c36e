"""The full text of each kernel file."""

import functools
from pathlib import Path

from fastrec.kernels.layout import (
    ADAM_BETA1,
    ADAM_BETA2,
    LANES,
    LEAST_PIVOT,
    SETTLED,
    Activation,
    Rule,
)

FOLDER = Path(__file__).parent
BATCH = 256  # features whose slopes are drawn between two passes over the residuals
SHARED_SYSTEM_BYTES = 20_000  # the most of a linear system in shared memory
TILE = 64  # rows and columns of a product that one block sums
MOST_THREADS = 512  # in a block that sums a sparse row
PICKERS = 128  # threads that pick one user's best items; a power of two
TEAM = 8  # lanes that share a dot product

_DEFINITIONS = {
    **{member.name: member.value for member in (*Activation, *Rule)},
    "ADAM_BETA1": ADAM_BETA1,
    "ADAM_BETA2": ADAM_BETA2,
    "BATCH": BATCH,
    "LANES": LANES,
    "LEAST_PIVOT": LEAST_PIVOT,
    "MOST_THREADS": MOST_THREADS,
    "SETTLED": SETTLED,
    "PICKERS": PICKERS,
    "SHARED_SYSTEM_BYTES": SHARED_SYSTEM_BYTES,
    "TEAM": TEAM,
    "TILE": TILE,
}


@functools.cache
def source(file: str, precision: str, held: int = 1) -> str:
    """One self-contained text, so that CuPy's cache of compiled kernels sees every change."""
    definitions = {**_DEFINITIONS, "HELD": held}
    lines = [f"#define {name} {value}" for name, value in definitions.items()]
    lines.append(f"typedef {'double' if precision == 'float64' else 'float'} real;")
    lines += [(FOLDER / name).read_text(encoding="utf-8") for name in ("common.cuh", f"{file}.cu")]
    return "\n".join(lines)
