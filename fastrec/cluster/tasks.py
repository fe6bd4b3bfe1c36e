"""How work reaches Dask. A task never changes its arguments, so a lost result can be made again."""

import collections
import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from fastrec.errors import ClusterError, FastrecError, extra

Result = TypeVar("Result")
_WAIT_SECONDS = 30


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Workers:
    """The workers as they were when the job began. If one dies, others take its tasks."""

    client: Any
    addresses: list[str]
    threads: int

    @classmethod
    def of(cls, client: Any) -> Self:
        if not isinstance(client, extra("distributed", "dask").Client):
            raise ClusterError(f"client must be a dask.distributed.Client, not {client!r}")
        try:
            client.wait_for_workers(1, _WAIT_SECONDS)
        except (TimeoutError, RuntimeError, AttributeError):
            raise ClusterError("the cluster has no workers; start some with dask worker") from None
        threads = client.nthreads()
        return cls(client, sorted(threads), min(threads.values()))

    def submit(self, function: Callable[..., Any], *arguments: Any, near: int | None = None) -> Any:
        """`near` is a shard's number: the same worker gets all of that shard's tasks."""
        place = {}
        if near is not None:
            place = {
                "workers": self.addresses[near % len(self.addresses)],
                "allow_other_workers": True,
            }
        # Scattered data would die with its worker, so large arguments do go in the graph.
        with self._reporting(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False, **place)

    def share(self, value: Any, near: int | None = None) -> Any:
        return self.submit(_same, value, near=near)

    def gather(self, futures: Any) -> Any:
        with self._reporting():
            return self.client.gather(futures)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        distributed = extra("distributed", "dask")
        try:
            yield
        except FastrecError:
            raise
        except distributed.KilledWorker:
            raise ClusterError(
                "workers died again and again on one task; give them more memory, or add workers"
            ) from None
        except Exception as error:
            if self.client.status == "running":
                raise
            raise ClusterError(
                "the cluster is gone, and with it the ratings; save a model before closing it"
            ) from error


def spread(
    client: Any, function: Callable[..., Result], shared: Any, jobs: Iterable[tuple[Any, ...]]
) -> Iterator[Result]:
    """function(shared, *job) for each job in order: here, or a few at a time on a cluster."""
    if client is None:
        yield from (function(shared, *job) for job in jobs)
        return
    workers = Workers.of(client)
    held = workers.share(shared)
    futures = (workers.submit(function, held, *job) for job in jobs)
    running = collections.deque(
        itertools.islice(futures, 2 * len(workers.addresses) * workers.threads)
    )
    while running:
        running.extend(itertools.islice(futures, 1))
        yield workers.gather(running.popleft())
