"""`fastrec predict`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import note_heading, open_model, split_options
from fastrec.commands.common.output import check_output, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Side
from fastrec.io.files import read_pairs
from fastrec.io.roles import ROLES
from fastrec.settings import Settings


@click.command("predict")
@flags.model_file
@click.argument("pairs")
@flags.out_option
@click.option(
    "--unknown",
    type=click.Choice(["fallback", "nan", "error"]),
    default="fallback",
    help="What a pair with an unseen id gets.",
)
@click.option("--std", is_flag=True, help="Add how far each rating may lie; for bayes-mf.")
@flags.feature_options("For ids that were not in training.")
@flags.setting_options("threads", "device")
@flags.file_options(*ROLES[2:], "kind", "event_weights", "missing", "date_format")
def command(
    model_file: str, pairs: str, out: Path | None, unknown: str, std: bool, **others: object
) -> None:
    """Writes CSV with the columns user, item and prediction, one row for each row of PAIRS."""
    loader, settings = split_options(others)
    check_output(out, model_file, pairs, *loader.feature_files)
    model = open_model(model_file, **settings)
    with announcing_compilation():
        given: Settings = {"unknown": unknown, "return_std": std}
        for side, like in zip(Side, model.fitted.data.features, strict=True):
            given[f"{side}_features"] = loader.features(side, like) or None
        users, items = read_pairs(pairs, tell=note_heading, **loader.only(*flags.FILE_FLAGS))
        predictions = model.predict(users, items, **given)
    columns = zip(("prediction", "std"), predictions if std else [predictions], strict=False)
    write_table([{"user": users, "item": items, **dict(columns)}], out)
