"""From what the user gave as IMAGERY to an archive of one sensor at one position."""

import datetime as dt
import gc
import logging
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lazy_loader
import numpy as np
import pandas as pd
import xarray as xr
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError
from rainmap.core.files import Paths, as_paths, find_files
from rainmap.core.grid import locate
from rainmap.core.netcdf import SUFFIXES
from rainmap.core.text import format_time, joined, listed, option
from rainmap.core.windows import HOUR, MINUTE, Period
from rainmap.imagery import cf
from rainmap.imagery.archive import Archive
from rainmap.imagery.datasets import scan_dataset, scan_zarr
from rainmap.imagery.seviri import names
from rainmap.imagery.slots import STEADY_IMAGES, by_slot, usual_interval
from rainmap.imagery.source import ImageFile, ScanResult, SensorInfo

if TYPE_CHECKING:
    from rainmap.imagery.cube import store as cube
    from rainmap.imagery.seviri import hrit, native, netcdf
else:  # satpy and zarr take a second to import, which other imagery should not pay for
    cube, hrit, native, netcdf = (
        lazy_loader.load(f"rainmap.imagery.{name}", suppress_warning=True)
        for name in ("cube.store", "seviri.hrit", "seviri.native", "seviri.netcdf")
    )

Imagery = Paths | xr.Dataset | xr.DataArray

logger = logging.getLogger(__name__)

_ALL_TIME = Period()
_POSITION_SAMPLES = 32  # about one a day
_URL = re.compile(r"[a-z][a-z0-9+.-]+(://|::)", re.IGNORECASE)


def discover(paths: Iterable[str], *, thorough: bool = False) -> ScanResult:
    """Pass over whatever is not imagery. With `thorough`, reads test the checksums of zips."""
    found = ScanResult()
    hrit_files: dict[tuple[str, dt.datetime], list[tuple[str, str, str]]] = defaultdict(list)
    for path in sorted(paths, key=names.is_zip):  # so that any faster copy is tried first
        name = path.rpartition(os.sep)[2]
        try:
            if name[0] in "Hh" and (match := names.HRIT.match(name.upper())):
                image = match["stream"], names.named_time(match["time"])
                hrit_files[image].append((match["channel"], match["segment"], path))
            elif name.lower().endswith(".zarr"):
                found.extend(_scan_store(path))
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


def _scan_store(path: str) -> ScanResult:
    found = cube.open_cube(path)
    is_group = any(Path(path, name).exists() for name in ("zarr.json", ".zgroup"))
    return scan_zarr(path) if found.passed_over and is_group else found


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
    if name.endswith(".nat") or (names.is_zip(name) and names.holds_native(path)):
        return native.NativeFile.from_header(path, thorough)
    return cf.inspect_netcdf(path) if _is_other_netcdf(name) else None


def _is_other_netcdf(name: str) -> bool:
    return name.endswith(SUFFIXES) and not name.startswith(("3b-", "rainmap_"))  # rain


def remedy_for(passed_over: Iterable[str]) -> str:
    """What the user can do about files that were not taken for imagery."""
    file_names = [path.rpartition(os.sep)[2].lower() for path in passed_over]
    if any(_is_other_netcdf(name) or name.endswith(".zarr") for name in file_names):
        return "If a variable holds that, give it the standard_name toa_brightness_temperature."
    return "Unpack any tar, gzip or other zip file first."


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
    return _index(*_find(imagery), period, guess_interval=True)


@_collector_paused()
def open_images(imagery: Imagery, period: Period, cube: Path) -> Archive:
    """As `open_imagery`, but for what may be a few images out of many, so no interval is guessed.

    Images whose files state none keep their own times. They are bound for `cube`, which is
    left out of them. The files may be deleted afterwards, so every checksum is tested.
    """
    return _index(*_find(imagery, cube), period, guess_interval=False)


def _find(imagery: Imagery, cube: Path | None = None) -> tuple[str, ScanResult]:
    if isinstance(imagery, xr.Dataset | xr.DataArray):
        return "the dataset", scan_dataset(imagery)
    given: list[Any] = [imagery] if isinstance(imagery, str | os.PathLike) else list(imagery)
    urls = [one for one in given if isinstance(one, str) and _URL.match(one)]
    paths = as_paths(one for one in given if one not in urls)
    files = find_files(paths)
    if cube:
        files = [f for f in files if not (f.endswith(cube.name) and cube.samefile(f))]
    found = discover(files, thorough=cube is not None)
    for url in urls:
        found.extend(scan_zarr(url))
    return listed([*paths, *urls], 3), found


