"""`save`"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from fastrec.data.inputs import (
    PathLike,
)
from fastrec.errors import warn
from fastrec.settings import (
    SWITCH,
)
from fastrec.storage import model_file

if TYPE_CHECKING:
    from fastrec.models.base import Model


def save(self: Model, path: PathLike) -> None:
    """Write one file for `fastrec.load`. If that fails, an earlier file stays whole.

    Parameters
    ----------
    path : str or path
        The file holds each user's ratings, so share it only as you would share those.
    """
    from fastrec.models.base import Model  # which imports this module

    fitted = self.fitted
    SWITCH.check("include_seen", self.include_seen)  # which may have changed since the fit
    given = fitted.given | {"include_seen": bool(self.include_seen)}
    for kind in map(type, (self, *fitted.learned.values())):
        if issubclass(kind, Model) and kind._is_nameless():
            warn(f"{kind.__name__} has no name of its own, so it will load as {kind.name}")
    model_file.write(Path(path).expanduser(), dataclasses.replace(fitted, given=given))
