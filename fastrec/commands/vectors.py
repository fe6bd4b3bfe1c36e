"""`fastrec vectors`"""

from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
import pyarrow as pa

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.data.ids import Labels, Side
from fastrec.kernels.layout import FloatMatrix
from fastrec.storage.atomic import replacing

Sides = list[tuple[Side, Labels, FloatMatrix]]


def _write_npz(stream: BinaryIO, sides: Sides) -> None:
    arrays: dict[str, Any] = {}
    for side, ids, vectors in sides:
        arrays[f"{side}_ids"] = ids.astype(str) if ids.dtype == object else ids  # or it is pickled
        arrays[f"{side}s"] = vectors
    np.savez(stream, **arrays)


def _write_parquet(stream: BinaryIO, sides: Sides) -> None:
    from pyarrow import parquet

    are_numbers = all(ids.dtype != object for _, ids, _ in sides)
    tables = [
        pa.table(
            {
                "side": pa.repeat(str(side), len(ids)),
                "id": pa.array(ids if are_numbers else map(str, ids)),
                "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
            }
        )
        for side, ids, vectors in sides
    ]
    parquet.write_table(pa.concat_tables(tables), stream, use_dictionary=["side"])


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet}


@click.command("vectors")
@flags.model_file
@click.option("--out", metavar="FILE", type=Path, required=True, help="Ends in .parquet or .npz.")
@flags.popularity_option
def command(model_file: str, out: Path, popularity: float | None) -> None:
    """Parquet has the columns side, id and vector; .npz has user_ids, users, item_ids and items."""
    if not (write := _WRITERS.get(out.suffix.lower())):
        raise click.UsageError(f"--out must end in .parquet or .npz, and is {out}")
    check_output(out, model_file)
    with announcing_compilation():
        model = open_model(model_file)
        vectors = model.vectors(popularity=popularity)
    with replacing(out) as stream:
        write(stream, [*zip(Side, (model.user_ids_, model.item_ids_), vectors, strict=True)])
    note(f"saved {out}")
