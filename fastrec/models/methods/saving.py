"""`save`"""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastrec.data.inputs import (
    PathLike,
)
from fastrec.errors import warn
from fastrec.models import forgetting
from fastrec.settings import (
    SWITCH,
)
from fastrec.storage import model_file, tensors
from fastrec.storage.fitted import Fitted

if TYPE_CHECKING:
    from fastrec.models.base import Model


def save(self: Model, path: PathLike, *, history: bool = True) -> None:
    """Write one file for `fastrec.load`. If that fails, an earlier file stays whole.

    Parameters
    ----------
    path : str or path
        The file holds each user's ratings, so share it only as you would share those.
    history : bool
        False leaves out everyone's ratings, times and features; ids and vectors stay. The loaded
        model cannot leave out what a user has had, nor be updated. docs/serving.md has the rest.
    """
    from fastrec.models.base import Model  # which imports this module

    SWITCH.check("history", history)
    fitted = self.fitted
    SWITCH.check("include_seen", self.include_seen)  # which may have changed since the fit
    given = fitted.given | {"include_seen": bool(self.include_seen)}
    for kind in map(type, (self, *fitted.learned.values())):
        if issubclass(kind, Model) and kind._is_nameless():
            warn(f"{kind.__name__} has no name of its own, so it will load as {kind.name}")
    model = self if history else forgetting.without_history(self)
    fitted = fitted if history else model.fitted
    arrays = (each for each in fitted.arrays.values() if isinstance(each, np.ndarray))
    if sum(each.nbytes for each in arrays) >= tensors.LARGE_BYTES:
        fitted = _with_layout(model, fitted)
    model_file.write(Path(path).expanduser(), dataclasses.replace(fitted, given=given))


def _with_layout(model: Model, fitted: Fitted) -> Fitted:
    """With the arrays as its scorer holds them, so that processes can share those too."""
    laid_out = fitted.laid_out or model._plan(fitted)._laid_out(fitted.data, fitted.learned)
    joined = {f"member{number}" for number in laid_out.get("members", ())}
    members = {
        name: _with_layout(fitted.learned[name], member)
        for name, member in fitted.members.items()
        if name not in joined
    }
    return dataclasses.replace(fitted, learned={**fitted.learned, **members}, laid_out=laid_out)
