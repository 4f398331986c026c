"""Half-hourly IMERG: the main field over a region, one small file for each half hour."""

import re
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import lattice_box, locate
from rainmap.core.hdf5 import HDF5_LOCK, save_netcdf
from rainmap.core.regions import Region
from rainmap.core.windows import Period, Windows
from rainmap.download import earthdata
from rainmap.download.service import DamagedError
from rainmap.download.transfer import Item, Job, checking, keep, transfer, writing_folder
from rainmap.rain.imerg import open_imerg
from rainmap.rain.imerg_formats import FIELDS, HALF_HOUR

SHORT_NAMES = {"final": "GPM_3IMERGHH", "late": "GPM_3IMERGHHL", "early": "GPM_3IMERGHHE"}
_STEP = 0.1


def fetch(
    job: Job, *, region: Region, run: str = "final", version: str | int = "07", subset: bool = True
) -> pd.DataFrame:
    run, version = _parse_product(run, version)
    box = _box_around(region)
    west, south = (
        round((box.boundingbox.left + 180) / _STEP),
        round((box.boundingbox.bottom + 90) / _STEP),
    )
    axes = {
        "time": range(1),
        "lon": range(west, west + box.width),
        "lat": range(south, south + box.height),
    }
    cut = earthdata.Subset(FIELDS[int(version) < 7], axes, "/Grid")
    wanted = cut if subset else None
    # Files of one name differ by area, so each area has its own folder.
    folder = job.output / f"{run}-v{version}_{_area_name(box)}"
    with writing_folder(job), earthdata.connected(signed_in=not job.dry_run) as client:

        def target(granule: earthdata.Granule) -> Path:
            return folder / f"{granule.start:%Y/%m}" / f"{granule.name}.nc4"

        def fetch_one(granule: earthdata.Granule, scratch: Path) -> bool:
            path = scratch / target(granule).name
            if subset and granule.opendap_url:
                client.save(granule, cut, path)
            else:
                client.save(granule, None, scratch / "whole")
                _crop(scratch / "whole", cut, path)
            _check(path, granule.start, box)
            keep(path, target(granule))
            return True

        items = [
            Item(
                granule.name,
                half_hour,
                earthdata.expected_bytes(granule, wanted),
                target(granule).exists(),
                partial(fetch_one, granule),
            )
            for granule in client.search(SHORT_NAMES[run], version, job.period)
            if not job.period.overlap(
                half_hour := Period(granule.start, granule.start + HALF_HOUR)
            ).is_empty
        ]
        return transfer(job, client.service, items, earthdata.WORKERS)


def _parse_product(run: str, version: str | int) -> tuple[str, str]:
    if (name := run.strip().lower()) not in SHORT_NAMES:
        raise UsageError(f"IMERG has no run {run!r}. Use one of: {', '.join(SHORT_NAMES)}.")
    if not (match := re.fullmatch(r"v?(\d\d?)[a-z]?", str(version).strip().lower())):
        raise UsageError(f"Cannot read {version!r} as a version of IMERG. Write it as 07.")
    return name, match[1].zfill(2)


def _box_around(region: Region) -> GeoBox:
    """With a cell to spare, for gauges on the edge, and because one cell alone is no grid."""
    west, south, east, north = region.bounds
    lower = max(west - _STEP, -180), max(south - _STEP, -90)
    return lattice_box((*lower, min(east + _STEP, 180), min(north + _STEP, 90)), _STEP)


def _area_name(box: GeoBox) -> str:
    edges = zip(box.boundingbox, ("EW", "NS") * 2, strict=True)
    return "_".join(f"{abs(edge):.1f}{sides[edge < -_STEP / 2]}" for edge, sides in edges)


def _crop(whole: Path, cut: earthdata.Subset, path: Path) -> None:
    block = {axis: slice(indices.start, indices.stop) for axis, indices in cut.axes.items()}
    with HDF5_LOCK:
        try:
            with xr.open_dataset(
                whole, engine="netcdf4", group=cut.group, decode_cf=False, lock=False
            ) as file:
                part = file[[cut.field]].isel(block).load().drop_encoding()
        except (OSError, RuntimeError, KeyError, ValueError):
            raise DamagedError("the reply was not a whole IMERG file") from None
        save_netcdf(part, path, encoding={cut.field: {"zlib": True}})


def _check(path: Path, start: pd.Timestamp, box: GeoBox) -> None:
    with checking(path):
        source = open_imerg(path)[0]
        if locate(source.grid, box) != (slice(0, box.height), slice(0, box.width)):
            raise RainmapError("it covers another area than was asked for")
        source.read(Windows(pd.DatetimeIndex([start]), HALF_HOUR), box)
        if source.unreadable:
            raise RainmapError(source.unreadable[0])
