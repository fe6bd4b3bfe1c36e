"""How Book-Crossing (Ziegler, McNee, Konstan and Lausen 2005) is laid out, and its features."""

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastrec.data.features import Column
from fastrec.data.ratings import Ratings
from fastrec.datasets.movielens import AGES, Files
from fastrec.io.convert import ratings_from
from fastrec.io.encoding import commonest
from fastrec.io.features import encode_features
from fastrec.io.files import AnyPath, read_bytes, reading
from fastrec.io.roles import Reading
from fastrec.io.table import Table

_YEARS = Column("year", "bands", [1970, 1980, 1985, 1990, 1993, 1995, 1997, 1999, 2001, 2002, 2003])


def _columns(path: AnyPath, *names: str) -> list[pa.ChunkedArray]:
    types = dict.fromkeys(names, pa.string())
    with reading(path):
        table = csv.read_csv(
            pa.BufferReader(read_bytes(path)),
            csv.ReadOptions(encoding="latin-1"),
            csv.ParseOptions(delimiter=";", escape_char="\\", double_quote=False),
            csv.ConvertOptions(include_columns=names, column_types=types),
        )
    return list(table.columns)


def _table(path: AnyPath, **columns: pa.ChunkedArray) -> Table:
    return Table(list(columns.values()), list(columns), str(path), lambda row: row + 2)


def _matching(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """The cells that are plausible; the set has ages of 0 and 244, and years of 0."""
    return pc.if_else(pc.match_substring_regex(text, pattern), text, None)


def read_book_crossing(files: Files) -> Ratings:
    path = files["BX-Book-Ratings.csv"]
    user, item, rating = _columns(path, "User-ID", "ISBN", "Book-Rating")
    ratings = ratings_from([_table(path, user=user, item=item, rating=rating)], Reading())
    users = items = None
    if people := files.get("BX-Users.csv"):
        user, place, age = _columns(people, "User-ID", "Location", "Age")
        country = pc.replace_substring_regex(place, "^.*,", "")
        age = _matching(age, "^([5-9]|[1-9][0-9])$")
        table = _table(people, user=user, age=age, country=country)
        users = encode_features(table, "user", 0, [AGES, commonest("country", country, 3)])
    if books := files.get("BX-Books.csv"):
        names = "ISBN", "Book-Title", "Year-Of-Publication", "Publisher"
        isbn, title, year, publisher = _columns(books, *names)
        year = _matching(year, "^(1[0-9]|20)[0-9]{2}$")
        table = _table(books, item=isbn, year=year, publisher=publisher)
        items = encode_features(table, "item", 0, [_YEARS, commonest("publisher", publisher, 20)])
        ratings = ratings.with_titles(dict(zip(isbn.to_pylist(), title.to_pylist(), strict=True)))
    return ratings.with_features(users, items)
