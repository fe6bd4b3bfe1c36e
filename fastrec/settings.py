"""How a model declares its settings, once for Python, the command line and the model file."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from fastrec.errors import SettingError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MOST_UNITS = 16_384
Settings = dict[str, Any]  # by name; each has its own type
Value = TypeVar("Value")


@dataclass(frozen=True)
class Kind:
    """The values that a setting takes."""

    description: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any]  # from the command line; raises ValueError

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise SettingError(f"{name} must be {self.description}, not {value!r}")


def whole(low: int, high: int) -> Kind:
    def accepts(value: Any) -> bool:
        return (
            _is_number(value) and isinstance(value, numbers.Integral) and low <= int(value) <= high
        )

    return Kind(f"a whole number from {low:,} to {high:,}", accepts, int)


def real(description: str, holds: Callable[[float], bool]) -> Kind:
    return Kind(description, lambda value: _is_number(value) and holds(value), float)


def one_of(*words: str) -> Kind:
    return Kind(
        " or ".join(words), lambda value: isinstance(value, str) and value in words, str.lower
    )


def several(kind: Kind) -> Kind:
    def accepts(value: Any) -> bool:
        return (
            isinstance(value, tuple | list)
            and 0 < len(value) <= 100
            and all(map(kind.accepts, value))
        )

    return Kind(
        f"a list of up to 100: {kind.description}",
        accepts,
        lambda text: tuple(map(kind.parse, text.split(","))),
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _are_sizes(value: Any) -> bool:
    sizes = value if isinstance(value, tuple | list) else [value]
    return len(sizes) > 0 and all(map(SIZE.accepts, sizes))


SEED = whole(0, 2**63 - 1)
COUNT = whole(1, 10**9)
SIZE = whole(1, MOST_UNITS)
THREADS = Kind(
    "a whole number from 1 to 1,024, or -1 for all cores",
    lambda value: whole(-1, 1024).accepts(value) and value != 0,
    int,
)
SIZES = Kind(
    f"one or more sizes from 1 to {MOST_UNITS:,}, such as 500 or 500,250,500",
    _are_sizes,
    lambda text: tuple(map(int, text.split(","))) if "," in text else int(text),
)
POSITIVE = real("a number above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = real("a number of 0 or more", lambda value: 0 <= value < math.inf)
FRACTION = real("a fraction between 0 and 1", lambda value: 0 < value < 1)
PROBABILITY = real("at least 0 and below 1", lambda value: 0 <= value < 1)
SWITCH = Kind(
    "true or false",
    lambda value: isinstance(value, bool | np.bool_),
    lambda text: bool(["false", "true"].index(text.lower())),
)


@dataclass(frozen=True)
class Search:
    """Where `tune` looks for one setting."""

    options: tuple[Any, ...] = ()
    ends: tuple[float, float] = 0, 0
    is_relative: bool = False

    @classmethod
    def among(cls, *options: Any) -> Self:
        return cls(options)

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        return cls(ends=(low, high))

    @classmethod
    def around(cls, times: float) -> Self:
        """Up to so many times above or below the default for the data."""
        return cls(ends=(1 / times, times), is_relative=True)


def setting(default: Value, kind: Kind, meaning: str) -> Value:
    """Declare a setting in the body of a model's class.

    It becomes a keyword of the model, a key of `get_params`, and a part of the model file.

    Parameters
    ----------
    default
        None means that the model's `_defaults` works it out from the data.
    kind : Kind
        The values that it takes, such as `fastrec.settings.POSITIVE`.
    meaning : str
        One line, for `--help` and `fastrec models`.
    """
    return dataclasses.field(default=default, metadata={"kind": kind, "meaning": meaning})


def chosen(value: Value | None) -> Value:
    """An optional setting, in a model whose defaults have been worked out."""
    assert value is not None
    return value


def check_settings(model: "DataclassInstance") -> None:
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        if "kind" in field.metadata and (value is not None or field.default is not None):
            field.metadata["kind"].check(field.name, value)


def plain(value: Any) -> Any:
    """A checked setting in Python's own types, which JSON and the kernels take."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    return value.item() if isinstance(value, np.generic) else value
