"""Arrow streams, UUID ids, SciPy's files and adjacency lists."""

import gzip
import io
import uuid
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from numpy.lib import format as npy
from pyarrow import parquet

import fastrec
from fastrec.io import files
from tests.support import rows

MATRIX = scipy.sparse.coo_array(([5.0, 3, 4, 1], ([0, 0, 1, 3], [0, 2, 1, 2])))
ENTRIES = [(0, 0, 5), (0, 2, 3), (1, 1, 4), (3, 2, 1)]
MARKET = "%%MatrixMarket matrix coordinate real general\n"
USERS, ITEMS = (
    [uuid.UUID(int=each << 100) for each in side] for side in ([9, 9, 2, 5], [3, 1, 3, 7])
)
STARS = [5, 3, 4, 1]


class Stream:
    """Offers the stream and nothing else."""

    def __init__(self, **columns):
        self._table = pa.table(columns)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


def views(cells):
    return pa.array(cells, pa.string_view())


def categories(codes, words):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint32()), views(words))


def test_a_stream_with_polars_types_gives_ratings():
    data = fastrec.as_ratings(
        Stream(
            item=categories([0, 1, 0], ["a name past twelve bytes", "y"]),
            user=views(["a", "a", "b"]),
            rating=views(["4", "2.5", "1"]),
            date=views(["1970-01-02"] * 3),
        )
    )
    assert rows(data) == [
        ("a", "a name past twelve bytes", 4),
        ("a", "y", 2.5),
        ("b", "a name past twelve bytes", 1),
    ]
    assert data.timestamps.tolist() == [86400] * 3


def test_a_stream_gives_features_and_titles():
    stream = Stream(
        title=views(["Up", None, "Jaws"]),
        item_id=views(["x", "y", "z"]),
        genres=pa.array([["a", "b"], ["b"], None], pa.large_list(pa.string_view())),
        shelf=categories([0, 0, 1], ["10", "20"]),
    )
    features = fastrec.as_features(stream, "item")
    assert features.matrix.to_scipy().toarray().tolist() == [
        [1, 1, 1, 0],
        [0, 1, 1, 0],
        [0, 0, 0, 1],
    ]
    assert features.titles == {"x": "Up", "z": "Jaws"}


def test_a_stream_of_one_column_is_no_table():
    with pytest.raises(fastrec.DataError, match="cannot read a ChunkedArray as a table"):
        fastrec.as_ratings(pa.chunked_array([[1, 2]]))


def uuid_table(kind):
    users, items = (
        pa.array([each.bytes for each in side], pa.binary(16)) for side in (USERS, ITEMS)
    )
    return pa.table({"user": users.cast(kind), "item": items.cast(kind), "rating": STARS})


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)], ids=str)
def test_uuids_come_back_as_uuids_from_every_source(kind, tmp_path, monkeypatch):
    parquet.write_table(uuid_table(kind), tmp_path / "ratings")
    frame = pd.DataFrame({"user": USERS, "item": ITEMS, "rating": STARS})
    read = [*map(fastrec.as_ratings, (uuid_table(kind), frame, (USERS, ITEMS, STARS)))]
    read.append(fastrec.read_ratings(tmp_path / "ratings"))
    monkeypatch.setattr(files, "PART_ROWS", 3)
    for data in (*read, fastrec.read_ratings(tmp_path / "ratings")):
        assert rows(data) == list(zip(USERS, ITEMS, STARS, strict=True))
        assert data.users.labels.tolist() == sorted(set(USERS))


def test_a_uuid_is_one_id_with_its_text():
    data = fastrec.as_ratings(([USERS[0], str(USERS[0]), "guest", 7], ITEMS, STARS))
    assert data.users.labels.tolist() == [7, "guest", USERS[0]]
    data = fastrec.as_ratings(([USERS[0], "sixteen letters."], [1, 2]))
    assert data.users.labels.tolist() == ["sixteen letters.", USERS[0]]


def test_a_wide_sheet_with_uuids_is_refused_as_one():
    sheet = pd.DataFrame({"who": USERS[1:], "Up": [1, 2, 3], "Heat": [5, 4, 4], "Jaws": [2, 2, 1]})
    with pytest.raises(fastrec.DataError, match="users-by-items sheet"):
        fastrec.as_ratings(sheet)


def test_a_matrix_file_of_counts_holds_events(tmp_path):
    counts = np.random.default_rng(0).zipf(1.7, (30, 30))
    scipy.sparse.save_npz(tmp_path / "m.npz", scipy.sparse.csr_array(counts))
    assert fastrec.read_ratings(tmp_path / "m.npz").kind == "events"


