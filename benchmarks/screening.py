"""What screening changes in real imagery, what it costs, and which planted faults it finds.

python -m benchmarks.screening [DATA]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import xarray as xr

from benchmarks.timing import report, timed
from rainmap import api
from rainmap.core.grid import cut
from rainmap.core.input_spec import Margin
from rainmap.core.windows import Period, Windows
from rainmap.imagery import prepare, screening
from rainmap.imagery.opening import open_imagery
from rainmap.models.model import load_model
from tests.support.faults import FAULTS

SETS = ("west-africa-2016/mergir", "colombia-2019/mergir")
NEEDS = load_model("west-africa-v1").card.needs
NO_MARGIN = Margin(0, 0)


@contextmanager
def unscreened() -> Iterator[None]:
    with mock.patch.object(prepare._Window, "in_doubt", return_value=False):
        yield


def real_windows(folder: Path) -> Iterator[xr.DataArray]:
    """Each window, with the image on either side."""
    images = api.open_imagery(folder)
    images = images["IR_108"] if isinstance(images, xr.Dataset) else images
    for first in range(0, len(images), 6):
        yield images[max(first - 1, 0) : first + 7].load()


def changes(data: Path) -> None:
    """A window whose input is unchanged has the same map, so inputs are what is compared."""
    random = np.random.default_rng(0)
    for name in SETS:
        pixels = changed = judged = 0
        for images in real_windows(data / name):
            source, kelvin = open_imagery(images), images.to_numpy()
            window = Windows(images.indexes["time"][1:2].floor("3h"))
            grid = source.description.grid
            boxes = [grid]
            for size in (8, 8, 40, 40, 130, 130):
                corner = (random.integers(length - size) for length in grid.shape)
                boxes.append(cut(grid, *(slice(first, first + size) for first in corner)))
            for box in boxes:
                ours = prepare.prepare(source, window, box, NEEDS, NO_MARGIN)
                with unscreened():
                    raw = prepare.prepare(source, window, box, NEEDS, NO_MARGIN)
                changed += (ours.kelvin != raw.kelvin).any(axis=(1, 2)).sum()
                pixels += ours.valid.size
            judged += np.count_nonzero(screening.find_faults(kelvin, "IR_108", 1))
        report(f"{name}: pixels whose input changes", 100 * changed / pixels, "%", at_most=0.1)
        report(f"{name}: pixels rejected with every window in doubt", judged, "")
    for folder in sorted(data.glob("seviri-hrit/*")):
        source = open_imagery(folder)
        slots, about = list(source.slots(Period()).to_pydatetime()), source.description
        kelvin = source.read(slots, about.channels, about.covered or about.grid).kelvin
        channels = zip(kelvin.swapaxes(0, 1), about.channels, strict=True)
        rejected = sum(np.count_nonzero(screening.find_faults(*one, 1)) for one in channels)
        report(f"HRIT {folder.name}: pixels rejected", rejected, "")


def cost(data: Path) -> None:
    """Time within the tests and any second look, against the whole of `predict`."""
    for region, end in (("north-ghana", "2016-08-03"), ("-15,4,18,16", "2016-08-02")):
        spent = []

        def clocked(method, spent=spent):
            def call(*arguments):
                began = time.thread_time()
                result = method(*arguments)
                spent.append(time.thread_time() - began)
                return result

            return call

        def run(region=region, end=end) -> None:
            with tempfile.TemporaryDirectory() as folder:
                api.predict(data / SETS[0], region, folder, end=end)

        run()
        methods = {n: clocked(getattr(prepare._Window, n)) for n in ("in_doubt", "look_closely")}
        with mock.patch.multiple(prepare._Window, **methods):
            total = timed(run).cpu_seconds
        report(f"{region}: screening a window", 1e3 * sum(spent) / len(spent), "ms")
        report(f"{region}: added to a run", 100 * sum(spent) / (total - sum(spent)), "%", at_most=5)


def detection(data: Path) -> None:
    """In the coldest 130 pixels each way of each window, each fault goes into one image."""
    scenes = []
    for name in SETS:
        for images in list(real_windows(data / name))[1:-1:3]:
            means = images.mean("time").coarsen(lat=130, lon=130, boundary="trim").mean()
            row, column = 130 * np.array(np.unravel_index(np.nanargmin(means), means.shape))
            scenes.append(images[:, row : row + 130, column : column + 130].copy())
    for name, plant in FAULTS.items():
        found = blamed = 0
        for number, scene in enumerate(scenes):
            faulty, image = scene.copy(), 1 + number % 6
            plant(faulty.data, image)
            source, times = open_imagery(faulty), scene.indexes["time"]
            grid = source.description.grid
            gaps = prepare.prepare(source, Windows(times[1:2]), grid, NEEDS, NO_MARGIN).gaps[0]
            found += times[image] in gaps.screened
            blamed += len(gaps.screened.keys() - {times[image]})
        print(f"{name}: found in {found} of {len(scenes)}, with {blamed} sound images blamed")


if __name__ == "__main__":
    for part in (cost, changes, detection):
        part(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
