"""What limits a fit on many cores: its serial time, and the longest task of each parallel call.

The work is cut for 64 threads, and then done and timed task by task on one.
"""

import math
import time
from collections import deque

import pytest

import fastrec
from bench.data import RATERS, reference_split
from fastrec import parallel
from fastrec.kernels.cpu import blas, device, factors
from fastrec.kernels.cpu.runtime import threads
from fastrec.models.factorisation import semi_ae_mf_learner

CORES = 16, 64
MODELS = [name for name in RATERS if name not in ("blend", "auto")]


def one_by_one(work, args):
    """The arguments for each task of a parallel call, in rounds that wait for one another."""
    tasks, *rest = args
    if isinstance(tasks, deque):
        return [[(deque([task]), *rest) for task in tasks]]
    first, stop, count = tasks
    size = rest[0].shape[1] if work is factors.step_blocks else count
    return [
        [(threads.queue_of(task, task + 1, count), *rest) for task in range(at, stop)[:size]]
        for at in range(first, stop, size)
    ]


def seconds_of(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def timed_fit(model, data, monkeypatch):
    """The serial seconds, and those of each task of each round."""
    rounds, inside = [], []

    def each_task(work, args):
        rounds.extend([seconds_of(work, *own) for own in each] for each in one_by_one(work, args))

    for module in threads, blas, device:
        monkeypatch.setattr(
            module, "run", lambda _, work, *args: inside.append(seconds_of(each_task, work, args))
        )
    monkeypatch.setattr(parallel, "_WORTH_A_THREAD", math.inf)
    monkeypatch.setattr(semi_ae_mf_learner, "_SIDE_BY_SIDE", ())
    return seconds_of(model.fit, data) - sum(inside), [each for each in rounds if each]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("data", ["ml-1m", "10M"])
def test_cores(measure, monkeypatch, data, name):
    model, train = fastrec.create(name, threads=max(CORES)), reference_split(data)[0]
    model.clone(epochs=1).fit(fastrec.synthetic_ratings(50, 40, 600))  # loads the kernels

    def work():
        return timed_fit(model, train, monkeypatch)

    serial, rounds = measure("cores", f"{name}, {data}", "fastrec", work, rounds=1, warmup_rounds=0)
    whole = serial + sum(map(sum, rounds))
    measure.notes.update({"seconds": whole, "serial": f"{serial / whole:.1%}"})
    for cores in CORES:
        shared = sum(max(sum(each) / cores, *each) for each in rounds)
        measure.notes[f"speed-up on {cores}, at most"] = f"{whole / (serial + shared):.1f}"
