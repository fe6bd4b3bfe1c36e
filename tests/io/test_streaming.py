"""A file that is read in parts gives what it gives whole, and offsets do not overflow."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec import parallel
from fastrec.data import csr, numbering
from fastrec.data.csr import Csr, offsets, positions
from fastrec.io import files
from fastrec.io.files import read_pairs
from fastrec.kernels import cpu
from fastrec.kernels.cpu.runtime import threads as sharing
from fastrec.kernels.layout import Pattern, balanced_ranges
from tests.support import rows


@pytest.fixture(scope="module")
def frame():
    frame = fastrec.synthetic_ratings(60, 40, 900, step=0.5).to_frame()
    frame["user"] = "Zoë, the " + frame["user"].astype(str)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(900) // 60, "D")
    return frame.assign(date=days, note=np.where(np.arange(900) % 3, "", 'two\n"lines"'))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(files, "PART_BYTES", 1001)
    monkeypatch.setattr(files, "PART_ROWS", 77)


FORMS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "crlf": lambda frame: frame.to_csv(index=False, lineterminator="\r\n").encode(),
    "cr": lambda frame: frame.iloc[:, :4].to_csv(index=False, lineterminator="\r").encode(),
    "utf-16": lambda frame: frame.to_csv(index=False, sep=";", decimal=",").encode("utf-16"),
    "day first": lambda frame: frame.to_csv(index=False, date_format="%d/%m/%Y").encode(),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "parquet": lambda frame: frame.to_parquet(),
    "unsigned": lambda frame: frame.astype({"item": "uint64", "user": "category"}).to_parquet(),
    "json": lambda frame: frame.to_json(orient="records", lines=True, date_format="iso").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_parts_give_the_whole(form, frame, small_parts, tmp_path):
    (path := tmp_path / "file").write_bytes(FORMS[form](frame))
    got, wanted = fastrec.read_ratings(path), fastrec.as_ratings(frame)
    assert rows(got) == rows(wanted)
    assert got.digest() == wanted.digest()
    np.testing.assert_array_equal(got.timestamps, wanted.timestamps)
    np.testing.assert_array_equal(read_pairs(path)[1], frame["item"])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "problem"),
    [("a,b,five", "'five'"), (",b,1", "missing"), ("a,b", "2 cells"), ("\udce9,b,1", "not utf-8")],
)
def test_a_bad_row_in_a_later_part_has_its_line(row, problem, end, small_parts, tmp_path):
    lines = [f"u{number},x,3" if number % 9 else "" for number in range(1, 700)]
    text = end.join([*lines, row, *lines[:200]])
    (tmp_path / "file").write_bytes(text.encode(errors="surrogateescape"))
    readers = {"'five'": [fastrec.read_ratings], "missing": [read_pairs]}  # a log may have guests
    for read in readers.get(problem, [fastrec.read_ratings, read_pairs]):
        with pytest.raises(fastrec.DataError, match=f"line 700: .*{problem}"):
            read(tmp_path / "file")


def test_json_lines_keep_every_spelling(tmp_path):
    records = [
        {"user": 12345678901234567890, "item": "007", "rating": 4},
        {"item": 7, "rating": "2", "user": "a"},
    ]
    (path := tmp_path / "file").write_text("\n\n".join(map(json.dumps, records)))
    assert rows(fastrec.read_ratings(path)) == [("12345678901234567890", "007", 4), ("a", "7", 2)]
    path.write_text(path.read_text() + '\n{"user": "cut')
    with pytest.raises(fastrec.DataError, match="line 4"):
        fastrec.read_ratings(path)


@given(st.lists(st.text("a\0é", max_size=12)) | st.lists(st.integers(-(2**63), 2**63 - 1)))
def test_numbering_is_a_dict(cells):
    cells, wanted = cells * 2, {}
    kind = pa.int64() if cells and isinstance(cells[0], int) else pa.string()
    table, column = numbering.Numbering(), pa.array(cells, kind)
    codes = [code for at in range(0, len(cells) + 1, 3) for code in table.add(column[at : at + 3])]
    assert codes == [wanted.setdefault(cell, len(wanted)) for cell in cells]
    assert table.distinct().to_pylist() == list(wanted)


@given(st.lists(st.text("a\0é", max_size=9)), st.text("a\0", max_size=10))
def test_texts_with_and_without_the_first_ones_prefix_stay_apart(cells, prefix):
    first = [prefix + "x", prefix + "y"]
    cells, wanted, table = (
        [*first, *cells, *(prefix + each for each in cells)],
        {},
        numbering.Numbering(),
    )
    table.add(pa.array(first))
    assert table.add(pa.array(cells)).tolist() == [
        wanted.setdefault(each, len(wanted)) for each in cells
    ]


def test_long_texts_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(
        cpu.numbering, "text_keys", lambda offsets, data, prefix, keys: keys.fill(-1)
    )
    codes = numbering.Numbering().add(
        pa.array(["long text 1", "long text 2", "long text", "long text 2"])
    )
    assert codes.tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("columns", [1, 200, 70_000, 2**31 - 1])
def test_sorting_rows_of_any_length_on_any_threads(columns, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_TASK_WORK", 100)
    monkeypatch.setattr(sharing, "MOST_CALL_WORK", 10_000)
    rng = np.random.default_rng(0)
    ids = (
        rng.geometric(0.15, 20_000).astype(np.int32),
        rng.integers(columns, size=20_000, dtype=np.int32),
    )
    matrix, order = Csr.sorted([*ids, positions(20_000)], (200, columns), 3)
    np.testing.assert_array_equal([order, matrix.values], [np.lexsort(ids[::-1])] * 2)
    np.testing.assert_array_equal(matrix.indices, ids[1][order])


def test_entries_past_four_billion(tmp_path):
    """The arrays are sparse files, of which only the ends are touched."""
    far = 2**32 + 5
    indices, values = (
        np.memmap(tmp_path / kind, kind, "w+", shape=far + 3) for kind in ("i4", "f4")
    )
    indices[far:], values[far:] = [2, 0, 1], [1, 2, 3]
    matrix = Csr(far + np.array([0, 1, 3]), np.asarray(indices), np.asarray(values), 3)
    assert matrix.rows_or_empty(np.array([1, 0])).values.tolist() == [2, 3, 1]
    out, dense = np.zeros((2, 16), "f"), np.arange(48, dtype="f").reshape(3, 16)
    cpu.device.sparse.spmm(
        sharing.queue_of(0, 1, 1), Pattern(*matrix.pattern), matrix.values, None, dense, out
    )
    np.testing.assert_array_equal(out, [dense[2], 2 * dense[0] + 3 * dense[1]])
    biases, *_ = cpu.biases.sweep(1, matrix.pattern, matrix.values, 0.0, np.zeros(3))
    assert biases.tolist() == [1, 2.5]
    counts = np.full(4, 2**31)
    assert (offsets(counts)[-1], balanced_ranges(counts, 2).tolist()) == (2**33, [0, 0, 1, 1])


@given(st.sets(st.text("a\0é", max_size=9), min_size=1), st.sampled_from(["", "id-", "x" * 250]))
def test_text_is_ordered_by_length_and_then_by_bytes(cells, prefix):
    cells = [prefix + cell for cell in cells]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbering, "_FEW", 0)
        order = numbering.order_of(pa.array(cells))
    assert [cells[at] for at in order] == sorted(cells, key=lambda c: (len(c.encode()), c.encode()))


@given(st.sets(st.integers(0, 29)))
def test_deleting_in_parts(entries):
    entries = np.array(sorted(entries), int)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel, "_CHUNK", 7)
        np.testing.assert_array_equal(
            csr.deleted(np.arange(30), entries), np.delete(np.arange(30), entries)
        )


@pytest.mark.parametrize("last", [5, -5, 2**40])
def test_numbers_as_ids_may_outgrow_the_first_parts(last, small_parts, tmp_path):
    frame = pd.DataFrame({"user": [*range(900, 0, -3), last], "item": 1, "rating": 2})
    frame.to_parquet(tmp_path / "file")
    got = fastrec.read_ratings(tmp_path / "file")
    assert (rows(got), got.digest()) == (rows(wanted := fastrec.as_ratings(frame)), wanted.digest())
