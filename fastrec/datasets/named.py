"""The named data sets: where they come from, and how to recognise their files."""

import logging
import os
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fastrec.data.ratings import Ratings
from fastrec.datasets import movielens
from fastrec.datasets.book_crossing import read_book_crossing
from fastrec.errors import DataError
from fastrec.io.files import AnyPath, reading

HOME = "https://files.grouplens.org/datasets/movielens/"


@dataclass(frozen=True)
class NamedSet:
    checksum: str | None  # of the download, if there is one
    files: tuple[str, ...]  # enough to tell it from the sets after it
    read: Callable[[movielens.Files], Ratings]


SETS = {
    "ml-100k": NamedSet(
        "sha256:50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        ("u.data", "u.item"),
        movielens.read_100k,
    ),
    "ml-1m": NamedSet(
        "sha256:a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        ("ratings.dat", "movies.dat", "users.dat"),
        movielens.read_1m,
    ),
    "ml-10m": NamedSet(
        "md5:ce571fd55effeba0271552578f2648bd", ("ratings.dat", "movies.dat"), movielens.read_10m
    ),
    "ml-latest-small": NamedSet(
        "sha256:696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436",
        ("ratings.csv", "movies.csv", "links.csv"),
        movielens.read_latest,
    ),
    "book-crossing": NamedSet(None, ("BX-Book-Ratings.csv",), read_book_crossing),
}


def download(name: str) -> Path:
    """The set's zip in the cache, fetched first if it is not there."""
    if SETS[name].checksum is None:
        raise DataError(f"{name} has no official download; pass your own copy's zip or folder")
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


def is_one_source(path: Path) -> bool:
    """Whether it is a zip or a named set's folder, and not a folder of parts for a cluster."""
    names = files_in(path).keys() if path.is_dir() else set()
    return path.suffix.lower() == ".zip" or any(names >= set(each.files) for each in SETS.values())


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


def read_named_set(files: movielens.Files) -> Ratings | None:
    """The ratings, titles and features, if these are the files of a named set."""
    for name, each in SETS.items():
        if files.keys() >= set(each.files):
            return each.read(files).amended(name=name)
    return None
