"""How a model declares its settings, once for Python, the command line and the model file.

Each setting has a `Kind`, which says what values it takes. These are ready to use:

============  ==================================================
POSITIVE      a number above 0
NON_NEGATIVE  a number of 0 or more
FRACTION      a number above 0 and below 1
PROBABILITY   a number of 0 or more and below 1
COUNT         a whole number of 1 or more
SIZE, SIZES   the width of a layer or a vector; one or more such
SWITCH        True or False
============  ==================================================

`whole`, `real`, `one_of` and `several` make others.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import numpy as np

from fastrec.errors import SettingError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MOST_UNITS = 16_384
Settings = dict[str, Any]  # by name; each has its own type


@dataclass(frozen=True)
class Kind:
    """The values that a setting takes.

    Parameters
    ----------
    description : str
        Completes the message "NAME must be ...".
    accepts : callable
        Says whether a value is one of them.
    parse : callable
        Turns the text of a flag into a value, or raises `ValueError`.
    """

    description: str
    accepts: Callable[[object], bool]
    parse: Callable[[str], object]

    def check(self, name: str, value: object) -> None:
        """Raise `SettingError` unless `value` is of this kind.

        Parameters
        ----------
        name : str
            What the message calls the value.
        value
        """
        if not self.accepts(value):
            raise SettingError(f"{name} must be {self.description}, not {value!r}")


def whole(low: int, high: int) -> Kind:
    """Whole numbers in a range.

    Parameters
    ----------
    low, high : int
        Both are allowed.

    Returns
    -------
    Kind

    Examples
    --------
    >>> from fastrec.settings import whole
    >>> whole(1, 5).accepts(5), whole(1, 5).accepts(2.5)
    (True, False)
    """

    def accepts(value: object) -> bool:
        return isinstance(value, Integral) and _is_number(value) and low <= int(value) <= high

    return Kind(f"a whole number from {low:,} to {high:,}", accepts, int)


def real(description: str, holds: Callable[[float], bool]) -> Kind:
    """Numbers that meet a condition.

    Parameters
    ----------
    description : str
        Such as "a number from -1 to 1".
    holds : callable
        The condition. It is given numbers only, among them NaN and the infinities.

    Returns
    -------
    Kind
    """
    return Kind(description, lambda value: _is_number(value) and holds(value), float)


def one_of(*words: str) -> Kind:
    """A choice among words.

    Parameters
    ----------
    *words : str
        In lower case. A flag may give them in any case.

    Returns
    -------
    Kind
    """
    return Kind(" or ".join(words), lambda word: isinstance(word, str) and word in words, str.lower)


def several(kind: Kind) -> Kind:
    """A list or tuple of 1 to 100 values. A flag gives them between commas.

    Parameters
    ----------
    kind : Kind
        Of each value.

    Returns
    -------
    Kind
    """

    def accepts(value: object) -> bool:
        values = value if isinstance(value, tuple | list) else ()
        return 0 < len(values) <= 100 and all(map(kind.accepts, values))

    def parse(text: str) -> tuple[object, ...]:
        return tuple(map(kind.parse, text.split(",")))

    return Kind(f"a list of up to 100: {kind.description}", accepts, parse)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool)


def _are_sizes(value: object) -> bool:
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
    """Where `tune` looks for one setting. A model's `search_space` maps names to these.

    Examples
    --------
    >>> from fastrec.settings import Search
    >>> search_space = {"factors": Search.among(8, 16, 32), "reg": Search.around(10)}
    """

    options: tuple[float | str | None, ...] = ()
    ends: tuple[float, float] = 0, 0
    is_relative: bool = False  # whether `ends` multiply the default

    @classmethod
    def among(cls, *options: float | str | None) -> Self:
        """One of a few values.

        Parameters
        ----------
        *options : number, str, bool or None

        Returns
        -------
        Search
        """
        return cls(options)

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """Any number in a range.

        Parameters
        ----------
        low, high : float
            The scale is logarithmic if `low` is above 0.

        Returns
        -------
        Search
        """
        return cls(ends=(low, high))

    @classmethod
    def around(cls, times: float) -> Self:
        """Any number near the default for the data, on a logarithmic scale.

        Parameters
        ----------
        times : float
            Up to this many times above or below it.

        Returns
        -------
        Search
        """
        return cls(ends=(1 / times, times), is_relative=True)


def setting[Value](default: Value, kind: Kind, meaning: str) -> Value:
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

    Returns
    -------
    A dataclass field, which type checkers take for its default.

    Examples
    --------
    >>> from fastrec.settings import FRACTION
    >>> class Decayed(fastrec.Popular):
    ...     decay: float = fastrec.setting(0.9, FRACTION, "What an event keeps of its weight.")
    >>> Decayed(decay=0.5)
    Decayed(decay=0.5)
    """
    return dataclasses.field(default=default, metadata={"kind": kind, "meaning": meaning})


def chosen[Value](value: Value | None) -> Value:
    """Tells the type checker that an optional value, such as a resolved setting, is there."""
    assert value is not None
    return value


def check_settings(model: "DataclassInstance") -> None:
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        if "kind" in field.metadata and (value is not None or field.default is not None):
            field.metadata["kind"].check(field.name, value)


def plain(settings: Mapping[str, object]) -> Settings:
    """Checked settings in Python's own types, which JSON and the kernels take."""
    return {name: _plain_value(value) for name, value in settings.items()}


def _plain_value(value: object) -> object:
    if isinstance(value, tuple | list):
        return tuple(map(_plain_value, value))
    if isinstance(value, Mapping):
        return plain(value)
    return value.item() if isinstance(value, np.generic) else value
