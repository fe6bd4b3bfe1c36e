"""Runs `fastrec reproduce`, and rewrites the tables and plots of docs/papers.md."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.data import FOLDER, source
from bench.tables import DOCS, rewrite

EXPERIMENTS = {
    "1m": ("autorec", source("ml-1m")),
    "100k": ("semi-ae-mf", source("ml-100k")),
    "bx": ("semi-ae-mf", FOLDER / "BX-CSV-Dump.zip"),
}


def main():
    for name, (paper, data) in EXPERIMENTS.items():
        if isinstance(data, Path) and not data.exists():
            print(f"left out {paper} on {data.name}, which needs your own copy")
            continue
        with tempfile.TemporaryDirectory() as folder:
            line = sys.executable, "cli.py", "reproduce", paper, "--data", data, "--out", folder
            tables = subprocess.check_output(line, text=True).split("\n\n")
            [models] = (table for table in tables if table.startswith("| models"))
            rewrite({f"papers {name}": models.strip().replace("+/-", "±")})
            for plot in Path(folder).glob("*.png"):
                shutil.copy(plot, DOCS / "papers" / f"{name}-{plot.name}")


if __name__ == "__main__":
    main()
