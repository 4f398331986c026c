import xarray as xr

from rainmap.core.files import PathLike
from rainmap.core.windows import Period, TimeLike
from rainmap.maps.dataset import Maps, folder_dataset


def open_maps(
    folder: PathLike, *, start: TimeLike | None = None, end: TimeLike | None = None
) -> xr.Dataset:
    """Open an output folder of `predict`, reading pixels only when they are used.

    Returns:
        `rain_mask` (0 or 1), and `rain_probability` and `rain_amount` (mm) if the model gives
        them, over (time, lat, lon) or (time, y, x). Nodata is NaN. `time` is the UTC start of
        each window, with no step left out, and `time_bounds` has its start and end.
        `valid_fraction`, `problem`, `interpolated_images`, `interpolated_times` and `screened`
        describe each window.
    """
    maps = Maps.of(folder)
    assert maps.store is not None
    return folder_dataset(maps.store, maps.windows_in(Period.parse(start, end)))
