"""Files as people save them."""

import csv
import gzip
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.io import files
from fastrec.io.files import read_pairs
from tests.support import rows

BODY = "007,x,4.5\n7,y,3\nZoë,NA,0\n"
CLEAN = "user,item,rating\n" + BODY
WANTED = [("007", "x", 4.5), ("7", "y", 3), ("Zoë", "NA", 0)]
SAME = {
    "header": CLEAN,
    "no header": BODY,
    "unfamiliar header": "who,what,how much\n" + BODY,
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "double colons": BODY.replace(",", "::"),
    "pipes": BODY.replace(",", "|"),
    "spaces": BODY.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", " \t  ").replace("\n", " \n  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Ratings, 2024 export\n\n# from the shop\n" + CLEAN,
    "spreadsheet title": "Ratings,,\n,,\n" + CLEAN,
    "comment and no header": "# three ratings\n" + BODY,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "padded cells": CLEAN.replace(",", " , "),
    "quoted": '"007", "x", "4.5"\n"7", "y", "3"\n"Zoë", "NA", "0"\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other order": 'Stars,Note,Movie ID,USER_ID\n4.5,"a,\nb",x,007\n3,,y,7\n0,c,NA,Zoë\n',
    "row numbers": ",a,b,c\n0,007,x,4.5\n1,7,y,3\n2,Zoë,NA,0\n",
    "time before rating": "007,x,978300760,4.5\n7,y,978300761,3\nZoë,NA,978300762,0\n",
}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "ratings.csv"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("form", SAME)
def test_each_form_reads_like_the_clean_file(save, form):
    path = save(SAME[form])
    assert rows(fastrec.read_ratings(path)) == WANTED
    assert list(zip(*read_pairs(path), strict=True)) == [row[:2] for row in WANTED]


def test_parquet_and_a_zip_of_one_file(tmp_path):
    pd.DataFrame(WANTED, [9, 4, 6], ["userId", "movieId", "rating"]).to_parquet(tmp_path / "table")
    with zipfile.ZipFile(tmp_path / "one.zip", "w") as archive:
        archive.writestr("ratings.txt", CLEAN)
    for name in ("table", "one.zip"):
        assert rows(fastrec.read_ratings(tmp_path / name)) == WANTED


def test_ids_are_numbers_only_where_no_spelling_is_lost(save):
    data = fastrec.read_ratings(save("-5,1e5,1\n10,12345678901234567890,2\n"))
    assert rows(data) == [(-5, "1e5", 1), (10, "12345678901234567890", 2)]


def test_ids_that_all_end_in_point_zero_are_whole_numbers(save):
    with pytest.warns(fastrec.FastrecWarning, match="every user id ends in .0"):
        data = fastrec.read_ratings(save("1.0,1.0,4\n20.0,1.5,3\n"))
    assert rows(data) == [(1, "1.0", 4), (20, "1.5", 3)]


def test_options_settle_columns_header_and_encoding(save):
    path = save("0~1~2\n4~Muñoz~x\n".encode("cp1252"))
    options = {"separator": "~", "encoding": "cp1252", "header": True}
    data = fastrec.read_ratings(path, user=2, item="2", rating="0", **options)
    assert rows(data) == [("Muñoz", "x", 4)]


@pytest.mark.parametrize(
    "content",
    [
        "a,x\nb,y\n",
        "a,x,1\nb,y,1\n",
        "a,x,978300760\nb,y,978300761\n",
        "a,x,2020-01-02 10:00\nb,y,2020-01-03 11:00\n",
        "user,item,when\na,x,13/01/2020\nb,y,14/01/2020\n",
        "user,item,time\na,x,5\nb,y,6\n",
    ],
)
def test_data_without_ratings_is_implicit(save, content):
    data = fastrec.read_ratings(save(content))
    assert data.implicit
    assert rows(data) == [("a", "x", 1), ("b", "y", 1)]


def test_blank_ratings_are_left_out_and_counted(save):
    with pytest.warns(fastrec.FastrecWarning, match="3 rows with no rating"):
        data = fastrec.read_ratings(save("user,item,rating\na,x,\nb,y,NaN\nc,z,2\nd,w,n/a\n"))
    assert (rows(data), data.missing) == ([("c", "z", 2)], 3)


