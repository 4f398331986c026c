"""Reading IMERG beside xarray, and how verification grows with the period.

python -m benchmarks.verification [FOLDER_OF_IMERG_SUBSETS]
"""

import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.timing import compare, report, timed, timed_command
from rainmap import api
from rainmap.core.grid import lattice_box
from rainmap.core.windows import Windows
from rainmap.rain.imerg import open_imerg
from tests.support.map_folders import write_maps
from tests.support.rain_grids import HALF_HOUR, imerg_name

REAL_IMERG = Path(__file__).resolve().parents[2] / "shared/data/west-africa-2016/imerg"
NORTH_GHANA = (-3.0, 7.9, 0.6, 11.2)
SHORT_DAYS = 4
START = "2020-06-01"


def with_rainmap(folder: Path) -> np.ndarray:
    (source,) = open_imerg(folder)
    return source.read(Windows.touching(source.period), lattice_box(NORTH_GHANA, 0.1))


def with_xarray(folder: Path) -> np.ndarray:
    west, south, east, north = NORTH_GHANA
    with xr.open_mfdataset(sorted(folder.iterdir())) as files:
        rate = files["precipitation"].sel(lon=slice(west, east), lat=slice(south, north)).to_numpy()
    return rate.reshape(-1, 6, *rate.shape[1:]).sum(axis=1).transpose(0, 2, 1)[:, ::-1] / 2


def reading(folder: Path) -> None:
    np.testing.assert_allclose(with_rainmap(folder), with_xarray(folder), rtol=1e-5)
    theirs, ours = timed(lambda: with_xarray(folder), 3), timed(lambda: with_rainmap(folder), 3)
    compare("Reading IMERG for northern Ghana, against open_mfdataset", theirs, ours, at_least=4)


def archive(folder: Path, days: int, imerg: Path) -> tuple[Path, Path]:
    """The real half hours over and over under later names, and maps that are one window late."""
    (links := folder / "imerg").mkdir(parents=True)
    starts = pd.date_range(START, periods=days * 48, freq=HALF_HOUR)
    for start, real in zip(starts, cycle(sorted(imerg.iterdir()))):
        (links / f"{imerg_name(start)}.HDF5.nc4").symlink_to(real.resolve())
    late = np.roll(with_rainmap(imerg), 1, axis=0).repeat(4, axis=1).repeat(4, axis=2)
    amounts = (late[window % len(late)] for window in range(days * 8))
    grid, outputs = lattice_box(NORTH_GHANA), ("mask", "probability", "amount")
    return write_maps(folder / "maps", amounts, START, grid=grid, outputs=outputs), links


def streaming(scratch: Path, imerg: Path) -> None:
    scoring, commands = [], []
    for days in (SHORT_DAYS, 10 * SHORT_DAYS):
        maps, links = archive(scratch / str(days), days, imerg)
        scoring.append(timed(lambda maps=maps, links=links: api.verify(maps, imerg=links), 2))
        commands.append(timed_command("verify", maps, "--imerg", links, "-o", maps.parent / "out"))
        print(f"{days} days: scores alone {scoring[-1]}; the command {commands[-1]}")
    for what, (short, long) in (("scores alone", scoring), ("the command", commands)):
        report(
            f"Ten times the period, {what}",
            long.seconds / short.seconds,
            "times the time",
            at_most=11,
        )
    memory = commands[1].peak_bytes / commands[0].peak_bytes
    report("Ten times the period, the command", memory, "times the memory", at_most=1.2)


def main() -> None:
    imerg = Path(sys.argv[1]) if len(sys.argv) > 1 else REAL_IMERG
    if not imerg.is_dir():
        sys.exit(f"{imerg} is absent. Give a folder of IMERG V07 subsets that make whole windows.")
    reading(imerg)
    with tempfile.TemporaryDirectory() as scratch:
        streaming(Path(scratch), imerg)


if __name__ == "__main__":
    main()
