"""Reading and encoding side information."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastrec
from fastrec.io import features as features_module
from fastrec.storage import data_file, tensors

FILE = (
    "Item ID,title,genres,shelf,year,sale\n"
    "007,Up,Action|Comedy,a,1990,0\n"
    "7,Heat,comedy,A,2000,0\n"
    "x,Jaws,,none,,0\n"
    "y,Alien,Drama | Action,none,2010,30\n"
)
#          action comedy drama  a none  year missing  sale missing
WANTED = [
    [1, 1, 0, 1, 0, -1.25, 0, 0, 0],
    [0, 1, 0, 1, 0, 0, 0, 0, 0],
    [0, 0, 0, 0, 1, 0, 1, 0, 0],
    [1, 0, 1, 0, 1, 1.25, 0, 1, 0],
]
IDS = ["007", "7", "x", "y"]


def encoded(features, ids):
    return features.for_ids(np.array(ids, object)).to_scipy().toarray().tolist()


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "Catalogue\n\n" + FILE.replace(",", ";").replace("\n", "\r\n"),
        FILE.replace("Item ID", "code"),
        FILE.replace("Action|Comedy", '"Action, Comedy"').replace(
            "Drama | Action", '"Drama,Action"'
        ),
    ],
)
def test_a_file_becomes_multi_hot_and_scaled_vectors(text, tmp_path):
    (tmp_path / "items.csv").write_bytes(text.encode())
    features = fastrec.as_features(tmp_path / "items.csv", "item")
    assert features.titles == dict(zip(IDS, ["Up", "Heat", "Jaws", "Alien"], strict=True))
    assert encoded(features, [*IDS, "absent"]) == [*WANTED, [0] * 9]


def test_a_frame_encodes_like_the_file():
    columns = {
        "genres": [["Action", "Comedy"], ["comedy"], None, ["Drama", "Action"]],
        "shelf": pd.Categorical(["a", "A", "none", "none"]),
        "year": [1990, 2000, None, 2010],
        "sale": [0, 0, 0, 30],
    }
    for frame in (pd.DataFrame(columns, IDS), pd.DataFrame(columns | {"movieId": IDS})):
        assert encoded(fastrec.as_features(frame, "item"), IDS) == WANTED


@pytest.mark.parametrize("name", ["artist", "artist_id", "product"])
def test_a_feature_with_an_items_kind_of_name_is_not_taken_for_the_id(name):
    features = fastrec.as_features(pd.DataFrame({name: list("aab")}, [7, 8, 9]), "item")
    assert encoded(features, [7, 9]) == [[1, 0], [0, 1]]


def test_a_file_without_a_header_keeps_its_first_row(tmp_path):
    (tmp_path / "items").write_text("x,book\ny,film\nz,book\n")
    assert encoded(fastrec.as_features(tmp_path / "items", "item"), ["x", "y"]) == [[1, 0], [0, 1]]


def test_row_numbers_other_ids_and_constants_are_left_out():
    columns = {"row": [1, 2, 3], "imdbId": [90, 7, 55], "same": [4, 4, 4], "price": [90, 7, 55]}
    with pytest.warns(fastrec.FastrecWarning, match="left out 'row', 'imdbId', 'same', as"):
        features = fastrec.as_features(pd.DataFrame(columns), "item")
    assert [column.name for column in features.columns] == ["price"]


def test_later_rows_use_the_fitted_encoding():
    fitted = fastrec.as_features(pd.DataFrame({"kind": list("aab"), "size": [1, 3, 3.5]}), "user")
    later = pd.DataFrame({"SIZE": [1e9], "extra": [1], "kind": ["unseen"]}, ["new"])
    assert encoded(fastrec.as_features(later, "user", fitted), ["new"]) == [[0, 0, 4, 0]]
    with pytest.raises(fastrec.DataError, match="lacks the column 'size'"):
        fastrec.as_features(later[["kind"]], "user", fitted)
    with pytest.raises(fastrec.DataError, match="the feature 'big' is not a number"):
        fastrec.as_features(later.assign(SIZE="big"), "user", fitted)


def test_text_that_differs_only_in_normalisation_is_one_category():
    frame = pd.DataFrame({"caf\u00e9": ["Mu\u00f1oz", "MUN\u0303OZ", "Munoz"]})
    fitted = fastrec.as_features(frame, "user")
    assert encoded(fitted, [0, 1, 2]) == [[0, 1], [0, 1], [1, 0]]
    later = pd.DataFrame({"cafe\u0301": ["\uff4dun\u0303oz"]})
    assert encoded(fastrec.as_features(later, "user", fitted), [0]) == [[0, 1]]


def test_an_older_files_categories_still_match_as_they_were_written():
    features = fastrec.as_features(pd.DataFrame({"kind": list("aab")}), "user")
    stored = data_file._pack_features("f", features)
    assert data_file._unpack_features(stored, "f").columns[0].normalised
    column = {
        "name": "kind",
        "kind": "categories",
        "values": ["e\u0301", "\u00e9"],
        "separator": "",
    }
    stored["f.encoding"] = tensors.pack({"columns": [column], "scales": None})
    older = data_file._unpack_features(stored, "f")
    later = fastrec.as_features(pd.DataFrame({"kind": column["values"]}), "user", older)
    assert encoded(later, [0, 1]) == [[1, 0], [0, 1]]


def test_a_table_of_titles_alone_fills_in_titles_and_keeps_the_features():
    data = fastrec.as_ratings(([1, 2], [7, 8], [4, 5])).with_titles({7: "Own"})
    data = data.with_features(items=pd.DataFrame({"kind": list("aab")}, [7, 8, 9]))
    titled = data.with_features(items=pd.DataFrame({"Name": ["Heat", "Up"]}, [8, 7]))
    assert titled.titles == {"7": "Own", "8": "Heat"}
    assert titled.item_features is data.item_features
    with pytest.raises(fastrec.DataError, match="no column whose values"):
        data.with_features(items=pd.DataFrame({"title": ["Up"]})[:0])


def test_a_header_that_is_read_as_a_row_gets_a_warning(tmp_path):
    (tmp_path / "items").write_text("item_id,kind\nx,book\ny,book\n")
    with pytest.warns(fastrec.FastrecWarning, match="seems to have a header"):
        fastrec.as_features(tmp_path / "items", "item", header=False)


def test_a_matrix_is_scaled_by_column_and_not_changed():
    matrix = np.array([[100, 0, np.nan], [300, 0, 1]])
    for data in (matrix, scipy.sparse.coo_array(matrix)):
        assert encoded(fastrec.as_features(data, "user"), [0, 1]) == [[0.5, 0, 0], [1.5, 0, 1]]
    assert np.isnan(matrix[0, 2])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pd.DataFrame({"kind": list("aab")}, list("xyx")), "row 2 .*'x' has a second row"),
        (pd.DataFrame({"name": list("abc")}), "no column whose values"),
        (pd.DataFrame({"size": [1, np.inf]}), "infinite"),
        (np.array([[np.inf]]), "infinite"),
        (np.ones((2, 11)), "11 features are past the limit of 10"),
        ({"a": 1}, "must be a file, a DataFrame or a matrix"),
        ("absent.csv", "No such file"),
    ],
)
def test_bad_features_get_a_message_that_names_the_cause(data, cause, monkeypatch):
    monkeypatch.setattr(features_module, "MOST_FEATURES", 10)
    with pytest.raises(fastrec.DataError, match=cause):
        fastrec.as_features(data, "user")
