"""Each main kernel against SciPy and NumPy, and against the machine's peak."""

import functools
import timeit

import numpy as np
import pytest
import scipy.sparse

import fastrec
from bench.data import THREADS, reference_split
from fastrec.kernels.cpu import simd
from fastrec.kernels.cpu.device import Cpu
from fastrec.kernels.cpu.runtime import threads
from fastrec.kernels.cpu.runtime.jit import inline
from fastrec.kernels.layout import Link, Rule, Targets, pad
from fastrec.training.parameters import Weights

WIDTH = 512
cpu = Cpu(THREADS)


@inline
def multiply_add(queue, numbers, repeats):
    for _ in threads.claimed(queue):
        first = simd.load(numbers, 0, 0, simd.wide(numbers))
        second = first * 0.5
        for _ in range(repeats):
            first, second = first * 0.5 + 0.5, second * 0.5 + 0.5
        simd.store(numbers, 1, 0, first + second)


@functools.cache
def peak_flops():
    """Of multiply-adds that never leave the registers."""
    numbers, repeats = np.ones((2, simd.TILE), np.float32), 10_000_000
    work = functools.partial(threads.run_tasks, THREADS, THREADS, multiply_add, numbers, repeats)
    return THREADS * repeats * 4 * simd.TILE / min(timeit.repeat(work, number=1, repeat=7))


@functools.cache
def operations():
    """By name: the multiply-adds for each rating and unit, our form, and SciPy's."""
    matrix = fastrec.as_ratings(reference_split("ml-1m")[0]).by_user
    pattern, values, (rows, columns) = matrix.pattern, matrix.values, matrix.shape
    sparse = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    rng, entry_rows = np.random.default_rng(0), matrix.entry_rows()
    left, right, out = (
        pad(rng.normal(0, 0.1, (n, WIDTH)), np.float32) for n in (rows, columns, rows)
    )
    errors, losses = np.zeros_like(values), np.zeros(rows)
    targets = Targets(values, np.zeros(rows, np.float32), np.zeros(columns, np.float32), Link())
    weights = Weights(cpu, np.float32, Rule.ADAM, 0)
    parameter = weights.add(rows, WIDTH, 1.0)
    weights.plan(np.array([0.001]))
    touched, shares = np.arange(rows, dtype=np.int32), np.ones(rows, np.float32)

    def sampled():  # SciPy has no sampled product, and a dense one beats gathering rows
        return (left @ right.T)[entry_rows, matrix.indices]

    def reconstruct():
        wrong = scipy.sparse.csr_array((2 * (sampled() - values), *pattern[::-1]), matrix.shape)
        return wrong @ right

    def adam():
        value, mean, variance, *_ = parameter
        gradient = sparse @ right + value
        mean += 0.1 * (gradient - mean)
        variance += 0.01 * (gradient**2 - variance)
        value -= 0.001 * mean / (np.sqrt(variance) + 1e-8)

    bind = functools.partial
    step = pattern, values, right, touched, shares, parameter, weights.optimizer
    return len(values), {
        "spmm": (1, bind(cpu.spmm, pattern, values, right, out), lambda: sparse @ right),
        "reconstruct": (
            2,
            bind(cpu.reconstruct, pattern, targets, left, right, errors, out, losses),
            reconstruct,
        ),
        "spmm_update": (1, bind(cpu.spmm_update, *step), adam),
        "score_pairs": (
            1,
            bind(cpu.score_pairs, Link(), left, entry_rows, right, matrix.indices, errors),
            sampled,
        ),
    }


@pytest.mark.parametrize("who", ["fastrec", "SciPy and NumPy"])
@pytest.mark.parametrize("name", ["spmm", "reconstruct", "spmm_update", "score_pairs"])
def test_kernel(measure, benchmark, name, who):
    entries, forms = operations()
    products, ours, theirs = forms[name]
    measure("kernels", name, who, ours if who == "fastrec" else theirs, rounds=9)
    flops = 2 * products * entries * WIDTH / benchmark.stats["median"]
    measure.notes["share of peak"] = (
        f"{flops / peak_flops():.0%} of {peak_flops() / 1e9:.0f} GFLOP/s"
    )
