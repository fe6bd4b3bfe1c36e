"""From a CSV file to mapped ids, against the same job in pandas."""

import functools

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import fastrec
from bench.data import ratings


@functools.cache
def csv_file(folder, data, ids):
    frame = ratings(data).to_frame()[["user", "item", "rating"]]
    if ids == "text":
        frame = frame.assign(
            user="u" + frame["user"].astype(str), item="i" + frame["item"].astype(str)
        )
    path = folder / f"{data}-{ids}.csv"
    pyarrow.csv.write_csv(pa.table(frame), path, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def with_pandas(path):
    frame = pd.read_csv(path, engine="pyarrow").drop_duplicates(["user", "item"], keep="last")
    return pd.factorize(frame["user"], sort=True), pd.factorize(frame["item"], sort=True)


READERS = {
    "fastrec": fastrec.read_ratings,
    "pandas, with ids and repeats": with_pandas,
    "pyarrow, parsing alone": pyarrow.csv.read_csv,
}


@pytest.mark.parametrize("who", READERS)
@pytest.mark.parametrize(
    ("data", "ids"), [("ml-100k", "integer"), ("10M", "integer"), ("10M", "text")]
)
def test_read(measure, tmp_path_factory, data, ids, who):
    path = csv_file(tmp_path_factory.getbasetemp(), data, ids)
    measure("reading", f"{data}, {ids} ids", who, lambda: READERS[who](path), rounds=3)
