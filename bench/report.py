"""Runs the benchmarks and rewrites their tables and their picture in docs/.

Arguments go to pytest, so `python -m bench.report bench/test_reading.py` renews one table.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bench.plot import draw_curves

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}


def run(arguments):
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "results.json"
        options = "-q", "-W", "ignore", "--benchmark-quiet", f"--benchmark-json={output}"
        subprocess.run([sys.executable, "-m", "pytest", *options, *arguments], check=True)
        return json.loads(output.read_text())


def duration(seconds):
    if seconds < 0.001:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def table_of(results):
    ours = {result["row"]: result["seconds"] for result in results if result["who"] == "fastrec"}
    order = list(dict.fromkeys(result["row"] for result in results))
    lines = []
    for result in sorted(results, key=lambda result: order.index(result["row"])):
        row, who, seconds = (result[key] for key in ("row", "who", "seconds"))
        line = {"work": row, "by": who} | ({"time": duration(seconds)} if seconds else {})
        if who != "fastrec":
            line |= {"work": "", "time ÷ fastrec's": f"{seconds / ours[row]:.3g}"}
        for name in (name for name in result if name not in ("table", "row", "who", "seconds")):
            line[name] = f"{result[name]:.4f}" if name in ("rmse", "ndcg") else result[name]
        lines.append(line)
    names = list(dict.fromkeys(name for line in lines for name in line))
    if all(result["who"] == "fastrec" for result in results):
        names.remove("by")
    cells = [
        names,
        ["---"] * len(names),
        *([line.get(name, "") for name in names] for line in lines),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def rewrite(blocks):
    """Put each block between the markers with its name, on whichever page has them."""
    for path in PAGE.parent.glob("*.md"):
        page = path.read_text(encoding="utf-8")
        for name, block in blocks.items():
            page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\g<1>{block}\n\2", page)
        path.write_text(page, encoding="utf-8")


def main():
    report = run(sys.argv[1:] or ["bench", "--ignore=bench/test_gpu.py"])
    tables = defaultdict(list)
    for benchmark in report["benchmarks"]:
        result = {"seconds": benchmark["stats"]["median"]} | benchmark["extra_info"]
        tables[result["table"]].append(result)
    if curves := tables.pop("curves", None):
        draw_curves(curves, PAGE.with_name("rmse-seconds.png"))
    if any(name.startswith("gpu") for name in tables):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        machine = subprocess.check_output(query, text=True).splitlines()[0]
    else:
        cpu = report["machine_info"]["cpu"]
        found = (name for flag, name in VECTORS.items() if flag in cpu.get("flags", []))
        machine = f"{cpu['brand_raw']}, {cpu['count']} cores, {next(found, cpu['arch'])}"
    rewrite({name: f"{table_of(rows)}\n\n<sub>{machine}</sub>" for name, rows in tables.items()})


if __name__ == "__main__":
    main()
