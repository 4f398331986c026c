"""From what the user gave as IMAGERY to an archive of one sensor at one position."""

import datetime as dt
import gc
import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import lazy_loader
import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import Paths, as_paths, find_files
from rainmap.core.text import counted, format_time, listed
from rainmap.core.windows import DAY, HOUR, MINUTE, Period, format_duration
from rainmap.imagery import cf
from rainmap.imagery.archive import Archive, Copy
from rainmap.imagery.datasets import scan_dataset
from rainmap.imagery.seviri import names, zipped
from rainmap.imagery.source import ImageFile, ScanResult, SensorInfo

if TYPE_CHECKING:
    from rainmap.imagery.cube import reader as cube
    from rainmap.imagery.seviri import hrit, native, netcdf
else:  # satpy and zarr take a second to import, which other imagery should not pay for
    cube, hrit, native, netcdf = (
        lazy_loader.load(f"rainmap.imagery.{name}", suppress_warning=True)
        for name in ("cube.reader", "seviri.hrit", "seviri.native", "seviri.netcdf")
    )

_NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")


def discover(paths: Iterable[str], *, thorough: bool = False) -> ScanResult:
    """Pass over whatever is not imagery. With `thorough`, reads test the checksums of zips."""
    found = ScanResult()
    hrit_files: dict[tuple[str, dt.datetime], list[tuple[str, str, str]]] = defaultdict(list)
    for path in sorted(paths, key=zipped.is_zip):  # so that any faster copy is tried first
        name = path.rpartition(os.sep)[2]
        try:
            if name[0] in "Hh" and (match := names.HRIT.match(name.upper())):
                image = match["stream"], names.named_time(match["time"])
                hrit_files[image].append((match["channel"], match["segment"], path))
            elif name.lower().endswith(".zarr"):
                found.extend(cube.open_cube(path))
            elif file := _by_name(path, name, thorough) or _by_content(path, name, thorough):
                found.files.append(file)
            else:
                found.passed_over.append(path)
        except UnreadableFileError as error:
            found.unreadable.append(str(error))
        except ValueError as error:
            found.unreadable.append(f"{path}: its name holds no real time ({error}). Rename it.")
    for image, files in hrit_files.items():
        found.files += hrit.HritImage.gather(*image, files)
    return found


def _by_name(path: str, name: str, thorough: bool) -> ImageFile | None:
    if match := names.NATIVE.match(name):
        return native.NativeFile(path, names.named_slot(match["time"]), match["platform"], thorough)
    if match := cf.MERGIR_NAME.match(name):
        hour = names.named_time(match["time"] + "00")
        times = hour, hour + cf.MERGIR_INTERVAL
        return cf.CfFile(path, times, interval=cf.MERGIR_INTERVAL, is_mergir=True)
    if match := names.NETCDF.match(name):
        return netcdf.SeviriNetcdfFile(path, names.nearest_scan(match["time"]), match["platform"])
    if match := names.DATA_TAILOR.match(name):
        return cf.CfFile(path, (names.named_time(match["time"]),), interval=names.INTERVAL)
    if time := names.satpy_scan(name):
        return cf.CfFile(path, (time,), interval=names.INTERVAL)
    return None


def _by_content(path: str, name: str, thorough: bool) -> ImageFile | None:
    name = name.lower()
    if name.endswith(".nat") or (zipped.is_zip(name) and zipped.holds_native(path)):
        return native.NativeFile.from_header(path, thorough)
    return cf.inspect_netcdf(path) if _is_other_netcdf(name) else None


def _is_other_netcdf(name: str) -> bool:
    return name.endswith(_NETCDF_SUFFIXES) and not name.startswith(("3b-", "rainmap_"))  # rain


def remedy_for(passed_over: Iterable[str]) -> str:
    """What the user can do about files that were not taken for imagery."""
    file_names = [path.rpartition(os.sep)[2].lower() for path in passed_over]
    if any(map(_is_other_netcdf, file_names)):
        return "If a variable holds that, give it the standard_name toa_brightness_temperature."
    if any(name.endswith(".zarr") for name in file_names):
        return "Open other Zarr stores with xarray, and pass them to rainmap.api."
    return "Unpack any tar, gzip or other zip file first."


Imagery = Paths | xr.Dataset | xr.DataArray

logger = logging.getLogger(__name__)

LONGEST_INTERVAL = HOUR  # a shower can come and go between images that are further apart
_ALL_TIME = Period()
_MIDNIGHT = dt.datetime(2000, 1, 1)
_RAPID_SCAN = dt.timedelta(minutes=5)
_POSITION_SAMPLES = 32  # about one a day


