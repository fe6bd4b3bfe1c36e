"""The process around the library: the compile cache, forks and BLAS threads."""

import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from fastrec.kernels.cpu import blas
from fastrec.kernels.cpu.blas import one_blas_thread
from tests.support import ROOT, python

SORT = "import fastrec; print(fastrec.as_ratings(([2, 1], [1, 1], [3, 4])).by_user.values)"


@pytest.fixture
def package(tmp_path):
    """A copy of the package with nothing compiled."""
    shutil.copytree(ROOT / "fastrec", tmp_path / "fastrec", ignore=lambda *_: ["__pycache__"])
    return tmp_path


def test_only_the_first_run_compiles_and_it_says_so(package):
    line = "-m", "fastrec", "fit", "--model", "i-autorec", "--epochs", "1"
    first, second = (python(*line, cwd=package).stderr for _ in range(2))
    assert first.count("compiling") == 1
    assert "compiling" not in second


def test_a_change_to_any_kernel_file_empties_the_cache(package):
    def compiles():
        return (
            "data saved" in python("-c", SORT, cwd=package, env={"NUMBA_DEBUG_CACHE": "1"}).stdout
        )

    assert [compiles(), compiles()] == [True, False]
    with (package / "fastrec/kernels/cpu/simd.py").open("a") as source:
        source.write("# changed\n")
    assert compiles()


def test_it_fits_where_no_folder_is_writable(package):
    # Permissions do not bind root, but no one can make a folder where a file is.
    (package / "fastrec/kernels/cpu/__pycache__").touch()
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), os.devnull)
    script = "import fastrec; print(fastrec.IAutoRec().fit(([1], [1], [3])).predict(1, 1))"
    assert python("-c", script, cwd=package, env=nowhere).stdout == "[3.]\n"
    assert not list(package.rglob("*.nbi"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fit_after_fork_gives_the_same_model():
    script = """import os, fastrec
from fastrec.models.registry import MODELS
data = fastrec.synthetic_ratings()
def fit():
    models = [fastrec.create(name) for name in MODELS] + [fastrec.IAutoRec(hidden=(200, 50))]
    return [m.set_params(epochs=1, threads=3).fit(data).predict(1, 1).tolist() for m in models]
before = fit()
if (child := os.fork()) == 0:
    os._exit(fit() != before)
print(os.waitpid(child, 0)[1])"""
    assert python("-c", script).stdout == "0\n"


def test_overlapping_blas_limits_restore_the_callers_setting():
    def threads():
        return {each.get_num_threads() for each in blas._libraries()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        with ThreadPoolExecutor(1) as other:
            other.submit(one_blas_thread.__enter__).result()
            assert threads() == {1}
            with one_blas_thread:
                other.submit(one_blas_thread.__exit__).result()
                assert threads() == {1}
        assert threads() == {2}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 extension")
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
        in python("-m", "pytest", "-q", "tests/test_kernels.py", "-k", chosen, env=target).stdout
    )
