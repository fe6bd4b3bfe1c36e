"""One machine and a cluster on up to a hundred million ratings, for docs/scale.md."""

import itertools
import statistics
import time

import pyarrow.csv
import pyarrow.parquet
import pytest

import fastrec
from bench import large, memory
from bench.data import RATERS, THREADS, ratings

# One size for all shapes, so that only the data grows.
FIXED = {"factors": 15, "hidden": 63}
PARSERS = {"csv": pyarrow.csv.read_csv, "parquet": pyarrow.parquet.read_table}


@pytest.fixture
def once(measure):
    """Runs a function in a new process, and puts what it returns in a table."""

    def run(table, row, who, *call):
        work = {"work": lambda: memory.in_new_process(*call), "rounds": 1, "warmup_rounds": 0}
        measure.notes.update(measure(table, row, who, **work))

    return run


def warm(model):
    model.clone(epochs=1).fit(fastrec.synthetic_ratings(50, 40, 600))
    return model


def epoch_seconds(model, data, **options):
    """The median epoch, or the whole fit of a closed form, which calls no callback."""
    stamps = [time.perf_counter()]
    model.fit(data, callback=lambda _: stamps.append(time.perf_counter()), **options)
    if len(stamps) == 1:
        return time.perf_counter() - stamps[0]
    seconds = [after - before for before, after in itertools.pairwise(stamps)]
    return statistics.median(seconds[1:] or seconds)


def time_reading(who, path):
    read = fastrec.read_ratings if who == "fastrec" else PARSERS[path.suffix[1:]]
    read(large.path("1M", path.name))
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        read(path)
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds)}


@pytest.mark.parametrize("who", ["fastrec", "pyarrow, parsing alone"])
@pytest.mark.parametrize("form", PARSERS)
@pytest.mark.parametrize("data", ["100M", "wide"])
def test_reading(once, data, form, who):
    once(
        "scale reading",
        f"{data}, {form}",
        who,
        time_reading,
        who,
        large.path(data, f"ratings.{form}"),
    )


def whole_job(name, path, out):
    model, start = fastrec.create(name, threads=THREADS), time.perf_counter()
    model.fit(fastrec.read_ratings(path)).save(out)
    return {"seconds": time.perf_counter() - start, "peak memory": memory.megabytes(memory.peak())}


@pytest.mark.parametrize(
    ("name", "form"),
    [("biased-svd", "csv"), ("biased-svd", "parquet"), ("i-autorec", "csv"), ("semi-ae-mf", "csv")],
)
def test_whole_job(once, name, form, tmp_path):
    path = large.path("100M", f"ratings.{form}")
    once("scale jobs", f"`{name}`, {form}", "fastrec", whole_job, name, path, tmp_path / "model")
    (tmp_path / "model").unlink()


def growth(name, shape):
    model = fastrec.create(name, threads=THREADS, epochs=2 if shape in ("100M", "wide") else 4)
    warm(model.set_params(**{key: FIXED[key] for key in FIXED.keys() & model.get_params()}))
    data = fastrec.read_ratings(large.path(shape, "ratings.parquet"))
    before = memory.restart_peak()
    try:
        return epoch_seconds(model, data), memory.peak() - before + 12 * len(data)
    except (fastrec.TooLargeError, fastrec.DataError):
        return None


@pytest.mark.parametrize(
    "name", [*(name for name in RATERS if name not in ("blend", "auto")), "ease"]
)
def test_growth(measure, name):
    def work():
        return {shape: memory.in_new_process(growth, name, shape) for shape in large.SHAPES}

    results = measure("scale growth", f"`{name}`", "fastrec", work, rounds=1, warmup_rounds=0)
    measure.notes["seconds"] = None
    for shape, result in results.items():
        cell = result and f"{result[0]:.3g} s, {memory.megabytes(result[1])}"
        measure.notes[shape] = cell or "refused"
    for smaller, larger in itertools.pairwise(["1M", "10M", "100M"]):
        times, sizes = (results[larger][at] / results[smaller][at] for at in (0, 1))
        measure.notes[f"{larger} ÷ {smaller}"] = f"{times:.1f}, {sizes:.1f}"


def loopback_bytes():
    import psutil

    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def on_cluster(name, shape, workers, out):
    """Two one-thread workers, or with none two threads. The scheduler is in the driver."""
    from fastrec.commands.common.cluster import connected

    model, notes = warm(fastrec.create(name, threads=THREADS)), {}
    model.set_params(epochs=3 if (name, shape) == ("i-autorec", "100M") else None)
    train, test = ratings(shape).split(0.1, 0) if shape == "ml-1m" else (None, None)
    with connected(None, workers) as client:
        if not train:
            train = (
                large.path(shape, "parts")
                if client
                else fastrec.read_ratings(large.path(shape, "ratings.parquet"))
            )
        marks = []
        model.fit(
            train,
            client=client,
            callback=lambda _: marks.append((time.perf_counter(), loopback_bytes())),
        )
        model.save(out)
    seconds, sent = (
        statistics.median(b - a for a, b in itertools.pairwise(each))
        for each in zip(*marks, strict=True)
    )
    notes = {"seconds": seconds, "driver's peak": memory.megabytes(memory.peak())}
    notes |= {"sent in an epoch": memory.megabytes(sent)} if workers else {}
    return notes | ({"rmse": fastrec.evaluate(model, test, k=0)["rmse"]} if test else {})


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, "100M") for name in ("biased-svd", "i-autorec")),
        *((name, "ml-1m") for name in ("biased-svd", "svd++", "i-autorec", "semi-ae-mf")),
    ],
)
def test_cluster(once, name, shape, workers, tmp_path):
    who = "two workers" if workers else "fastrec"
    once(
        "scale cluster",
        f"`{name}`, {shape}",
        who,
        on_cluster,
        name,
        shape,
        workers,
        tmp_path / "model",
    )
