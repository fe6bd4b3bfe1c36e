"""`fastrec forget`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.storage.atomic import sole_writer


@click.command("forget")
@flags.model_file
@click.option("--user", "users", metavar="ID", multiple=True, help="May be given several times.")
@click.option("--no-history", is_flag=True, help="Leave out everyone's ratings.")
@click.option("--out", metavar="MODEL", type=Path, required=True, help="It may be MODEL itself.")
def command(model_file: str, users: tuple[str, ...], no_history: bool, out: Path) -> None:
    if not (users or no_history):
        raise click.UsageError("give --user, --no-history or both")
    check_output(out)
    with announcing_compilation(), sole_writer(out):
        model = open_model(model_file)
        (model.forget(users) if users else model).save(out, history=not no_history)
    note(f"saved {out}")
