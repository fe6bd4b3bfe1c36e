"""`fastrec predict`"""

from pathlib import Path
from typing import Any

import click

from fastrec.commands import options
from fastrec.commands.output import write_csv
from fastrec.commands.terminal import announcing_compilation
from fastrec.data.readers import read_pairs


@click.command("predict")
@options.model_file
@click.argument("pairs")
@click.option("--out", metavar="FILE", type=Path, help="By default, standard output.")
@click.option(
    "--unknown",
    type=click.Choice(["fallback", "nan", "error"]),
    default="fallback",
    help="What a pair with an unseen id gets.",
)
@options.setting_options("threads", "device")
@options.file_options("rating", "time", "date_format")
def command(model_file: str, pairs: str, out: Path | None, unknown: str, **others: Any) -> None:
    """Writes CSV with the columns user, item and prediction, one row for each row of PAIRS."""
    reading, settings = options.split_options(others)
    options.check_output(out, model_file, pairs)
    model = options.open_model(model_file, settings)
    users, items = read_pairs(pairs, **reading)
    with announcing_compilation():
        predictions = model.predict(users, items, unknown=unknown)
    write_csv({"user": users, "item": items, "prediction": predictions}, out)
