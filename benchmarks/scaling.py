"""How `predict` grows with the period, the region and the archive.

python -m benchmarks.scaling [period] [disk] [planning]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.native_archive import SLOT, START, write_archive
from benchmarks.timing import report, timed, timed_command
from rainmap import api
from rainmap.core.regions import parse_region
from rainmap.core.windows import Period
from rainmap.imagery.opening import open_imagery
from rainmap.inference.prediction import Prediction
from rainmap.models.model import DEFAULT_MODEL, load_model
from tests.support import seviri_native as native


def period(scratch: Path) -> None:
    paths = write_archive(scratch / "native", 960)
    times, peaks = [], []
    for files in (paths[:96], paths):

        def predict(files: list[Path] = files) -> None:
            api.predict(files, "north-ghana", tempfile.mkdtemp(dir=scratch))

        times.append(timed(predict, repeats=2))  # without imports, which would hide the growth
        output = tempfile.mkdtemp(dir=scratch)
        peaks.append(timed_command("predict", *files, "--region=north-ghana", "-o", output))
    report("Ten days against one, time", times[1].seconds / times[0].seconds, "times", at_most=11)
    print(f"  one day {times[0]}; ten days {times[1]}")
    memory = peaks[1].peak_bytes / peaks[0].peak_bytes
    report("Ten days against one, memory", memory, "times", at_most=1.2)
    print(f"  as commands: one day {peaks[0]}; ten days {peaks[1]}")


def disk(scratch: Path) -> None:
    paths = write_archive(scratch / "native", 12, (native.SIZE, native.SIZE), (0, 0))
    whole = timed_command("predict", *paths, "--region=-81,-81,81,81", "-o", scratch / "maps")
    report("A map of the full disk", whole.peak_bytes / 1e9, "GB", at_most=4)
    print(f"  whole process: {whole}")


def planning(scratch: Path) -> None:
    """The files are empty, but for the last of each month, whose header is read."""
    slots = pd.date_range(START, periods=350_000, freq=SLOT)
    counts = native.counts_for([[280.0]])
    for month, own in slots.groupby(slots.to_period("M")).items():
        last = native.write_native(scratch / f"native/{month}", own[-1].to_pydatetime(), counts)
        for end in (own[:-1] + pd.Timedelta("12min 43s")).strftime("%Y%m%d%H%M%S"):
            last.with_name(f"MSG4-SEVI-MSG15-0100-NA-{end}.000000000Z-NA.nat").touch()
    model, due = load_model(DEFAULT_MODEL), []

    def make_plan() -> None:
        source, region = open_imagery(scratch / "native"), parse_region("north-ghana")
        plan = Prediction.plan(source, Period(), model, region, "latlon", device="cpu")
        starts = plan.windows.starts.to_pydatetime()
        due.extend(plan.mapper.fingerprint(source, start) for start in starts)

    timing = timed(make_plan)
    report(f"Planning {len(due):,} windows of 350,000 files", timing.seconds, "s", at_most=10)
    print(f"  {timing}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (period, disk, planning)}
    print(f"With {DEFAULT_MODEL}")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
