"""However a run is stopped, running it again ends as a clean run does, with no stray files."""

import errno
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest
import xarray as xr

from rainmap import api
from tests.support.mapping import (
    RAINMAP,
    clouds,
    contents,
    region_of,
    save_images,
    start_rainmap,
    untrained,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

PROJECT = Path(__file__).parents[2]
IMAGERY = clouds(9, start="2020-07-01T21:00", interval="1h")  # three windows on two days


@contextmanager
def before_each_change(action):
    """Call `action` whenever a file is about to be put in place or removed."""

    one_at_a_time = threading.RLock()

    def hooked(change):
        def changed(path, *arguments, **options):
            if ".rainmap-staging" in str(arguments[0] if arguments else path):
                return change(path, *arguments, **options)
            with one_at_a_time:
                if os.path.lexists(path) and not options.get("dir_fd"):
                    action()
                return change(path, *arguments, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, hooked(getattr(os, name)))
        yield


@pytest.fixture(params=["a first run", "an update", "an overwrite"])
def scenario(request, tmp_path):
    """A folder as the run finds it, the run, and what the run leaves when nothing stops it."""
    before = tmp_path / "before"
    before.mkdir()

    def run(folder, imagery=IMAGERY, window="3h"):
        replace = request.param == "an overwrite"
        api.predict(
            imagery,
            region_of(IMAGERY),
            folder,
            model="cold-cloud",
            window=window,
            overwrite=replace,
        )

    if request.param == "an update":
        run(before, IMAGERY.drop_isel(time=[1, 7, 8]) - 5)
    elif request.param == "an overwrite":
        run(before, IMAGERY[3:], "6h")
    run(tmp_path / "clean")
    return before, run, contents(tmp_path / "clean")


def test_a_kill_at_any_moment(scenario, tmp_path):
    """A killed process cleans nothing up, so it leaves what a copy made at that moment holds."""
    folder, run, expected = scenario
    moments = []

    def copy():
        moments.append(tmp_path / f"moment-{len(moments)}")
        with suppress(shutil.Error):  # other threads go on changing what is staged
            shutil.copytree(folder, moments[-1])

    with before_each_change(copy):
        run(folder)

    assert len(moments) > 10
    assert contents(folder) == expected
    for left in moments:
        run(left)
        assert contents(left) == expected, left.name


@pytest.mark.parametrize("scenario", ["a first run"], indirect=True)
def test_ctrl_c_at_any_moment(scenario, tmp_path):
    _, run, expected = scenario
    for moment in count():
        folder, changes = tmp_path / f"moment-{moment}", count()

        def interrupt(changes=changes, moment=moment):
            if next(changes) == moment:
                raise KeyboardInterrupt

        try:
            with before_each_change(interrupt):
                run(folder)
            break
        except KeyboardInterrupt:
            run(folder)
            assert contents(folder) == expected, moment
    assert moment > 10


@pytest.fixture(scope="module")
def long_job(tmp_path_factory, rainmap):
    """A command that takes a second or more, less its output folder, and what it makes."""
    root = tmp_path_factory.mktemp("long")
    imagery = clouds(24 * 5, (72, 72), interval="1h")
    save_images(imagery, root / "in", per_file=24)
    untrained(minutes=60).save(root / "model.safetensors")
    region = region_of(imagery, 16, 15)
    command = ("predict", root / "in", "--region", region, "--model", root / "model.safetensors")
    assert rainmap(*command, "-o", root / "clean").exit_code == 0
    return command, root / "clean"


@contextmanager
def paused_midway(command, folder):
    # A shell ignores Ctrl-C in what it starts in the background, and children inherit that.
    def heed_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_rainmap(*command, "-o", folder, preexec_fn=heed_ctrl_c) as process:
        try:
            wait_until(lambda: any(folder.glob("records/*/*/20200701.json")) or process.poll())
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()


def test_a_second_run_is_refused_until_the_first_is_killed(rainmap, long_job, tmp_path):
    command, clean = long_job
    with paused_midway(command, tmp_path) as first:
        refused = rainmap(*command, "-o", tmp_path)
        assert list(tmp_path.glob(".rainmap-staging/*"))  # which the refused run must leave alone

    resumed = rainmap(*command, "-o", tmp_path)

    assert (first.returncode, refused.exit_code, resumed.exit_code) == (-signal.SIGKILL, 1, 0)
    assert f"Another rainmap run is writing to {tmp_path}" in refused.stderr
    assert "already done" in resumed.stdout
    assert contents(tmp_path) == contents(clean)


def test_ctrl_c_stops_quietly_and_keeps_the_finished_days(rainmap, long_job, tmp_path):
    command, clean = long_job
    with paused_midway(command, tmp_path) as process:
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        _, errors = process.communicate(timeout=120)

    assert process.returncode == 130
    assert errors.splitlines()[1:] == ["Interrupted."]  # after the progress bar
    assert not list(tmp_path.rglob(".*"))
    xr.testing.assert_equal(*(api.open_maps(one, end="2020-07-01") for one in (tmp_path, clean)))
    assert rainmap(*command, "-o", tmp_path).exit_code == 0
    assert contents(tmp_path) == contents(clean)


def test_a_disk_that_really_fills(long_job, tmp_path):
    """A small file system, seen only by the child, fills at several points and is then enlarged."""
    private = ("unshare", "--map-root-user", "--mount")
    disk = tmp_path / "disk"
    disk.mkdir()
    mounting = [*private, "mount", "-t", "tmpfs", "none", disk]
    if not shutil.which("unshare") or subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a file system of its own")
    command, clean = long_job
    child = [RAINMAP[0], "-m", "tests.support.filling_disk", disk, tmp_path / "copy", *command]

    result = subprocess.run([*private, *child], capture_output=True, text=True, cwd=PROJECT)

    assert result.returncode == 0, result.stderr
    errors = [line for line in result.stderr.splitlines() if not re.match("Mapping|Writing", line)]
    assert len(errors) > 5
    for error in errors:
        assert os.strerror(errno.ENOSPC) in error or "Is the disk full?" in error
    assert contents(tmp_path / "copy") == contents(clean)
