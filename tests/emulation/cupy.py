"""Stands in for CuPy: arrays are NumPy's, and kernels are the real files, compiled for the host.

It refuses what a GPU would get wrong: a host array or a number of the wrong type in a launch, a
silent copy between host and device, a launch shape past the limits, and any work but launches
while a graph is recorded. Each array ends at a page that cannot be read.
"""

import collections
import ctypes
import functools
import math
import mmap
import operator
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

counts = collections.Counter()
backwards = False  # the order of blocks and threads, on which no result may depend
_current = threading.local()
_one_launch = threading.Lock()


def _count(event):
    assert getattr(_current, "recording", None) is None, f"{event} while a graph is recorded"
    counts[event] += 1


def _inside(operand):
    assert not isinstance(operand, np.ndarray), "a host array among device arrays"
    return operand.host if isinstance(operand, ndarray) else operand


class ndarray:
    def __init__(self, host):
        self.host = host

    def __array__(self, *_, **__):
        raise TypeError("an implicit copy to the host")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "size", "strides", "itemsize"):
            return getattr(self.host, name)
        raise AttributeError(name)

    def __len__(self):
        return len(self.host)

    @property
    def T(self):
        return ndarray(self.host.T)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return ndarray(self.host[tuple(map(_inside, parts))])

    def __setitem__(self, index, value):
        _count("array operation")
        self.host[index] = _inside(value)


def _stored(values):
    _count("allocation")
    pages = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(memory.ctypes.data + pages), mmap.PAGESIZE, 0
    )
    host = memory[pages - values.nbytes : pages].view(values.dtype).reshape(values.shape)
    host[...] = values
    return ndarray(host)


def zeros(shape, dtype):
    return _stored(np.zeros(shape, dtype))


def asarray(array):
    _count("transfer")
    return _stored(array)


def asnumpy(array):
    _count("transfer")
    return array.host.copy()


def dot(left, right, out):
    _count("cuBLAS")
    assert out.host.flags.c_contiguous
    np.dot(left.host, right.host, out.host)


@functools.cache
def _library(text):
    exports = "".join(f"EXPORT({name})\n" for name in re.findall(r"(?m)^KERNEL (\w+)", text))
    flags = (
        "-std=c++17 -O1 -U_FORTIFY_SOURCE -fno-strict-aliasing -shared -fPIC -fvisibility=hidden"
    )
    header = Path(__file__).with_name("cuda.h")
    with tempfile.TemporaryDirectory() as folder:
        line = ["c++", *flags.split(), "-include", header, "-o", f"{folder}/k.so", "-x", "c++", "-"]
        subprocess.run(line, input=text + exports, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


class RawKernel:
    def __init__(self, code, name, options):
        self.code, self.name, self.run = code, name, None

    def compile(self):
        describe = getattr(_library(self.code), f"signature_{self.name}")
        describe.restype = ctypes.c_char_p
        self.signature = describe().decode().split()
        self.run = getattr(_library(self.code), f"launch_{self.name}")

    def __call__(self, grid, block, arguments):
        if not self.run:
            self.compile()
        given = [f"{each.dtype}{'*' * isinstance(each, ndarray)}" for each in arguments]
        assert given == self.signature, self.name
        assert min(grid) > 0 < min(block)
        assert math.prod(block) <= 1024 and math.prod(grid[1:]) < 65536  # noqa: PT018
        cells = []
        for each in arguments:
            if isinstance(each, ndarray):
                assert each.host.flags.c_contiguous or self.name == "matmul", self.name
                each = np.uintp(each.host.ctypes.data)
            assert isinstance(each, np.generic), "a host array in a launch"
            cells.append(each.tobytes())
        shape = np.array([(*each, 1, 1)[:3] for each in (grid, block)], np.uint32)
        launch = functools.partial(self._launch, shape.tobytes(), cells)
        if (recording := getattr(_current, "recording", None)) is None:
            counts["launch"] += 1
            launch()
        else:
            recording.append(launch)

    def _launch(self, shape, cells):
        with _one_launch:
            ended = self.run(shape, (ctypes.c_char_p * len(cells))(*cells), backwards)
        assert ended, f"the threads of {self.name} wait for each other for ever"


class Stream:
    def __init__(self, non_blocking):
        assert non_blocking

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def begin_capture(self):
        _current.recording = []

    def end_capture(self):
        launches, _current.recording = _current.recording, None

        def launch():
            counts["graph"] += 1
            collections.deque(map(operator.call, launches), 0)

        return SimpleNamespace(launch=launch)


cuda = SimpleNamespace(
    Stream=Stream,
    set_allocator=lambda _: None,
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, deviceSynchronize=lambda: None),
)
