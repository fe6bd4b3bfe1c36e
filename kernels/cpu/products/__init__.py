"""Products of two CSR matrices, of which no more than a row is ever held."""

from fastrec.kernels.cpu.products.nearest import top_of_rows
from fastrec.kernels.cpu.products.scores import (
    Prior,
    Product,
    Scratch,
    add_dense_entries,
    add_entries,
    add_product,
    top_items,
)
from fastrec.kernels.cpu.products.transitions import Sequences, top_transitions

__all__ = [
    "Prior",
    "Product",
    "Scratch",
    "Sequences",
    "add_dense_entries",
    "add_entries",
    "add_product",
    "top_items",
    "top_of_rows",
    "top_transitions",
]
