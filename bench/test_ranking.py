"""Top-N lists, implicit ALS and new users, against the library implicit."""

import functools

import numpy as np
import pytest
import scipy.sparse

import fastrec
from bench.data import FOLDER, RATERS, THREADS, reference_split
from fastrec.metrics import list_metrics
from fastrec.models.registry import MODELS

WHO = pytest.mark.parametrize("who", ["fastrec", "implicit"])
SETS = pytest.mark.parametrize("data", ["ml-1m", "10M"])


@functools.cache
def matrix(data):
    users, items, values = reference_split(data)[0]
    return scipy.sparse.csr_matrix((values / np.float32(5), (users, items)))


def their_als(data, factors=64, iterations=8):
    """By default with its best settings on a part of ML-1M's training rows."""
    import threadpoolctl

    als = pytest.importorskip("implicit.cpu.als")
    with threadpoolctl.threadpool_limits(1, "blas"):  # as it asks
        model = als.AlternatingLeastSquares(
            factors,
            regularization=30,
            alpha=2,
            iterations=iterations,
            num_threads=THREADS,
            random_state=0,
        )
        model.fit(matrix(data), show_progress=False)
    return model


def all_lists(who, data, factors):
    """A function that gives every user's top ten."""
    if who == "fastrec":
        model = fastrec.BiasedSVD(factors=factors, threads=THREADS).fit(reference_split(data)[0])
        return model.recommend_array
    model, seen = their_als(data, factors, 3), matrix(data)
    return functools.partial(model.recommend, np.arange(seen.shape[0]), seen)


@WHO
@SETS
@pytest.mark.parametrize("factors", [20, 128])
def test_all_users(measure, data, factors, who):
    work = all_lists(who, data, factors)
    measure("lists", f"top 10 for all users, {factors} factors, {data}", who, work, rounds=3)


@WHO
@pytest.mark.parametrize("data", ["ml-1m"])
def test_als(measure, data, who):
    train, (users, items, values) = reference_split(data)
    cell = "rankers", f"mf, {data}", who
    if who == "fastrec":
        model = fastrec.MF(objective="ranking", threads=THREADS)
        measure(*cell, lambda: model.fit(train))
        ndcg = fastrec.evaluate(model, (users, items, values), relevant=4)["ndcg"]
    else:
        model = measure(*cell, lambda: their_als(data))
        liking, rows = np.unique(users[values >= 4], return_inverse=True)
        lists, _ = model.recommend(liking, matrix(data)[liking])
        ndcg = list_metrics(lists, rows, items[values >= 4], items.max() + 1000, 10)["ndcg"]
    measure.notes["nDCG@10"] = f"{ndcg:.4f}"


@pytest.mark.parametrize("name", ["ease", "u-autorec", "i-autorec"])
def test_ranker(measure, name):
    train, test = reference_split("ml-1m")
    model = fastrec.create(name, objective="ranking", threads=THREADS)
    measure("rankers", f"{name}, ml-1m", "fastrec", lambda: model.fit(train), rounds=1)
    measure.notes["nDCG@10"] = f"{fastrec.evaluate(model, test)['ndcg']:.4f}"


@pytest.mark.parametrize("name", [name for name in MODELS if name != "auto"])
def test_new_users(measure, name):
    """Times `recommend_for`, and notes the quality of the default lists and of `update`."""
    train, test = reference_split("ml-1m")
    model = fastrec.create(name, threads=THREADS).fit(train)
    liked = model.item_ids_[::150][:20].tolist()
    measure("new-users", name, "fastrec", lambda: model.recommend_for(liked), rounds=50)
    measure.notes["nDCG@10"] = f"{fastrec.evaluate(model, test)['ndcg']:.4f}"
    if name in RATERS:
        late = np.random.default_rng(0).permutation(6040)[:500]
        early, added, theirs = (
            tuple(column[np.isin(part[0], late) == wanted] for column in part)
            for part, wanted in ((train, False), (train, True), (test, True))
        )
        grown = model.clone().fit(early).update(added)
        for note, each in (("RMSE after a refit", model), ("RMSE after update", grown)):
            measure.notes[note] = f"{fastrec.evaluate(each, theirs, k=0)['rmse']:.4f}"


@functools.cache
def log_split(data):
    if data == "ml-1m":
        return reference_split(data)
    if not (path := FOLDER / data).exists():
        pytest.skip(f"{data} is not in $FASTREC_TEST_DATA")
    if data.endswith(".zip"):
        books = fastrec.load_dataset(path).core(5).to_frame()
        return fastrec.as_ratings(books[["user", "item"]]).split(0.2)
    return fastrec.read_ratings(path).split(0.2)


@pytest.mark.parametrize("name", ["auto", "graph-filter", "ease", "u-autorec", "mf", "item-knn"])
@pytest.mark.parametrize("data", ["ml-1m", "lastfm.tsv.gz", "BX-CSV-Dump.zip"])
def test_auto_beside_its_members(measure, data, name):
    if name == "ease" and data.endswith(".zip"):
        pytest.skip("it takes a minute, and auto leaves it out")
    (train, test), model = (
        log_split(data),
        fastrec.create(name, objective="ranking", threads=THREADS),
    )
    label = {"ml-1m": "ML-1M", "lastfm.tsv.gz": "Last.fm"}.get(data, "Book-Crossing")
    measure("members", f"{label}, {name}", "fastrec", lambda: model.fit(train), 1, 0)
    measure.notes["nDCG@10"] = f"{fastrec.evaluate(model, test)['ndcg']:.4f}"
