"""Runs the measurements in a child, which is replaced when one crashes it or does not end."""

import json
import multiprocessing
import re
import time
import traceback
from collections import defaultdict

from bench.gpu.measurements import Bench, steps
from bench.tables import markdown

_MOST_SECONDS = 150  # for one step


def _serve(connection, data, rehearse):
    bench, work = Bench(data, rehearse), steps()
    while name := connection.recv():
        try:
            connection.send(work[name](bench))
        except Exception as error:
            traceback.print_exc()
            connection.send({"failed": " ".join(repr(error).split())[:200]})


class _Child:
    def __init__(self, options):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, options.data, options.rehearse)
        )
        self._process.start()
        theirs.close()

    def measure(self, name, seconds):
        try:
            self._connection.send(name)
            if self._connection.poll(seconds):
                return self._connection.recv()
        except (EOFError, OSError):
            return {"failed": "its process ended"}
        return {"failed": f"not done in {seconds:.0f} s"}

    def stop(self):
        self._process.kill()
        self._process.join()


def run(options):
    tables, child, is_whole = defaultdict(list), None, True
    with (options.out / "benchmarks.jsonl").open("w", encoding="utf-8") as log:
        try:
            for name in filter(re.compile(options.only).search, steps()):
                if (left := options.deadline - time.monotonic()) > 1:
                    child = child or _Child(options)
                    result = child.measure(name, min(left, _MOST_SECONDS))
                else:
                    result = {"failed": "not reached; run it with --only"}
                if "failed" in result:  # after some errors, CUDA refuses all further work
                    child, is_whole = child and child.stop(), False
                for stream in (None, log):
                    print(
                        json.dumps({"step": name} | result, ensure_ascii=False),
                        file=stream,
                        flush=True,
                    )
                table, row = name.split(": ")
                tables[table].append({"": row} | result)
                text = "".join(f"## {each}\n\n{markdown(tables[each])}\n\n" for each in tables)
                (options.out / "benchmarks.md").write_text(text, encoding="utf-8")
        finally:
            if child:
                child.stop()
    return is_whole and bool(tables)
