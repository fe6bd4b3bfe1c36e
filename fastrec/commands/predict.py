"""`fastrec predict`"""

from pathlib import Path
from typing import Any

import click

from fastrec.commands.common import flags
from fastrec.commands.common.output import write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Side
from fastrec.io.files import read_pairs


@click.command("predict")
@flags.model_file
@click.argument("pairs")
@click.option("--out", metavar="FILE", type=Path, help="By default, standard output.")
@click.option(
    "--unknown",
    type=click.Choice(["fallback", "nan", "error"]),
    default="fallback",
    help="What a pair with an unseen id gets.",
)
@click.option("--std", is_flag=True, help="Add how far each rating may lie; for bayes-mf.")
@flags.feature_options("For ids that were not in training.")
@flags.setting_options("threads", "device")
@flags.file_options("rating", "time", "date_format")
def command(
    model_file: str, pairs: str, out: Path | None, unknown: str, std: bool, **others: Any
) -> None:
    """Writes CSV with the columns user, item and prediction, one row for each row of PAIRS."""
    reading, settings = flags.split_options(others)
    flags.check_output(out, model_file, pairs, *flags.feature_files(reading))
    model = flags.open_model(model_file, settings)
    with announcing_compilation():
        given: dict[str, Any] = {"unknown": unknown, "return_std": std}
        given |= {
            f"{role}_features": flags.read_features(role, reading, like) or None
            for role, like in zip(Side, model.fitted.data.features, strict=True)
        }
        users, items = read_pairs(pairs, **flags.for_files(reading))
        predictions = model.predict(users, items, **given)
    columns = zip(("prediction", "std"), predictions if std else [predictions], strict=False)
    write_table([{"user": users, "item": items, **dict(columns)}], out)
