"""Using every core, with only a few tasks under way, so that memory stays flat."""

import ctypes
import multiprocessing
import os
import pickle
import platform
import queue
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from typing import Any, Generic, Protocol, Self, TypeVar

import cloudpickle
import dask.system
import loky
import psutil

from rainmap.core.errors import RainmapError

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROCESS_BYTES = 2**30  # what one process needs, with its own libraries and its task
_TRIAL_SECONDS = 2.0  # of running on threads, before judging how well they do
_WORTH_PROCESSES_SECONDS = 15.0  # of work left: each process first imports its libraries
_WORTH_FORKING_SECONDS = 0.4
_IDLE = ("concurrent.futures.thread", "_worker")  # where a pool's thread waits
_BUSY_ENOUGH = 0.8  # of the threads' time

# mallopt's number for each, its variable, our value, and the one at which glibc would settle.
_MALLOC_SETTINGS = (
    (-1, "MALLOC_TRIM_THRESHOLD_", 2**28, 2**26),
    (-2, "MALLOC_TOP_PAD_", 2**26, 2**17),
    (-3, "MALLOC_MMAP_THRESHOLD_", 2**25, 2**25),
)

_pools: set[object] = set()  # that are open
_work: Callable[[Any], Any]  # in a worker process


def core_count() -> int:
    """It heeds taskset, SLURM and a container's quota."""
    return dask.system.cpu_count()


def keep_freed_memory(keep: bool) -> None:
    """Have glibc keep freed arrays for reuse, or go back to returning them to the system.

    Each page that it returns costs a fault when it is next used. On a dask worker, which is set
    to return all that it can, those faults took more time than the work.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for setting, name, kept, usual in _MALLOC_SETTINGS:
            libc.mallopt(setting, kept if keep else int(os.environ.get(name, usual)))
        if not keep:
            libc.malloc_trim(0)


def memory_bytes() -> int:
    return psutil.virtual_memory().total


class Pool(Protocol):
    """Somewhere to run one function on many items: this machine, or a cluster."""

    @property
    def slots(self) -> int:
        """How many tasks run at once."""

    def room(self) -> int:
        """How many tasks to have under way, running or waiting."""

    def threads_for(self, tasks: int) -> int:
        """How many threads each of the last few tasks should use, so that no core is idle."""

    def submit(self, item: Any) -> Future: ...

    def wait(self, finished: "queue.SimpleQueue[Result]") -> Result:
        """Take from a queue that tasks fill as they end, unless the workers are lost first."""


class Workers(Generic[Item, Result]):
    """One function on this machine's cores.

    Threads start at once and share memory, so they come first. Given the number of `tasks`, a
    long job moves to processes if its threads are waiting for one another. `work` is then sent
    once to each, and the caller's script needs no `__main__` guard. `fork` gets processes at once.
    """

    def __init__(
        self, work: Callable[[Item], Result], count: int | None = None, tasks: int | None = None
    ) -> None:
        self.count = count or core_count()
        self._work, self._tasks, self._done = work, tasks, 0
        self._threads = ThreadPoolExecutor(self.count, "rainmap")
        self._processes: Executor | None = None
        self._began = time.monotonic(), time.process_time()

    @property
    def slots(self) -> int:
        return self.count

    def room(self) -> int:
        return self.count + 1

    def threads_for(self, tasks: int) -> int:
        return -(-core_count() // min(self.count, tasks))

    def wait(self, finished: "queue.SimpleQueue[Any]") -> Any:
        return finished.get()

    def submit(self, item: Item) -> Future[Result]:
        if self._threads_fall_short():
            self.use_processes()
        if self._processes:
            return self._processes.submit(_call, item)
        return self._threads.submit(self._counted, item)

    def fork(self) -> Self:
        """Use copies of this process, which start in a moment, if that is safe."""
        if self.count > 1 and _can_fork():
            context, self._tasks = multiprocessing.get_context("fork"), None
            self._processes = ProcessPoolExecutor(self.count, context, _start, (self._work,))
        return self

    def use_processes(self) -> None:
        self._tasks = None
        try:
            work = cloudpickle.dumps(self._work)
        except (TypeError, pickle.PicklingError):
            return  # a user's object may hold a lock or an open file
        count = min(self.count, max(memory_bytes() // _PROCESS_BYTES, 1))
        self._processes = loky.ProcessPoolExecutor(count, initializer=_start, initargs=(work,))

    def __enter__(self) -> Self:
        _pools.add(self)
        keep_freed_memory(True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(self._processes, loky.ProcessPoolExecutor):
            self._processes.shutdown(kill_workers=error is not None)
        elif self._processes:
            self._processes.shutdown(cancel_futures=True)
        self._threads.shutdown(cancel_futures=True)
        _pools.remove(self)
        if not _pools:
            keep_freed_memory(False)
        if isinstance(error, BrokenExecutor):
            raise RainmapError(
                "A worker process was stopped, perhaps for lack of memory. "
                "Free some memory, and run again."
            ) from error

    def _counted(self, item: Item) -> Result:
        result = self._work(item)
        self._done += 1
        return result

    def _threads_fall_short(self) -> bool:
        elapsed, busy = time.monotonic() - self._began[0], time.process_time() - self._began[1]
        if not self._tasks or self.count == 1 or elapsed < _TRIAL_SECONDS or not self._done:
            return False
        left = elapsed * (self._tasks / self._done - 1)
        return left > _WORTH_PROCESSES_SECONDS and busy < _BUSY_ENOUGH * elapsed * self.count

    def map(self, items: Iterable[Item]) -> Iterator[Result]:
        """Give results in order, starting only as many tasks as keep the workers busy."""
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(self.submit(item))
            if len(running) >= self.room():
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def bounded_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    task_bytes: int = 1,
    processes: bool = False,
) -> Iterator[Result]:
    """As `map`, on every core, or on as many as leave room for tasks of `task_bytes` each.

    Allow `processes` only where `work` is small to send, and all that it does is in its result.
    """
    count = workers_for(task_bytes)
    if not (processes and isinstance(items, Sequence) and len(items) > 2 * count):
        with Workers(work, count) as workers:
            yield from workers.map(items)
        return
    began, first = time.monotonic(), work(items[0])
    seconds = (time.monotonic() - began) * len(items)
    yield first
    with Workers(work, count, len(items)) as workers:
        yield from (workers.fork() if seconds > _WORTH_FORKING_SECONDS else workers).map(items[1:])


def workers_for(task_bytes: int) -> int:
    return max(min(core_count(), memory_bytes() // 4 // task_bytes), 1)


def _can_fork() -> bool:
    """A lock that another thread held would stay held in the copy, so none may be at work.

    Those of an idle pool, such as dask leaves, wait for a task and hold nothing.
    """
    others = (f for ident, f in sys._current_frames().items() if ident != threading.get_ident())
    is_alone = all(
        (frame.f_globals.get("__name__"), frame.f_code.co_name) == _IDLE for frame in others
    )
    return sys.platform == "linux" and is_alone and not multiprocessing.current_process().daemon


def _start(work: bytes | Callable) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops us
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    keep_freed_memory(True)
    _work = pickle.loads(work) if isinstance(work, bytes) else work


def _end_with(parent: int) -> None:
    """A worker would otherwise outlive a killed run, and go on writing."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)


def _call(item: Any) -> Any:
    return _work(item)
