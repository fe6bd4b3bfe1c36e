"""The flags that name items: between commas, or in a file."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

import click

from fastrec.commands.common.flags import FILE_FLAGS, together
from fastrec.data.ids import Vocabulary
from fastrec.serving.filters import ItemSet

_FILE = "A file has a column of items, or of users and their own items."
options = together(
    click.option("--candidates", metavar="A,B,C|FILE", help=f"List only these items. {_FILE}"),
    click.option("--exclude", metavar="A,B,C|FILE", help="Never list these items."),
    click.option("--encoding", metavar="NAME", help=FILE_FLAGS["encoding"][2]),
)


def listed(text: str) -> list[str]:
    """Ids between commas. One that has a comma is quoted, as in CSV."""
    cells = next(csv.reader([text], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _is_file(label: str, ids: Vocabulary) -> bool:
    path = os.path.expanduser(label)
    return ids.code_of(label) < 0 and os.path.exists(path) and not os.path.isdir(path)


def refuse_files(flag: str, labels: Iterable[str], ids: Vocabulary) -> None:
    """Catch the name of a file of ids, which would pass for one unknown id."""
    for label in labels:
        if _is_file(label, ids):
            raise click.UsageError(f"{flag} takes ids, and {label} is a file; give its ids instead")


def items_of(
    text: str | None, items: Vocabulary, encoding: str | None
) -> list[str] | ItemSet | None:
    if text is None:
        return None
    has_suffix = Path(text).suffix.lower() in (".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".gz")
    if _is_file(text, items) or (has_suffix and items.lookup(listed(text)).max() < 0):
        return ItemSet(Path(text), encoding)
    refuse_files("a list between commas", listed(text), items)
    return listed(text)
