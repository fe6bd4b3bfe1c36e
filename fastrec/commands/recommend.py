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
from fastrec.commands.common.cluster import cluster_options, connected
from fastrec.commands.common.output import Columns, titled, write_table
from fastrec.commands.common.terminal import announcing_compilation
from fastrec.data.ids import Vocabulary
from fastrec.models.base import Model


def _listed(text: str | None) -> list[str] | None:
    """Ids between commas. One that has a comma is quoted, as in CSV."""
    if text is None:
        return None
    cells = next(csv.reader([text], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _refuse_files(flag: str, ids: Iterable[str] | None, known: Vocabulary) -> None:
    for label in ids or ():
        if known.code_of(label) < 0 and os.path.isfile(os.path.expanduser(label)):
            raise click.UsageError(f"{flag} takes ids, and {label} is a file; give its ids instead")


def _ratings(text: str, model: Model) -> dict[str, Any]:
    known = model.predictor.data
    ratings: dict[str, Any] = {}
    for cell in _listed(text) or []:
        item, mark, rating = cell.rpartition("=")
        is_plain = not mark or known.items.code_of(cell) >= 0
        ratings.update({cell: known.scale.ceiling} if is_plain else {item.strip(): rating})
    return ratings


def _with_progress(blocks: Iterable[Columns], users: int) -> Iterator[Columns]:
    bar: Any = click.progressbar(length=users, label="users", file=sys.stderr)
    with bar:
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
@cluster_options
@flags.popularity_option
@flags.setting_options("threads", "device")
def command(
    model_file: str,
    users: tuple[str, ...],
    items: str | None,
    everyone: bool,
    n: int,
    out: Path | None,
    form: str | None,
    candidates: str | None,
    exclude: str | None,
    popularity: float | None,
    scheduler: str | None,
    workers: int | None,
    **others: Any,
) -> None:
    """Leaves out the items that each user has rated."""
    if bool(users) + (items is not None) + everyone != 1:
        raise click.UsageError("give one of --user, --items and --all")
    flags.check_output(out, model_file)
    with announcing_compilation(), connected(scheduler, workers) as client:
        model = flags.open_model(model_file, flags.split_options(others)[1])
        known = model.predictor.data
        _refuse_files("--user", users, known.users)
        for flag, text in (
            ("--items", items),
            ("--candidates", candidates),
            ("--exclude", exclude),
        ):
            _refuse_files(flag, _listed(text), known.items)
        ranker = model.ranker(n, popularity, _listed(candidates), _listed(exclude))
        blocks: Iterable[Columns]
        if items is not None:
            blocks = [ranker.for_new_user(model.open_device(), _ratings(items, model))]
        else:
            blocks = model.recommend_blocks(users or None, ranker, client=client)
        if everyone and sys.stderr.isatty() and (out or not sys.stdout.isatty()):
            blocks = _with_progress(blocks, len(known.users))
        write_table((titled(block, known.titles) for block in blocks), out, form)
