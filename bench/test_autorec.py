"""Whole fits against dense PyTorch."""

import pytest

import fastrec
from bench.data import THREADS, reference_split, rmse

CASES = pytest.mark.parametrize(
    ("name", "data", "hidden"),
    [
        ("i-autorec", "ml-1m", 383),
        ("i-autorec", "ml-1m", 500),
        ("i-autorec", "ml-100k", 383),
        ("u-autorec", "ml-1m", 383),
        ("i-autorec", "ml-1m", (500, 250, 500)),
    ],
    ids=str,
)


@CASES
def test_fastrec(measure, name, data, hidden):
    train, test = reference_split(data)
    model = fastrec.create(name, hidden=hidden, threads=THREADS)
    measure("autorec", f"{name} {hidden}, {data}", "fastrec", lambda: model.fit(train))
    measure.notes["rmse"] = fastrec.evaluate(model, test)["rmse"]


@CASES
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_pytorch(measure, name, data, hidden, precision):
    time_pytorch(measure, "autorec", f"{name} {hidden}, {data}", name, data, hidden, precision)


def prepare_pytorch(precision):
    torch = pytest.importorskip("torch")
    torch.set_num_threads(THREADS)
    if precision == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("this processor would only emulate bfloat16")


def time_pytorch(measure, table, row, name, data, hidden, precision):
    prepare_pytorch(precision)
    from bench.peers import torch_autorec

    train, test = reference_split(data)
    model = fastrec.create(name, hidden=hidden).fit(train)
    rows, columns = (1, 0) if model.side else (0, 1)

    def fit():
        triples = train[rows], train[columns], train[2]
        return torch_autorec.fit(*triples, model.settings_, precision == "bfloat16")

    predict = measure(table, row, f"PyTorch {precision}", fit, rounds=3, warmup_rounds=0)
    measure.notes["rmse"] = rmse(predict(test[rows], test[columns]), test)