def _index(given: str, found: ScanResult, period: Period, *, guess_interval: bool) -> Archive:
    files = cf.with_true_times(_within(found.files, period, given))
    descriptions, failures = _describe_series(files)
    if not descriptions:
        raise RainmapError(_why_nothing(given, found.unreadable + failures, found.passed_over))
    description = _combine(_one_position(descriptions))
    if description.interval:
        interval = pd.Timedelta(description.interval)
    elif guess_interval:
        interval = usual_interval(_times_to_judge_by(files, found.files, period), given)
    else:
        interval = MINUTE
    copies = by_slot(files, interval.to_pytimedelta(), exact=description.interval is not None)
    crop = zlib.crc32("".join(sorted(set(found.crops))).encode())
    return Archive(copies, description, interval, found.unreadable, crop, found.passed_over)


def _times_to_judge_by(near: list[ImageFile], every: list[ImageFile], period: Period) -> np.ndarray:
    """The period's own, if there are enough, so that a stretch at another interval is mapped."""
    times = np.unique(np.array([time for file in near for time in file.times], "M8[m]"))
    if len(inside := times[period.holds(pd.DatetimeIndex(times))]) >= STEADY_IMAGES:
        return inside
    if len(times) > 1:
        return times
    return np.unique(np.array([time for file in every for time in file.times], "M8[m]"))


def _within(files: list[ImageFile], period: Period, given: str) -> list[ImageFile]:
    if period == _ALL_TIME:
        return files
    start, end = period.start.to_pydatetime(), period.end.to_pydatetime()
    if files and not any(start - HOUR < time < end for file in files for time in file.times):
        times = [time for file in files for time in file.times]
        raise RainmapError(
            f"No image falls in the period {period}: those in {given} run from "
            f"{format_time(min(times))} to {format_time(max(times))}. "
            f"Change {option('start')} and {option('end')}."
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
            "MERGIR, CF NetCDF or Zarr of brightness temperature, and its own cubes. "
            + remedy_for(passed_over)
        )
    return Unreadable(problems).summary()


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


def why_no_pixels(
    source: Archive, slots: Sequence[dt.datetime], channels: Sequence[str], box: GeoBox
) -> str | None:
    """Why images that exist gave no pixels over the box, with the remedy, if their headers tell.

    It is one or two whole sentences. The same cause always has the same words.
    """
    described = {slot: about for slot in slots if (about := source.describe(slot))}
    lined_up = {slot: locate(box, about.grid) is not None for slot, about in described.items()}
    for before, after in pairwise(sorted(lined_up)):
        if lined_up[before] != lined_up[after]:
            return (
                f"{grid_change(source.description, after)} A window is mapped on one grid, so one "
                "that spans the change cannot be. Map the windows before and after it."
            )
    for slot, about in described.items():
        files = [file for file, _ in source.copies[slot]]
        if lacking := [name for name in channels if not source.holds(slot, name)] or [
            name for name in channels if len(files) == 1 and name not in about.channels
        ]:
            return f"Some images have no {joined(lacking)}. Add the files of that channel."
        if absent := set.intersection(*(_absent_segments(f, channels, box) for f in files)):
            segments = joined(f"segment {number}" for number in sorted(absent))
            marks = joined(f"-{number:06}___-" for number in sorted(absent))
            return (
                f"The region or its margin lies in HRIT {segments}, which some images lack. "
                f"Add the files with {marks} in their names."
            )
    for slot in set(slots).difference(described):
        for file, _ in source.copies.get(slot, ()):
            with suppress(UnreadableFileError):
                return (
                    f"Some images were taken from {file.describe().satellite_longitude:g}°E, and "
                    "satellite positions are never mixed. Give those apart from the others."
                )
    return None


def grid_change(imagery: SensorInfo, first_after: dt.datetime) -> str:
    is_known = imagery.sensor == names.SENSOR and f"{first_after:%Y-%m}" == "2017-12"
    how = ", when EUMETSAT moved it by half a pixel" if is_known else ""
    return f"The imagery's grid changes at {format_time(first_after)}{how}."


def _absent_segments(file: ImageFile, channels: Sequence[str], box: GeoBox) -> set[int]:
    with suppress(UnreadableFileError):
        if hasattr(file, "absent_segments"):  # not `isinstance`, which would import satpy
            return file.absent_segments(channels, box)
    return set()
