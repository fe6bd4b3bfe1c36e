"""`fastrec similar`"""

from pathlib import Path

import click

from fastrec.commands.common import filters, flags
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Side
from fastrec.models.methods.similar import neighbour_blocks


@click.command("similar")
@flags.model_file
@click.option("--item", "items", metavar="ID", multiple=True, help="May be given several times.")
@click.option("--user", "users", metavar="ID", multiple=True, help="Likewise.")
@click.option("--all", "every_item", is_flag=True, help="Every item of the model.")
@flags.list_options
@filters.options
@flags.setting_options("threads", "device")
def command(
    model_file: str,
    items: tuple[str, ...],
    users: tuple[str, ...],
    every_item: bool,
    n: int,
    out: Path | None,
    fmt: str | None,
    candidates: str | None,
    exclude: str | None,
    encoding: str | None,
    **settings: object,
) -> None:
    """For more than one id, the first column is `source`."""
    if bool(items) + bool(users) + every_item != 1:
        raise click.UsageError("give one of --item, --user and --all")
    if users and (candidates, exclude) != (None, None):
        raise click.UsageError("--candidates and --exclude are for items")
    check_output(out, model_file, candidates, exclude)
    with announcing_compilation():
        model = open_model(model_file, **settings)
        data, asked = model.predictor.data, items or users
        own = (filters.items_of(each, data.items, encoding) for each in (candidates, exclude))
        sources = asked[0] if len(asked) == 1 else asked or None
        blocks = neighbour_blocks(model, Side.USER if users else Side.ITEM, sources, n, *own)
        write_table((titled(block, data.titles) for block in blocks), out, fmt)
