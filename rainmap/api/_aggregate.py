import xarray as xr

from rainmap.core.errors import check_choice
from rainmap.core.windows import Period, TimeLike, Unit
from rainmap.maps.aggregate import Days, totals_dataset
from rainmap.maps.dataset import Maps, MapsLike


def aggregate(
    maps: MapsLike,
    period: Unit,
    *,
    day_start: int = 0,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
) -> xr.Dataset:
    """Add maps up to days, dekads or months, reading pixels only when they are used.

    Args:
        maps: A Dataset of maps, such as this function's own days, or a folder of `predict`.
        period: "day", "dekad" or "month".
        day_start: The UTC hour at which a day begins. Daily maps keep their own.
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
