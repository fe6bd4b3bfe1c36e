"""Top-N quality and fit time on large, sparse catalogues, beside implicit and irspack."""

import functools
import time
import timeit

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl

import fastrec
from bench import memory
from bench.data import FOLDER, THREADS, generated_log
from fastrec.metrics import list_metrics
from fastrec.serving.codes import Ids
from fastrec.serving.query import Query
from fastrec.serving.scorer import Scorer
from fastrec.serving.top_n import Ranker, RecommendOptions

SETS = pytest.mark.parametrize("data", ["gowalla", "yelp2018"])


@functools.cache
def matrices(data):
    """The standard split, as SciPy's files."""
    paths = [FOLDER / f"{data}-{part}.npz" for part in ("train", "test")]
    if not paths[0].exists():
        pytest.skip(f"{paths[0].name} is not in $FASTREC_TEST_DATA")
    return [scipy.sparse.csr_matrix(scipy.sparse.load_npz(path), dtype="f4") for path in paths]


def note_quality(measure, data, lists):
    """`lists` has twenty columns of the matrix for each of its rows."""
    test = matrices(data)[1].tocoo()
    users, rows = np.unique(test.row, return_inverse=True)
    result = list_metrics(lists[users], rows, test.col, test.shape[1], 20)
    measure.notes.update(
        {"Recall@20": f"{result['recall']:.4f}", "nDCG@20": f"{result['ndcg']:.4f}"}
    )


@SETS
@pytest.mark.parametrize("name", ["auto", "graph-filter", "u-autorec", "mf", "item-knn"])
def test_fastrec(measure, data, name):
    train, model = matrices(data)[0], fastrec.create(name, threads=THREADS)
    model.clone().fit(train[:600, :600])  # compiles
    rounds = 1 if name in ("auto", "u-autorec") else 3
    measure(data, name, "fastrec", lambda: model.fit(train), rounds, warmup_rounds=0)
    lists = model.recommend_array(np.arange(train.shape[0]), 20)[0]
    note_quality(measure, data, model.item_ids_[lists])


def implicit_als(train):
    als = pytest.importorskip("implicit.cpu.als")
    with threadpoolctl.threadpool_limits(1, "blas"):  # as it asks
        model = als.AlternatingLeastSquares(
            256, 60, alpha=20, iterations=8, num_threads=THREADS, random_state=0
        )
        model.fit(train, show_progress=False)
    return lambda: model.recommend(np.arange(train.shape[0]), train, 20)[0]


def implicit_knn(train):
    model = pytest.importorskip("implicit.nearest_neighbours").CosineRecommender(100, THREADS)
    model.fit(train, show_progress=False)
    return lambda: model.recommend(np.arange(train.shape[0]), train.astype(np.float64), 20)[0]


def irspack_fit(kind, train, **settings):
    model = getattr(pytest.importorskip("irspack"), kind)(train, n_threads=THREADS, **settings)
    model.learn()

    def best(first):
        scores = model.get_score_remove_seen_block(first, min(first + 1000, train.shape[0]))
        top = np.argpartition(-scores, 20)[:, :20]
        return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)

    return lambda: np.vstack([best(first) for first in range(0, train.shape[0], 1000)])


_IALS = {"n_components": 256, "alpha0": 0.05, "reg": 3.0, "nu": 0.0, "train_epochs": 8}
PEERS = {
    "implicit ALS": ("mf", implicit_als),
    "irspack iALS": ("mf", functools.partial(irspack_fit, "IALSRecommender", **_IALS)),
    "implicit cosine": ("item-knn", implicit_knn),
    "irspack RP3β": (
        "item-knn",
        functools.partial(irspack_fit, "RP3betaRecommender", alpha=0.8, beta=0.3, top_k=100),
    ),
}


@SETS
@pytest.mark.parametrize("who", PEERS)
def test_peer(measure, data, who):
    (row, fit), train = PEERS[who], matrices(data)[0]
    rounds = 1 if row == "mf" else 3
    note_quality(measure, data, measure(data, row, who, lambda: fit(train), rounds, 0)())


def fit_generated(name, events):
    """In a process of its own: seconds, peak bytes, and one user's list as it is and by a scan."""
    model = fastrec.create(name, threads=THREADS)
    model.clone().fit(generated_log(600_000))  # compiles
    log = generated_log(events)
    memory.restart_peak()
    start = time.perf_counter()
    model.fit(log)
    seconds, peak = time.perf_counter() - start, memory.peak()
    users, predictor, device = model.user_ids_[:200].tolist(), model.predictor, model.open_device()
    offsets = Ranker(predictor, RecommendOptions(10)).offsets(device)

    def scan():
        for code in range(len(users)):
            query = Query(Ids(np.array([code], np.int32)), predictor.history)
            Scorer.top_items(predictor.scorer, query, offsets, 10, device)

    jobs = [lambda: [model.recommend_array(user) for user in users], scan][
        : 1 + (name == "item-knn")
    ]
    return seconds, peak, [min(timeit.repeat(job, number=1, repeat=2)) / len(users) for job in jobs]


@pytest.mark.parametrize("events", [2_000_000, 20_000_000])
@pytest.mark.parametrize("name", ["item-knn", "graph-filter"])
def test_generated(measure, name, events):
    work = functools.partial(memory.in_new_process, fit_generated, name, events)
    seconds, peak, lists = measure("generated", f"{name}, {events:,} events", "fastrec", work, 1, 0)
    measure.notes.update({"seconds": seconds, "peak memory": memory.megabytes(peak)})
    for note, each in zip(("one user's top ten", "by a full scan"), lists, strict=False):
        measure.notes[note] = f"{each * 1e6:,.0f} µs"
