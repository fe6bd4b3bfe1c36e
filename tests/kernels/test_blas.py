"""The limit on BLAS's threads, whether a process has one or each thread has its own."""

import dis
import inspect
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl

from fastrec.kernels.cpu import blas
from fastrec.kernels.cpu.blas import one_blas_thread
from fastrec.kernels.cpu.runtime import blas_limit
from tests.support import python


class MockBlas:
    internal_api = "mock"

    def __init__(self, state):
        self.state = state

    def get_num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, limit):
        self.state.limit = limit


@pytest.fixture(params=[SimpleNamespace, threading.local], ids=["shared", "per thread"])
def limit(request, monkeypatch):
    """Reads the limit of a mock library, which is 8 unless set, and which the caller set to 4."""
    library = MockBlas(request.param())
    library.set_num_threads(4)
    found = SimpleNamespace(lib_controllers=[library])
    monkeypatch.setattr(threadpoolctl.ThreadpoolController, "select", lambda *_, **__: found)
    blas_limit._libraries.cache_clear()
    yield library.get_num_threads
    blas_limit._libraries.cache_clear()


def test_overlapping_blas_limits_restore_the_callers_setting():
    def threads():
        return {each.get_num_threads() for each in blas_limit._libraries()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        with ThreadPoolExecutor(1) as other:
            other.submit(one_blas_thread.__enter__).result()
            assert other.submit(threads).result() == {1}
            assert threads() == {1 if each.is_shared else 2 for each in blas_limit._libraries()}
            with one_blas_thread:
                other.submit(one_blas_thread.__exit__).result()
                assert threads() == {1}
        assert threads() == {2}


def test_each_thread_has_one_until_it_leaves_and_then_what_it_had(limit):
    with ThreadPoolExecutor(1) as other:
        its_own = other.submit(limit).result()
        with one_blas_thread:
            other.submit(one_blas_thread.__enter__).result()
            with one_blas_thread:
                pass
            assert limit() == 1
        assert other.submit(limit).result() == 1
        other.submit(one_blas_thread.__exit__).result()
        assert (limit(), other.submit(limit).result()) == (4, its_own)


@pytest.mark.parametrize("operation", ["matmul", "invert"])
def test_helper_threads_multiply_under_the_limit(operation, limit, monkeypatch):
    seen, both, drained = [], threading.Barrier(2, timeout=60), blas.drained

    def watched(blocks):
        both.wait()
        seen.append(limit())
        return drained(blocks)

    monkeypatch.setattr(blas, "drained", watched)
    matrix = np.eye(512)
    getattr(blas, operation)(2, *[matrix, matrix] * (operation == "matmul"), np.eye(512))
    assert (set(seen), limit()) == ({1}, 4)


def interrupted_at(step):
    """Use the limit twice over, with Ctrl-C at one step. Whether it took that many."""
    steps = itertools.count()

    def trace(frame, event, _):
        # Python looks for signals where a function starts, and after each call.
        frame.f_trace_opcodes = True
        if event == "call":
            is_checked = not frame.f_code.co_flags & inspect.CO_GENERATOR  # `close` does not look
        elif is_checked := event == "opcode" and frame.f_code.co_filename == blas_limit.__file__:
            code = {each.offset: each.opname for each in dis.get_instructions(frame.f_code)}
            previous = code[max(offset for offset in code if offset < frame.f_lasti)]
            is_checked = previous.startswith("CALL") or code[frame.f_lasti] == "JUMP_BACKWARD"
        if is_checked and next(steps) == step:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with one_blas_thread, one_blas_thread:
            pass
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_ctrl_c_leaves_no_limit_stuck_and_no_lock_held(limit):
    blas_limit._libraries()
    step = 0
    while interrupted_at(step):
        assert (limit(), one_blas_thread._lock.locked()) == (4, False), step
        with one_blas_thread:
            assert limit() == 1
        assert limit() == 4, step
        step += 1
    assert step > 20


def test_the_limit_holds_if_threadpoolctl_stops_setting_openblas(monkeypatch):
    def threads():
        return {each["num_threads"] for each in openblas.info()}

    openblas = threadpoolctl.ThreadpoolController().select(internal_api="openblas")
    if not openblas.lib_controllers:
        pytest.skip("NumPy has another BLAS")
    with openblas.limit(limits=2), monkeypatch.context() as patch:
        for name in ("set_num_threads", "_real_set_num_threads"):
            patch.setattr(type(openblas.lib_controllers[0]), name, None, raising=False)
        blas_limit._libraries.cache_clear()
        with one_blas_thread:
            assert threads() == {1}
        assert threads() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_is_not_limited_by_a_thread_that_it_lacks():
    script = """import os, threadpoolctl, concurrent.futures
from fastrec.kernels.cpu.blas import one_blas_thread
threadpoolctl.threadpool_limits(2)
other = concurrent.futures.ThreadPoolExecutor()
other.submit(one_blas_thread.__enter__).result()
one_blas_thread._lock.acquire()  # as if a third thread were entering
if os.fork() == 0:
    print({each["num_threads"] for each in threadpoolctl.threadpool_info()}, flush=True)
    os._exit(0)
one_blas_thread._lock.release()
os.wait()"""
    assert python("-c", script).stdout == "{2}\n"
