"""The process around the library: the compile cache, other releases of Numba, and forks."""

import json
import os
import platform
import re
import shutil
from unittest.mock import Mock

import numba
import pytest

from fastrec.commands import main
from fastrec.commands.installation import models
from fastrec.kernels.cpu import simd
from fastrec.kernels.cpu.runtime import signatures
from fastrec.kernels.cpu.runtime.jit import NEWEST_TRIED, kernel
from tests.support import ROOT, python

TAKE = (
    "import numpy as np; from fastrec.kernels.cpu.grouping import take; "
    "print(take(1, np.array([3.0, 4.0]), np.array([1, 0])))"
)


@pytest.fixture
def package(tmp_path):
    """A copy of the package with nothing compiled."""
    shutil.copytree(ROOT / "fastrec", tmp_path / "fastrec", ignore=lambda *_: ["__pycache__"])
    return tmp_path


def test_only_the_first_run_compiles_and_it_says_so(package):
    line = "-m", "fastrec", "fit", "--model", "baseline", "-k0", "--epochs", "1"
    first, second = (python(*line, cwd=package).stderr for _ in range(2))
    assert first.count("compiling") == 1
    assert "compiling" not in second


def compiles(package, before=""):
    """Whether a small call had to compile a kernel. The result must be right either way."""
    script = f"""from numba.core import caching, cpu, dispatcher, event
{before}
with event.install_recorder("numba:compile") as events:
    {TAKE}
print(bool(events.buffer))"""
    values, compiled = python("-c", script, cwd=package).stdout.splitlines()
    assert values == "[4. 3.]"
    return compiled == "True"


def change(package, file):
    with (package / "fastrec/kernels" / file).open("a") as source:
        source.write("# changed\n")


def list_only(package, *kernels):
    chosen = [each for each in signatures.listed() if each.kernel.endswith(kernels)]
    (package / "fastrec/kernels/cpu/runtime/signatures.json").write_text(json.dumps(chosen))
    return len(chosen)


@pytest.mark.parametrize("options", [(), ("--cpu", "generic")])
def test_kernels_that_were_compiled_ahead_load_from_a_read_only_folder(options, package):
    list_only(package, "take_entries", "count_keys", "place_by_key")
    answer = python("-m", "fastrec", "compile", *options, cwd=package)
    assert answer.stderr.startswith("3 kernels in ")
    for file in package.rglob("*.py"):  # as copying an image may do
        os.utime(file, (1, 1))
    script = """import tempfile
from unittest.mock import Mock
from numba.core import event
tempfile.TemporaryFile = Mock(side_effect=PermissionError)  # permissions do not bind root
from fastrec.kernels.cpu.runtime import signatures
with event.install_recorder("numba:compile") as events:
    [each.compile() for each in signatures.listed()]
print(bool(events.buffer))"""
    told = dict(line.split("=") for line in answer.stdout.splitlines())
    assert bool(told) == bool(options)
    assert python("-c", script, cwd=package, env=told).stdout == "False\n"
    if options:
        assert python("-c", script, cwd=package).stdout == "True\n"


