"""Accuracy, time and memory of every model at its defaults, for docs/choosing.md."""

import time

import pytest

import fastrec
from bench import memory
from bench.data import RATERS, THREADS, ratings
from fastrec.models.registry import MODELS

RANKERS = [name for name in MODELS if "objective" in MODELS[name]().get_params()]
CASES = [(name, {}) for name in RATERS]
CASES += [(name, {"objective": "ranking"}) for name in RANKERS]


def profile(name, settings, data, path):
    train, test = ratings(data).split(0.1, 0)
    model = fastrec.create(name, threads=THREADS, **settings)
    model.clone(epochs=1).fit(fastrec.synthetic_ratings(50, 40, 600))  # loads the kernels
    before, start = memory.restart_peak(), time.perf_counter()
    model.fit(train)
    notes = {"seconds": time.perf_counter() - start}
    notes["memory"] = memory.megabytes(memory.peak() - before)
    model.save(path)
    measures = fastrec.evaluate(model, test)
    notes |= {"model file": memory.megabytes(path.stat().st_size)}
    return notes | {name: measures[name] for name in ("rmse", "ndcg") if name in measures}


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
@pytest.mark.parametrize("data", ["ml-100k", "ml-1m"])
def test_model(measure, data, name, settings, tmp_path):
    def work():
        return memory.in_new_process(profile, name, settings, data, tmp_path / "model")

    table = f"choosing {settings.get('objective', 'rating')} {data}"
    measure.notes.update(measure(table, f"`{name}`", "fastrec", work, rounds=1, warmup_rounds=0))
