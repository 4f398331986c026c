import json
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from rainmap.core import workers
from tests.support.mapping import wait_until

linux = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")
START = """
import json, os, threading, time
from concurrent.futures import ThreadPoolExecutor
from rainmap.core import workers
workers.core_count = lambda: 2
def slow(number):
    time.sleep(0.05)
    return number, os.getpid()
"""


def test_results_come_in_order_with_only_a_few_under_way(monkeypatch):
    monkeypatch.setattr(workers, "core_count", lambda: 3)
    threads, taken = set(), []

    def work(number):
        threads.add(threading.get_ident())
        time.sleep(0.002 * (3 - number % 3))
        return number

    items = (taken.append(number) or number for number in range(30))
    for expected, result in enumerate(workers.bounded_map(work, items)):
        assert (result, len(taken) - result <= 6) == (expected, True)
    assert len(threads) == 3


@linux
@pytest.mark.parametrize(
    ("beside", "processes"),
    [
        ("", 3),
        ("pool = ThreadPoolExecutor(1); pool.submit(int).result(); time.sleep(0.1)", 3),
        ("threading.Thread(target=time.sleep, args=(9,), daemon=True).start()", 1),
    ],
)
def test_long_work_is_forked_unless_another_thread_is_at_work(beside, processes):
    mapped = "list(workers.bounded_map(slow, range(12), processes=True))"
    script = f"{START}{beside}\nprint(json.dumps({mapped}))"

    numbers, ids = zip(
        *json.loads(subprocess.check_output([sys.executable, "-c", script])), strict=True
    )

    assert (numbers, len(set(ids))) == (tuple(range(12)), processes)


@linux
@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_a_killed_process_ends_the_others(victim):
    script = f"{START}list(workers.bounded_map(slow, range(2000), processes=True))"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as run:
        wait_until(lambda: len(psutil.Process(run.pid).children()) == 2)
        children = psutil.Process(run.pid).children()
        time.sleep(0.2)
        os.kill(run.pid if victim == "parent" else children[0].pid, signal.SIGKILL)
        _, errors = run.communicate(timeout=20)  # which waits for all that hold its pipe

    assert victim == "parent" or "A worker process was stopped" in errors
    assert run.returncode == (-signal.SIGKILL if victim == "parent" else 1)
