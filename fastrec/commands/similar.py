"""`fastrec similar`"""

from pathlib import Path

import click

from fastrec.commands import options
from fastrec.commands.output import titled, write_table
from fastrec.commands.terminal import announcing_compilation
from fastrec.data.ids import Side


@click.command("similar")
@options.model_file
@click.option("--item", metavar="ID")
@click.option("--user", metavar="ID")
@options.list_options
def command(
    model_file: str, item: str | None, user: str | None, n: int, out: Path | None, form: str | None
) -> None:
    if (item is None) == (user is None):
        raise click.UsageError("give one of --item and --user")
    options.check_output(out, model_file)
    with announcing_compilation():
        model = options.open_model(model_file, {})
        columns = model.predictor.neighbours(
            Side.ITEM if user is None else Side.USER, item or user or "", n
        )
    write_table([titled(columns, model.predictor.data.titles)], out, form)
