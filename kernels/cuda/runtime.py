"""All that fastrec asks of CuPy: memory, launches, cuBLAS and graphs."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fastrec.errors import DeviceError
from fastrec.kernels.cuda.sources import source
from fastrec.kernels.layout import FloatArray, FloatMatrix, Replay

_OR_CPU = "or use --device cpu (device='cpu')"


def _open_cupy() -> ModuleType:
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
def _kernel(cupy: ModuleType, text: str, name: str) -> Callable[..., None]:
    kernel = cupy.RawKernel(text, name, options=("--std=c++17",))
    try:
        kernel.compile()
    except Exception as error:  # CuPy's classes for these share no base
        cause = " ".join(str(error).split())[:300]
        raise DeviceError(
            f"the kernel {name} cannot be compiled for this GPU ({cause}); on a card before "
            'Turing, which CUDA 13 has dropped, install "cupy-cuda12x[ctk]" in place of '
            f"cupy-cuda13x, {_OR_CPU}"
        ) from error
    return cast("Callable[..., None]", kernel)


def _flattened(operands: tuple[object, ...]) -> Iterator[object]:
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
        self._is_replayed = False  # whether the present work is a step that becomes a graph

    def put[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        with _allocating():
            moved: NDArray[Scalar] = self._cupy.asarray(np.ascontiguousarray(array))
        return moved

    def get[Scalar: np.generic](self, array: NDArray[Scalar]) -> NDArray[Scalar]:
        with _allocating():  # a slice is first copied on the device
            fetched: NDArray[Scalar] = self._cupy.asnumpy(array)
        return fetched

    def zeros[Scalar: np.generic](
        self, shape: tuple[int, ...], dtype: type[Scalar] | np.dtype[Scalar]
    ) -> NDArray[Scalar]:
        with _allocating():
            zeros: NDArray[Scalar] = self._cupy.zeros(shape, dtype)
        return zeros

    def _cublas(self, left: FloatMatrix, right: FloatMatrix, out: FloatMatrix) -> None:
        with _allocating():  # an operand that is neither in rows nor in columns is first copied
            self._cupy.dot(left, right, out)

    def _launch(
        self,
        kernel: str,
        like: FloatArray,
        blocks: tuple[int, ...],
        threads: tuple[int, ...],
        *operands: object,
        held: int = 1,
    ) -> None:
        """Run `kernel`, a file and a name as in "dense.update", in the precision of `like`.

        `held` is the constant HELD, by which a file sizes what it keeps of a vector.
        """
        if all(blocks):
            file, name = kernel.split(".")
            precision = "float64" if like.dtype == np.float64 else "float32"
            compiled = _kernel(self._cupy, source(file, precision, held), name)
            compiled(blocks, threads, tuple(_flattened(operands)))

    def replayer(self) -> Replay:
        """A step runs as it is once, which compiles its kernels, and from then on as a graph."""
        graphs: dict[int, Any] = {}  # CuPy's graphs; CuPy is optional, so has no types here

        def replay(number: int, work: Callable[[], None]) -> None:
            def step() -> None:
                self._is_replayed = True
                try:
                    work()
                finally:
                    self._is_replayed = False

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
