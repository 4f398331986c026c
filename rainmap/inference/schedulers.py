"""Running graphs a few at a time, and doing so on this machine's threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import dask.system
import dask.threaded
import torch

from rainmap.inference.graph import Graph, Mapped
from rainmap.models.devices import torch_threads

_WORKER_BYTES = 2**30  # of imagery in the jobs that one worker process has at once

Label = TypeVar("Label")
Wait = Callable[[], Mapped]


@dataclass(frozen=True)
class Scheduler:
    submit: Callable[[Graph], Wait]
    threads: Callable[[], list[int]]  # of each worker process; on a cluster they come and go

    def stream(
        self, graphs: Iterable[tuple[Label, Graph]], job_bytes: int
    ) -> Iterator[tuple[Label, Mapped]]:
        """Give results in order, starting only as many graphs as keep the workers busy.

        That bound is what keeps memory from growing with the archive.
        """
        running: deque[tuple[Label, Wait]] = deque()
        for label, graph in graphs:
            running.append((label, self.submit(graph)))
            threads = self.threads()
            room = min(sum(threads) + 2, len(threads) * max(_WORKER_BYTES // job_bytes, 1))
            while len(running) >= max(room, 1):
                yield running[0][0], running.popleft()[1]()
        while running:
            yield running[0][0], running.popleft()[1]()


@contextmanager
def local_threads() -> Iterator[Scheduler]:
    threads = dask.system.CPU_COUNT  # which heeds taskset, SLURM and a container's quota
    workers, waiters = ThreadPoolExecutor(threads), ThreadPoolExecutor(threads + 2)

    def submit(graph: Graph) -> Wait:
        return waiters.submit(dask.threaded.get, graph.tasks, graph.result, pool=workers).result

    with torch_threads(torch.get_num_threads()):  # workers set it to 1
        try:
            yield Scheduler(submit, lambda: [threads])
        finally:
            # Graphs that are under way fail at their next task, so stopping takes one task's time.
            workers.shutdown(cancel_futures=True)
            waiters.shutdown(cancel_futures=True)
