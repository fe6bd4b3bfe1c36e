"""The test suites on a GPU, plainly and under compute-sanitizer."""

import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNELS = "tests/kernels/test_kernels.py", "-k", "cuda or replayed or batches"
FITS = "tests/kernels/test_cuda.py", "-k", "like_the_cpus or ranking_fit"
SUITES = {
    "kernels": KERNELS,
    "fits": ("tests/kernels/test_cuda.py", "-k", "not compiles and not wrong_kernels"),
    "gradients": ("tests/models/test_gradients.py",),
    "filters": ("tests/serving/test_filters.py",),
    "features": ("tests/models/test_side_models.py",),
    "contract": ("tests/models/test_contract.py",),
}
SANITIZED = {
    "memcheck kernels": KERNELS,
    "racecheck kernels": KERNELS,
    "synccheck kernels": KERNELS,
    "memcheck fits": FITS,
}


def _pytest(options, *arguments):
    """With a line for each test as it ends, so that a suite that is cut short still tells much."""
    line = sys.executable, "-u", "-m", "pytest", "--gpu", "-v", "--tb=short", "-W", "default"
    return [*line, *["--emulate"] * options.rehearse, *arguments]


def _outcome(command, log, seconds, data):
    environment = os.environ | {"FASTREC_TEST_DATA": str(Path(data or "no-data").resolve())}
    streams = {"stdout": log, "stderr": subprocess.STDOUT}
    try:
        child = subprocess.Popen(
            command, cwd=ROOT, env=environment, start_new_session=True, **streams
        )
    except FileNotFoundError:
        return f"FAILED: {command[0]} is not installed"
    try:
        return f"FAILED with status {status}" if (status := child.wait(seconds)) else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED to end in its share of the time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)  # a sanitizer's own child too
        child.wait()


def _run_all(commands, name, options):
    """Each may take half of the time that is left, and the last all of it."""
    commands = {step: line for step, line in commands.items() if re.search(options.only, step)}
    outcomes = []
    with (options.out / f"{name}.log").open("w") as log:
        for number, (step, command) in enumerate(commands.items(), 1):
            print(f"\n##### {step}", file=log, flush=True)
            start, left = time.monotonic(), max(options.deadline - time.monotonic(), 0)
            outcome = _outcome(
                command, log, left if number == len(commands) else left / 2, options.data
            )
            outcomes.append(f"{step}: {outcome} ({time.monotonic() - start:.0f} s)")
            print(outcomes[-1], flush=True)
            (options.out / f"{name}.txt").write_text("\n".join(outcomes) + "\n")
    return bool(outcomes) and not any("FAILED" in outcome for outcome in outcomes)


def tests(options):
    cores = len(os.sched_getaffinity(0))
    side_by_side = ("-n", str(min(cores, 6))) if importlib.util.find_spec("xdist") else ()
    commands = {name: _pytest(options, *suite, *side_by_side) for name, suite in SUITES.items()}
    return _run_all(commands, "tests", options)


def sanitizer(options):
    """CuPy's memory pool is off: an overrun within one of its blocks would go unseen."""
    commands = {
        name: [
            *("compute-sanitizer", "--tool", name.split()[0], "--error-exitcode", "9"),
            *_pytest(options, "--no-pool", "-x", *suite),
        ]
        for name, suite in SANITIZED.items()
    }
    return _run_all(commands, "sanitizer", options)
