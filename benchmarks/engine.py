"""The engine beside that of 0.1.0: one core, two cores, and a cluster of two workers.

python -m benchmarks.engine

It needs git, two cores, and Linux, which can keep a process to one core.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

RELEASE = "aaafb83"
ROOT = Path(__file__).resolve().parents[1]
IMAGERY = ROOT.parent / "shared/data/west-africa-2016/mergir"
WIDE, SMALL = "-15,4,18,16", "north-ghana"
WORKERS = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
SETUPS = [(WIDE, "one"), (WIDE, "two"), (WIDE, "cluster"), (SMALL, "two")]


def measure(region: str, setup: str, folder: str) -> None:
    """Print the best of three calls, with whichever rainmap is on the path."""
    from distributed import LocalCluster

    from rainmap import api

    timings = []
    with LocalCluster(**WORKERS) if setup == "cluster" else nullcontext() as cluster:
        for _ in range(3):
            shutil.rmtree(folder, ignore_errors=True)
            clock, cpu = time.perf_counter(), time.process_time()
            api.predict(IMAGERY, region, folder, model="west-africa-v1", scheduler=cluster)
            timings.append((time.perf_counter() - clock, time.process_time() - cpu))
    print(json.dumps(min(timings)))


def timed(source: Path, region: str, setup: str, folder: Path) -> tuple[float, float]:
    cores = sorted(os.sched_getaffinity(0))[: 1 if setup == "one" else 2]
    printed = subprocess.check_output(
        [sys.executable, "-P", __file__, region, setup, folder],
        env=os.environ | {"PYTHONPATH": str(source)},
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    return tuple(json.loads(printed.splitlines()[-1]))


def task_seconds(scratch: Path, days: int = 100) -> float:
    """The client's and scheduler's CPU time for a task, with the index, on cheap maps."""
    from distributed import LocalCluster

    from rainmap import api
    from tests.support.mapping import clouds, region_of, save_images

    images = clouds(48 * days)
    files = save_images(images, scratch / "images", per_file=48)
    with LocalCluster(**WORKERS) as cluster:
        for name, some in (("warm", files[:2]), ("timed", files)):
            cpu = time.process_time()
            api.predict(
                some, region_of(images), scratch / name, model="cold-cloud", scheduler=cluster
            )
        return (time.process_time() - cpu) / (2 * days)  # a day is one job and one commit


def main() -> None:
    from benchmarks.timing import report
    from rainmap import api

    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch)
        archive = subprocess.check_output(["git", "archive", RELEASE, "rainmap"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
        old, new = {}, {}
        for key in SETUPS:
            old[key] = timed(release, *key, release / "old")
            new[key] = timed(ROOT, *key, release / "new")
            before, after = (api.open_maps(release / name) for name in ("old", "new"))
            apart = float(abs(before["rain_probability"] - after["rain_probability"]).max())
            same = before["rain_mask"].equals(after["rain_mask"])
            print(
                f"{key[0]}, {key[1]}: {old[key][0]:.2f} s, now {new[key][0]:.2f} s "
                f"(the client's CPU {old[key][1]:.2f} s, now {new[key][1]:.2f} s). "
                "Probabilities differ by at "
                f"most {apart:.1g}, and the masks are {'the same' if same else 'NOT the same'}."
            )
        report("The client's CPU time for each task", 1e3 * task_seconds(release), "ms")
    for region, target in ((WIDE, 2), (SMALL, 3)):
        gain = old[region, "two"][0] / new[region, "two"][0]
        report(f"{region} on two cores", gain, "times as fast", at_least=target)
    for name, times in (("0.1.0", old), ("Now", new)):
        one, two, cluster = (times[WIDE, setup] for setup in ("one", "two", "cluster"))
        report(f"{name}: two cores over one", one[0] / two[0], "", at_least=1.7)
        report(f"{name}: two workers' time over two cores'", cluster[0] / two[0], "", at_most=1.25)
        report(
            f"{name}: the client's CPU over one core's time", cluster[1] / one[0], "", at_most=0.05
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*sys.argv[1:])
    else:
        main()