def test_uuids_last_through_saving_and_lists(tmp_path):
    fastrec.create("baseline").fit((USERS, ITEMS, STARS)).save(tmp_path / "model")
    model = fastrec.load(tmp_path / "model")
    for user in (USERS[0], str(USERS[0]), uuid_table(pa.uuid())["user"][:1]):
        listed = model.recommend(user)
        assert (listed["user"].tolist(), listed["item"].tolist()) == ([USERS[0]], [ITEMS[3]])
    assert model.predict(USERS[0], ITEMS[3]) == model.predict(str(USERS[0]), str(ITEMS[3]))


def test_uuids_are_the_ids_and_the_categories_of_features():
    frame = pd.DataFrame({"brand": [USERS[0], USERS[0], None]}, ITEMS[1:])
    features = fastrec.as_features(frame, "item")
    assert features.columns[0].values == [str(USERS[0])]
    assert features.for_ids(np.array(ITEMS[1:])).to_scipy().toarray().tolist() == [[1], [1], [0]]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_npz_files_are_read(layout, tmp_path):
    scipy.sparse.save_npz(tmp_path / "m.npz", MATRIX.asformat(layout))
    assert sorted(rows(fastrec.read_ratings(tmp_path / "m.npz"))) == ENTRIES


def test_market_files_are_read_with_scipys_numbers(tmp_path):
    scipy.io.mmwrite(path := tmp_path / "m.mtx", MATRIX)
    assert sorted(rows(fastrec.read_ratings(path))) == ENTRIES
    path.write_bytes(gzip.compress(path.read_bytes().replace(b"\n", b"\r\n").strip()))
    assert sorted(rows(fastrec.read_ratings(path))) == ENTRIES
    path.write_text(MARKET.replace("real", "pattern") + f"{10**12} 2 1\n{10**12} 1\n")
    data = fastrec.read_ratings(path)
    assert (rows(data), data.rated) == ([(10**12 - 1, 0, 1)], False)


def test_a_matrix_file_of_features_is_a_matrix(tmp_path):
    scipy.sparse.save_npz(path := tmp_path / "m.npz", MATRIX)
    read, given = (fastrec.as_features(each, "item").matrix for each in (path, MATRIX))
    assert (read.to_scipy() != given.to_scipy()).nnz == 0
    path.write_text(MARKET + f"{10**12} 2 1\n1 1 1\n")
    with pytest.raises(fastrec.DataError, match="empty rows"):
        fastrec.as_features(path, "item")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": np.array([print], object)}, "pickled objects, which are never loaded"),
        ({"format": None}, "no sparse matrix"),
        ({"format": "dia"}, "not in the CSR, CSC or COO layout"),
        ({"indptr": None}, "indptr"),
        ({"indices": [9]}, "not a valid sparse matrix"),
        ({"indptr": [0, 10**6, 0]}, "not a valid sparse matrix"),
        ({"shape": [10**15, 2]}, "cannot read .* as a sparse matrix"),
        ({"data": [1j]}, "real numbers"),
    ],
)
def test_bad_npz_files_are_refused(changes, cause, tmp_path):
    arrays = {"format": "csr", "shape": [2, 2], "data": [1], "indices": [0], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "m.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
    with pytest.raises(fastrec.DataError, match=cause):
        fastrec.read_ratings(tmp_path / "m.npz")


def test_an_npz_files_sizes_are_checked_before_it_is_unpacked(tmp_path, monkeypatch):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    npy.write_array_header_1_0(stream := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("data.npy", stream.getvalue())
    with pytest.raises(fastrec.DataError, match="shorter than it claims"):
        fastrec.read_ratings(tmp_path / "m.npz")
    monkeypatch.setattr(files, "MOST_UNPACKED_BYTES", 10)
    with pytest.raises(fastrec.DataError, match="unpacks to more than"):
        fastrec.read_ratings(tmp_path / "m.npz")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MARKET + f"2 2 {10**12}\n1 1 1\n", "lacks the 1,000,000,000,000 entries"),
        (MARKET + "2 2 2\n1 1 1\n", "as a Matrix Market file"),
        (MARKET + "2 2 1\n3 1 1\n", "Line 3"),
        (MARKET + "2 2 1\n1 1 e", "Line 3"),
        (MARKET + "% a, b\n2 2 1\n1 1 4,5\n", "line 4: ',' is no part of a number"),
        (MARKET + "2 2 1\n1 1 4\0\n", "line 3: .* is no part of a number"),
        (MARKET, "as a Matrix Market file"),
        (MARKET.replace("coordinate", "array") + "99999 99999\n1\n", "dense matrix"),
        ("1 20 21 22\n2 20\n3 21 23\n4 22 23\n", "adjacency list.*one row for each user and item"),
        ("1 20 4\n1 21\n2 21 3 9\n3 22 5\n", "line 2: found 2 cells"),
    ],
)
def test_bad_text_is_refused_by_name(text, cause, tmp_path):
    (tmp_path / "file").write_text(text)
    with pytest.raises(fastrec.DataError, match=cause):
        fastrec.read_ratings(tmp_path / "file")
