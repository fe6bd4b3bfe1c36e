"""Writes kernels/cpu/runtime/signatures.json, by noting what each task calls on small data."""

import json
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numba.core.dispatcher import Dispatcher

import fastrec
from fastrec.data import sorted_ids
from fastrec.kernels.cpu.runtime import signatures
from fastrec.models.registry import MODELS


def tasks(folder):
    """By the names that commands ask for."""
    frame = fastrec.synthetic_ratings(120, 400, 6000).to_frame()
    frame.assign(timestamp=np.arange(6000) * 7 % 997).to_csv(folder / "ratings.csv", index=False)
    kinds = pd.DataFrame({"kind": list("abc") * 140})

    def data():
        return fastrec.read_ratings(folder / "ratings.csv").with_features(kinds, kinds)

    def fit(name, **settings):
        (train, test), model = data().split(0.1), fastrec.create(name, epochs=10, **settings)
        fastrec.evaluate(model.fit(train), test)
        return model

    def everything_else():
        log = data().to_frame()[["user", "item", "timestamp"]]
        for name in "biased-svd", "pmf", "blend", "ease", "item-knn", "popular", "reranker":
            model = fit(name)
            model.recommend([1, 2], candidates=[3, 4], exclude={1: [3]}, explain=True)
            model.similar_items(), model.similar_users(), model.recommend_for([3, 4])
            model.clone().fit(data(), warm_start=model).update((["x"], ["y"], [3])).recommend("x")
        fastrec.evaluate(fastrec.Blend(members=["pmf", "mf"]).fit(data()), data())
        fastrec.Auto(epochs=2).fit(log), fastrec.SVDPlusPlus(optimizer="adam").fit(data())
        wide = fastrec.synthetic_ratings(3000, 600, 30_000)
        fastrec.EASE().fit(wide).predict(wide.users.labels[:9], wide.items.labels[:9])
        for name in "biased-svd", "mf", "pmf":
            fit(name, optimizer="adam")
        sorted_ids.SortedVocabulary(sorted_ids.Text.of("a")).code_of("a")

    yield "reading", data
    for name, model in MODELS.items():
        objective = getattr(model, "objective", "rating")
        for each in [objective] if objective else ["rating", "ranking"]:
            settings = {} if objective else {"objective": each}
            if model.__module__.startswith("fastrec."):
                yield f"{name} {each}", lambda name=name, own=settings: fit(name, **own)
    yield "the rest", everything_else


def recorded():
    """Forgetting what is loaded makes each task ask for its kernels again."""
    found, compile_now = {}, Dispatcher.compile

    def noting(kernel, arguments):
        if kernel.__module__.startswith("fastrec."):
            spelling = [signatures.name_of(kernel), [*map(signatures.spelled, arguments)]]
            found.setdefault(json.dumps(spelling), []).append(task)
            loaded.append(kernel)
        return compile_now(kernel, arguments)

    Dispatcher.compile, loaded, task = noting, [], "reading"
    warnings.simplefilter("ignore", fastrec.FastrecWarning)
    with tempfile.TemporaryDirectory() as folder:
        for task, work in tasks(Path(folder)):  # noqa: B007
            while loaded:
                loaded.pop()._reset_overloads()
            work()
    return [[*json.loads(key), sorted(set(uses))] for key, uses in found.items()]


if __name__ == "__main__":
    text = "[\n" + ",\n".join(map(json.dumps, recorded())) + "\n]\n"
    signatures.FILE.write_text(text, encoding="utf-8")
