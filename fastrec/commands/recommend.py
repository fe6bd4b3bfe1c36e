"""`fastrec recommend`"""

import csv
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import connected
from fastrec.commands.common.loading import open_model
from fastrec.commands.common.output import check_output, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Id, Vocabulary
from fastrec.data.training_data import TrainingData
from fastrec.serving.predictor import Columns


def _listed(text: str | None) -> list[str] | None:
    """Ids between commas. One that has a comma is quoted, as in CSV."""
    if text is None:
        return None
    cells = next(csv.reader([text], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _refuse_files(flag: str, ids: Iterable[str] | None, vocabulary: Vocabulary) -> None:
    """Catch the name of a file of ids, which would pass for one unknown id."""
    for label in ids or ():
        if vocabulary.code_of(label) < 0 and os.path.isfile(os.path.expanduser(label)):
            raise click.UsageError(f"{flag} takes ids, and {label} is a file; give its ids instead")


def _ratings(text: str, data: TrainingData) -> dict[Id, Any]:
    """From "A,B=4": a bare item gets the highest rating, and a given rating stays text."""
    ratings: dict[Id, float | str] = {}
    for cell in _listed(text) or []:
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
@click.option("--candidates", metavar="A,B,C", help="List only these items.")
@click.option("--exclude", metavar="A,B,C", help="Never list these items.")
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
    popularity: float | None,
    scheduler: str | None,
    workers: int | None,
    **settings: object,
) -> None:
    """Leaves out the items that each user has had, unless --include-seen is on."""
    if bool(users) + (items is not None) + everyone != 1:
        raise click.UsageError("give one of --user, --items and --all")
    check_output(out, model_file)
    with announcing_compilation(), connected(scheduler, workers) as client:
        model = open_model(model_file, **settings)
        data = model.predictor.data
        _refuse_files("--user", users, data.users)
        _refuse_files("--items", _listed(items), data.items)
        _refuse_files("--candidates", _listed(candidates), data.items)
        _refuse_files("--exclude", _listed(exclude), data.items)
        ranker = model.ranker(n, popularity, _listed(candidates), _listed(exclude))
        blocks: Iterable[Columns]
        if items is not None:
            blocks = [ranker.for_new_user(model.open_device(), _ratings(items, data))]
        else:
            blocks = model.recommend_blocks(users or None, ranker, client=client)
        if everyone and sys.stderr.isatty() and (out or not sys.stdout.isatty()):
            blocks = _with_progress(blocks, len(data.users))
        write_table((titled(block, data.titles) for block in blocks), out, fmt)
