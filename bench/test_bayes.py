"""`bayes-mf` and `auto` against myFM."""

import zipfile

import pandas as pd
import pytest

import fastrec
from bench.data import FOLDER, THREADS, ratings
from bench.peers import factorisers as peers
from bench.test_factorisations import described, time_fastrec, time_peer

MYFM = {"ml-100k": {"factors": 10, "epochs": 200}, "ml-1m": {"factors": 32, "epochs": 60}}


@pytest.mark.parametrize("who", ["fastrec", "myfm"])
@pytest.mark.parametrize("data", MYFM)
def test_bayes_mf(measure, data, who):
    cell = "bayes", f"bayes-mf, no features, one thread, {data}"
    if who == "fastrec":
        time_fastrec(measure, *cell, who, "bayes-mf", data, {"threads": 1}, rounds=3)
    else:
        time_peer(measure, *cell, described(who, MYFM[data]), peers.myfm, data, MYFM[data])


def official_split():
    if not (FOLDER / "ml-100k.zip").exists():
        pytest.skip("needs ml-100k.zip")
    whole, archive = ratings("ml-100k"), zipfile.ZipFile(FOLDER / "ml-100k.zip")
    train, test = (
        fastrec.as_ratings(pd.read_csv(archive.open(f"ml-100k/u1.{part}"), sep="\t", header=None))
        for part in ("base", "test")
    )
    return train.with_features(whole.user_features, whole.item_features), test


@pytest.mark.parametrize("data", ["ml-100k, split u1", "ml-1m"])
def test_auto(measure, data):
    train, test = official_split() if "u1" in data else ratings(data).split(0.1, 0)
    model, row = fastrec.Auto(threads=THREADS), f"auto, with features, {data}"
    model.clone(epochs=1).fit(train)  # loads the kernels
    measure("bayes", row, "fastrec", lambda: model.fit(train), rounds=1, warmup_rounds=0)
    measure.notes["rmse"] = fastrec.evaluate(model, test, k=0)["rmse"]
