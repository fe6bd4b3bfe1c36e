"""Every error and warning that fastrec raises on purpose."""

import importlib
import inspect
import warnings
from types import ModuleType


class FastrecError(Exception):
    """The base of every error that fastrec raises on purpose.

    The message is one line that names the cause. Most subclasses also derive from the built-in
    error that fits, such as `ValueError`.

    Examples
    --------
    >>> try:
    ...     fastrec.create("biased-svd", seed=-1)
    ... except fastrec.FastrecError as error:
    ...     print(type(error).__name__)
    SettingError
    """


class DataError(FastrecError, ValueError):
    """Ratings or ids cannot be read or used."""


class UnknownIdError(DataError):
    """A user or an item was not in the training data."""


class SettingError(FastrecError, ValueError):
    """A setting or an argument has a value that cannot be used."""


class NotFittedError(FastrecError, AttributeError):
    """The model has not been fitted."""


class ReadOnlyError(FastrecError, AttributeError):
    """What a model has learned cannot be assigned."""


class DivergenceError(FastrecError, ArithmeticError):
    """Training made the loss grow out of bounds."""


class DeviceError(FastrecError):
    """The device that was asked for cannot be used."""


class TooLargeError(FastrecError, MemoryError):
    """A fit would need more memory than there is."""


class ClusterError(FastrecError):
    """The cluster cannot be reached, or cannot finish the work."""


class LostWorkerError(ClusterError):
    """A worker is gone, and with it a part of a fit that Dask cannot make again."""


class ModelFileError(FastrecError):
    """A model file cannot be read or written."""


class FastrecWarning(UserWarning):
    """Rows were left out, or a fallback was used."""


def warn(message: str) -> None:
    """Warn at the line where the user's code called fastrec."""
    frame, level = inspect.currentframe(), 1
    while frame and f"{frame.f_globals.get('__package__')}.".startswith("fastrec."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FastrecWarning, stacklevel=level)


def extra(module: str, name: str) -> ModuleType:
    """Import a library that only the extra `name` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FastrecError(f'this needs {module}; run pip install ".[{name}]"') from error


def counted(count: int, noun: str) -> str:
    """Such as "1 user" or "6,040 users"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
