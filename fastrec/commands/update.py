"""`fastrec update`"""

from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model, split_options
from fastrec.commands.common.output import check_output
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.data.ids import Side
from fastrec.storage.atomic import sole_writer


@click.command("update")
@flags.model_file
@click.argument("ratings", required=False)
@click.option("--out", metavar="MODEL", type=Path, required=True, help="It may be MODEL itself.")
@click.option("--item-features", metavar="FILE", help="Of items to list before they have ratings.")
@click.option("--item-sheet", metavar="NAME", help="If they are in a workbook.")
@flags.file_options()
def command(model_file: str, ratings: str | None, out: Path, **others: object) -> None:
    loader, _ = split_options(others)
    if ratings is None and not loader.feature_files:
        raise click.UsageError("give RATINGS, --item-features or both")
    check_output(out, ratings, *loader.feature_files)
    # A second update of the same file waits, and then loads what the first has saved.
    with announcing_compilation(), sole_writer(out):
        model = open_model(model_file)
        loader.serve_fitted(model.fitted)
        features = loader.features(Side.ITEM, model.fitted.data.features[Side.ITEM]) or None
        rows = None if ratings is None else loader.ratings(ratings)
        model.update(rows, item_features=features).save(out)
    note(f"saved {out}")
