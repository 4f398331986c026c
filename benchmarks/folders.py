"""Writing an output folder: the cost of a map, of a rerun on ten years, and of a picture.

python -m benchmarks.folders
"""

import datetime as dt
import tempfile
import tracemalloc
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from benchmarks.timing import report, timed
from rainmap import api
from rainmap.maps.records import DayRecord, WindowRecord
from rainmap.maps.store import MapStore
from tests.support.map_folders import write_maps

WINDOW = dt.timedelta(hours=3)
MONTH = 248  # windows


def rain_fields() -> list[np.ndarray]:
    """Northern Ghana, with no two pixels alike: the worst case for compression."""
    noise = np.random.default_rng(0).normal(size=(8, 132, 144))
    return list(np.exp(40 * gaussian_filter(noise, (0, 6, 6)) - 2))


def write(folder: Path, fields: list[np.ndarray], start: object, windows: int) -> None:
    outputs, formats = ("mask", "probability", "amount"), ("geotiff", "netcdf")
    write_maps(folder, islice(cycle(fields), windows), start, outputs=outputs, formats=formats)


def add_past(folder: Path, days: pd.DatetimeIndex) -> None:
    """Real records, beside rasters of one byte: a rerun lists old rasters and never opens them."""
    store = MapStore(folder)
    for day in days.to_pydatetime():
        starts = [day + step * WINDOW for step in range(8)]
        record = DayRecord(windows=[WindowRecord(start=s, valid_fraction=1) for s in starts])
        for month_folder in store.paths.month_folders(day):
            month_folder.mkdir(parents=True, exist_ok=True)
        store.paths.day_record(day).write_text(record.model_dump_json(indent=1))
        store.paths.netcdf(day).write_bytes(b"0")
        for path in (store.paths.geotiff(n, s, WINDOW) for n in store.outputs for s in starts):
            path.write_bytes(b"0")


def main() -> None:
    fields = rain_fields()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "maps"
        write(Path(scratch) / "warm", fields, "2025-01-01", 1)
        each = timed(lambda: write(folder, fields, "2025-01-01", MONTH)).per(MONTH)
        report("Writing a map with all of its files", each.seconds * 1e3, "ms", at_most=15)
        print(f"  {each}")

        api.plot(folder, Path(scratch) / "warm.png", end="2025-01-01")
        for name in ("total.png", "frames.gif"):
            drawn = timed(lambda name=name: api.plot(folder, Path(scratch) / name))
            print(f"Plotting a month as {name}: {drawn}")

        starts = (dt.datetime(2025, 2, 1) + step * WINDOW for step in count())

        def add_window() -> None:
            write(folder, fields, next(starts), 1)

        for years, first, last in ((1, "2024-02", "2024-12-31"), (10, "2015-02", "2024-01-31")):
            add_past(folder, pd.date_range(first, last))
            add_window()  # indexes the past
            rerun = timed(add_window, 2)
            tracemalloc.start()
            add_window()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            report(f"Adding a window to a {years}-year folder", rerun.seconds, "s", at_most=1)
            print(f"  {rerun}, {peak / 1e6:.1f} MB allocated at the peak")


if __name__ == "__main__":
    main()
