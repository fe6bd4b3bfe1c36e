"""Runs the benchmarks and rewrites their tables and their picture in docs/.

Arguments go to pytest, so `python -m bench.report bench/test_reading.py` renews one table.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bench.plot import draw_curves
from bench.tables import DOCS, duration, markdown, rewrite

VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.json"
        options = "-q", "-W", "ignore", "--benchmark-quiet", f"--benchmark-json={output}"
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *arguments])
        return status, json.loads(output.read_text())


def table_of(results):
    ours = {result["row"]: result["seconds"] for result in results if result["who"] == "fastrec"}
    order = list(dict.fromkeys(result["row"] for result in results))
    lines = []
    for result in sorted(results, key=lambda result: order.index(result["row"])):
        row, who, seconds = (result[key] for key in ("row", "who", "seconds"))
        line = {"work": row, "by": who} | ({"time": duration(seconds)} if seconds else {})
        if who != "fastrec" and row in ours:
            line |= {"work": "", "time ÷ fastrec's": f"{seconds / ours[row]:.3g}"}
        for name in (name for name in result if name not in ("table", "row", "who", "seconds")):
            line[name] = f"{result[name]:.4f}" if name in ("rmse", "ndcg") else result[name]
        lines.append(line)
    if all(result["who"] == "fastrec" for result in results):
        lines = [{name: line[name] for name in line if name != "by"} for line in lines]
    return markdown(lines)


def main():
    status, report = run(sys.argv[1:] or ["bench"])
    tables = defaultdict(list)
    for benchmark in report["benchmarks"]:
        result = {"seconds": benchmark["stats"]["median"]} | benchmark["extra_info"]
        tables[result["table"]].append(result)
    if curves := tables.pop("curves", None):
        draw_curves(curves, DOCS / "rmse-seconds.png")
    cpu = report["machine_info"]["cpu"]
    found = (name for flag, name in VECTORS.items() if flag in cpu.get("flags", []))
    machine = f"{cpu['brand_raw']}, {cpu['count']} cores, {next(found, cpu['arch'])}"
    rewrite({name: f"{table_of(rows)}\n\n<sub>{machine}</sub>" for name, rows in tables.items()})
    sys.exit(status and "Some benchmarks failed, so their tables lack rows. The others are whole.")


if __name__ == "__main__":
    main()
