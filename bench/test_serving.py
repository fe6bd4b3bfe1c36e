"""One request at a time, neighbours, warm starts, and a model that processes share."""

import collections
import functools
import subprocess
import sys
import timeit

import numpy as np
import pytest

import fastrec
from bench.data import FOLDER, THREADS, reference_split
from bench.test_ranking import SETS, WHO, matrix, their_als

REQUESTS = 1000


@functools.cache
def ours(data, text=False):
    users, items, values = reference_split(data)[0]
    ids = (
        np.char.add("id", each.astype(str)).astype(object) if text else each
        for each in (users, items)
    )
    return fastrec.BiasedSVD(threads=THREADS).fit((*ids, values))


@functools.cache
def theirs(data):
    return their_als(data, 20, 3)


def each_request(measure, benchmark, task, who, request, users=range(REQUESTS)):
    # As in a server, no answer is kept.
    measure("serving", task, who, lambda: collections.deque(map(request, users), 0), rounds=9)
    measure.notes["seconds"] = benchmark.stats["median"] / REQUESTS


@WHO
@SETS
@pytest.mark.parametrize("candidates", [None, 200])
def test_one_user(measure, benchmark, data, candidates, who):
    task = f"one user's top ten{f' of {candidates} candidates' if candidates else ''}, {data}"
    items = candidates and np.random.default_rng(0).choice(ours(data).item_ids_, candidates, False)
    if who == "fastrec":
        request = functools.partial(ours(data).recommend_array, candidates=items)
    else:
        model, rows = theirs(data), [matrix(data)[user] for user in range(REQUESTS)]

        def request(user):
            return model.recommend(user, rows[user], items=items)

    each_request(measure, benchmark, task, who, request)


@pytest.mark.parametrize("method", ["recommend_array", "recommend"])
@pytest.mark.parametrize("ids", ["numbers", "text"])
def test_the_cost_of_a_table(measure, benchmark, ids, method):
    model = ours("ml-1m", ids == "text")
    task, users = f"{method}, with {ids} as ids, ml-1m", model.user_ids_[:REQUESTS].tolist()
    each_request(measure, benchmark, task, "fastrec", getattr(model, method), users)


@WHO
@SETS
def test_all_neighbours(measure, data, who):
    everything = np.arange(matrix(data).shape[1])  # implicit counts the item itself
    work = (
        ours(data).similar_items
        if who == "fastrec"
        else lambda: theirs(data).similar_items(everything, 11)
    )
    measure("serving", f"ten neighbours of every item, {data}", who, work, rounds=3)


@functools.cache
def log_until(share):
    """ML-1M's training rows, in the order of their times."""
    log = _ml_1m()[0]
    return log.take(log.timestamps <= np.quantile(log.timestamps, share)).compacted()


@functools.cache
def _ml_1m():
    if not (path := FOLDER / "ml-1m.zip").exists():
        pytest.skip("ml-1m.zip is not in $FASTREC_TEST_DATA")
    return fastrec.load_dataset(path).with_features(False, False).split(0.1, 0)


@pytest.mark.parametrize(
    "name",
    [
        "biased-svd",
        "mf",
        "pmf",
        "svd++",
        "dcf",
        "semi-ae-mf",
        "i-autorec",
        "u-autorec",
        "bayes-mf",
        "mf, ranking",
        "u-autorec, ranking",
        "graph-filter",
    ],
)
def test_warm_start(measure, benchmark, name):
    """After 5% more rows, and after thirty nights of 2% each."""
    kind, *objective = name.split(", ")
    model = fastrec.create(kind, threads=THREADS, **{"objective": "ranking"} if objective else {})

    def fit(share, start=None):
        return model.clone().fit(log_until(share), warm_start=start)

    yesterday, nightly = fit(1 / 1.05), fit(1.02**-30)
    for night in range(29, -1, -1):
        nightly = fit(1.02**-night, nightly)
    seconds = min(timeit.repeat(lambda: fit(1), number=1, repeat=2))
    warm = measure("warm-start", name, "fastrec", lambda: fit(1, yesterday), rounds=3)
    measure.notes["of a cold fit's time"] = f"{benchmark.stats['median'] / seconds:.2f}"
    for note, each in (("cold", fit(1)), ("warm", warm), ("after 30 nights", nightly)):
        result = fastrec.evaluate(each, _ml_1m()[1])
        measure.notes[note] = f"{result.get('rmse', result['ndcg']):.4f}"


SERVER = """import sys, fastrec, psutil
def serve(path):
    model = fastrec.load(path)
    for user in range(50):
        model.recommend(f"user{user}"), model.recommend(f"user{user}", candidates=range(20))
    return model
small = serve(sys.argv[1])
before = psutil.Process().memory_full_info().uss
model = serve(sys.argv[2])
print(psutil.Process().memory_full_info().uss - before, flush=True)
sys.stdin.read()"""


@pytest.mark.filterwarnings("ignore::fastrec.FastrecWarning")
def test_a_further_process(measure, tmp_path):
    """The memory that is a second server's alone, beyond what it needs for a tiny model."""
    for name, count in (("small", 1000), ("large", 1_800_000)):
        users = np.array([f"user{number}" for number in range(count)], object).repeat(5)
        items = np.random.default_rng(0).integers(0, count // 10, len(users))
        rows = fastrec.as_ratings((users, items, 1 + items % 5), kind="ratings")
        model = fastrec.BiasedSVD(factors=126, epochs=1, threads=THREADS).fit(rows)
        model.save(tmp_path / name)
    arrays = sum(each.nbytes for each in model.fitted.arrays.values())
    measure(
        "sharing",
        "load, 1.8 million text ids, 126 factors",
        "fastrec",
        lambda: fastrec.load(tmp_path / "large"),
        rounds=3,
    )
    command = [sys.executable, "-c", SERVER, tmp_path / "small", tmp_path / "large"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as first:
        first.stdout.readline()
        with subprocess.Popen(command, **options) as second:
            added = int(second.stdout.readline())
    sizes = {
        "learned arrays": arrays,
        "file": (tmp_path / "large").stat().st_size,
        "a further process": added,
    }
    measure.notes.update({note: f"{size / 1e6:,.0f} MB" for note, size in sizes.items()})