@contextmanager
def _collector_paused() -> Iterator[None]:
    """An index is millions of objects and no garbage: searching it would double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def open_imagery(imagery: Imagery, period: Period = _ALL_TIME) -> Archive:
    """Index the images, opening as few files as it can.

    Images up to a day outside `period` are kept, since its first and last windows need some.
    """
    given, found = _find(imagery)
    return _index(given, found, period, lambda: _spacing(found.files, given))


@_collector_paused()
def open_images(imagery: Imagery, period: Period, cube: Path) -> Archive:
    """As `open_imagery`, but for what may be a few images out of many, so no interval is guessed.

    Images whose files state none keep their own times. They are bound for `cube`, which is
    left out of them. The files may be deleted afterwards, so every checksum is tested.
    """
    return _index(*_find(imagery, cube), period, lambda: MINUTE)


def _find(imagery: Imagery, cube: Path | None = None) -> tuple[str, ScanResult]:
    if isinstance(imagery, xr.Dataset | xr.DataArray):
        return "the dataset", scan_dataset(imagery)
    paths = as_paths(imagery)
    files = find_files(paths)
    if cube:
        files = [f for f in files if not (f.endswith(cube.name) and cube.samefile(f))]
    return listed(paths, 3), discover(files, thorough=cube is not None)


def _index(
    given: str, found: ScanResult, period: Period, spacing: Callable[[], pd.Timedelta]
) -> Archive:
    files = _within(found.files, period, given)
    descriptions, failures = _describe_series(files)
    if not descriptions:
        raise RainmapError(_why_nothing(given, found.unreadable + failures, found.passed_over))
    description = _combine(_one_position(descriptions))
    interval = pd.Timedelta(description.interval or spacing())
    copies = _by_slot(files, interval.to_pytimedelta(), exact=description.interval is not None)
    crop = zlib.crc32("".join(sorted(set(found.crops))).encode())
    return Archive(description, interval, copies, found.unreadable, crop, found.passed_over)


def _within(files: list[ImageFile], period: Period, given: str) -> list[ImageFile]:
    if period == _ALL_TIME:
        return files
    start, end = period.start.to_pydatetime(), period.end.to_pydatetime()
    if files and not any(start - HOUR < time < end for file in files for time in file.times):
        times = [time for file in files for time in file.times]
        raise RainmapError(
            f"No image falls in the period {period}: those in {given} run from "
            f"{format_time(min(times))} to {format_time(max(times))}. Change --start and --end."
        )
    start, end = start - dt.timedelta(days=1), end + dt.timedelta(days=1)
    return [file for file in files if any(start <= time < end for time in file.times)]


def _describe_series(files: list[ImageFile]) -> tuple[dict[SensorInfo, str], list[str]]:
    """Describe the latest readable file of each series. Gives a path for each description."""
    series: dict[Hashable, list[ImageFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.times[-1]):
        series[file.series].append(file)
    descriptions: dict[SensorInfo, str] = {}
    failures = []
    for members in series.values():
        skip = 0
        for file in reversed(members):
            if (skip := skip - 1) >= 0:
                continue
            try:
                description = file.describe()
            except UnreadableFileError as error:
                failures.append(str(error))
                continue
            descriptions.pop(description, None)  # so that the latest comes last
            descriptions[description] = file.path
            if not description.satellite_longitude:
                break
            skip = len(members) // _POSITION_SAMPLES  # it may have stood in at 0° for a while
    return descriptions, failures


def _why_nothing(given: str, problems: list[str], passed_over: list[str]) -> str:
    if not problems:
        return (
            f"No imagery was found in {given}. rainmap reads SEVIRI native, HRIT and NetCDF files, "
            "MERGIR, CF NetCDF of brightness temperature, and its own cubes. "
            + remedy_for(passed_over)
        )
    others = f" ({counted(len(problems) - 1, 'other file')} cannot be read either.)"
    return problems[0] + (others if len(problems) > 1 else "")


def _one_position(descriptions: dict[SensorInfo, str]) -> list[SensorInfo]:
    """Keep to one satellite position: the same pixel is other ground from another."""
    kinds = {(one.sensor, round(one.pixel_km, 1)): path for one, path in descriptions.items()}
    positions = {one.satellite_longitude for one in descriptions}
    if len(kinds) > 1 or (None in positions and len(positions) > 1):
        examples = (f"{sensor} at {km:g} km ({path})" for (sensor, km), path in kinds.items())
        raise RainmapError(f"The imagery mixes sensors: {listed(examples)}. Give one at a time.")
    if len(positions) == 1:
        return list(descriptions)
    others = listed(f"{longitude:g}°E" for longitude in sorted(filter(None, positions)))
    if 0 not in positions:
        raise RainmapError(f"The imagery mixes satellites at {others}. Give one at a time.")
    logger.warning("Using the satellite at 0°, and passing over images taken from %s.", others)
    return [one for one in descriptions if one.satellite_longitude == 0]


def _combine(descriptions: list[SensorInfo]) -> SensorInfo:
    """The latest grid, with every channel that any series has."""
    return replace(
        descriptions[-1],
        channels=tuple(sorted({channel for one in descriptions for channel in one.channels})),
        interval=min((one.interval for one in descriptions if one.interval), default=None),
        simulated=any(one.simulated for one in descriptions),
    )


def _spacing(files: list[ImageFile], given: str) -> pd.Timedelta:
    """The shortest step between images, allowing for scans that start a minute or two late."""
    minutes = np.diff(np.unique(np.array([t for file in files for t in file.times], "M8[m]")))
    steps = np.round(minutes.astype(int) / 5) * 5
    if not steps.any():
        raise RainmapError(f"{given} holds one image. A map needs every image of its window.")
    interval = steps[steps > 0].min() * MINUTE
    if interval > LONGEST_INTERVAL or DAY % interval:
        raise RainmapError(
            f"The images in {given} are at least {format_duration(interval)} apart. "
            "rainmap needs one at least every hour, at a step that divides a day."
        )
    return interval


def _by_slot(
    files: list[ImageFile], interval: dt.timedelta, *, exact: bool
) -> dict[dt.datetime, list[Copy]]:
    """Key each image on the start of the interval that it falls in.

    With a known interval, images well into one are rapid scans between the regular slots.
    """
    copies: dict[dt.datetime, list[Copy]] = {}
    # A clock may be a minute early. The end of a SEVIRI scan, two minutes early, is not that.
    early = dt.timedelta(minutes=1 if interval > _RAPID_SCAN else 0)
    origin = _MIDNIGHT - early
    for file in files:
        for time in file.times:
            late = (time - origin) % interval - early
            if not (exact and late and not late % _RAPID_SCAN):
                copies.setdefault(time - late, []).append((file, time))
    return copies
