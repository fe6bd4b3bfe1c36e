"""`fastrec similar`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Side


@click.command("similar")
@flags.model_file
@click.option("--item", metavar="ID")
@click.option("--user", metavar="ID")
@flags.list_options
def command(
    model_file: str, item: str | None, user: str | None, n: int, out: Path | None, fmt: str | None
) -> None:
    if (item is None) == (user is None):
        raise click.UsageError("give one of --item and --user")
    check_output(out, model_file)
    with announcing_compilation():
        model = open_model(model_file)
        side = Side.ITEM if user is None else Side.USER
        columns = model.predictor.neighbours(side, item or user or "", n)
    write_table([titled(columns, model.predictor.data.titles)], out, fmt)
