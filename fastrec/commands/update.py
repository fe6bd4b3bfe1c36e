"""`fastrec update`"""

from pathlib import Path
from typing import Any

import click

from fastrec.commands.common import flags
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.storage.atomic import sole_writer


@click.command("update")
@flags.model_file
@click.argument("ratings")
@click.option("--out", metavar="MODEL", type=Path, required=True, help="It may be MODEL itself.")
@flags.file_options()
def command(model_file: str, ratings: str, out: Path, **others: Any) -> None:
    flags.check_output(out, ratings)
    # A second update of the same file waits, and then loads what the first has saved.
    with announcing_compilation(), sole_writer(out):
        model = flags.open_model(model_file, {})
        model.update(flags.read_data(ratings, flags.split_options(others)[0])).save(out)
    note(f"saved {out}")
