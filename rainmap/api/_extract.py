import logging
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import pandas as pd

from rainmap.core.errors import UsageError
from rainmap.core.files import PathLike, refuse_to_replace
from rainmap.core.text import counted, listed
from rainmap.core.windows import DAY, Period, TimeLike
from rainmap.maps.days import DayReader
from rainmap.maps.store import MapStore
from rainmap.products.extract.series import Extraction, Step
from rainmap.products.extract.sites import read_sites
from rainmap.products.extract.weights import find_weights
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import write_csv

logger = logging.getLogger(__name__)


def extract(
    maps: PathLike,
    at: TableLike,
    output: PathLike | None = None,
    *,
    by: Step = "window",
    day_start: int = 0,
    where: str | Sequence[str] = (),
    name_field: str | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    overwrite: bool = False,
    keep_rows: bool = True,
) -> pd.DataFrame:
    """Make a table of rain at points or over polygons. See docs/extract.md.

    Args:
        maps: An output folder of `predict`.
        at: A table or frame of `name,lat,lon`, or a vector file of points or polygons in any CRS.
        output: A CSV file to write.
        by: "window", "day", "dekad" or "month".
        day_start: The UTC hour at which a day begins.
        where: `FIELD=VALUE` conditions that pick features from the vector file.
        name_field: The vector file's field that names them. By default, the likeliest.
        start: Use windows or days that start at or after this time, in UTC.
        end: Use those that start before this time. A bare date includes that day.
        overwrite: Replace `output`.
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
    store, period = MapStore(maps), Period.parse(start, end)
    reader = _reader(store, period, by, day_start)
    sites = read_sites(at, where, name_field)
    weights = find_weights(sites, store.grid)
    extraction = Extraction(reader, sites, weights, by)

    frames = extraction.frames(period)
    table = pd.concat(frames, ignore_index=True) if keep_rows else pd.DataFrame()
    if target:
        write_csv(table if keep_rows else frames, target)
    if blank := sites.names[~extraction.seen].tolist():
        logger.warning(
            "The maps have no data for %s, whose values are blank: %s",
            counted(len(blank), "place"),
            listed(blank),
        )
    if slivers := sites.names[extraction.seen & ~extraction.covered].tolist():
        logger.warning(
            "The maps cover under half of %s, whose rain_mm is blank: %s",
            counted(len(slivers), "place"),
            listed(slivers),
        )
    table.attrs = {
        "rows": extraction.rows,
        "places": len(sites),
        "places_without_data": blank,
        "simulated": store.run.simulated,
        "unreadable": reader.unreadable,
    }
    return table


def _target(
    output: PathLike | None, at: TableLike, *, overwrite: bool, keep_rows: bool
) -> Path | None:
    if output is None:
        if not keep_rows:
            raise UsageError("With keep_rows=False the rows need a file. Give `output`.")
        return None
    target = Path(output).expanduser()
    if not isinstance(at, pd.DataFrame) and target.resolve() == Path(at).expanduser().resolve():
        raise UsageError(f"{target} is the file of places. Give another name for the table.")
    refuse_to_replace(target, overwrite=overwrite)
    if target.suffix.lower() not in (".csv", ".txt", ""):
        raise UsageError(f"{target} would be a CSV file. Give it a name that ends in .csv.")
    return target


def _reader(store: MapStore, period: Period, by: Step, day_start: int) -> DayReader:
    if by != "window":
        return DayReader(store, period, day_start)
    wanted = store.windows(period).period
    return DayReader(store, Period(wanted.start.floor(DAY), wanted.end), 0)
