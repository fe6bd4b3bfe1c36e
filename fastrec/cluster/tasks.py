"""How work reaches Dask. A task leaves its arguments as they are, so it can be repeated."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

from fastrec import __version__
from fastrec.errors import ClusterError, FastrecError, LostWorkerError, extra
from fastrec.parallel import in_turn, started_ahead

if TYPE_CHECKING:
    from distributed import Client, Future

KEEP_INPUT = "the input must stay as it is until the model is saved"
KEEP_DYING = "workers died again and again; give them more memory, or add workers"
_WAIT_SECONDS, _POLL_SECONDS = 30, 1
_TOPIC, _OWN_TASK = f"fastrec-{__version__}", "fastrec_"


def _distributed() -> ModuleType:
    return extra("distributed", "dask")


def _same[Result](value: Result) -> Result:
    return value


def _version_plugin() -> object:
    """Makes a worker with another fastrec, or none, say so: it may fail to unpickle any task."""

    # A local class is pickled by value, so a worker needs no fastrec to run it.
    class Plugin(_distributed().WorkerPlugin):  # type: ignore[misc]
        async def setup(self, worker: Any) -> None:
            try:
                from fastrec import __version__ as own
            except Exception:
                own = ""
            if own != __version__:
                await worker.scheduler.log_event(topic=_TOPIC, msg=(worker.address, own))

    return Plugin()


@dataclass(frozen=True)
class Workers:
    """The workers as they were when the job began. If one dies, others take its tasks."""

    client: Any  # a `Client`, most of whose methods have no types
    addresses: list[str]
    threads: int
    _refused: set[str] = field(default_factory=set)  # workers already reported for their version

    @classmethod
    def of(cls, client: Any) -> Self:
        if not isinstance(client, _distributed().Client):
            raise ClusterError(f"client must be a dask.distributed.Client, not {client!r}")
        try:
            client.wait_for_workers(1, _WAIT_SECONDS)
        except (TimeoutError, RuntimeError, AttributeError):
            raise ClusterError("the cluster has no workers; start some with dask worker") from None
        threads = client.nthreads()
        earlier = {address for _, (address, _) in client.get_events(_TOPIC)}
        workers = cls(client, sorted(threads), min(threads.values()), earlier)
        client.register_plugin(_version_plugin(), _TOPIC)
        workers._check_versions()
        return workers

    def _check_versions(self) -> None:
        """Refuse a wrong version while its worker is there, and once even if it has left.

        Results that it computed before leaving may have been used.
        """
        versions = dict(report for _, report in self.client.get_events(_TOPIC))
        present = self.client.nthreads() if versions else {}
        for address, version in versions.items():
            if address in present or address not in self._refused:
                self._refused.update(versions)
                found = f"fastrec {version}" if version else "no fastrec"
                raise ClusterError(
                    f"the worker {address} has {found}; install {__version__} there, or stop it"
                )

    def submit[Result](
        self,
        function: Callable[..., Result],
        *arguments: object,
        near: int | None = None,
        at: str | None = None,
    ) -> Future[Result]:
        """`near` is a shard's number: one worker gets all of that shard's tasks, while it lives.

        A task `at` a worker's address runs nowhere else.
        """
        worker = None if near is None else self.addresses[near % len(self.addresses)]
        place = {"workers": worker, "allow_other_workers": True} if worker else {"workers": at}
        # Scattered data would die with its worker, so large arguments do go in the graph.
        with self._reporting(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"{_OWN_TASK}{extra('dask.utils', 'dask').funcname(function)}-{uuid.uuid4().hex}"
            future: Future[Result] = self.client.submit(function, *arguments, key=key, **place)
            return future

    def share[Result](self, value: Result, near: int | None = None) -> Future[Result]:
        """Send `value` to the cluster once, for use in many tasks."""
        return self.submit(_same, value, near=near)

    def gather(self, futures: object, at: Collection[str] = ()) -> Any:
        """The result of a future, or of each one in a list. They may need the workers `at`."""
        with self._reporting():
            self._wait(futures, at)
            self._check_inputs(futures)
            return self.client.gather(futures)

    def _wait(self, futures: object, at: Collection[str]) -> None:
        """Dask would wait for ever on a worker without fastrec, and after losing all workers."""
        client, idle = self.client, 0
        while not self._are_done(futures):
            self._check_versions()
            tasks = client.processing()
            if not tasks.keys() >= set(at):
                raise LostWorkerError(KEEP_DYING)
            is_stuck = tasks.keys().isdisjoint(self.addresses) and not any(tasks.values())
            if (idle := idle + _POLL_SECONDS if is_stuck else 0) >= _WAIT_SECONDS:
                raise ClusterError("all workers were lost; start again, or resume a checkpoint")
        self._check_versions()

    def _are_done(self, futures: object) -> bool:
        with contextlib.suppress(TimeoutError), self.client.as_current():
            _distributed().wait(futures, _POLL_SECONDS)
            return True
        return False

    def _check_inputs(self, futures: object) -> None:
        """Blame the user's DataFrame for a failure that began in a task that is not fastrec's."""
        client, distributed = self.client, _distributed()
        failed = next((f for f in distributed.futures_of(futures) if f.status == "error"), None)
        if failed is None or isinstance(error := failed.exception(), distributed.KilledWorker):
            return
        cause = client.sync(client.scheduler.get_error_cause, keys=[failed.key])
        if cause and not str(cause).startswith(_OWN_TASK):
            raise ClusterError(
                f"Dask cannot compute a partition of the DataFrame ({error!r}); {KEEP_INPUT}"
            ) from error

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except FastrecError:
            raise
        except _distributed().KilledWorker:
            raise ClusterError(KEEP_DYING) from None
        except Exception as error:
            if self.client.status == "running":
                raise
            raise ClusterError(
                "the cluster is gone, and with it the ratings; save a model before closing it"
            ) from error


def spread[Result](
    client: Client | None,
    function: Callable[..., Result],
    shared: object,
    jobs: Iterable[tuple[object, ...]],
    at_once: int = 1,
) -> Iterator[Result]:
    """function(shared, *job) for each job in order: on a cluster, or here on `at_once` threads."""
    if client is None:
        yield from in_turn(at_once, (partial(function, shared, *job) for job in jobs))
        return
    workers = Workers.of(client)
    held = workers.share(shared)
    futures = (workers.submit(function, held, *job) for job in jobs)
    in_flight = 2 * len(workers.addresses) * workers.threads + 1
    yield from map(workers.gather, started_ahead(futures, in_flight))
