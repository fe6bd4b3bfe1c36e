"""What comes next: logs that are split by time or by each user's last, beside the simple rules."""

import functools
import time
import timeit

import pytest

import fastrec
from bench import memory
from bench.data import FOLDER, THREADS, generated_log, ratings

# The file, the kind of split, and whether lists may repeat.
CASES = {
    "Retail, all items": ("online-retail.csv.gz", "time", True),
    "Retail, new items": ("online-retail.csv.gz", "time", False),
    "Beauty": ("beauty.csv.gz", "last", False),
    "Beauty, as in the papers": ("beauty.csv.gz", "last", False),
    "ML-100K, by time": ("ml-100k", "time", False),
    "ML-100K, each user's last": ("ml-100k", "last", False),
}


@functools.cache
def parts(file, by):
    if file == "ml-100k":
        data = ratings(file).with_features(False, False)
    elif (FOLDER / file).exists():
        data = fastrec.read_ratings(FOLDER / file)
        data = data.take(data.values > 0)
    else:
        pytest.skip(f"{file} is not in $FASTREC_TEST_DATA")
    return data.split(1 if by == "last" else 0.1, by=by)


@pytest.mark.parametrize("name", ["auto", "next-item", "graph-filter", "popular"])
@pytest.mark.parametrize("case", CASES)
def test_next(measure, case, name):
    file, by, include_seen = CASES[case]
    train, test = parts(file, by)
    model = fastrec.create(name, objective="ranking", include_seen=include_seen, threads=THREADS)
    if name != "popular":
        model.set_params(split=by)
    model.clone().fit(train.take(train.user_codes < 200))  # compiles
    train, joining = train.split(1, by=by) if "papers" in case else (train, None)
    measure("next", f"{case}: {name}", "fastrec", lambda: model.fit(train), 1, 0)
    result = fastrec.evaluate(model.update(joining) if joining else model, test)
    measure.notes.update({"nDCG@10": f"{result['ndcg']:.4f}", "HR@10": f"{result['hit_rate']:.4f}"})


def test_two_epochs_of_sasrec(measure):
    pytest.importorskip("torch")
    from bench.peers import torch_sasrec

    batches = torch_sasrec.batches_of(parts("beauty.csv.gz", "last")[0].to_frame())
    work = functools.partial(torch_sasrec.train, batches, 2, THREADS)
    measure("next", "Beauty: auto", "SASRec, two epochs", work, 1, 0)


@pytest.mark.parametrize("case", ["Beauty", "Retail, all items"])
def test_one_users_list(measure, case):
    file, by, include_seen = CASES[case]
    model = fastrec.Reranker(split=by, include_seen=include_seen, threads=THREADS)
    users = model.fit(parts(file, by)[0]).user_ids_[:300].tolist()

    def seconds(method):
        return min(timeit.repeat(lambda: [*map(method, users)], number=1, repeat=3)) / len(users)

    members = [part for name, part in model.fitted.learned.items() if name.startswith("member")]
    own = measure("reranked", case, "fastrec", lambda: seconds(model.recommend), 1, 0)
    measure.notes["seconds"] = own
    slowest = max(seconds(member.recommend) for member in members)
    measure.notes["÷ its slowest member's"] = f"{own / slowest:.1f}"
    slowest = max(seconds(member.recommend_array) for member in members)
    measure.notes["the same by `recommend_array`"] = (
        f"{seconds(model.recommend_array) / slowest:.1f}"
    )


def fit_generated(events):
    log, model = generated_log(events, dated=True), fastrec.Reranker(threads=THREADS)
    memory.restart_peak()
    start = time.perf_counter()
    model.fit(log)
    return time.perf_counter() - start, memory.peak()


def test_generated_in_order(measure):
    work = functools.partial(memory.in_new_process, fit_generated, 20_000_000)
    seconds, peak = measure(
        "generated in order", "reranker, 20,000,000 events", "fastrec", work, 1, 0
    )
    measure.notes.update({"seconds": seconds, "peak memory": memory.megabytes(peak)})
