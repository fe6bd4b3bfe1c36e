"""Work that is put off until first use, made safe for threads and forks."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

Kept = TypeVar("Kept")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's takes a lock, which a fork in another thread would leave held for good."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without importing `module`: whoever holds such a value has imported it.

    While another thread is importing it, the module is there and its classes are not.
    """
    found = sys.modules.get(module)
    return isinstance(value, tuple(getattr(found, name, ()) for name in classes))


def remembered(store: dict[object, Kept], key: object, make: Callable[[], Kept]) -> Kept:
    """`store[key]`, made on first use. Threads that race each make it, and need no lock."""
    return store[key] if key in store else store.setdefault(key, make())
