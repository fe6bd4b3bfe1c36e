"""Large generated files, which are kept in the system's folder for temporary files."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

import fastrec
from bench.memory import in_new_process

FOLDER = Path(tempfile.gettempdir()) / "fastrec-bench"
# Users, items and ratings. The first three grow alike, so that each user keeps 208 ratings.
SHAPES = {
    "1M": (4_800, 1_800, 1_000_000),
    "10M": (48_000, 5_700, 10_000_000),
    "100M": (480_000, 18_000, 100_000_000),
    "wide": (5_000_000, 1_000_000, 20_000_000),
}
_PARTS = 16


def _generate(name, folder):
    data = fastrec.synthetic_ratings(*SHAPES[name], rank=10, step=0.5, seed=8)
    table = pa.table(data.to_frame())
    if name == "wide":
        for at, role in enumerate(("user", "item")):
            text = pc.binary_join_element_wise(role, table[role].cast(pa.string()), "-")
            table = table.set_column(at, role, text)
    (folder / "parts").mkdir(parents=True, exist_ok=True)
    size = -(-len(table) // _PARTS)
    for part in range(_PARTS):
        parquet.write_table(table.slice(part * size, size), folder / "parts" / f"{part:02}.parquet")
    parquet.write_table(table, folder / "ratings.parquet")
    csv.write_csv(table, folder / "ratings.csv", csv.WriteOptions(quoting_style="none"))
    (folder / "done").touch()


def path(name, form):
    """`form` is ratings.csv, ratings.parquet, or parts for a folder. Rows are in random order."""
    if not (FOLDER / name / "done").exists():
        in_new_process(_generate, name, FOLDER / name)
    return FOLDER / name / form
