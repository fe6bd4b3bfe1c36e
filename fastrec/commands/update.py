"""`fastrec update`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model, split_options
from fastrec.commands.common.output import check_output
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.storage.atomic import sole_writer


@click.command("update")
@flags.model_file
@click.argument("ratings")
@click.option("--out", metavar="MODEL", type=Path, required=True, help="It may be MODEL itself.")
@flags.file_options()
def command(model_file: str, ratings: str, out: Path, **others: object) -> None:
    loader, _ = split_options(others)
    check_output(out, ratings)
    # A second update of the same file waits, and then loads what the first has saved.
    with announcing_compilation(), sole_writer(out):
        model = open_model(model_file)
        loader.serve_fitted(model.fitted)
        model.update(loader.data(ratings)).save(out)
    note(f"saved {out}")
