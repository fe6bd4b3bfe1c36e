"""Objects that stay on their workers and are changed there, because copies would cost too much.

Dask cannot make such an object again. Its loss is a `LostWorkerError`, after which the training
loop goes back to its last checkpoint or its start.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastrec.cluster.tasks import KEEP_DYING, Workers
from fastrec.errors import LostWorkerError

if TYPE_CHECKING:
    from distributed import Future


@dataclass(eq=False)
class _Counted[Held]:
    """Its count of jobs tells the object from a copy that Dask made earlier, or during a job."""

    held: Held
    jobs: int = 0


def _apply[Held, Result](
    job: Callable[[Held], Result], counted: _Counted[Held], number: int
) -> Result:
    if counted.jobs != number:
        raise LostWorkerError(KEEP_DYING)
    counted.jobs = -1
    result = job(counted.held)
    counted.jobs = number + 1
    return result


def _address(_: object) -> str:
    from distributed import get_worker

    return str(get_worker().address)


class Residents[Held]:
    """The results of some futures, each on its worker."""

    def __init__(self, workers: Workers, futures: Iterable[Future[Held]]) -> None:
        self._workers, self._jobs = workers, 0
        self._held = [workers.submit(_Counted, each, near=at) for at, each in enumerate(futures)]
        found = [workers.submit(_address, each, near=at) for at, each in enumerate(self._held)]
        self._addresses: list[str] = workers.gather(found)

    def run[Result](self, jobs: Iterable[Callable[[Held], Result]]) -> list[Result]:
        """A job on each object, all at once."""
        futures = [
            self._workers.submit(_apply, job, held, self._jobs, at=address)
            for job, held, address in zip(jobs, self._held, self._addresses, strict=True)
        ]
        self._jobs += 1
        results: list[Result] = self._workers.gather(futures, self._addresses)
        return results
