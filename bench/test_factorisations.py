"""Whole fits and predictions against LIBMF, Cornac, cmfrec and Surprise."""

import numpy as np
import pytest

import fastrec
from bench.data import THREADS, reference_split
from bench.peers import factorisers as peers
from bench.peers.child import measure_peer

WIDE, LIBMF = {"factors": 128, "epochs": 8}, {"epochs": 15}
# Our model, data and settings; then each peer with the fewest epochs that reach its best RMSE.
CASES = [
    ("biased-svd", "ml-1m", {}, [
        (peers.libmf, LIBMF),
        (peers.cornac, {"epochs": 40}),
        (peers.cmfrec, {"epochs": 10}),
        (peers.surprise, {"epochs": 40}),
    ]),
    ("biased-svd", "ml-1m", WIDE, [(peers.libmf, WIDE)]),
    ("biased-svd", "ml-100k", {}, [(peers.libmf, {"epochs": 10, "reg": 0.08})]),
    ("biased-svd", "10M", {}, [(peers.libmf, LIBMF)]),
    ("biased-svd", "10M", WIDE, [(peers.libmf, WIDE)]),
    ("svd++", "ml-100k", {}, [(peers.surprise, {"epochs": 20, "implicit": True})]),
    ("svd++", "ml-1m", {}, [(peers.cmfrec, {"epochs": 10, "implicit": True})]),
    ("mf", "ml-1m", {}, []),
    ("pmf", "ml-1m", {}, []),
    ("baseline", "ml-1m", {}, []),
]  # fmt: skip
CURVES = {
    "fastrec biased-svd": [4, 6, 8, 12],
    "fastrec svd++": [4, 6, 8, 12],
    "libmf": [5, 10, 15, 20, 40],
    "cornac": [10, 20, 40, 80],
    "cmfrec": [2, 4, 10],
    "surprise": [10, 20, 40],
}


def described(name, settings):
    return " ".join([name, *(f"{key}={value}" for key, value in settings.items())])


def time_fastrec(measure, table, row, who, name, data, settings, rounds=11):
    train, test = reference_split(data)
    model = fastrec.create(name, **{"threads": THREADS} | settings)
    measure(table, row, who, lambda: model.fit(train), rounds=3 if data == "10M" else rounds)
    measure.notes["rmse"] = fastrec.evaluate(model, test)["rmse"]


def time_peer(measure, table, row, who, peer, data, settings):
    pytest.importorskip(peer.__name__)

    def in_child():
        return measure_peer(peer, *reference_split(data), {"factors": 20} | settings)

    seconds, rmse = measure(table, row, who, in_child, rounds=1, warmup_rounds=0)
    measure.notes.update(seconds=seconds, rmse=rmse)


@pytest.mark.parametrize(
    ("name", "data", "ours", "peer", "theirs"),
    [(*case[:3], *peer) for case in CASES for peer in [(None, None), *case[3]]],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_fit(measure, name, data, ours, peer, theirs):
    cell = "factorisations", f"{described(name, ours)}, {data}"
    if peer:
        time_peer(measure, *cell, described(peer.__name__, theirs), peer, data, theirs)
    else:
        time_fastrec(measure, *cell, "fastrec", name, data, ours)


@pytest.mark.parametrize(("who", "epochs"), [(who, n) for who in CURVES for n in CURVES[who]])
def test_curve(measure, who, epochs):
    cell, settings = ("curves", epochs, who), {"epochs": epochs}
    if who.startswith("fastrec"):
        time_fastrec(measure, *cell, who.split()[1], "ml-1m", settings)
    else:
        time_peer(measure, *cell, getattr(peers, who), "ml-1m", settings)


@pytest.mark.parametrize("who", ["fastrec", "surprise"])
@pytest.mark.parametrize("ids", ["integer", "text"])
def test_predict(measure, ids, who):
    """From Python lists, which is how Surprise takes them and the slowest way for fastrec."""
    train, _ = reference_split("ml-1m")
    rng = np.random.default_rng(0)
    if ids == "text":
        train = (
            np.char.add("u", train[0].astype(str)),
            np.char.add("i", train[1].astype(str)),
            train[2],
        )
    users, items = (rng.choice(column, 1_000_000).tolist() for column in train[:2])
    cell = "predictions", f"a million pairs, {ids} ids", who
    if who == "fastrec":
        model = fastrec.BiasedSVD(threads=THREADS).fit(train)
        measure(*cell, lambda: model.predict(users, items))
    else:
        pytest.importorskip("surprise")
        fit, predict = peers.surprise(train, 20, 1)
        model = fit()
        measure(*cell, lambda: predict(model, (users, items)), rounds=1, warmup_rounds=0)
