import contextlib
import importlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import fastrec
import tests.own_model  # noqa: F401
from fastrec import devices
from fastrec.devices import open_device, thread_limit
from fastrec.models import base
from tests.emulation import cupy as emulation

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Run every model and kernel on a real GPU.")
    parser.addoption("--emulate", action="store_true", help="With --gpu: rehearse it on the host.")
    parser.addoption("--no-pool", action="store_true", help="So that a sanitizer sees overruns.")


def pytest_configure(config):
    devices.LEAST_GPU_WORK = 0  # the tests' small requests are to reach the device
    if config.getoption("emulate"):
        sys.modules["cupy"] = emulation
    if config.getoption("no_pool"):
        importlib.import_module("cupy").cuda.set_allocator(None)


@pytest.fixture(scope="module", autouse=True)
def every_model_on_the_gpu(request):
    """With --gpu. The tests of the CUDA path choose their devices themselves."""
    with pytest.MonkeyPatch.context() as patch:
        if request.config.getoption("gpu") and request.path.name != "test_cuda.py":
            patch.setattr(base, "open_device", lambda _, threads: open_device("cuda", threads))
        yield


@pytest.fixture(scope="module", autouse=True)
def one_thread_unless_asked(request):
    """The test processes already fill the cores. What depends on threads sets them itself."""
    with contextlib.nullcontext() if request.path.parent.name == "kernels" else thread_limit(1):
        yield


@pytest.fixture
def emulated(monkeypatch):
    if sys.platform != "linux" or not shutil.which("c++"):
        pytest.skip("emulating CUDA needs Linux and a C++ compiler")
    monkeypatch.setitem(sys.modules, "cupy", emulation)


@pytest.fixture
def gpu(request):
    """The device "cuda" works: for real with --gpu, and otherwise by emulation."""
    if not request.config.getoption("gpu"):
        request.getfixturevalue("emulated")


@pytest.fixture(scope="session")
def split():
    return fastrec.synthetic_ratings(300, 200, 20_000, rank=3, seed=1).split(0.1, 0)


@pytest.fixture(scope="session")
def real_file():
    """The path of a data set's zip in $FASTREC_TEST_DATA. Skips the test if it is not there."""

    def find(name):
        path = Path(os.environ.get("FASTREC_TEST_DATA", "../shared/data")) / name
        if not path.exists():
            pytest.skip(f"{name} is not in $FASTREC_TEST_DATA")
        return path

    return find
