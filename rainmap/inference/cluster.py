"""Running a prediction on a dask.distributed cluster."""

import logging
import pickle
import queue
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from rainmap import __version__
from rainmap.core.errors import RainmapError
from rainmap.core.workers import keep_freed_memory

try:
    import distributed
    from distributed.comm import CommClosedError, resolve_address
    from distributed.deploy import Cluster
except ImportError as error:
    raise RainmapError(
        "A dask cluster needs the extra `cluster`. Install it with: pip install 'rainmap[cluster]'"
    ) from error

logger = logging.getLogger(__name__)

Scheduler = str | Cluster | distributed.Client
Entry = TypeVar("Entry")

_CONNECT_SECONDS = 15
_CENSUS_SECONDS = 2  # between counts of the workers, which come and go
_WORKER_BYTES = 2**30  # in the jobs that one worker process has at once
_KEPT = "and run again: finished days are kept."


class ClusterPool:
    """As `Workers`, on other machines. Each is sent `work` once, and returns only its results."""

    def __init__(self, client: distributed.Client, work: Callable, job_bytes: int) -> None:
        self._client, self._most_jobs = client, max(_WORKER_BYTES // job_bytes, 1)
        self._token, self._submitted = uuid.uuid4().hex, 0
        # As bytes, which the scheduler keeps and passes on without loading the model.
        self._work = client.submit(pickle.loads, cloudpickle.dumps(work), key=f"work-{self._token}")
        self._count_workers()

    @property
    def slots(self) -> int:
        return max(sum(min(threads, self._most_jobs) for threads in self._threads), 1)

    def room(self) -> int:
        if time.monotonic() - self._counted > _CENSUS_SECONDS:
            self._count_workers()
        if self.slots < sum(self._threads):
            return self.slots  # memory is short
        return 2 * self.slots  # so that no worker waits for its next job to travel

    def threads_for(self, tasks: int) -> int:
        each = -(-sum(self._threads) // min(self.slots, tasks))
        return max(min(each, max(self._threads, default=1)), 1)

    def submit(self, item: object) -> Any:
        self._submitted += 1
        key = f"rainmap-{self._token}-{self._submitted}"
        sent = cloudpickle.dumps(item)
        return self._client.submit(_call, self._work, sent, key=key, priority=-self._submitted)

    def wait(self, finished: "queue.SimpleQueue[Entry]") -> Entry:
        while True:
            with suppress(queue.Empty):
                return finished.get(timeout=_CENSUS_SECONDS)
            self._count_workers()

    def _count_workers(self) -> None:
        self._threads = _await_workers(self._client)
        self._counted = time.monotonic()


@contextmanager
def on_cluster(
    scheduler: Scheduler, work: Callable, job_bytes: int, paths: Sequence[str]
) -> Iterator[ClusterPool]:
    with connected(scheduler, paths) as client:
        yield ClusterPool(client, work, job_bytes)
        client.run(keep_freed_memory, False, on_error="ignore")


@contextmanager
def connected(scheduler: Scheduler, paths: Sequence[str]) -> Iterator[distributed.Client]:
    """A client of a cluster whose workers have this rainmap, and see each of `paths`."""
    if isinstance(scheduler, distributed.Client):
        address, client = scheduler.scheduler.address, scheduler
    else:
        address = scheduler if isinstance(scheduler, str) else scheduler.scheduler_address
        client = _connect(scheduler, address)
    try:
        _await_workers(client)
        _check_machines(client, address, paths)
        yield client
    except distributed.KilledWorker as error:
        raise RainmapError(
            "Several workers died on the same task, most likely for lack of memory. "
            f"Give them more, {_KEPT}"
        ) from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise RainmapError(f"Lost the dask scheduler at {address}. Restart it, {_KEPT}") from error
    finally:
        if client is not scheduler:
            client.close()


def _connect(scheduler: str | Cluster, address: str) -> distributed.Client:
    try:
        resolve_address(address)  # a client that is given a malformed one hangs on closing
        return distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RainmapError(
            f"No dask scheduler answers at {address}. Give the address that it printed on starting."
        ) from error


def _await_workers(client: distributed.Client) -> list[int]:
    """Give the number of threads of each."""
    while not (threads := client.nthreads()):
        logger.info("Waiting for a worker to join %s.", client.scheduler.address)
        client.wait_for_workers(1)
    return list(threads.values())


def _check_machines(client: distributed.Client, address: str, paths: Sequence[str]) -> None:
    remedy = f"Start the scheduler and its workers from an environment with rainmap {__version__}."
    try:
        client.run_on_scheduler(_inspect, [])  # it unpickles the tasks
    except ImportError as error:
        raise RainmapError(f"The scheduler at {address} failed: {error}. {remedy}") from error
    for worker, report in client.run(_inspect, paths, on_error="return").items():
        if isinstance(report, OSError):  # it has just died, and the others will do its share
            continue
        if isinstance(report, Exception):
            raise RainmapError(f"The worker {worker} failed: {report}. {remedy}")
        version, unseen = report
        if version != __version__:
            raise RainmapError(f"The worker {worker} has rainmap {version}. {remedy}")
        if unseen:
            raise RainmapError(
                f"The worker {worker} cannot see {unseen[0].partition('/.rainmap-')[0]}. Put the "
                "imagery and the output on a file system that every worker has at the same path."
            )


def _inspect(paths: Sequence[str]) -> tuple[str, list[str]]:
    return __version__, [path for path in paths if not Path(path).exists()]


def _call(work: Callable, item: bytes) -> object:
    keep_freed_memory(True)
    return work(pickle.loads(item))
