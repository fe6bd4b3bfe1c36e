"""What is measured on a GPU, the most telling first. Each step gives a row of a table."""

import functools
import importlib
import sys
import time
import warnings

import numpy as np

import fastrec
from bench.data import RATERS, rmse, triples_of
from bench.tables import duration
from fastrec.devices import usable_cores
from fastrec.kernels.cuda.device import Cuda
from fastrec.kernels.layout import Link, Rule, Targets
from fastrec.training.parameters import Weights

SHAPES = {
    "1M": (6040, 3700, 1_000_000),
    "10M": (70_000, 10_000, 10_000_000),
    "100M": (480_000, 18_000, 100_000_000),
}
TINY = {"hidden": 15, "factors": 6, "epochs": 2, "members": ["mf"]}  # the settings of a rehearsal
RANKERS = "mf, ranking", "u-autorec, ranking", "semi-ae-mf, ranking", "graph-filter", "next-item"


class Bench:
    """The data and the card; in a rehearsal, tiny data and the emulation."""

    def __init__(self, folder, rehearse):
        self._folder, self.rehearse, self._splits = folder, rehearse, {}
        warnings.simplefilter("ignore", fastrec.FastrecWarning)
        if rehearse:
            sys.modules["cupy"] = importlib.import_module("tests.emulation.cupy")

    def split(self, size):
        """Training rows, test rows, and what they are. One size is kept."""
        if size not in self._splits:
            self._splits.clear()
            if size == "1M" and self._folder and (path := self._folder / "ml-1m.zip").exists():
                data, name = fastrec.load_dataset(path), "ML-1M"
            else:
                shape = (40, 30, 600) if self.rehearse else SHAPES[size]
                data = fastrec.synthetic_ratings(*shape, rank=10, step=0.5, seed=10)
                name = f"{len(data):,} generated"
            self._splits[size] = *(each.compacted() for each in data.split(0.1, 0)), name, data
        return self._splits[size]

    def model(self, name, **settings):
        kind, *objective = name.split(", ")
        model = fastrec.create(kind, **settings, **{"objective": "ranking"} if objective else {})
        tiny = TINY.keys() & model.get_params() if self.rehearse else ()
        return model.set_params(**{key: TINY[key] for key in tiny})

    def timed(self, work, rounds=1):
        """Its last result and its least time, with the card done."""
        wait, times = importlib.import_module("cupy").cuda.runtime.deviceSynchronize, []
        for _ in range(rounds):
            start, result = time.perf_counter(), work()
            wait()
            times.append(time.perf_counter() - start)
        return result, min(times)

    def fitted(self, name, size, **settings):
        """A small fit first, so that compiling is not timed."""
        model, train = self.model(name, **settings), self.split(size)[0]
        if name != "auto" and not self.rehearse:
            small = fastrec.synthetic_ratings(2000, 1000, 100_000)
            sizes = model.settings_for(train).keys() & {"factors", "hidden"}
            model.clone(epochs=2, **{key: model.settings_for(train)[key] for key in sizes}).fit(
                small
            )
        return self.timed(lambda: model.fit(train))


def machine(bench):
    cupy = importlib.import_module("cupy")
    card = b"emulated" if bench.rehearse else cupy.cuda.runtime.getDeviceProperties(0)["name"]
    Cuda().add(*[Cuda().zeros((1, 16), np.float32)] * 3)  # fails here if no kernel can run
    return {"card": card.decode(), "cores": usable_cores()}


def against_pytorch(name, size, bench):
    """Dense, with TF32 and fused Adam, on the same card."""
    import torch

    from bench.peers import torch_autorec, torch_semi_ae_mf

    train, test, data, whole = bench.split(size)
    model, seconds = bench.fitted(name, size, device="cuda")
    seconds = min(seconds, bench.timed(lambda: model.fit(train), 2)[1])
    torch.set_float32_matmul_precision("high")
    with torch.device("cpu" if bench.rehearse else "cuda"):
        if name == "semi-ae-mf":
            fit, score = torch_semi_ae_mf.prepare(train, test, model=model)
        else:
            (users, items, values), checks = (triples_of(each, whole) for each in (train, test))
            fit = functools.partial(torch_autorec.fit, items, users, values, model.settings_)

            def score(predict):
                return rmse(predict(checks[1], checks[0]), checks)

        predict, theirs = bench.timed(fit, 3)
    return {
        "data": data,
        "time": duration(seconds),
        "PyTorch's ÷ ours": f"{theirs / seconds:.2f}",
        "RMSE": f"{fastrec.evaluate(model, test, k=0)['rmse']:.4f}",
        "PyTorch's": f"{score(predict):.4f}",
    }


