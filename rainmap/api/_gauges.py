import datetime as dt

import xarray as xr

from rainmap.core.windows import HOUR, check_day_start, parse_window
from rainmap.rain.gauges import reader
from rainmap.rain.gauges.dataset import gauges_dataset
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.reader import GaugesLike
from rainmap.rain.tables.reader import TableLike


def read_gauges(
    paths: GaugesLike,
    *,
    stations: TableLike | None = None,
    gauge_form: FormLike = None,
    window: str | dt.timedelta | None = None,
    day_start: int = 0,
) -> xr.Dataset:
    """Read rain gauges as a Dataset, which `verify`, `train` and `season` take as they do files.

    Args:
        paths: Gauge files, folders or globs, a frame, or a Dataset that this returned.
        stations: `station,lat,lon`, if the gauges lack coordinates.
        gauge_form: What the gauge files do not say about themselves. See docs/gauges.md.
        window: Add readings up to this length, such as "3h" or "1d". A window with a gap is NaN.
            Daily gauges keep their own days. By default every reading stays as it is.
        day_start: The UTC hour from which windows are counted.

    Returns:
        `rain_amount` in mm over `time` and `station`, with `lat` and `lon`. `time` is the start
        of each reading in UTC, and `time_bounds` has its start and end. What is missing or was
        rejected is NaN. `attrs` has `simulated` and `unreadable`.
    """
    length = None if window is None else parse_window(window)
    check_day_start(day_start, HOUR)
    gauges = reader.read_gauges(paths, stations, gauge_form, window=None)
    return gauges_dataset(gauges, length, day_start)
