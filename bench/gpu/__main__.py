"""Checks and measures the CUDA path on a bare GPU machine, in parts that each end in time.

It needs fastrec's own libraries but for pooch and calamine, CuPy, PyTorch, pytest and hypothesis.
"""

import argparse
import sys
import time
from pathlib import Path

from bench.gpu import benchmarks, checks

PARTS = {"tests": checks.tests, "sanitizer": checks.sanitizer, "benchmarks": benchmarks.run}


def main():
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--out", type=Path, required=True, help="A folder for the results.")
    parser.add_argument("--data", type=Path, help="A folder with ml-1m.zip; or data is generated.")
    parser.add_argument("--minutes", type=float, default=7.5, help="When to stop, at the latest.")
    parser.add_argument("--only", default="", help="The steps whose names match this pattern.")
    parser.add_argument("--rehearse", action="store_true", help="By emulation, on tiny data.")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    options.deadline = time.monotonic() + 60 * options.minutes
    sys.exit(not PARTS[options.part](options))


if __name__ == "__main__":
    main()
