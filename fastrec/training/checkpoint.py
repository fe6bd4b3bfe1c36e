"""The state of a fit after some epoch, from which it goes on to the same bits."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastrec import __version__
from fastrec.errors import SettingError
from fastrec.kernels.layout import FloatArray
from fastrec.storage import tensors as files
from fastrec.storage.atomic import remove_abandoned_drafts

StateArrays = Sequence[NDArray[np.number]]
# In durations of the last write, so that writing takes at most a twentieth of a fit's time.
# The first epoch and the end are always written.
_WRITE_INTERVAL = 20


@dataclass
class Progress:
    """How far a fit has come."""

    losses: list[float] = field(default_factory=list)
    validation_errors: list[float] = field(default_factory=list)
    best: dict[str, FloatArray] | None = None  # what was learned by the best epoch
    is_finished: bool = False

    @property
    def best_epoch(self) -> int:
        if errors := self.validation_errors:
            return errors.index(min(errors)) + 1
        return len(self.losses)


class Checkpoint:
    """A fit's checkpoint file. `subject` is all that decides the result: settings and digests."""

    def __init__(self, path: Path, subject: Mapping[str, object]) -> None:
        self._path, self._due, self.is_written = path, 0.0, False
        self._subject = files.unpack(files.pack({"version": __version__, **subject}))

    def start(self, resume: bool) -> tuple[Progress, StateArrays]:
        """Where to go on from, and the learner's state there."""
        with files.writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            remove_abandoned_drafts(self._path.parent)
            if not os.access(self._path.parent, os.W_OK):
                raise PermissionError(0, "Permission denied")
        if not self._path.exists():
            return Progress(), []
        with files.opened(self._path, "checkpoint") as tensors:
            record = files.unpack(tensors["record"])
            best = {name[5:]: tensors[name] for name in tensors if name.startswith("best.")}
            progress = Progress(**record["progress"], best=best or None)
            state = [tensors[f"state.{number}"] for number in range(record["arrays"])]
            saved = record["subject"]
            differing = [key for key, own in self._subject.items() if saved.get(key) != own]
        if not resume and not progress.is_finished:
            raise SettingError(
                f"{self._path.parent} holds an unfinished fit; go on with it by --resume "
                "(resume=True), or delete it"
            )
        if resume and differing:
            raise SettingError(
                f"the checkpoint in {self._path.parent} differs in its {', '.join(differing)}; "
                "resume with what it was started with, or use another folder"
            )
        return (progress, state) if resume else (Progress(), [])

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, progress: Progress, fetch_state: Callable[[], StateArrays]) -> None:
        start, state = time.monotonic(), fetch_state()
        plain = {name: value for name, value in vars(progress).items() if name != "best"}
        record = {"subject": self._subject, "progress": plain, "arrays": len(state)}
        tensors = {f"state.{number}": array for number, array in enumerate(state)}
        tensors |= {f"best.{name}": array for name, array in (progress.best or {}).items()}
        files.write(self._path, tensors | {"record": files.pack(record)})
        self._due, self.is_written = start + (time.monotonic() - start) * _WRITE_INTERVAL, True
