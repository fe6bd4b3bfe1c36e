"""Connects a command to the cluster that --scheduler or --workers names."""

import contextlib
import logging
from collections.abc import Iterator

import click

from fastrec.data.inputs import Client
from fastrec.devices import usable_cores
from fastrec.errors import ClusterError, extra

_CONNECT_SECONDS = 15


@contextlib.contextmanager
def connected(scheduler: str | None, workers: int | None) -> Iterator["Client | None"]:
    """A client, or None if neither flag is given."""
    if scheduler and workers:
        raise click.UsageError("give one of --scheduler and --workers")
    if not (scheduler or workers):
        yield None
        return
    distributed = extra("distributed", "dask")
    with contextlib.ExitStack() as stack:
        if workers:
            # Nothing listens beyond this machine.
            local = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=max(usable_cores() // workers, 1),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            scheduler = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(distributed.Client(scheduler, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ClusterError(f"cannot reach a Dask scheduler at {scheduler} ({error})") from None
        yield client
