"""Reading 8 stations over 2.5 years at 5-minute steps, beside a bare pandas read of the same file.

Run: python -m benchmarks.gauges
"""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import report, timed
from rainmap.core.windows import Windows
from rainmap.rain.gauges.reader import read_gauges

STATIONS = [f"TA{number:05}" for number in range(8)]
STAMPS = pd.date_range("2018-07-01 00:05", "2021-01-01", freq="5min")


def write_files(folder: Path) -> list[tuple[Path, dict, dict]]:
    """Give each file with its gauge options, and with what pandas needs to be told."""
    random = np.random.default_rng(0)
    shape = len(STAMPS), len(STATIONS)
    depths = np.round(random.gamma(0.6, 2, shape) * (random.random(shape) < 0.01), 2)
    wide = pd.DataFrame(depths, pd.Index(STAMPS.astype(str), name="time"), STATIONS)
    long = wide.reset_index().melt("time", var_name="station", value_name="rain_mm")
    long[["station", "time", "rain_mm"]].to_csv(folder / "long.csv", index=False)
    wide.index = STAMPS.strftime("%d/%m/%Y %H:%M").rename("time")
    wide.to_csv(folder / "wide.csv", sep=";", decimal=",")
    return [
        (folder / "long.csv", {}, {}),
        (
            folder / "wide.csv",
            {"stamp": "end", "zone": "UTC", "units": "mm"},
            {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y %H:%M"},
        ),
    ]


def label_windows(path: Path, form: dict) -> np.ndarray:
    gauges = read_gauges(path, form=form)
    return gauges.depth_at(Windows.touching(gauges.period))


def main() -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        for path, form, hints in write_files(Path(folder)):
            bare = timed(partial(pd.read_csv, path, parse_dates=["time"], **hints), 2)
            ours = timed(partial(label_windows, path, form), 2)
            what = f"{path.name}, {len(STAMPS) * len(STATIONS):,} readings, to window totals"
            report(what, ours.cpu_seconds, "s of CPU")
            print(f"  pandas.read_csv alone, told the form: {bare}")


if __name__ == "__main__":
    main()
