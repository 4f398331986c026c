import xarray as xr

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike
from rainmap.core.windows import Period, TimeLike, Windows
from rainmap.maps.dataset import folder_dataset
from rainmap.maps.store import MapStore


def open_maps(
    folder: PathLike, *, start: TimeLike | None = None, end: TimeLike | None = None
) -> xr.Dataset:
    """Open an output folder of `predict`, reading pixels only when they are used.

    Returns:
        `rain_mask` (0 or 1), and `rain_probability` and `rain_amount` (mm) if the model gives
        them, over (time, lat, lon) or (time, y, x). Nodata is NaN. `time` is the UTC start of
        each window, with no step left out. `valid_fraction`, `interpolated_images` and `problem`
        describe each window.
    """
    store, period = MapStore(folder), Period.parse(start, end)
    windows = Windows.touching(store.period, store.window)
    windows = windows[period.holds(windows.starts)]
    if not len(windows):
        raise RainmapError(f"{folder} has no map in the period {period}. It covers {store.period}.")
    return folder_dataset(store, windows)
