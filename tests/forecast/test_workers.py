import os
import signal
import subprocess
import sys

import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.workers import Workers

UNGUARDED_SCRIPT = """
import time
from rainmap.core.workers import Workers
with Workers(lambda _: (print(end=".", flush=True), time.sleep(60)), 2) as workers:
    workers.use_processes()
    list(workers.map("ab"))
"""


def test_a_worker_that_dies_is_explained():
    workers = Workers(lambda _: os._exit(1), 2)
    workers.use_processes()
    with pytest.raises(RainmapError, match="was stopped, perhaps for lack of memory"), workers:
        list(workers.map("ab"))


@pytest.mark.skipif(os.name != "posix", reason="only there does a process see its parent go")
def test_workers_end_when_the_run_is_killed(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    run = subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE)
    assert run.stdout.read(2) == b".."
    run.kill()
    run.communicate(timeout=30)  # the pipe stays open for as long as any worker lives
    assert run.returncode == -signal.SIGKILL
