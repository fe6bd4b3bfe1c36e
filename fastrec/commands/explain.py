"""`fastrec explain`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.models.methods.listing import explanation


@click.command("explain")
@flags.model_file
@click.option("--user", metavar="ID", required=True)
@click.option("--item", metavar="ID", required=True)
@flags.out_option
def command(model_file: str, user: str, item: str, out: Path | None) -> None:
    """Writes each item of the user's history and its contribution, the highest first."""
    check_output(out, model_file)
    with announcing_compilation():
        model = open_model(model_file)
        columns = explanation(model.predictor, model.open_device(), user, item)
    write_table([titled(columns, model.predictor.data.titles)], out)
