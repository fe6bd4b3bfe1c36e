"""fastrec held to AVX2, against peers that keep all of the processor's instructions."""

import functools
import statistics
import timeit

import pytest

import fastrec
from bench.data import THREADS, reference_split
from bench.memory import in_new_process
from bench.peers import factorisers as peers
from bench.test_autorec import time_pytorch
from bench.test_bayes import MYFM
from bench.test_factorisations import LIBMF, described, time_peer
from bench.test_ranking import all_lists, their_als

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"}
FITS = {
    "biased-svd, ml-1m": ("biased-svd", "ml-1m", {}),
    "i-autorec, ml-1m": ("i-autorec", "ml-1m", {}),
    "bayes-mf, ml-100k": ("bayes-mf", "ml-100k", {}),
    "mf for ranking, ml-1m": ("mf", "ml-1m", {"objective": "ranking"}),
}
LISTS = "top 10 for all users, ml-1m"


def median_seconds(row):
    if row == LISTS:
        work = all_lists("fastrec", "ml-1m", 20)
    else:
        name, data, settings = FITS[row]
        model = fastrec.create(name, threads=THREADS, **settings)
        work = functools.partial(model.fit, reference_split(data)[0])
    return statistics.median(timeit.repeat(work, number=1, repeat=6)[1:])


@pytest.mark.parametrize("row", [*FITS, LISTS])
def test_fastrec(measure, row, monkeypatch, tmp_path):
    for name, value in (AVX2 | {"NUMBA_CACHE_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    seconds = measure("avx2", row, "fastrec", lambda: in_new_process(median_seconds, row), 1, 0)
    measure.notes["seconds"] = seconds


def test_libmf(measure):
    cell = "avx2", "biased-svd, ml-1m", described("libmf", LIBMF)
    time_peer(measure, *cell, peers.libmf, "ml-1m", LIBMF)
    del measure.notes["rmse"]


def test_myfm(measure):
    time_peer(
        measure,
        "avx2",
        "bayes-mf, ml-100k",
        "myfm, one thread",
        peers.myfm,
        "ml-100k",
        MYFM["ml-100k"],
    )
    del measure.notes["rmse"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_pytorch(measure, precision):
    time_pytorch(measure, "avx2", "i-autorec, ml-1m", "i-autorec", "ml-1m", None, precision)
    del measure.notes["rmse"]


def test_als(measure):
    measure("avx2", "mf for ranking, ml-1m", "implicit", lambda: their_als("ml-1m"))


def test_lists(measure):
    measure("avx2", LISTS, "implicit", all_lists("implicit", "ml-1m", 20))
