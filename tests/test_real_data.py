"""Accuracy at default settings on the reference split, where the data is at hand."""

import functools
import zipfile

import pytest

import fastrec
from tests.support import bias_rmse


@functools.cache
def reference_split(path):
    return fastrec.load_dataset(path).split(0.1, 0)


@pytest.fixture(scope="module")
def explicit_books(real_file, tmp_path_factory):
    with zipfile.ZipFile(real_file("BX-CSV-Dump.zip")) as archive:
        path = archive.extract("BX-Book-Ratings.csv", tmp_path_factory.mktemp("books"))
    data = fastrec.read_ratings(path, encoding="latin-1")
    assert (len(data), len(data.users)) == (1_149_780, 105_283)
    return data.take(data.values > 0).split(0.1, 0)


@pytest.mark.parametrize(
    ("file", "name", "settings", "most"),
    [
        ("ml-1m.zip", "i-autorec", {}, 0.832),
        ("ml-100k.zip", "i-autorec", {}, 0.888),
        ("ml-1m.zip", "u-autorec", {}, 0.876),
        ("ml-1m.zip", "i-autorec", {"hidden": (500, 250, 500)}, 0.829),
        ("ml-1m.zip", "biased-svd", {}, 0.845),
        ("ml-1m.zip", "biased-svd", {"factors": 128, "epochs": 8}, 0.841),
        ("ml-100k.zip", "biased-svd", {}, 0.912),
        ("ml-100k.zip", "svd++", {}, 0.908),
        ("ml-1m.zip", "svd++", {}, 0.842),
        ("ml-1m.zip", "mf", {}, 0.850),
        ("ml-1m.zip", "pmf", {}, 0.850),
    ],
    ids=str,
)
def test_movielens(real_file, file, name, settings, most):
    train, test = reference_split(real_file(file))
    model = fastrec.create(name, **settings).fit(train)
    assert fastrec.evaluate(model, test)["rmse"] <= most
    assert model.titles_["1"] == "Toy Story (1995)"


@pytest.mark.parametrize("name", ["i-autorec", "u-autorec", "baseline", "biased-svd", "svd++"])
def test_no_worse_than_biases_on_book_crossing(explicit_books, name):
    train, test = explicit_books
    rmse = fastrec.evaluate(fastrec.create(name).fit(train), test)["rmse"]
    assert rmse <= bias_rmse(train, test)
