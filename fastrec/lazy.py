"""Work that is put off until first use, made safe for threads and forks."""

import sys
from collections.abc import Callable


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without importing `module`: whoever holds such a value has imported it.

    While another thread is importing it, the module is there and its classes are not.
    """
    found = sys.modules.get(module)
    return isinstance(value, tuple(getattr(found, name, ()) for name in classes))


def remembered[Kept](store: dict[object, Kept], key: object, make: Callable[[], Kept]) -> Kept:
    """`store[key]`, made on first use. Threads that race each make it, and need no lock."""
    return store[key] if key in store else store.setdefault(key, make())
