import pytest
import threadpoolctl

from bench.data import THREADS


@pytest.fixture
def measure(benchmark):
    """Times `work` for the cell of a table in docs/benchmarks.md, and returns its result."""

    def run(table, row, who, work, rounds=5, warmup_rounds=1):
        benchmark.group = f"{table}: {row}"
        benchmark.extra_info.update(table=table, row=row, who=who)
        with threadpoolctl.threadpool_limits(THREADS):
            return benchmark.pedantic(work, rounds=rounds, warmup_rounds=warmup_rounds)

    run.notes = benchmark.extra_info
    return run