@pytest.mark.parametrize(
    ("later", "earlier", "options"),
    [
        ("1000000000", "999999999", {}),
        ("2020-02-01T00:00:00Z", "2020-02-01T01:00:00+02:00", {}),
        ("01/02/2020", "13/01/2020", {}),
        ("2/1/20 9:00", "1/13/20 10:00", {}),
        ("1 Feb 2020", "2 Jan 2020", {}),
        ("01.02.2020", "02.01.2020", {"date_format": "%d.%m.%Y"}),
        ("2020/02/01", "", {}),
        ("31/12/2200", "13/01/1700", {}),
    ],
)
def test_the_latest_of_a_repeated_pair_is_kept(save, later, earlier, options):
    path = save(f"user,item,rating,date\na,x,5,{later}\na,x,1,{earlier}\n")
    with pytest.warns(fastrec.FastrecWarning, match="1 earlier rating"):
        assert rows(fastrec.read_ratings(path, **options)) == [("a", "x", 5)]


def test_ambiguous_dates_do_no_harm_where_nothing_depends_on_them(save):
    data = fastrec.read_ratings(save("a,x,5,01/02/2020\nb,x,1,02/01/2020\n"))
    assert (len(data), data.timestamps) == (2, None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n,,\nb,y,five\n", "line 7: the rating 'five' is not a number"),
        ("7,x,five\n" + BODY, "line 1: the rating 'five'"),
        ("a,x,five\n" + BODY, "line 1: the rating 'five'"),
        (CLEAN + "b,y,inf\n", "line 5: the rating inf is infinite"),
        (CLEAN + "b,y\n", "line 5: found 2 cells"),
        (CLEAN + "b,y,1,2\n", "line 5: found 4 cells"),
        ("b,y\n" + BODY, "line 1: found 2 cells"),
        (CLEAN + ",y,1\nb,y,five\n", "line 6: the rating 'five'"),
        (CLEAN + 'a,"x,1\nb,y",2\n', "line 5: a quote in the item id is not closed"),
        ("a;x;1,250\nb;y;3\n", "line 1: .* thousands separator"),
        ("a,x,5,01/02/2020\na,x,1,02/01/2020\n", "line 1: .*day or the month first.*--date-format"),
        (CLEAN.encode("cp1252"), "line 4: the text is not utf-8.*--encoding"),
        ("user,Up,Heat,Jaws\na,1,,3\nb,,2,5\n", "users-by-items sheet"),
        (",10,11,12\na,1,4,3\nb,2,2,5\n", "users-by-items sheet"),
        ("user,item,plot,acting\na,x,3,4\n", "--rating-column"),
        ("user,item,rating\n", "no ratings"),
        ("", "no rows"),
        ("one\ntwo\n", "no rows"),
        ('[{"user": 1, "item": 2}]\n', "one JSON list"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot read"),
        (b"PAR1 not really PAR1", "cannot read"),
    ],
)
def test_bad_files_get_a_message_that_names_the_cause(save, content, message):
    with pytest.raises(fastrec.DataError, match=message):
        fastrec.read_ratings(save(content))


def test_a_missing_file_or_column_is_named(save, tmp_path):
    with pytest.raises(fastrec.DataError, match=r"absent\.csv: No such file"):
        fastrec.read_ratings(tmp_path / "absent.csv")
    with pytest.raises(fastrec.DataError, match="no rating column 'stars'; its columns are 'user'"):
        fastrec.read_ratings(save(CLEAN), rating="stars")


def test_limits_are_enforced(save, monkeypatch):
    with pytest.raises(fastrec.DataError, match="1 MB"):
        fastrec.read_ratings(save(CLEAN + "a" * 3_000_000 + ",x,1\n"))
    monkeypatch.setattr(files, "MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(fastrec.DataError, match="unpacks to more than"):
        fastrec.read_ratings(save(gzip.compress(CLEAN.encode() * 100)))


IDS = st.text("ab07 ,;|\"'ë#", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.dictionaries(st.tuples(IDS, IDS), st.integers(-20, 20).map(lambda n: n / 2), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_reads_back(save, ratings, separator):
    wanted, path = [(*pair, value) for pair, value in ratings.items()], save("")
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=separator).writerows([("user", "item", "rating"), *wanted])
    assert [(str(u), str(i), r) for u, i, r in rows(fastrec.read_ratings(path))] == wanted


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
@given(st.lists(st.sampled_from([*'ab15.,;: \t"\n\r\0', "user", "item", "1/2/2020"])).map("".join))
def test_any_text_gives_ratings_or_a_clear_error(save, content):
    try:
        data = fastrec.read_ratings(save(content))
    except fastrec.DataError:
        return
    assert data.by_user.is_well_formed()


def test_a_date_far_away_does_no_harm(save):
    assert len(fastrec.read_ratings(save("a,x,5,31/12/9999\nb,x,1,13/01/2020\n"))) == 2
