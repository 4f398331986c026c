"""Maps added up over time: on their grid, or at places."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pandas as pd
import xarray as xr

from rainmap.core.errors import UsageError, check_choice
from rainmap.core.files import PathLike, output_path, refuse_to_replace
from rainmap.core.text import listed
from rainmap.core.windows import DayStart, Period, TimeLike, Unit
from rainmap.maps.aggregate import Days, totals_dataset
from rainmap.maps.dataset import Maps, MapsLike
from rainmap.products.extract import Extraction, Step
from rainmap.products.locations import read_locations
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import write_csv


def aggregate(
    maps: MapsLike,
    period: Unit,
    *,
    day_start: DayStart | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
) -> xr.Dataset:
    """Add maps up to days, dekads or months, reading pixels only when they are used.

    Args:
        maps: A Dataset of maps, such as this function's own days, or a folder of `predict`.
        period: "day", "dekad" or "month".
        day_start: When a day begins, in UTC: 6 or "08:30". By default 0, but daily maps
            keep their own.
        start: Use days that start at or after this time, in UTC.
        end: Use days that start before this time. A bare date includes that day.

    Returns:
        A step for each period, stamped at its start and with `time_bounds`. `rain_amount` (mm)
        and `rain_mask` (rain in any window) are NaN unless the whole period was observed.
        `observed_mm`, `rain_days` and `dry_days` count what was seen. `valid_fraction` is the
        share of the time that has a value, and `rainy_fraction` the share of that in rainy
        windows. Days can go on to `season`, `extract` and `plot`.
    """
    check_choice("period", period or "", Unit)
    days = Days.of(Maps.of(maps), Period.parse(start, end), day_start or None)
    return totals_dataset(days, period)


def extract(
    maps: MapsLike,
    at: TableLike,
    output: PathLike | None = None,
    *,
    by: Step = "window",
    day_start: DayStart | None = None,
    where: str | Sequence[str] = (),
    name_field: str | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    overwrite: bool = False,
    keep_columns: bool = True,
    keep_rows: bool = True,
) -> pd.DataFrame:
    """Make a table of rain at points or over polygons. See docs/extract.md.

    Args:
        maps: A Dataset of windows or days, or an output folder of `predict`.
        at: A table or frame of `name,lat,lon`, or a vector file of points or polygons in any CRS.
        output: A CSV file to write.
        by: "window", "day", "dekad" or "month".
        day_start: When a day begins, in UTC: 6 or "08:30". By default 0, but daily maps
            keep their own.
        where: `FIELD=VALUE` conditions that pick features from the vector file.
        name_field: The vector file's field that names them. By default, the likeliest.
        start: Use windows or days that start at or after this time, in UTC.
        end: Use those that start before this time. A bare date includes that day.
        overwrite: Replace `output`.
        keep_columns: Copy the other columns or fields of `at` into each row, as text.
        keep_rows: If false, rows only go to `output`, so that any number fits in memory.

    Returns:
        A row for each place and interval: `name`, `start`, `end`, `rainy_fraction` (of the valid
        area and time), `rain_mm` (the area's mean total; NaN if any window is missing) and
        `valid_fraction`. Days and longer add `observed_mm` and `rain_days`, which count what was
        seen. `attrs` has `rows`, `places`, `places_without_data` and `unreadable`.
    """
    if by not in get_args(Step):
        raise UsageError(f"Cannot extract by {by!r}. Use one of: {listed(get_args(Step))}.")
    target = _target(output, at, overwrite=overwrite, keep_rows=keep_rows)
    checked, period = Maps.of(maps), Period.parse(start, end)
    places = read_locations(at, where, name_field)
    if not keep_columns:
        places = replace(places, fields={})
    extraction = Extraction(checked, places, period, by, day_start or None)

    frames = extraction.frames()
    table = pd.concat(frames, ignore_index=True) if keep_rows else pd.DataFrame()
    if target:
        write_csv(table if keep_rows else frames, target)
    table.attrs = {
        "rows": extraction.rows,
        "places": len(places),
        "places_without_data": extraction.places_without_data,
        "simulated": checked.run.simulated,
        "unreadable": sorted(extraction.days.unreadable),
    }
    return table


def _target(
    output: PathLike | None, at: TableLike, *, overwrite: bool, keep_rows: bool
) -> Path | None:
    if output is None:
        if not keep_rows:
            raise UsageError("With keep_rows=False the rows need a file. Give `output`.")
        return None
    target = output_path(output)
    if not isinstance(at, pd.DataFrame) and target.resolve() == Path(at).expanduser().resolve():
        raise UsageError(f"{target} is the file of places. Give another name for the table.")
    refuse_to_replace(target, overwrite=overwrite)
    if target.suffix.lower() not in (".csv", ".txt", ""):
        raise UsageError(f"{target} would be a CSV file. Give it a name that ends in .csv.")
    return target
