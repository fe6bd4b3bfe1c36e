"""All that fastrec asks of CuPy: memory, launches and graphs."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrec.errors import DeviceError
from fastrec.kernels.cuda.sources import source
from fastrec.kernels.layout import (
    FloatArray,
    Replay,
    Scalar,
)

_OR_CPU = "or use --device cpu (device='cpu')"


def _open_cupy() -> Any:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else "cannot load its CUDA libraries"
        raise DeviceError(f'CuPy {cause}; run pip install ".[cuda]", {_OR_CPU}') from error
    try:
        if cupy.cuda.runtime.getDeviceCount():
            return cupy
        cause = "none is visible"
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
    raise DeviceError(
        f"no NVIDIA GPU can be used ({cause}); check the driver with nvidia-smi, {_OR_CPU}"
    )


@functools.cache
def _kernel(cupy: Any, text: str, name: str) -> Any:
    return cupy.RawKernel(text, name, options=("--std=c++17",))


def _flattened(operands: tuple[Any, ...]) -> Iterator[Any]:
    """Named tuples are spread out, and every number becomes 64 bits wide."""
    for operand in operands:
        if isinstance(operand, tuple):
            yield from _flattened(operand)
        elif isinstance(operand, int | np.integer):
            yield np.int64(operand)
        elif isinstance(operand, float | np.floating):
            yield np.float64(operand)
        else:
            yield operand


@contextlib.contextmanager
def _allocating() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise DeviceError(
            f"the GPU has too little free memory ({error}); lower --hidden or --factors, {_OR_CPU}"
        ) from None


class Runtime:
    """Work goes to the calling thread's current CuPy device and stream."""

    def __init__(self) -> None:
        self._cupy = _open_cupy()

    def put(self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        with _allocating():
            moved: NDArray[Scalar] = self._cupy.asarray(np.ascontiguousarray(array))
        return moved

    def get(self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        with _allocating():  # a slice is first copied on the device
            fetched: NDArray[Scalar] = self._cupy.asnumpy(array)
        return fetched

    def zeros(
        self, shape: tuple[int, ...], dtype: type[Scalar] | np.dtype[Scalar]
    ) -> NDArray[Scalar]:
        with _allocating():
            zeros: NDArray[Scalar] = self._cupy.zeros(shape, dtype)
        return zeros

    def _launch(
        self,
        kernel: str,
        like: FloatArray,
        blocks: tuple[int, ...],
        threads: tuple[int, ...],
        *operands: Any,
        held: int = 1,
    ) -> None:
        """`kernel` is a file and a name, as in "dense.take". It runs in the precision of `like`."""
        if all(blocks):
            file, name = kernel.split(".")
            precision = "float64" if like.dtype == np.float64 else "float32"
            compiled = _kernel(self._cupy, source(file, precision, held), name)
            compiled(blocks, threads, tuple(_flattened(operands)))

    def replayer(self) -> Replay:
        """A step runs as it is once, which compiles its kernels, and from then on as a graph."""
        graphs: dict[int, Any] = {}

        def replay(number: int, step: Callable[[], None]) -> None:
            if number not in graphs:
                graphs[number] = None
                step()
                return
            if graphs[number] is None:
                with self._cupy.cuda.Stream(non_blocking=True) as stream:
                    stream.begin_capture()
                    try:
                        step()
                    finally:
                        graphs[number] = stream.end_capture()
            graphs[number].launch()

        return replay
