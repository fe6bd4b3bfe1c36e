"""How the MovieLens sets of GroupLens are laid out, and their features."""

import re
from collections.abc import Mapping

from fastrec.data.features import Column, Features
from fastrec.data.ratings import Ratings
from fastrec.io.convert import ratings_from
from fastrec.io.encoding import commonest
from fastrec.io.features import encode_features
from fastrec.io.files import AnyPath, read_bytes, read_parts, reading
from fastrec.io.formats.dialect import records
from fastrec.io.roles import Reading
from fastrec.io.table import Table

Files = Mapping[str, AnyPath]

AGES = Column("age", "bands", [18, 25, 35, 45, 50, 56])
_GENDERS = Column("gender", "categories", ["f", "m"])
_YEAR_EDGES = [1930, 1940, 1950, 1960, 1965, 1970, 1975, 1980, 1983, 1986, 1989, *range(1991, 1999)]
_YEARS = Column("year", "bands", _YEAR_EDGES)
# In the order of ML-100K's flags.
_GENRE_NAMES = (
    "unknown action adventure animation children's comedy crime documentary drama fantasy "
    "film-noir horror musical mystery romance sci-fi thriller war western"
)
_GENRES = Column("genres", "categories", _GENRE_NAMES.split(), "|")
_LATER_YEARS = Column("year", "bands", [*range(1925, 2020, 5)])


def _rows(path: AnyPath, separator: str, encoding: str, width: int) -> list[list[str]]:
    with reading(path):
        text = read_bytes(path).decode(encoding, errors="replace")
    if separator == ",":
        rows = [cells for *_, cells in records(text, ",")][1:]
    else:  # these files do not quote: a title may start with a quotation mark
        rows = [line.rstrip("\r").split(separator) for line in text.split("\n")]
    return [row for row in rows if len(row) >= width]


def _table(path: AnyPath, **columns: list[str]) -> Table:
    return Table(list(columns.values()), list(columns), str(path), lambda row: row + 1)


def _users(path: AnyPath | None, separator: str, *names: str) -> Features | None:
    """`names` are those of the two columns between the id and the occupation."""
    if not (path and (rows := _rows(path, separator, "latin-1", 4))):
        return None
    headings = "user", *names, "occupation"
    table = _table(path, **{name: [row[at] for row in rows] for at, name in enumerate(headings)})
    occupations = commonest("occupation", table.columns[3], 21)
    return encode_features(table, "user", 0, [_GENDERS, AGES, occupations])


def _assemble(
    ratings: AnyPath, source: AnyPath, films: list[list[str]], users: Features | None, early: bool
) -> Ratings:
    """`films` have an id, a title and genres. The `early` sets share one list of genres."""
    choices = {"user": 1, "item": 2, "rating": 3, "time": 4}
    data = ratings_from(read_parts(ratings, choices), Reading(choices))
    if not films:
        return data
    ids, titles, genres = ([film[at] for film in films] for at in range(3))
    years = [(re.findall(r"\((\d{4})\)", title) or [""])[-1] for title in titles]
    columns = [_GENRES, _YEARS] if early else [commonest("genres", genres, 19, "|"), _LATER_YEARS]
    items = encode_features(_table(source, item=ids, genres=genres, year=years), "item", 0, columns)
    return data.with_titles(dict(zip(ids, titles, strict=True))).with_features(users, items)


def read_100k(files: Files) -> Ratings:
    def genres(flags: list[str]) -> str:
        flagged = zip(_GENRES.values, flags, strict=False)
        return "|".join(name for name, flag in flagged if flag == "1")

    films = [[*row[:2], genres(row[5:])] for row in _rows(files["u.item"], "|", "latin-1", 2)]
    users = _users(files.get("u.user"), "|", "age", "gender")
    return _assemble(files["u.data"], files["u.item"], films, users, early=True)


def read_1m(files: Files) -> Ratings:
    users = _users(files["users.dat"], "::", "gender", "age")
    films = _rows(files["movies.dat"], "::", "latin-1", 3)
    return _assemble(files["ratings.dat"], files["movies.dat"], films, users, early=True)


def read_10m(files: Files) -> Ratings:
    films = files["movies.dat"]
    return _assemble(files["ratings.dat"], films, _rows(films, "::", "utf-8", 3), None, early=False)


def read_latest(files: Files) -> Ratings:
    films = files["movies.csv"]
    return _assemble(files["ratings.csv"], films, _rows(films, ",", "utf-8", 3), None, early=False)
