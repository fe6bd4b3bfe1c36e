"""Whole commands, from the start of Python to its exit."""

import os
import subprocess
import sys

import pytest

import fastrec
from bench.data import FOLDER, THREADS, ratings, source

# A fresh parent for the command, so that the children's peak memory is this command's alone.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
INSTALLED = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode


@pytest.fixture
def time_command(measure):
    def time(row, *arguments, env=None, **rounds):
        line = [sys.executable, "cli.py", *map(str, arguments)]
        options = {"check": True, "capture_output": True, "env": INSTALLED | (env or {})}
        measure("commands", row, "fastrec", lambda: subprocess.run(line, **options), **rounds)
        if not env:
            peak = int(subprocess.run([sys.executable, "-c", PEAK, *line], **options).stdout)
            measure.notes["peak memory"] = (
                f"{peak / (2**20 if sys.platform == 'darwin' else 2**10):,.0f} MB"
            )

    return time


def fit(model, data):
    return "fit", "--model", model, "--data", data, "--test", 0.1, "--threads", THREADS


def test_help(time_command):
    time_command("--help", "--help")


@pytest.mark.parametrize("model", ["i-autorec", "biased-svd"])
@pytest.mark.parametrize("data", ["ml-100k", "ml-1m"])
def test_fit(time_command, model, data, tmp_path):
    time_command(
        f"fit, test and save {model}, {data}", *fit(model, source(data)), "--out", tmp_path / "m"
    )


@pytest.mark.parametrize("model", ["i-autorec", "biased-svd"])
def test_first_run(time_command, model, tmp_path):
    row, empty = f"first run (compiles) {model}, ml-100k", {"NUMBA_CACHE_DIR": str(tmp_path)}
    time_command(row, *fit(model, source("ml-100k")), env=empty, rounds=1, warmup_rounds=0)


@pytest.mark.parametrize("what", ["--user 1", "--all"])
def test_recommend(time_command, what, tmp_path):
    fastrec.BiasedSVD().fit(ratings("ml-1m")).save(tmp_path / "m")
    time_command(f"recommend {what}, biased-svd, ml-1m", "recommend", tmp_path / "m", *what.split())


@pytest.mark.parametrize("model", ["i-autorec", "u-autorec", "semi-ae-mf"])
def test_wide_data(time_command, model):
    if not (FOLDER / "BX-CSV-Dump.zip").exists():
        pytest.skip("needs your own copy of Book-Crossing")
    row = f"fit and test {model}, all of Book-Crossing"
    time_command(row, *fit(model, FOLDER / "BX-CSV-Dump.zip"), "-k", 0, rounds=1, warmup_rounds=0)
