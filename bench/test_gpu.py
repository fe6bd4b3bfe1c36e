"""The CUDA path against the CPU's accuracy, dense PyTorch on the same card, and its bandwidth."""

import functools
import time
import timeit

import numpy as np
import pytest

import fastrec
from bench.data import RATERS, ratings, reference_split, rmse
from fastrec.kernels.cuda.device import Cuda
from fastrec.kernels.layout import Link, Pattern, Rule, Targets
from fastrec.training.parameters import Weights

cupy = pytest.importorskip("cupy")
WIDTH = 512


def waited(work):
    def run():
        result = work()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return run


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.set_float32_matmul_precision("high")  # TF32
    with torch.device("cuda"):
        yield torch


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *((name, "ml-1m") for name in RATERS),
        ("semi-ae-mf", "ml-100k"),
        ("i-autorec", "10M"),
    ],
)
def test_fit(measure, name, data):
    train, test = ratings(data).split(0.1, 0)
    model = fastrec.create(name, device="cuda")
    measure("gpu", f"{name}, {data}", "fastrec", waited(lambda: model.fit(train)))
    measure.notes["rmse"] = fastrec.evaluate(model, test)["rmse"]
    on_cpu = fastrec.evaluate(fastrec.create(name).fit(train), test)["rmse"]
    measure.notes["less the CPU's"] = f"{measure.notes['rmse'] - on_cpu:+.4f}"


@pytest.mark.parametrize("data", ["ml-1m", "10M"])
def test_pytorch_autorec(measure, torch, data):
    from bench.peers import torch_autorec

    train, test = reference_split(data)
    settings = fastrec.IAutoRec().settings_for(train)
    fit = waited(lambda: torch_autorec.fit(train[1], train[0], train[2], settings))
    predict = measure("gpu", f"i-autorec, {data}", "PyTorch TF32", fit)
    measure.notes["rmse"] = rmse(predict(test[1], test[0]), test)


@pytest.mark.parametrize("data", ["ml-100k", "ml-1m"])
def test_pytorch_semi_ae_mf(measure, torch, data):
    from bench.peers import torch_semi_ae_mf

    fit, score = torch_semi_ae_mf.prepare(*ratings(data).split(0.1, 0))
    measure.notes["rmse"] = score(
        measure("gpu", f"semi-ae-mf, {data}", "PyTorch TF32", waited(fit))
    )


@functools.cache
def copy_bandwidth():
    """Bytes read and written in a second by a large copy."""
    source, target = cupy.zeros((2, 1 << 30), np.uint8)
    work = waited(lambda: cupy.copyto(target, source))
    return 2 * source.size / min(timeit.repeat(work, number=1, repeat=9))


def note_bandwidth(measure, moved, seconds):
    share = moved / seconds / copy_bandwidth()
    measure.notes["share of bandwidth"] = f"{share:.0%} of {copy_bandwidth() / 1e12:.1f} TB/s"


def test_rating_updates(measure):
    data, ends = fastrec.synthetic_ratings(480_000, 18_000, 100_000_000, rank=10), []
    model = fastrec.BiasedSVD(factors=128, epochs=8, device="cuda")
    fit = functools.partial(model.fit, data, callback=lambda _: ends.append(time.perf_counter()))
    measure(
        "gpu-kernels",
        "an epoch of biased-svd, 128 factors, 100 million ratings",
        "fastrec",
        fit,
        1,
        0,
    )
    measure.notes["seconds"] = seconds = float(np.median(np.diff(ends)))
    measure.notes["ratings a second"] = f"{len(data) / seconds / 1e9:.2f} billion"
    note_bandwidth(measure, 2 * len(data) * 144 * 4, seconds)


@pytest.mark.parametrize("name", ["spmm", "reconstruct", "spmm_update"])
def test_kernel(measure, benchmark, name):
    """Counts the dense rows that a kernel reads or writes, wherever they come from."""
    matrix, device = ratings("10M").by_user, Cuda()
    (rows, columns), entries = matrix.shape, len(matrix.values)
    weights = Weights(device, np.float32, Rule.ADAM, 0)
    pattern, values = Pattern(*map(device.put, matrix.pattern)), device.put(matrix.values)
    left, right, out = (weights.zeros(count, WIDTH) for count in (rows, columns, rows))
    targets = Targets(values, weights.zeros(rows), weights.zeros(columns), Link())
    results = weights.zeros(entries), out, device.zeros((rows,), np.float64)
    weights.plan(np.array([0.001]))
    step = (
        device.put(np.arange(rows, dtype=np.int32)),
        weights.zeros(rows),
        weights.add(rows, WIDTH),
    )
    moved, operands = {
        "spmm": (entries + rows, (values, right, out)),
        "reconstruct": (2 * entries + 2 * rows, (targets, left, right, *results)),
        "spmm_update": (entries + 6 * rows, (values, right, *step, weights.optimizer)),
    }[name]
    work = waited(lambda: getattr(device, name)(pattern, *operands))
    measure("gpu-kernels", f"{name}, 10M, {WIDTH} columns", "fastrec", work, rounds=9)
    note_bandwidth(measure, moved * WIDTH * 4, benchmark.stats["median"])
