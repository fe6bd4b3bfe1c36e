"""The models that take features, and Semi-Autoencoder MF against dense PyTorch."""

import pytest

import fastrec
from bench.data import THREADS, ratings
from bench.test_autorec import prepare_pytorch

SETS = pytest.mark.parametrize("data", ["ml-100k", "ml-1m"])


@SETS
@pytest.mark.parametrize("name", ["semi-ae-mf", "semi-ae", "dcf"])
def test_fastrec(measure, name, data):
    train, test = ratings(data).split(0.1, 0)
    frame, model = train.to_frame(), fastrec.create(name, threads=THREADS)
    features = {"user_features": train.user_features, "item_features": train.item_features}
    measure("side", f"{name}, {data}", "fastrec", lambda: model.fit(frame, **features))
    measure.notes["rmse"] = fastrec.evaluate(model, test)["rmse"]


@SETS
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_pytorch(measure, data, precision):
    prepare_pytorch(precision)
    from bench.peers import torch_semi_ae_mf

    fit, score = torch_semi_ae_mf.prepare(*ratings(data).split(0.1, 0), precision == "bfloat16")
    cell, rounds = (
        ("side", f"semi-ae-mf, {data}", f"PyTorch {precision}"),
        3 if data == "ml-100k" else 1,
    )
    measure.notes["rmse"] = score(measure(*cell, fit, rounds, 0))
