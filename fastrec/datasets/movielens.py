"""How the MovieLens sets of GroupLens are laid out, and their features."""

import re
from collections.abc import Mapping

from fastrec.data.features import Column, Features
from fastrec.data.ratings import Ratings
from fastrec.io.convert import ratings_from
from fastrec.io.dialect import records
from fastrec.io.encoding import commonest
from fastrec.io.features import encode_features
from fastrec.io.files import AnyPath, read_bytes, read_parts, reading
from fastrec.io.table import Table

Files = Mapping[str, AnyPath]

AGES = Column("age", "bands", [18, 25, 35, 45, 50, 56])
_GENDERS = Column("gender", "categories", ["f", "m"])
_YEARS = Column(
    "year",
    "bands",
    [*range(1930, 1970, 10), *range(1965, 1985, 5), 1983, 1986, 1989, *range(1991, 1999)],
)
# In the order of ML-100K's flags.
_GENRE_NAMES = (
    "unknown action adventure animation children's comedy crime documentary drama fantasy "
    "film-noir horror musical mystery romance sci-fi thriller war western"
)
_GENRES = Column("genres", "categories", _GENRE_NAMES.split(), "|")


def _rows(path: AnyPath, separator: str, encoding: str, width: int) -> list[list[str]]:
    with reading(path):
        text = read_bytes(path).decode(encoding, errors="replace")
    if separator == ",":
        rows = [cells for *_, cells in records(text, ",")][1:]
    else:  # these files do not quote: a title may start with a quotation mark
        rows = [line.rstrip("\r").split(separator) for line in text.split("\n")]
    return [row for row in rows if len(row) >= width]


def _users(path: AnyPath, rows: list[list[str]], names: list[str]) -> Features | None:
    if not rows:
        return None
    table = Table(
        [[row[at] for row in rows] for at in range(4)], names, str(path), lambda row: row + 1
    )
    occupations = commonest("occupation", table.columns[3], 21)
    return encode_features(table, "user", 0, [_GENDERS, AGES, occupations])


def _assemble(
    ratings: AnyPath, source: AnyPath, films: list[list[str]], users: Features | None, early: bool
) -> Ratings:
    """`films` have an id, a title and genres. The `early` sets share one list of genres."""
    choices = {"user": 1, "item": 2, "rating": 3, "time": 4}
    data = ratings_from(read_parts(ratings, choices), choices, None)
    if not films:
        return data
    ids, titles, genres = ([film[at] for film in films] for at in range(3))
    years = [(re.findall(r"\((\d{4})\)", title) or [""])[-1] for title in titles]
    table = Table(
        [ids, genres, years], ["item", "genres", "year"], str(source), lambda row: row + 1
    )
    if early:
        columns = [_GENRES, _YEARS]
    else:
        columns = [
            commonest("genres", genres, 19, "|"),
            Column("year", "bands", [*range(1925, 2020, 5)]),
        ]
    items = encode_features(table, "item", 0, columns)
    return data.with_titles(dict(zip(ids, titles, strict=True))).with_features(users, items)


def read_100k(files: Files) -> Ratings:
    def genres(flags: list[str]) -> str:
        return "|".join(
            name for name, flag in zip(_GENRES.values, flags, strict=False) if flag == "1"
        )

    films = [[*row[:2], genres(row[5:])] for row in _rows(files["u.item"], "|", "latin-1", 2)]
    users = None
    if path := files.get("u.user"):
        users = _users(
            path, _rows(path, "|", "latin-1", 4), ["user", "age", "gender", "occupation"]
        )
    return _assemble(files["u.data"], files["u.item"], films, users, early=True)


def read_1m(files: Files) -> Ratings:
    people, films = files["users.dat"], files["movies.dat"]
    users = _users(
        people, _rows(people, "::", "latin-1", 4), ["user", "gender", "age", "occupation"]
    )
    return _assemble(
        files["ratings.dat"], films, _rows(films, "::", "latin-1", 3), users, early=True
    )


def read_10m(files: Files) -> Ratings:
    films = files["movies.dat"]
    return _assemble(files["ratings.dat"], films, _rows(films, "::", "utf-8", 3), None, early=False)


def read_latest(files: Files) -> Ratings:
    films = files["movies.csv"]
    return _assemble(files["ratings.csv"], films, _rows(films, ",", "utf-8", 3), None, early=False)
