"""Reading a gauge network from files or a frame."""

import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError
from rainmap.core.files import Paths, as_paths, find_files
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed
from rainmap.core.windows import DEFAULT_WINDOW, format_duration
from rainmap.rain.gauges import stations as station_lists
from rainmap.rain.gauges.dataset import SOURCE, read_dataset
from rainmap.rain.gauges.form import FormLike, GaugeForm, form_option
from rainmap.rain.gauges.intervals import Cleaner
from rainmap.rain.gauges.layout import Convention, Sheet, read_sheet
from rainmap.rain.gauges.record import (
    DAY_S,
    HOUR_S,
    Gauges,
    Readings,
    station_key,
    unbroken_runs,
    whole_windows,
)
from rainmap.rain.tables.dates import TIME_WORDS
from rainmap.rain.tables.reader import (
    TABLE_SUFFIXES,
    TableLike,
    check_size,
    read_tables,
    table_from_frame,
)
from rainmap.rain.tables.table import Table, key

logger = logging.getLogger(__name__)

GaugesLike: TypeAlias = Paths | pd.DataFrame | xr.Dataset

MOST_BYTES = 5 * 10**8  # a year of one station, the most that the API gives, is 30 MB

GAUGE_SUFFIXES = (*TABLE_SUFFIXES, ".json")
_NOT_DATA = re.compile(r"~\$|readme|licen[cs]e", re.IGNORECASE)  # ~$ is Excel's lock file


def read_reply(path: Path) -> list[Table]:
    """The reply's rows as a table, or no table for a period without data."""
    try:
        check_size(path, path.stat().st_size, MOST_BYTES)
        results = json.loads(path.read_bytes())["results"]
        if any("error" in result for result in results):
            raise ValueError("it reports an error")
        frames = [
            pd.DataFrame(series["values"], columns=series["columns"]).assign(
                **series.get("tags", {})
            )
            for result in results
            for series in result.get("series", ())
        ]
        if not any(map(len, frames)):
            return []
        rows = pd.concat(frames, ignore_index=True)
        rows = rows.assign(value=rows["value"].where(rows["quality"].notna()))  # sensor failure
    except KeyError as error:
        raise UnreadableFileError(
            path, f"is not a TAHMO API reply: it has no {error}. Download it again."
        ) from error
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableFileError(
            path, f"is not a whole TAHMO API reply ({error}). Download it again."
        ) from error
    return [Table(str(path), table_from_frame(rows).cells, path.stem)]


def read_gauges(
    gauges: GaugesLike,
    stations: TableLike | None = None,
    form: FormLike = None,
    *,
    window: pd.Timedelta | None = DEFAULT_WINDOW,
) -> Gauges:
    """Read rain gauges from files, folders, globs, a frame or a Dataset. See docs/gauges.md.

    Args:
        stations: `station,lat,lon`. It outranks coordinates in the gauge files.
        form: a `GaugeForm`, or a mapping of its fields.
        window: a record with no complete window of this length, nor a whole day, is refused.

    A damaged file among several is noted in `unreadable`. An ambiguous one stops the reading.
    """
    form = GaugeForm.of(form)
    found = _Found(form)
    unreadable = Unreadable()
    if isinstance(gauges, xr.Dataset | xr.DataArray):
        source = SOURCE
        found.sheets.append(read_dataset(gauges))
        unreadable.update(np.atleast_1d(gauges.attrs.get("unreadable", [])).tolist())
    elif isinstance(gauges, pd.DataFrame):
        source = "the DataFrame"
        found.add(gauges)
    else:
        paths = as_paths(gauges)
        source = listed(paths, 3)
        for file in _gauge_files(paths, stations):
            found.add(file)
    if not any(sheet.batches for sheet in found.sheets):
        if found.problems:
            raise found.problems[0]
        raise RainmapError(
            f"{source}: found no rain readings. Give CSV or XLSX files of station,time,rain_mm, "
            "or TAHMO API replies."
        )

    names, batches = _number_stations(found.sheets)
    readings = Cleaner(names, form, source).clean(batches)
    _check_labelled(readings, window, source)
    unreadable.update(map(str, found.problems))
    record = Gauges(
        _locate(names, found, stations, source),
        readings,
        simulated=any(sheet.simulated for sheet in found.sheets),
        unreadable=sorted(unreadable),
    )
    if record.unplaced:
        logger.warning(
            "No coordinates for %s: %s",
            counted(len(record.unplaced), "station"),
            listed(record.unplaced, 20),
        )
    return record


