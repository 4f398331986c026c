"""Memory and reading when eight stations train on 2.5 years of SEVIRI: 58,000 windows.

python -m benchmarks.training [ARCH ...]

The images are made on demand, since real files would fill 24 TB. So the times leave out reading.
"""

import datetime as dt
import logging
import sys
from collections import Counter
from dataclasses import dataclass
from importlib import resources
from unittest import mock

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.timing import report, timed_process
from rainmap import api
from rainmap.imagery.archive import Archive
from rainmap.imagery.seviri.level15 import full_disk
from rainmap.imagery.source import SensorInfo
from rainmap.training import job

INTERVAL = pd.Timedelta("15min")
SLOTS = pd.date_range("2018-07-01", "2021-01-01", freq=INTERVAL, inclusive="left")
DESCRIPTION = SensorInfo("seviri", full_disk(), ("IR_108",), INTERVAL, simulated=True)
SKY = 260 + 400 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(256, 1024)), 5)
reads = Counter()


@dataclass(frozen=True)
class MadeUpImage:
    time: dt.datetime

    def describe(self):
        return DESCRIPTION

    def read(self, times, channels, box):
        reads[self.time] += 1
        first = int(self.time.timestamp() // 300) % 700
        return SKY[None, None, : box.height, first : first + box.width].astype(np.float32)


def train(arch):
    logging.disable()  # the rain is random, so every gauge looks clogged
    stations = pd.read_csv(resources.files("rainmap") / "configs/sites/paper-stations.csv")
    gauges = stations[["station"]].merge(pd.DataFrame({"time": SLOTS[4::4]}), how="cross")
    gauges["rain_mm"] = 2.0 * (np.random.default_rng(0).random(len(gauges)) < 0.01)
    copies = {slot: [(MadeUpImage(slot), slot)] for slot in SLOTS.to_pydatetime()}
    # Memory does not depend on the number of epochs.
    config = {"arch": arch, "schedule": {"max_epochs": 1}}
    archive = Archive(copies, DESCRIPTION, INTERVAL)
    with mock.patch.object(job, "open_imagery", return_value=archive):
        api.train("made up", gauges=gauges, stations=stations, config=config)
    print(f"{len(reads):,} images, none read over {max(reads.values())} time", file=sys.stderr)


if __name__ == "__main__":
    for arch in sys.argv[1:] or ("cloud-stats", "rainrunner"):
        timing = timed_process("-c", f"from benchmarks.training import train; train({arch!r})")
        report(f"{arch}, peak memory", timing.peak_bytes / 1e9, "GB", at_most=4)
        print(f"  {timing}")
