"""Ratings, pairs and features alike read the same in every form that people save them in."""

import csv
import datetime
import io
import json
import sys

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.io.files import read_pairs
from tests.support import rows

IDS = ["007", "NA", "1e5", "Zoë", "12345678901234567890", "Smith, J.; Jr"]
RATINGS = [
    ["user", "item", "rating"],
    *([each, "x" + each, 0.5 + at] for at, each in enumerate(IDS)),
]
FEATURES = [
    ["user", "kind", "height"],
    *([each, "ab"[at % 2], 1.5 + at / 4] for at, each in enumerate(IDS)),
]


def text(table, delimiter=",", end="\n", **options):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, lineterminator=end, **options).writerows(table)
    return stream.getvalue()


def workbook(*sheets, corner="A1"):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for number, table in enumerate(sheets):
        sheet = book.create_sheet(f"Part {number + 1}")
        for row in table:
            sheet.append(row)
        sheet[corner] = sheet[corner].value or (None if corner == "A1" else "stray")
    book.save(stream)
    return stream.getvalue()


def cells(table, change):
    return [list(map(change, row)) for row in table]


FORMS = {
    "byte-order mark": lambda table: text(table).encode("utf-8-sig"),
    "utf-16": lambda table: text(table, "\t", "\r\n").encode("utf-16"),
    "crlf": lambda table: text(table, end="\r\n"),
    "decimal commas": lambda table: text(
        cells(table, lambda cell: str(cell).replace(".", ",") if isinstance(cell, float) else cell),
        ";",
    ),
    "title and comments": lambda table: "Export of 2 January\n# do not edit\n\n" + text(table),
    "empty rows": lambda table: "".join(text([row]) + "\n,,\n" for row in table),
    "spaces": lambda table: text(cells(table, lambda cell: f" {cell} ")),
    "case and order": lambda table: text(
        [row[::-1] for row in (*cells(table[:1], str.upper), *table[1:])]
    ),
    "all quoted": lambda table: text(table, quoting=csv.QUOTE_ALL),
    "json lines": lambda table: "\n".join(
        json.dumps(dict(zip(table[0], row, strict=True))) for row in table[1:]
    ),
    "workbook": workbook,
    "workbook with a title": lambda table: workbook(
        [[], [None, "Export"], *([None, *row] for row in table)]
    ),
}


def saved(tmp_path, content):
    (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "file"


def features(path, **options):
    got = fastrec.as_features(path, "user", **options)
    return got.ids.labels.tolist(), sorted(got.matrix.to_scipy().toarray().T.tolist())


READERS = {
    "ratings": (RATINGS, lambda path, **options: rows(fastrec.read_ratings(path, **options))),
    "pairs": (RATINGS, lambda path, **options: np.transpose(read_pairs(path, **options)).tolist()),
    "features": (FEATURES, features),
}


@pytest.fixture(params=READERS)
def kind(request, tmp_path):
    table, read = READERS[request.param]
    clean = read(saved(tmp_path, text(table)))
    assert all(repr(each) in repr(clean) for each in IDS)
    return table, read, clean


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("piped", [False, True])
def test_each_form_reads_like_the_clean_file(kind, form, piped, tmp_path, monkeypatch):
    table, read, clean = kind
    path = saved(tmp_path, FORMS[form](table))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert read("-" if piped else path) == clean


def test_what_is_ambiguous_names_the_option_that_settles_it(kind, tmp_path):
    table, read, clean = kind
    for content, message, option in (
        (text(table).encode("cp1252"), "line 5: .*--encoding", {"encoding": "cp1252"}),
        (workbook([["notes", "here"]], table), "--sheet.*'Part 1', 'Part 2'", {"sheet": "part 2"}),
    ):
        with pytest.raises(fastrec.DataError, match=message):
            read(saved(tmp_path, content))
        assert read(tmp_path / "file", **option) == clean


def test_a_workbooks_numbers_and_dates_keep_their_meaning(tmp_path):
    table = [["user", "item", "rating", "date"], [7, 1, 4.5, datetime.date(2020, 2, 1)]]
    table.append([8, 1, 3, datetime.datetime(2020, 2, 1, 6)])
    data = fastrec.read_ratings(saved(tmp_path, workbook(table)))
    assert rows(data) == [(7, 1, 4.5), (8, 1, 3)]
    assert data.timestamps.tolist() == [1580515200, 1580515200 + 6 * 3600]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (workbook([[], *RATINGS, [], ["a", "b", "five"]]), "line 10: the rating 'five'"),
        (workbook([*RATINGS, [12345678901234567890, "b", 1]]), "line 8: a spreadsheet rounds"),
        (
            workbook([[None, "Up", "Heat", "Jaws"], ["a", 1, None, 3], ["b", None, 2, 5]]),
            "users-by-items",
        ),
        (workbook(RATINGS, corner="XFD100000"), "XFD100000, past the limit"),
        (workbook(RATINGS)[:-30], "cannot read"),
        (workbook([]), "is empty"),
        ("user,Up,Heat\na,1,4\nb,2,5\nc,5,\n", "users-by-items"),
        ("movie,Ann,Bob\nUp,1,4\nHeat,2,5\n", "users-by-items"),
        ("name,Up,Heat,Jaws\na,1,4,3\nb,2,5,-\n", "users-by-items"),
    ],
    ids=range(9),
)
def test_bad_sheets_are_named(content, message, tmp_path):
    with pytest.raises(fastrec.DataError, match=message):
        fastrec.read_ratings(saved(tmp_path, content))


@pytest.fixture(scope="module")
def samples():
    parquet = fastrec.synthetic_ratings(5, 4, 9).to_frame().astype({"user": str}).to_parquet()
    forms = (
        FORMS[name](RATINGS) for name in ("utf-16", "decimal commas", "json lines", "workbook")
    )
    return [
        parquet,
        text(FEATURES).encode(),
        *(each.encode() if isinstance(each, str) else each for each in forms),
    ]


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
@pytest.mark.parametrize("reader", READERS)
@given(st.data())
def test_a_mangled_file_gives_a_result_or_a_clear_error(samples, tmp_path_factory, reader, data):
    content = bytearray(data.draw(st.sampled_from(samples)))
    for _ in range(data.draw(st.integers(1, 4))):
        at, cut = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 3))
        content[at : at + cut] = data.draw(
            st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"{", b"inf"])
        )
    try:
        result = READERS[reader][1](saved(tmp_path_factory.getbasetemp(), bytes(content)))
    except fastrec.DataError as error:
        result = str(error)
    assert "file" in result if isinstance(result, str) else isinstance(result, list | tuple)


def test_a_word_among_numeric_features_is_not_passed_over(tmp_path):
    def read(*cells):
        table = [["user", "age"], *enumerate([*cells, 30, 30, 40, 40])]
        return fastrec.as_features(saved(tmp_path, text(table)), "user")

    for cells in (["#DIV/0!"], ["about 30", 4.5]):
        with pytest.raises(fastrec.DataError, match=f"line 2: '{cells[0]}' is not a number"):
            read(*cells)
    with pytest.warns(fastrec.FastrecWarning, match="line 2: 'T8H1N'.*read as categories"):
        assert read("T8H1N").width == 3


@pytest.mark.parametrize("separator", ['"', "\n", "\r"])
def test_what_cannot_separate_cells_is_named(tmp_path, separator):
    (path := tmp_path / "ratings.csv").write_text("1,2,3\n")
    with pytest.raises(fastrec.SettingError, match="--separator"):
        fastrec.read_ratings(path, separator=separator)