@dataclass
class _Found:
    form: GaugeForm
    sheets: list[Sheet] = field(default_factory=list)
    station_lists: list[Table] = field(default_factory=list)
    problems: list[UnreadableFileError] = field(default_factory=list)

    def add(self, source: Path | pd.DataFrame) -> None:
        try:
            if isinstance(source, Path) and source.suffix.lower() == ".json":
                tables, tahmo = read_reply(source), True
            else:
                header_words = {*TIME_WORDS, "start", *key(self.form.time_column or "").split("_")}
                tables, tahmo = read_tables(source, header_words), False
        except UnreadableFileError as problem:
            self.problems.append(problem)
            return
        for table in filter(len, tables):
            try:
                self._add_table(table, tahmo)
            except UnreadableFileError as problem:
                self.problems.append(problem)

    def _add_table(self, table: Table, tahmo: bool) -> None:
        if sheet := read_sheet(table, self.form, tahmo=tahmo):
            self.sheets.append(sheet)
        elif all(station_lists.coordinate_columns(turned := station_lists.upright(table))):
            self.station_lists.append(turned)
        else:
            raise table.error(
                f"has no time among its columns: {listed(table.columns, 8)}. "
                f"Head it `time`, or name it with {form_option('time_column')}."
            )


def _gauge_files(paths: list[Path], stations: TableLike | None) -> list[Path]:
    """Every file that was named, and those in folders and globs that may hold readings."""
    named = {path.resolve() for path in paths}
    listing = [] if stations is None or isinstance(stations, pd.DataFrame) else as_paths(stations)
    passed_over = {path.resolve() for path in listing}
    return [
        file
        for file in map(Path, find_files(paths))
        if file.resolve() in named
        or (
            file.suffix.lower() in (*GAUGE_SUFFIXES, ".xls", ".ods")  # the last two get a message
            and not _NOT_DATA.match(file.name)
            and file.resolve() not in passed_over
        )
    ]


def _number_stations(sheets: Sequence[Sheet]) -> tuple[list[str], dict[Convention, list[Readings]]]:
    """Number stations across files, in order of name, so the order of rows changes nothing."""
    uses: Counter[str] = Counter()
    for sheet in sheets:
        stations = np.concatenate([np.arange(0), *(rows.station for _, rows in sheet.batches)])
        for name, count in zip(
            sheet.names, np.bincount(stations, minlength=len(sheet.names)), strict=True
        ):
            uses[name] += count
    # The commonest spelling comes last, and stays.
    spellings = {station_key(name): name for name in sorted(uses, key=lambda n: (uses[n], n))}
    numbers = {name: number for number, name in enumerate(sorted(spellings))}
    batches = defaultdict(list)
    for sheet in sheets:
        renumber = np.array([numbers[station_key(name)] for name in sheet.names], np.int32)
        for convention, rows in sheet.batches:
            batches[convention].append(replace(rows, station=renumber[rows.station]))
    return [spellings[name] for name in numbers], batches


def _locate(names: list[str], found: _Found, stations: TableLike | None, source: str) -> Places:
    beside = [sheet.places for sheet in found.sheets] + [
        station_lists.places_in(table, station_lists.place_names(table, names))
        for table in found.station_lists
    ]
    lists = [station_lists.one_place_each(beside, source)]
    if stations is not None:
        lists.append(station_lists.read_places(stations, names))
    known = {
        station_key(name): (lon, lat)
        for places in lists
        for name, lon, lat in zip(places.names, places.lon, places.lat, strict=True)
    }
    lon, lat = np.array([known.get(station_key(name), (np.nan, np.nan)) for name in names]).T
    return Places(np.array(names, object), lon, lat)


def _check_labelled(readings: Readings, window: pd.Timedelta | None, source: str) -> None:
    seen = readings[~np.isnan(readings.mm)]
    if window is None and len(seen):
        return
    window = window or DEFAULT_WINDOW
    if seen.is_daily.any() or len(whole_windows(seen, int(window.total_seconds()))):
        return
    runs = unbroken_runs(seen[seen.start % HOUR_S == 0])
    if (runs.end - runs.start >= DAY_S).any():
        return
    if not len(seen):
        cause = "every reading is missing, flagged or alone. Check the column and its flags"
    else:
        step = format_duration(pd.Timedelta(seconds=np.median(seen.end - seen.start)))
        cause = (
            f"readings of {step}, such as the one that ends at "
            f"{np.datetime64(int(seen.end[0]), 's')}Z, never fill one. Windows are counted from "
            "00:00 UTC: check the zone and the stamps, and that dry intervals have rows too"
        )
    raise RainmapError(f"{source} has no complete {format_duration(window)} window: {cause}.")
