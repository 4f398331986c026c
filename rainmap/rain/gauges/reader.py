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
from rainmap.rain.gauges.dataset import DATES_ONLY, SOURCE, read_dataset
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
from rainmap.rain.gauges.timing import Days, HourNotGivenError
from rainmap.rain.gauges.values import (
    NoRainError,
    OtherVariableError,
    is_seldom_dry,
    other_variable,
)
from rainmap.rain.tables.reader import (
    TABLE_SUFFIXES,
    TableLike,
    check_size,
    is_notes,
    read_tables,
    table_from_frame,
)
from rainmap.rain.tables.table import Table, key
from rainmap.rain.tables.vocabulary import TIME_WORDS, month_number, names_rain

logger = logging.getLogger(__name__)

GaugesLike: TypeAlias = Paths | pd.DataFrame | xr.Dataset

MOST_BYTES = 5 * 10**8  # a year of one station, the most that the API gives, is 30 MB

GAUGE_SUFFIXES = (*TABLE_SUFFIXES, ".json")
_NOT_DATA = re.compile(r"~\$|readme|licen[cs]e", re.IGNORECASE)  # ~$ is Excel's lock file


class OnlyPositionsError(RainmapError):
    """The files list stations, and hold no readings."""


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
    record, _ = read_record(gauges, stations, GaugeForm.of(form), window, "asked")
    if record.unplaced:
        logger.warning(
            "No coordinates for %s: %s",
            counted(len(record.unplaced), "station"),
            listed(record.unplaced, 20),
        )
    return record


def read_by_date(gauges: GaugesLike, stations: TableLike | None, form: FormLike) -> Gauges | None:
    """Daily totals as days from 00:00 on their dates. None if any reading has a true time."""
    record, sheets = read_record(gauges, stations, GaugeForm.of(form), None, "dated")
    return record if all(sheet.keeps_dates for sheet in sheets) else None


def read_record(
    gauges: GaugesLike,
    stations: TableLike | None,
    form: GaugeForm,
    window: pd.Timedelta | None,
    days: Days,
) -> tuple[Gauges, list[Sheet]]:
    """Give what `read_gauges` does, and the sheets that it was made from."""
    found = _Found(form, days)
    unreadable = Unreadable()
    if isinstance(gauges, xr.Dataset | xr.DataArray):
        source = SOURCE
        if (keeps_dates := DATES_ONLY in gauges.attrs) and days == "asked":
            raise HourNotGivenError(
                f"{source} has dates but no hours. Check the gauges again with "
                f"{form_option('reading_hour')} and {form_option('dated')}."
            )
        found.sheets.append(replace(read_dataset(gauges), keeps_dates=keeps_dates))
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
        if reasons := [*found.problems, *found.passed_over]:
            raise reasons[0]
        held = "positions but no" if found.station_lists else "no"
        raise (OnlyPositionsError if found.station_lists else RainmapError)(
            f"{source}: found {held} rain readings. Give tables such as station,time,rain_mm, "
            "or TAHMO API replies."
        )
    if found.passed_over:
        logger.info("Passed over, as holding no rain: %s", listed(found.without_rain))

    found.sheets = _as_listed(found, stations)
    names, batches = _number_stations(found.sheets)
    readings = Cleaner(names, form, source, found.sheets).clean(batches)
    _check_labelled(readings, window, source)
    unreadable.update(map(str, found.problems))
    record = Gauges(
        _locate(names, found, stations, source),
        readings,
        simulated=any(sheet.simulated for sheet in found.sheets),
        unreadable=sorted(unreadable),
    )
    return record, found.sheets


@dataclass
class _Found:
    form: GaugeForm
    days: Days
    sheets: list[Sheet] = field(default_factory=list)
    station_lists: list[Table] = field(default_factory=list)
    problems: list[UnreadableFileError] = field(default_factory=list)
    passed_over: list[NoRainError] = field(default_factory=list)
    without_rain: list[str] = field(default_factory=list)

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
        # A logger's workbook has each record twice, once as the sensors' raw counts.
        titles = {key(table.sheet) for table in tables}
        twice = {title.replace("processed", "raw") for title in titles if "processed" in title}
        before, lacking = len(self.sheets), []
        has_sheet_of_rain = any(names_rain(table.sheet) for table in tables)
        for table in tables:
            try:
                if has_sheet_of_rain and _is_unknown_variable(table):
                    raise OtherVariableError(f"{table.source} does not hold rain.")
                if len(table) and key(table.sheet) not in twice:
                    self._add_table(table, tahmo)
            except UnreadableFileError as problem:
                self.problems.append(problem)
            except NoRainError as problem:
                lacking.append(problem)
                self.without_rain.append(table.source)
        unexplained = [error for error in lacking if not isinstance(error, OtherVariableError)]
        if unexplained and len(self.sheets) == before:
            raise unexplained[0]
        self.passed_over += lacking

    def _add_table(self, table: Table, tahmo: bool) -> None:
        try:
            sheet = read_sheet(table, self.form, tahmo=tahmo, days=self.days)
        except (UnreadableFileError, NoRainError) as problem:
            if is_notes(table.sheet) or (
                other_variable(table) and not any(map(names_rain, table.columns))
            ):
                raise OtherVariableError(str(problem)) from problem
            raise
        if sheet:
            self.sheets.append(sheet)
        elif all(station_lists.coordinate_columns(turned := station_lists.upright(table))):
            self.station_lists.append(turned)
        elif sum(bool(month_number(column)) for column in table.columns) > 1:
            raise NoRainError(f"{table.source} has months but no days. Give daily totals.")
        elif is_notes(table.sheet):
            raise NoRainError(f"{table.source} holds notes, and no readings.")
        else:
            raise table.error(
                f"has no time among its columns: {listed(table.columns, 8)}. "
                f"Head it `time`, or name it with {form_option('time_column')}."
            )


def _is_unknown_variable(table: Table) -> bool:
    """Whether a sheet neither speaks of rain nor looks like it, and is no list of stations."""
    if any(map(names_rain, (table.sheet, *table.preamble, *table.columns))):
        return False
    is_placed = all(station_lists.coordinate_columns(station_lists.upright(table)))
    return not is_placed and len(table) >= 12 and is_seldom_dry(table)


def _as_listed(found: _Found, stations: TableLike | None) -> list[Sheet]:
    """Call a station that has several names, such as a code and its file's, as its list does."""
    if not any(sheet.aliases for sheet in found.sheets):
        return found.sheets
    lists = [] if stations is None else [station_lists.read_place_table(stations)]
    known = {
        station_key(text)
        for table in (*lists, *found.station_lists)
        for column in table.columns
        for text in table.distinct(column)[1]
    }

    def renamed(sheet: Sheet) -> Sheet:
        name = next((n for n in (*sheet.names, *sheet.aliases) if station_key(n) in known), None)
        if name is None or not sheet.aliases:
            return sheet
        places = replace(sheet.places, names=np.full(len(sheet.places), name, object))
        return replace(sheet, names=[name], places=places)

    return list(map(renamed, found.sheets))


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
            file.suffix.lower() in GAUGE_SUFFIXES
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
    lists = [] if stations is None else [station_lists.read_places(stations, names)]
    given = {station_key(name) for places in lists for name in places.names}
    beside = [p[np.array([station_key(n) not in given for n in p.names], bool)] for p in beside]
    lists.append(station_lists.one_place_each(beside, source))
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
    if window is None:
        raise RainmapError(
            f"{source} has no value of rain: every reading is missing, flagged or alone. "
            "Check the column and its flags."
        )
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
