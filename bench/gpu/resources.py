"""Writes the table of docs/gpu.md: what each kernel asks of a card. It needs none.

The launcher's own code gives the launch shapes, for operands that have a shape and no memory. The
compiler gives the registers and the shared memory.
"""

import functools
import re

import numpy as np

from bench.gpu.compiler import compile_for_hopper
from bench.tables import markdown, rewrite
from fastrec.kernels.cuda import device as cuda
from fastrec.kernels.cuda import slopes, sources
from fastrec.kernels.layout import Evidence, Factors, Link, Parameter, Pattern, Targets

# Users, items, ratings, and the most ratings of one user and of one item: ML-1M's and Netflix's.
SIZES = {
    "ML-1M": (6040, 3706, 1_000_209, 2314, 3428),
    "100M": (480_189, 17_770, 100_480_507, 17_653, 232_944),
}
BATCHES, WIDTH = 12, 512  # I-AutoRec's


def blank(*shape):
    return np.broadcast_to(np.float32(0), shape)


def pattern(rows, entries):
    return Pattern(blank(rows + 1), blank(entries)), blank(entries)


class Recorder(cuda.Cuda):
    def __init__(self):
        self.launches, self._scratch, self._is_replayed = {}, {}, True

    def zeros(self, shape, dtype):
        return blank(*shape)

    def get(self, array):
        return array

    def _launch(self, kernel, like, blocks, threads, *operands, held=1):
        self.launches.setdefault(kernel, (blocks, threads, held))


def cases(users, items, ratings, of_user, of_item):
    """For each kernel: its use, a call that launches it, and its chain for that launch."""
    rows, entries, link = items // BATCHES, ratings // BATCHES, Link()
    batch, codes, weights = pattern(rows, entries), blank(rows, WIDTH), blank(users, WIDTH)
    targets = Targets(batch[1], blank(rows), blank(users), link)
    reconstruct = "reconstruct", batch[0], targets, codes, weights, batch[1], codes, blank(rows)
    transposed, update = ("spmm", *pattern(users, entries), codes, weights), ("_update", weights)
    gram = "matmul", blank(users // BATCHES, 128).T, blank(users // BATCHES, 32), blank(128, 32)
    sides = [Factors(Parameter(*[blank(count, 144)] * 5), None, 0.0) for count in (users, items)]
    turns = cuda.Turns([pattern(1, 1)] * 2, users)
    evidence = Evidence(*pattern(items, ratings), None, None, None)
    draws = "draw_vectors", evidence, None, 32, 0.6, None, None, blank(items, 32), None
    piece = cuda._piece(32)
    own = ratings * sources.BATCH // items  # the entries of an average batch of items
    pieces = "spmm", *pattern(sources.BATCH + own // slopes.PIECE, own), blank(users, 32), None
    chain = "_launch", "slopes.draw_batch", None, (32,), (sources.BATCH,)
    changes = "_each", "slopes.apply_changes", None, users * 32
    lists = "top_items", link, blank(3000, items), None, blank(1, items), pattern(3000, 1)[0], 10
    blend = "add_product", None, None, None, None, blank(min(users, 2**22 // items), items)
    return [
        (
            "sparse.spmm",
            "I-AutoRec's batch",
            ("spmm", *batch, weights, codes),
            lambda _, t: of_item / t[1],
        ),
        ("sparse.sample_scores", "", reconstruct, lambda *_: WIDTH / 4 / sources.TEAM),
        ("sparse.squared_errors", "", reconstruct, lambda _, t: of_item / t[0]),
        ("sparse.spmm", "", transposed, lambda _, t: of_user / BATCHES / t[1]),
        ("dense.update", "", update, lambda _, t: 2 * WIDTH / t[0]),
        (
            "products.column_sums",
            "",
            ("column_sums", codes, blank(1, WIDTH)),
            lambda b, t: rows / np.prod(b[1:]) / t[1],
        ),
        ("products.matmul", "`semi-ae-mf`'s mapping", gram, lambda b, _: users // BATCHES / b[1]),
        (
            "products.add_parts",
            "",
            gram,
            lambda *_: min(256, users // BATCHES // 64) / sources.TEAM,
        ),
        (
            "factors.step_side",
            "items, 128 factors",
            ("step_ratings", turns, *sides, None, link, None, 0, None),
            lambda *_: of_item / 32,
        ),
        ("gibbs.sum_pieces", "items, 31 factors", draws, lambda *_: piece),
        ("gibbs.draw_vectors", "", draws, lambda *_: 2 * piece + 17 * of_item / piece / 8),
        ("sparse.spmm", "a batch of slopes", pieces, lambda _, t: slopes.PIECE / t[1]),
        ("slopes.draw_batch", "", chain, lambda *_: sources.BATCH),
        ("slopes.apply_changes", "", changes, lambda *_: sources.BATCH),
        ("sparse.add_product", "a blend's lists", blend, lambda *_: of_user),
        ("ranking.select_top", "3,000 users' lists", lists, lambda _, t: 11 * items / t[0]),
    ]


@functools.cache
def compiled(file, held):
    """Each kernel's registers, bytes of shared memory and bytes spilled."""
    log, _ = compile_for_hopper(sources.source(file, "float32", held), "--ptxas-options=-v")
    found = {}
    for name, text in re.findall(r"(?s)entry function '(\w+)'(.*?)(?=Compiling entry|\Z)", log):
        units = "registers", "bytes smem", "bytes spill stores"
        found[name] = [int((re.findall(rf"(\d+) {unit}", text) or [0])[0]) for unit in units]
    return found


def table():
    lines = {}
    for label, size in SIZES.items():
        for number, (kernel, use, (method, *operands), chain) in enumerate(cases(*size)):
            getattr(recorder := Recorder(), method)(*operands)
            (blocks, threads, held), (file, name) = recorder.launches[kernel], kernel.split(".")
            registers, shared, spilled = compiled(file, held)[name]
            assert not spilled, kernel
            own = {
                "kernel": f"`{name}`",
                "in": use,
                "registers": registers,
                "shared bytes": f"{shared:,}",
            }
            lines.setdefault(number, own).update(
                {
                    f"{label}: blocks × threads": f"{np.prod(blocks):,} × {np.prod(threads)}",
                    f"{label}: chain": f"{np.ceil(chain(blocks, threads)):,.0f}",
                }
            )
    return markdown([*lines.values()])


if __name__ == "__main__":
    rewrite({"gpu-resources": table()})