def test_compiling_ahead_fails_where_no_folder_is_writable(package):
    list_only(package, "take_entries")
    (package / "fastrec/kernels/cpu/__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    answer = python("-m", "fastrec", "compile", cwd=package, env=nowhere, check=False)
    assert answer.returncode == 1
    assert "name a writable one as NUMBA_CACHE_DIR" in answer.stderr


@pytest.mark.parametrize("helper", ["sys.executable", "'/no/such/python'"])
def test_a_helper_compiles_what_is_expected_or_else_the_caller_does(helper, package):
    list_only(package, "take_entries", "count_keys")
    script = f"""import sys, time
from fastrec.kernels.cpu.runtime import ahead, signatures
sys.executable, (own, other) = {helper}, signatures.listed()
from pathlib import Path
from numba.core import event
with ahead.Helpers(cores=2) as helpers:
    helpers.expect("reading")
    own.compile()
    while Path(sys.executable).exists() and other.kernel not in helpers._taken:
        time.sleep(0.01)
    with event.install_recorder("numba:run_pass") as events:
        other.compile()
print(bool(events.buffer))"""
    assert python("-c", script, cwd=package).stdout == f"{helper != 'sys.executable'}\n"


def test_every_kernel_is_listed_with_types_that_it_takes():
    defined = {
        ".".join([*file.relative_to(ROOT / "kernels").with_suffix("").parts, name])
        for file in (ROOT / "kernels/cpu").rglob("*.py")
        for name in re.findall(r"@kernel\ndef (\w+)", file.read_text("utf-8"))
    }
    advice = "run python -m bench.signatures"
    assert {each.kernel for each in signatures.listed()} == defined, advice
    for each in signatures.listed():
        each.compile()


def test_a_change_to_any_kernel_file_empties_the_cache(package):
    assert [compiles(package), compiles(package)] == [True, False]
    for file in ("cpu/simd.py", "cpu/runtime/threads.py", "layout.py"):
        change(package, file)
        assert compiles(package)


def test_the_caches_key_has_all_that_the_kernels_import():
    imported = {
        name
        for file in (ROOT / "kernels/cpu").rglob("*.py")
        for name in re.findall(r"(?:from|import) (fastrec[\w.]*)", file.read_text("utf-8"))
        if not name.startswith("fastrec.kernels.cpu")
    }
    assert imported - {"fastrec.errors"} == {"fastrec.kernels.layout"}  # no kernel raises


def test_a_damaged_cache_is_compiled_again_and_healed(package):
    assert compiles(package)
    for pattern, share in (("*.nbi", 0), ("*.nbc", 0.5)):
        for file in package.rglob(pattern):
            os.truncate(file, int(file.stat().st_size * share))
        assert [compiles(package), compiles(package)] == [True, False]


def test_code_that_was_cached_for_other_types_is_not_run(tmp_path, monkeypatch):
    def twice(number):
        return 2 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [kernel(twice)(1), kernel(twice)(0.25)] == [2, 0.5]
    shutil.copy(*sorted(tmp_path.rglob("*.nbc")))  # as two processes that save at once may leave it
    assert kernel(twice)(0.25) == 0.5


def test_a_full_disk_only_leaves_the_cache_empty(package):
    pytest.importorskip("resource")
    full = """import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"""
    assert compiles(package, full)
    assert not list(package.rglob("*.nbc"))
    assert compiles(package)


RENAME = """import inspect
def rename(old):
    exec(inspect.getsource(caching).replace(old, old + "_2"), vars(caching))
    dispatcher.NullCache = caching.NullCache
"""
# Each changes private parts of Numba, and says whether kernels are still kept on disk.
OTHER_NUMBAS = {
    "no cache class": ("import numba.core.ccallback; del caching.FunctionCache", False),
    "another key": ("rename('_index_key')", True),
    "no short way to load": ("rename('_load_overload')", True),
    "other file names": ("caching.CacheImpl.filename_base = 'kernel'", False),
    "another interface": (
        "rename('load_overload'); "
        "caching.NullCache.load_overload = caching.NullCache.load_overload_2",
        False,
    ),
    "no options": (
        "options = cpu.CPUTargetOptions.__mro__[1]; "
        "del options._nrt, options.no_cfunc_wrapper, options.forceinline",
        True,
    ),
    "a later release that must load its compiler": (
        "import numba, os; numba.version_info = numba.version_info._replace(short=(9, 0)); "
        "load = caching.Cache._load_overload; "
        "caching.Cache._load_overload = lambda self, sig, context: "
        "load(self, sig, context) if context._registries else os.abort()",
        True,
    ),
}


@pytest.mark.parametrize("release", OTHER_NUMBAS)
def test_another_numba_costs_speed_at_worst(release, package):
    mock, caches = OTHER_NUMBAS[release]
    assert [compiles(package, RENAME + mock) for _ in range(2)] == [True, not caches]
    change(package, "layout.py")
    assert compiles(package, RENAME + mock)


def test_vectors_compile_without_numbas_undocumented_options(package):
    script = f"""from numba.core import cpu
{OTHER_NUMBAS["no options"][0]}
import numpy as np
from fastrec.kernels.cpu.rows import dot
print(dot(ones := np.ones((1, 32), np.float32), 0, ones, 0))"""
    assert python("-c", script, cwd=package).stdout == "32.0\n"


def test_a_warm_start_does_not_load_the_compiler(package):
    script = TAKE + "; import sys; print('numba.np.linalg' in sys.modules)"
    loads = [python("-c", script, cwd=package).stdout.split()[-1] for _ in range(2)]
    assert loads == ["True", str(numba.version_info.short > NEWEST_TRIED)]


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (EOFError("no more"), 1, "error: a file or stream ended early: no more"),
        (KeyboardInterrupt(), 130, "error: interrupted"),
    ],
)
def test_only_ctrl_c_is_called_an_interruption(error, status, line, monkeypatch, capsys):
    monkeypatch.setattr(models.command, "invoke", Mock(side_effect=error))
    with pytest.raises(SystemExit) as ending:
        main.run(["models"])
    assert (ending.value.code, capsys.readouterr().err.strip()) == (status, line)


def test_it_fits_where_no_folder_is_writable(package):
    # Permissions do not bind root, but no one can make a folder where a file is.
    (package / "fastrec/kernels/cpu/__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    script = "import fastrec; print(fastrec.Baseline().fit(([1], [1], [3])).predict(1, 1))"
    assert python("-c", script, cwd=package, env=nowhere).stdout == "[3.]\n"
    assert not list(package.rglob("*.nbi"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fit_after_fork_gives_the_same_model():
    script = """import os, fastrec
from fastrec.models.registry import MODELS
data = fastrec.synthetic_ratings(600, 400, 60_000)
def fit():
    models = [fastrec.create(name) for name in MODELS] + [fastrec.IAutoRec(hidden=(200, 50))]
    return [m.set_params(epochs=1, threads=3).fit(data).predict(1, 1).tolist() for m in models]
before = fit()
if (child := os.fork()) == 0:
    os._exit(fit() != before)
print(os.waitpid(child, 0)[1])"""
    assert python("-c", script).stdout == "0\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 extension")
@pytest.mark.skipif(simd.TILE == 64, reason="without AVX-512, test_kernels.py is this test")
def test_the_kernels_are_right_with_avx2_alone(tmp_path):
    target = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx2,+fma",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    assert (
        python("-c", "from fastrec.kernels.cpu.simd import TILE; print(TILE)", env=target).stdout
        == "64\n"
    )
    chosen = "not cuda and not float64"
    assert (
        " passed"
        in python(
            "-m", "pytest", "-q", "tests/kernels/test_kernels.py", "-k", chosen, env=target
        ).stdout
    )
