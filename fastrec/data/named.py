"""The MovieLens data sets of GroupLens: where they are, and how they are laid out."""

import logging
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fastrec.data.convert import ratings_from
from fastrec.data.files import AnyPath, read_bytes, read_table, reading
from fastrec.data.layout import records
from fastrec.data.ratings import Ratings
from fastrec.errors import DataError

HOME = "https://files.grouplens.org/datasets/movielens/"


@dataclass(frozen=True)
class NamedSet:
    checksum: str
    files: tuple[str, ...]  # ratings, titles, and any that tell it from a similar set
    title_separator: str
    encoding: str


SETS = {
    "ml-100k": NamedSet(
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        ("u.data", "u.item"),
        "|",
        "latin-1",
    ),
    "ml-1m": NamedSet(
        "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        ("ratings.dat", "movies.dat", "users.dat"),
        "::",
        "latin-1",
    ),
    "ml-10m": NamedSet(
        "md5:ce571fd55effeba0271552578f2648bd", ("ratings.dat", "movies.dat"), "::", "utf-8"
    ),
    "ml-latest-small": NamedSet(
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
        ("ratings.csv", "movies.csv", "links.csv"),
        ",",
        "utf-8",
    ),
}


def download(name: str) -> Path:
    """The set's zip in the cache, fetched first if it is not there."""
    import pooch

    def is_problem(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    url = f"{HOME}{name}.zip"
    cache = os.environ.get("FASTREC_DATA") or pooch.os_cache("fastrec")
    pooch.get_logger().addFilter(is_problem)
    try:
        return Path(pooch.retrieve(url, SETS[name].checksum, fname=f"{name}.zip", path=cache))
    except (OSError, ValueError) as error:
        mismatch = isinstance(error, ValueError)
        cause = "its checksum is wrong" if mismatch else type(error).__name__
        raise DataError(
            f"cannot download {name} into {cache} ({cause}); fetch {url} yourself and pass "
            f"its path, as in --data {name}.zip or fastrec.load_dataset('{name}.zip')"
        ) from None
    finally:
        pooch.get_logger().removeFilter(is_problem)


def is_bundle(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


def files_in(bundle: Path) -> dict[str, AnyPath]:
    """The files of a zip or folder, or of the one folder inside it, by name."""
    with reading(bundle):
        folder: AnyPath = bundle if bundle.is_dir() else zipfile.Path(bundle)
        entries = _visible(folder)
        if len(entries) == 1 and entries[0].is_dir():
            entries = _visible(entries[0])
        return {entry.name: entry for entry in entries if entry.is_file()}


def _visible(folder: AnyPath) -> list[AnyPath]:
    return [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]


def read_named_set(files: dict[str, AnyPath]) -> Ratings | None:
    """The ratings and titles, if these are the files of a known set."""
    for known in SETS.values():
        if files.keys() >= set(known.files):
            ratings, titles = (files[name] for name in known.files[:2])
            columns = {"user": 1, "item": 2, "rating": 3, "time": 4}
            data = ratings_from(read_table(ratings, columns), columns, None)
            return data.with_titles(_read_titles(titles, known))
    return None


def _read_titles(path: AnyPath, known: NamedSet) -> dict[str, str]:
    with reading(path):
        text = read_bytes(path).decode(known.encoding, errors="replace")
    if known.title_separator == ",":
        rows = [cells for *_, cells in records(text, ",")]
    else:  # these files do not quote: a title may start with a quotation mark
        rows = [line.split(known.title_separator) for line in text.split("\n")]
    return {row[0]: row[1] for row in rows if len(row) > 1}
