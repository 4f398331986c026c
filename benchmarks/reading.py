"""Reading northern Ghana from SEVIRI files, against satpy's Scene.

Run with `python -m benchmarks.reading`. The files are full size, made here, and cached.
"""

import datetime as dt
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from satpy import Scene

from benchmarks.timing import Timing, compare, timed
from rainmap import api
from rainmap.core.grid import cut
from rainmap.imagery.opening import open_imagery
from tests.support.seviri_forms import write_hrit
from tests.support.seviri_native import GHANA_SHAPE, SIZE, write_native, zip_native

DAY = [dt.datetime(2020, 7, 1) + number * dt.timedelta(minutes=15) for number in range(96)]
SATPY_SLOTS = 4  # it takes the same time for each
# Northern Ghana with RainRunner's margin, on the north-up disk.
ROWS, COLUMNS = slice(1431, 1583), slice(1730, 1894)
HEADER_BYTES, RECORD_BYTES, IR_108_BYTES = 450_400, 72_830, slice(8 * 4705, 9 * 4705)


def main() -> None:
    warnings.simplefilter("ignore")  # satpy misses the satellite's orbit in these files
    counts = np.random.default_rng(0).integers(100, 600, GHANA_SHAPE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        native = [[write_native(folder / "native", slot, counts)] for slot in DAY]
        baseline, ours = _by_satpy(native, "seviri_l1b_native"), _by_rainmap(folder / "native")
        np.testing.assert_allclose(ours[1], baseline[1], atol=1e-3)
        compare("Reading a native file", baseline[0], ours[0], at_least=100)

        hrit = [write_hrit(folder / "hrit", slot, counts[40:], corner=(1408, 1668)) for slot in DAY]
        baseline, ours = _by_satpy(hrit, "seviri_l1b_hrit"), _by_rainmap(folder / "hrit")
        np.testing.assert_allclose(ours[1], baseline[1], atol=1e-3)
        compare("Reading an uncompressed HRIT slot", baseline[0], ours[0], at_least=100)

        ingest = timed(lambda: api.ingest(folder / "native", "north-ghana", folder / "cube.zarr"))
        print(f"Keeping a native file in a cube: {ingest.per(len(DAY))}")
        print(f"Reading a slot from the cube: {_by_rainmap(folder / 'cube.zarr')[0]}")

        _time_a_zip(folder / "zip", counts)


def _by_satpy(slots: Sequence[Sequence[Path]], reader: str) -> tuple[Timing, np.ndarray]:
    """The time for a slot, and the first slot's values."""

    def read(paths: Sequence[Path]) -> np.ndarray:
        scene = Scene([str(path) for path in paths], reader=reader)
        scene.load(["IR_108"], upper_right_corner="NE")
        return scene["IR_108"][ROWS, COLUMNS].to_numpy()

    first = read(slots[0])  # which also pays for satpy's late imports
    timings = [timed(lambda paths=paths: read(paths), 2) for paths in slots[:SATPY_SLOTS]]
    return min(timings), first


def _by_rainmap(imagery: Path) -> tuple[Timing, np.ndarray]:
    """Likewise, with the time to find and index the files."""

    def read() -> np.ndarray:
        source = open_imagery(imagery)
        return source.read(DAY, ["IR_108"], cut(source.description.grid, ROWS, COLUMNS)).kelvin

    return timed(read, 5).per(len(DAY)), read()[0, 0]


def _time_a_zip(folder: Path, counts: np.ndarray) -> None:
    """Noise fills the other channels, since empty lines would inflate far faster than real ones."""
    path = write_native(folder, DAY[0], counts)
    lines = np.memmap(path, np.uint8, "r+", HEADER_BYTES, (SIZE, RECORD_BYTES))
    for part in (lines[:, : IR_108_BYTES.start], lines[:, IR_108_BYTES.stop :]):
        part[:] = np.random.default_rng(0).integers(128, size=part.shape, dtype=np.uint8)
    lines[:, 51:55] = np.arange(1, SIZE + 1, dtype=">u4").view(np.uint8).reshape(SIZE, 4)
    lines.flush()
    source = open_imagery(zip_native(path))
    box = cut(source.description.grid, ROWS, COLUMNS)
    reading = timed(lambda: source.read(DAY[:1], ["IR_108"], box), 2)
    print(f"Reading a zipped native file: {reading}")
    ingest = timed(lambda: api.ingest(folder, "north-ghana", folder / "cube.zarr"))
    print(f"Keeping a zipped native file in a cube, with its checksum tested: {ingest}")


if __name__ == "__main__":
    main()
