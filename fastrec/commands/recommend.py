"""`fastrec recommend`"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from fastrec.commands.common import filters, flags
from fastrec.commands.common.cluster import connected
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Id
from fastrec.data.training_data import TrainingData
from fastrec.serving.predictor import Columns


def _ratings(text: str, data: TrainingData) -> dict[Id, Any]:
    """From "A,B=4": a bare item gets the highest rating, and a given rating stays text."""
    ratings: dict[Id, float | str] = {}
    for cell in filters.listed(text):
        item, mark, rating = cell.rpartition("=")
        is_bare = not mark or data.items.code_of(cell) >= 0
        ratings.update({cell: data.scale.ceiling} if is_bare else {item.strip(): rating})
    return ratings


def _with_progress(blocks: Iterable[Columns], users: int) -> Iterator[Columns]:
    with click.progressbar(range(users), label="users", file=sys.stderr) as bar:
        for block in blocks:
            yield block
            bar.update(int(np.count_nonzero(block["rank"] == 1)))


@click.command("recommend")
@flags.model_file
@click.option("--user", "users", metavar="ID", multiple=True, help="May be given several times.")
@click.option("--items", metavar="A,B=4,C", help="Someone new: liked items, or items with ratings.")
@click.option("--all", "everyone", is_flag=True, help="Every user of the model.")
@flags.list_options
@filters.options
@click.option(
    "--explain", is_flag=True, help="Add the item of the history that does most for each."
)
@flags.cluster_options
@flags.popularity_option
@flags.setting_options("threads", "device", "include_seen")
def command(
    model_file: str,
    users: tuple[str, ...],
    items: str | None,
    everyone: bool,
    n: int,
    out: Path | None,
    fmt: str | None,
    candidates: str | None,
    exclude: str | None,
    encoding: str | None,
    explain: bool,
    popularity: float | None,
    scheduler: str | None,
    workers: int | None,
    **settings: object,
) -> None:
    """Leaves out the items that each user has had, unless --include-seen is on."""
    if bool(users) + (items is not None) + everyone != 1:
        raise click.UsageError("give one of --user, --items and --all")
    check_output(out, model_file, candidates, exclude)
    with announcing_compilation(), connected(scheduler, workers) as client:
        model = open_model(model_file, **settings)
        data = model.predictor.data
        filters.refuse_files("--user", users, data.users)
        filters.refuse_files("--items", filters.listed(items or ""), data.items)
        allowed, barred = (
            filters.items_of(each, data.items, encoding) for each in (candidates, exclude)
        )
        ranker = model.ranker(n, popularity, allowed, barred, explain=explain)
        blocks: Iterable[Columns]
        if items is not None:
            blocks = [ranker.for_new_user(model.open_device(), _ratings(items, data))]
        else:
            blocks = model.recommend_blocks(users or None, ranker, client=client)
        if everyone and sys.stderr.isatty() and (out or not sys.stdout.isatty()):
            blocks = _with_progress(blocks, len(data.users))
        write_table((titled(block, data.titles) for block in blocks), out, fmt)
