"""However late a column shows what it is, parts give what the whole gives, or name a flag."""

import io
import json
import re
import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import fastrec
from fastrec.io import files
from fastrec.io.features import as_features
from fastrec.io.files import read_pairs
from fastrec.io.formats import delimited
from tests.support import rows

CELLS = {
    "empty": lambda row: None,
    "NA": lambda row: "NA",
    "stars": lambda row: str(row % 5 + 1),
    "rare stars": lambda row: "4" if row % 50 == 49 else None,
    "decimal comma": lambda row: f"{row % 5},5",
    "three decimals": lambda row: f"{row % 5 + 1},250",
    "words": lambda row: "good",
    "years": lambda row: str(1950 + row % 50),
    "seconds": lambda row: str(10**9 + row),
    "iso": lambda row: f"2020-01-{row % 28 + 1:02}",
    "either first": lambda row: f"{row % 12 + 1}/03/2020",
    "day first": lambda row: f"{row % 28 + 1}/03/2020",
    "month first": lambda row: f"03/{row % 28 + 1}/2020",
}


def write(path, frame, form):
    if form == "parquet":
        frame.to_parquet(path)
    elif form == "json":
        lines = (
            json.dumps(
                {key: cell for key, cell in zip(frame, row, strict=True) if cell is not None}
            )
            for row in frame.to_numpy()
        )
        path.write_text("\n".join(lines))
    else:
        frame.to_csv(path, sep=";", index=False, header=form == "csv")
    return path


def table(size, users, **columns):
    """Each column is (kind of cell, row at which it changes, kind from there on)."""
    cells = {
        name: [CELLS[early if row < turn else late](row) for row in range(size)]
        for name, (early, turn, late) in columns.items()
    }
    ids = {"user": [f"u{row % users}" for row in range(size)]}
    ids["item"] = [str(row // users + 1) for row in range(size)]
    return pd.DataFrame(ids | cells, dtype=object)


def outcome(path, **options):
    with warnings.catch_warnings(action="ignore", category=fastrec.FastrecWarning):
        try:
            data = fastrec.read_ratings(path, **options)
        except fastrec.DataError as error:
            return str(error)
    times = None if data.timestamps is None else np.nan_to_num(data.timestamps, nan=-1).tolist()
    return rows(data), times, data.time_problem, data.rated, data.missing


@pytest.fixture
def shrink(monkeypatch):
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 250)  # which the first part must hold

    def to(size):
        monkeypatch.setattr(files, "PART_BYTES", size)
        monkeypatch.setattr(files, "PART_ROWS", size // 15)

    return to


@pytest.mark.parametrize("form", ["csv", "no header", "json", "parquet"])
def test_parts_give_the_whole_or_an_error_whose_flag_works(form, shrink, tmp_path):
    compared = 0
    for seed in range(60):
        rng = np.random.default_rng([seed, len(form)])
        size = int(rng.choice([150, 500, 900]))
        names = rng.choice(["rating", "score", "date", "a", "b", "c"], rng.integers(1, 4), False)
        kinds = [*CELLS, *["empty", "stars"] * 3]
        columns = {n: (rng.choice(kinds), rng.integers(size), rng.choice(kinds)) for n in names}
        frame = table(size, rng.choice([7, size - 20, size]), **columns)
        if rng.random() < 0.3:
            frame = frame.rename(columns={"user": "who", "item": "what"})
        path, options, part = (
            write(tmp_path / "file", frame, form),
            {},
            int(rng.integers(600, 1500)),
        )
        while True:
            shrink(1 << 23)
            whole = outcome(path, **options)
            shrink(part)
            got = outcome(path, **options)
            late = re.search(r"(?:line|row) \d+.*column '(\w+)'.* --(\w+)-column", str(got)[:300])
            if not late:
                break
            assert late[2] not in options, seed
            options[late[2]] = late[1]
        assert got == whole, (seed, columns)
        compared += not options and not isinstance(whole, str)
    assert compared > 15


@pytest.mark.parametrize("form", ["csv", "no header", "json", "parquet"])
def test_ratings_that_begin_late_are_read(form, shrink, tmp_path, monkeypatch):
    shrink(600)
    path = write(tmp_path / "file", table(1001, 7, liking=("empty", 999, "stars")), form)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    for source in (path, "-"):
        got, *_, missing = outcome(source, rating=3, header=form != "no header")
        assert ([row[2] for row in got], missing) == ([5, 1], 999)
    assert "mostly empty" in outcome(path, header=form != "no header")


def test_one_rating_between_the_sampled_rows_is_found():
    frame = table(1000, 7, liking=("empty", 999, "stars"))
    with pytest.raises(fastrec.DataError, match=r"'liking'.*mostly empty.*--rating-column"):
        fastrec.as_ratings(frame)
    with pytest.warns(fastrec.FastrecWarning, match="999 rows"):
        assert fastrec.as_ratings(frame, rating="liking").values.tolist() == [5]


def test_a_column_that_stops_looking_like_times_names_its_line(shrink, tmp_path):
    shrink(600)
    path = write(tmp_path / "file", table(300, 7, liking=("years", 200, "stars")), "csv")
    with pytest.raises(fastrec.DataError, match=r"line 202: .*'liking'.*--rating-column"):
        fastrec.read_ratings(path)
    assert fastrec.read_ratings(path, rating="liking").values[[0, -1]].tolist() == [1950, 5]


@pytest.mark.parametrize(
    "kind", [pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_a_late_date_settles_the_earlier_ones_in_any_type_of_text(kind, shrink, tmp_path):
    shrink(600)
    dates = pa.array(["", *["01/02/2020"] * 98, "13/02/2020"]).cast(kind)
    parquet.write_table(
        pa.table({"user": range(100), "item": [1] * 100, "date": dates}), tmp_path / "file"
    )
    assert (
        fastrec.read_ratings(tmp_path / "file").timestamps[1]
        == pd.Timestamp("2020-02-01").timestamp()
    )


def test_a_chosen_key_that_never_comes_is_an_error(shrink, tmp_path):
    shrink(600)
    with pytest.raises(fastrec.DataError, match="no rating column 'stars'"):
        fastrec.read_ratings(write(tmp_path / "file", table(300, 7), "json"), rating="stars")


def test_late_keys_reach_features_and_pairs(shrink, tmp_path):
    frame = table(300, 300, age=("empty", 200, "stars"), movie=("empty", 200, "words"))
    path = write(tmp_path / "file", frame.drop(columns="item"), "json")
    whole = as_features(path, "user")
    shrink(600)
    got = as_features(path, "user")
    assert [column.name for column in got.columns] == ["age", "movie"]
    np.testing.assert_array_equal(*(each.matrix.to_scipy().toarray() for each in (got, whole)))
    write(path, frame.rename(columns={"item": "shop"}), "json")
    with pytest.raises(fastrec.DataError, match="line 1: the item id is missing"):
        read_pairs(path)
