"""Times every public method and command of every model, to find the slowest. It prints tables.

`python -m bench.survey [MODEL ...]`
"""

import math
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import fastrec
from fastrec.models.registry import MODELS

SHAPES = {"tiny": (170, 260, 3100), "large": (110_000, 7000, 2_200_000)}
SETTINGS = {"auto": {"time_budget": 10}, "bayes-mf": {"epochs": 20}, "blend": {"epochs": 4}}


def seconds(work):
    start = time.perf_counter()
    try:
        work()
    except (fastrec.FastrecError, subprocess.CalledProcessError):
        return math.nan  # the model refuses it
    return time.perf_counter() - start


def methods(name, train, test, folder):
    model, path = fastrec.create(name, **SETTINGS.get(name, {})), folder / "model"
    user, item = train["user"].iloc[0], train["item"].iloc[0]
    return {
        "fit": lambda: model.fit(train),
        "save": lambda: model.save(path),
        "load": lambda: fastrec.load(path),
        "first one": lambda: model.predict(user, item),
        "one": lambda: model.predict(user, item),
        "predict": lambda: model.predict(test["user"], test["item"]),
        "evaluate": lambda: fastrec.evaluate(model, test),
        "list": lambda: model.recommend(user),
        "all lists": model.recommend,
        "first for": lambda: model.recommend_for([item]),
        "for": lambda: model.recommend_for([item]),
        "items": lambda: model.similar_items(item),
        "users": lambda: model.similar_users(user),
        "all items": model.similar_items,
        "among": lambda: model.recommend(candidates=test[["user", "item"]]),
        "explain": lambda: model.explain(user, item),
        "because": lambda: model.recommend(test["user"][:1000].unique(), explain=True),
        "warm": lambda: model.clone().fit(train, warm_start=model),
        "update": lambda: model.update(test[:5000]),
        "forget": lambda: model.forget(user),
    }


def commands(name, train, test, folder):
    user, item = train["user"].iloc[0], train["item"].iloc[0]
    flags = "".join(
        f" --{key.replace('_', '-')} {value}" for key, value in SETTINGS.get(name, {}).items()
    )
    lines = {
        "fit": f"fit --model {name} --data train.csv --out model{flags}",
        "info": "info model",
        "predict": "predict model test.csv",
        "evaluate": "evaluate model test.csv",
        "list": f"recommend model --user {user}",
        "all lists": "recommend model --all",
        "for": f"recommend model --items {item}",
        "items": f"similar model --item {item}",
        "among": "recommend model --all --candidates test.csv",
        "explain": f"explain model --user {user} --item {item}",
        "update": "update model few.csv --out updated",
        "forget": f"forget model --user {user} --out updated",
    }

    def run(line):
        arguments = [sys.executable, "-m", "fastrec", *line.split()]
        return lambda: subprocess.run(arguments, cwd=folder, capture_output=True, check=True)

    return {label: run(line) for label, line in lines.items()}


def survey(names, size, ids, folder):
    data = fastrec.synthetic_ratings(*SHAPES[size], scale=(0, 10), seed=34)
    train, test = (part.to_frame() for part in data.split(0.1))
    for frame in (train, test) if ids == "text" else ():
        frame["user"], frame["item"] = (
            "customer-" + frame["user"].astype(str),
            "B00" + frame["item"].astype(str),
        )
    for file, frame in (("train", train), ("test", test), ("few", test[:5000])):
        frame.to_csv(folder / f"{file}.csv", index=False)
    for kind in (methods, commands):
        for number, name in enumerate(names):
            work = kind(name, train, test, folder)
            if number == 0:
                print(
                    f"\n{kind.__name__}, {size}, {ids} ids, in ms\n{'':11}",
                    *(f"{label:>9}" for label in work),
                )
            print(
                f"{name:11}",
                *(f"{1000 * seconds(each):9.1f}" for each in work.values()),
                flush=True,
            )


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for size, ids in zip(SHAPES, ("integer", "text"), strict=True):
            survey(sys.argv[1:] or list(MODELS), size, ids, Path(folder))


if __name__ == "__main__":
    main()
