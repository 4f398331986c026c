"""Running graphs on a dask.distributed cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path

import distributed
from distributed.comm import CommClosedError, resolve_address
from distributed.deploy import Cluster

from rainmap import __version__
from rainmap.core.errors import RainmapError
from rainmap.inference.graph import Graph, Mapped
from rainmap.inference.schedulers import Scheduler, Wait

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 15
_PATIENCE_SECONDS = 10  # before asking whether any worker is left
_KEPT = "and run the command again: finished days are kept."


@contextmanager
def cluster(scheduler: str | Cluster, imagery_file: str) -> Iterator[Scheduler]:
    """Workers read the imagery, so they must see `imagery_file`. Only this process writes."""
    address = scheduler if isinstance(scheduler, str) else scheduler.scheduler_address
    try:
        resolve_address(address)  # a client that is given a malformed one hangs on closing
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RainmapError(
            f"No dask scheduler answers at {address}. Give the address that it printed on starting."
        ) from error

    def submit(graph: Graph) -> Wait:
        with _explained(client, address):
            future = client.get(graph.tasks, graph.result, sync=False)

        def wait() -> Mapped:
            with _explained(client, address):
                while not future.done():
                    with suppress(TimeoutError):
                        return future.result(_PATIENCE_SECONDS)
                    _await_worker(client, address)
                return future.result()

        return wait

    def threads() -> list[int]:
        with _explained(client, address):
            return list(client.nthreads().values())

    with client:
        with _explained(client, address):
            _await_worker(client, address)
            _check_machines(client, address, imagery_file)
        yield Scheduler(submit, threads)


def _await_worker(client: distributed.Client, address: str) -> None:
    if not client.nthreads():
        logger.info("Waiting for a worker to join %s.", address)
        client.wait_for_workers(1)


def _check_machines(client: distributed.Client, address: str, imagery_file: str) -> None:
    remedy = f"Start the scheduler and its workers from an environment with rainmap {__version__}."
    try:
        client.run_on_scheduler(_inspect, imagery_file)  # it unpickles the graphs
    except ImportError as error:
        raise RainmapError(f"The scheduler at {address} failed: {error}. {remedy}") from error
    for worker, report in client.run(_inspect, imagery_file, on_error="return").items():
        if isinstance(report, OSError):  # it has just died, and the others will do its share
            continue
        if isinstance(report, Exception):
            raise RainmapError(f"The worker {worker} failed: {report}. {remedy}")
        version, sees_imagery = report
        if version != __version__:
            raise RainmapError(f"The worker {worker} has rainmap {version}. {remedy}")
        if not sees_imagery and Path(imagery_file).exists():
            raise RainmapError(
                f"The worker {worker} cannot see {imagery_file}. "
                "Put the imagery on a file system that every worker has at the same path."
            )


def _inspect(path: str) -> tuple[str, bool]:
    return __version__, Path(path).exists()


@contextmanager
def _explained(client: distributed.Client, address: str) -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker as error:
        raise RainmapError(
            "Several workers died on the same task, most likely for lack of memory. "
            f"Give them more, {_KEPT}"
        ) from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise RainmapError(f"Lost the dask scheduler at {address}. Restart it, {_KEPT}") from error
