"""Finding half-hourly IMERG among files, and telling its runs and versions apart."""

import datetime as dt
import os
import re
from collections import defaultdict

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.files import Paths, as_paths, find_files
from rainmap.core.text import listed
from rainmap.rain import cf_rain
from rainmap.rain.gridded import (
    FileFormat,
    GriddedRain,
    NothingReadableError,
    Reading,
    noting_damage,
)
from rainmap.rain.imerg_formats import HALF_HOUR, UNITS, GisTiff, Granule, main_field

_NAME = re.compile(
    r"3B-(?P<interval>HHR|DAY|MO)(?:-(?P<run>[EL]))?(?:-GIS)?\.MS\.MRG\.3IMERG\."
    r"(?P<day>\d{8})-S(?P<time>\d{6})-E\d{6}(?:\.\d+)?\.V(?P<version>\d\d)(?P<letter>[A-Z]?)"
    r"(?P<rest>.*)",
    re.IGNORECASE,
)
_QUERY = re.compile(r"(?:(?<=\.nc4)|(?<=\.nc))(\?|@|%3F).*")  # wget keeps a subset's in its name
_RUNS = {"": "final", "L": "late", "E": "early"}
_GRANULE_SUFFIXES = (*cf_rain.SUFFIXES, ".hdf5", ".h5", ".he5", ".rt-h5", ".rt-nc")
_TIFF_SUFFIXES = (".tif", ".tiff")
_TIFFS = {"total.accum": GisTiff(False), "30min": GisTiff(False), "total.rate": GisTiff(True)}
_SIDE_LAYER = re.compile("liquid|ice|num(precip|valid)")
_GRANULE = Granule()
_NOT_HALF_HOURLY = "its times are not IMERG's half hours. Give files that were not resampled"

_Found = tuple[re.Match[str], list[Reading]]


def open_imerg(paths: Paths) -> list[GriddedRain]:
    """Give a source for each run and version among files, folders and globs.

    They are named like `imerg-final-v07`; Final comes before Late and Early, and new versions
    before old. Files with NASA's names are not opened until they are read. Each source's
    `unreadable` includes the files that were refused outright.

    Raises:
        RainmapError: If no file can be used.
    """
    unreadable: list[str] = []
    groups: dict[tuple[str, str], dict[str, list[Reading]]] = defaultdict(dict)
    for path in find_files(paths):
        with noting_damage(path, unreadable):
            if found := _identify(path):
                name, readings = found
                letters = groups[_RUNS[(name["run"] or "").upper()], name["version"]]
                letters.setdefault(name["letter"].upper(), []).extend(readings)

    sources = []
    runs = list(_RUNS.values())
    for run, version in sorted(groups, key=lambda key: (runs.index(key[0]), -int(key[1]))):
        letters = groups[run, version]
        readings = [one for letter in sorted(letters, reverse=True) for one in letters[letter]]
        try:
            sources.append(GriddedRain(f"imerg-{run}-v{version}", readings))
        except NothingReadableError as error:
            unreadable += error.unreadable
    if not sources:
        raise NothingReadableError("IMERG", unreadable) if unreadable else _none_found(paths)
    for source in sources:
        source.unreadable += unreadable
    return sources


def _identify(path: str) -> _Found | None:
    """None for a file that is plainly something else, such as a note or a checksum."""
    file_name = _QUERY.sub("", os.path.basename(path))  # noqa: PTH119
    is_tiff = file_name.lower().endswith(_TIFF_SUFFIXES)
    name = _NAME.search(file_name)
    if not is_tiff and not file_name.lower().endswith(_GRANULE_SUFFIXES):
        return None
    if name is None:
        return None if is_tiff else _identify_by_header(path)
    _check_half_hourly(name)
    file_format = _tiff_format(name["rest"]) if is_tiff else _GRANULE
    return (name, [Reading(_start(name), HALF_HOUR, path, file_format)]) if file_format else None


def _identify_by_header(path: str) -> _Found | None:
    """For a file that was renamed, or joined from several."""
    with cf_rain.opened(path) as dataset:
        headers = (value for key, value in dataset.attrs.items() if key.endswith("FileHeader"))
        name = _NAME.search(str(next(headers, "")))
        if name is None and not any("precipitation" in str(field) for field in dataset):
            return None
        if name is None:
            raise ValueError(
                "neither its name nor a FileHeader attribute gives a half-hourly IMERG run and "
                "version. Keep one of them as NASA wrote it"
            )
        _check_half_hourly(name)
        field = main_field(dataset)
        axis = cf_rain.time_axis(dataset, field)
        if axis is None and dataset[field].squeeze().ndim > 2:
            raise ValueError("it holds several times, but no time axis. Give the original files")
        if axis is None or axis.size == 1:
            start = _start(name) if axis is None else cf_rain.stamps(axis).to_numpy()[0]
            if start != _start(name) and "time:" in dataset[field].attrs.get("cell_methods", ""):
                raise ValueError(_NOT_HALF_HOURLY)
            return name, [Reading(start, HALF_HOUR, path, _GRANULE)]
        starts = cf_rain.stamps(axis)
    if np.diff(starts.sort_values()).min() != HALF_HOUR or (starts.minute % 30).any():
        raise ValueError(_NOT_HALF_HOURLY)
    joined = cf_rain.CfRain(field, HALF_HOUR, UNITS)
    return name, [
        Reading(start, HALF_HOUR, path, joined, position)
        for position, start in enumerate(starts.to_numpy())
    ]


def _check_half_hourly(name: re.Match[str]) -> None:
    if interval := {"DAY": "daily", "MO": "monthly"}.get(name["interval"].upper()):
        raise ValueError(f"it is {interval} IMERG. Download the half-hourly product, 3B-HHR")


def _start(name: re.Match[str]) -> np.datetime64:
    return np.datetime64(dt.datetime.fromisoformat(f"{name['day']}T{name['time']}"), "ns")


def _tiff_format(rest_of_name: str) -> FileFormat | None:
    layer = rest_of_name.lower().rpartition(".")[0].strip(".")
    if _SIDE_LAYER.search(layer):
        return None
    if layer not in _TIFFS:
        raise ValueError(
            "its name does not mark it as a half hour's depth or rate. Give the GeoTIFFs that "
            "end in .30min.tif, .total.accum.tif or .total.rate.tif"
        )
    return _TIFFS[layer]


def _none_found(paths: Paths) -> RainmapError:
    return RainmapError(
        f"{listed(as_paths(paths))}: no IMERG file found. Give half-hourly files, "
        "whose names begin with 3B-HHR, as HDF5, NetCDF or GeoTIFF."
    )