def against_the_cpu(name, size, bench):
    _, test, data, _ = bench.split(size)
    (gpu, seconds), (cpu, theirs) = (bench.fitted(name, size, device=on) for on in ("cuda", "cpu"))
    measure, k = ("ndcg", 10) if name in RANKERS else ("rmse", 0)
    own, wanted = (fastrec.evaluate(each, test, k=k)[measure] for each in (gpu, cpu))
    return {
        "data": data,
        "time": duration(seconds),
        "all cores' ÷ the GPU's": f"{theirs / seconds:.2f}",
        "RMSE or nDCG": f"{own:.4f}",
        "less the CPU's": f"{own - wanted:+.4f}",
    }


def threads(name, bench):
    """Of the CPU path, for a few epochs."""
    counts = [count for count in (1, 2, 4, 8, 16) if count <= usable_cores()]
    times = [bench.fitted(name, "10M", threads=count, epochs=4)[1] for count in counts]
    gains = {f"gain on {n}": f"{times[0] / own:.2f}" for n, own in zip(counts, times, strict=True)}
    return {"on one thread": duration(times[0])} | dict([*gains.items()][1:])


def rating_updates(bench):
    (train, _, data, _), ends = bench.split("100M"), []
    model = bench.model("biased-svd", factors=128, epochs=8, device="cuda")
    _, whole = bench.timed(
        lambda: model.fit(train, callback=lambda _: ends.append(time.perf_counter()))
    )
    seconds = float(np.median(np.diff(ends)))
    rate = f"{len(train) / seconds / 1e9:.3g} billion"
    return {
        "data": data,
        "an epoch": duration(seconds),
        "the fit": duration(whole),
        "ratings a second": rate,
    }


def kernel(name, bench):
    """Counts the dense rows that it reads or writes, so caches can take it past a plain copy."""
    matrix, device, width = bench.split("10M")[0].by_user, Cuda(), 16 if bench.rehearse else 512
    (rows, columns), entries = matrix.shape, matrix.entries
    weights = Weights(device, np.float32, Rule.ADAM, 0)
    weights.plan(np.array([0.001]))
    pattern, values = weights.hold(matrix)
    left, right, out = (weights.zeros(count, width) for count in (rows, columns, rows))
    targets = Targets(values, weights.zeros(rows), weights.zeros(columns), Link())
    results = weights.zeros(entries), out, device.zeros((rows,), np.float64)
    step = (
        device.put(np.arange(rows, dtype=np.int32)),
        weights.zeros(rows),
        weights.add(rows, width),
    )
    moved, operands = {
        "add": (3 * rows, (left, left, out)),
        "spmm": (entries + rows, (pattern, values, right, out)),
        "reconstruct": (2 * entries + 2 * rows, (pattern, targets, left, right, *results)),
        "spmm_update": (entries + 6 * rows, (pattern, values, right, *step, weights.optimizer)),
    }[name]
    _, seconds = bench.timed(lambda: getattr(device, name)(*operands), 9)
    return {"time": duration(seconds), "TB a second": f"{moved * width * 4 / seconds / 1e12:.2f}"}


def steps():
    """By name, which is the table's and then the row's."""
    found = {"Machine: this": machine}

    def add(table, step, names, *arguments):
        found.update(
            {f"{table}: {name}": functools.partial(step, name, *arguments) for name in names}
        )

    single = [name for name in RATERS if name not in ("blend", "auto")]
    add("Against PyTorch", against_pytorch, ["i-autorec", "semi-ae-mf"], "1M")
    add("A million ratings", against_the_cpu, [*single, *RANKERS], "1M")
    add("Ten million ratings", against_the_cpu, [*single, *RANKERS], "10M")
    add("Against PyTorch, ten million", against_pytorch, ["i-autorec"], "10M")
    add("Kernels", kernel, ["add", "spmm", "reconstruct", "spmm_update"])
    add("Threads", threads, ["biased-svd", "i-autorec", "semi-ae-mf", "bayes-mf", "mf, ranking"])
    found["Rating updates: biased-svd, 128 factors"] = rating_updates
    add("Blends", against_the_cpu, ["blend", "auto"], "1M")
    return found
