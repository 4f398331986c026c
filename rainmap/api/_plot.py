from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError, check_choice
from rainmap.core.files import PathLike, refuse_to_replace, write_whole
from rainmap.core.grid import geographic_bounds
from rainmap.core.text import format_bounds
from rainmap.core.windows import Period, TimeLike
from rainmap.maps.bands import BANDS
from rainmap.maps.dataset import folder_dataset
from rainmap.maps.store import MapStore
from rainmap.products.plotting.animation import write_gif
from rainmap.products.plotting.keys import key_for_period, key_for_window
from rainmap.products.plotting.picture import describe, picture
from rainmap.products.plotting.scenes import SceneReader, windows_per_day
from rainmap.report.figures import to_png

Variable = Literal["mask", "probability", "amount"]
Frame = Literal["window", "day"]

_MOST_FRAMES = 10_000


def plot(
    maps: PathLike,
    output: PathLike,
    *,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    variable: Variable | None = None,
    by: Frame | None = None,
    boundaries: PathLike | None = None,
    where: str | Sequence[str] = (),
    overwrite: bool = False,
) -> xr.DataArray:
    """Draw one map of a window or a period (PNG), or an animation (GIF).

    Over several windows, amounts are added, and masks and probabilities are averaged. A pixel
    that lacks some of them is hatched. It is grey if it lacks over a tenth, or had no rain in the
    rest.

    Args:
        maps: An output folder of `predict`.
        output: A file whose name ends in .png or .gif.
        start: Draw windows that start at or after this time, in UTC.
        end: Draw windows that start before this time. A bare date includes that day.
        variable: "mask", "probability" or "amount". By default, the mask for single windows, and
            the amount for longer periods if the model gives one.
        by: What each frame of a GIF shows: a "window" (the default) or a UTC "day".
        boundaries: A vector file of polygons or lines to draw over the map, in any CRS.
        where: `FIELD=VALUE` conditions that pick features from that file.
        overwrite: Replace `output` if it exists.

    Returns:
        For a PNG, the values drawn, with each pixel's `valid_fraction` as a coordinate. For a GIF,
        the variable in each window, read lazily. Nodata is NaN. `attrs["unreadable"]` describes
        damaged files, whose windows are drawn as nodata.
    """
    path = Path(output).expanduser()
    animated = _check_choices(path, variable, by)
    refuse_to_replace(path, overwrite=overwrite)
    store = MapStore(maps)
    windows = store.windows(Period.parse(start, end))
    sizes = [len(windows)]
    if animated:
        sizes = windows_per_day(windows) if by == "day" else [1] * len(windows)
    if len(sizes) > _MOST_FRAMES:
        raise RainmapError(
            f"{path} would have {len(sizes):,} frames, and the limit is {_MOST_FRAMES:,}. "
            "Narrow --start and --end, or add --by day."
        )
    single = max(sizes) == 1
    variable = variable or ("mask" if single or "amount" not in store.outputs else "amount")
    if variable not in store.outputs:
        raise RainmapError(
            f"{maps} has no {variable}: {store.name} gives none. Use {' or '.join(store.outputs)}."
        )
    lines = _read_boundaries(boundaries, where, store)

    reader = SceneReader(store, variable)
    drawn = folder_dataset(store, windows if animated else windows[:1])[BANDS[variable].name]
    if animated:
        key = key_for_window(variable) if single else key_for_period(variable)
        with picture(store.run, key, lines, hatched=not single) as frame:
            write_gif(path, frame, reader.scenes(windows, sizes))
    else:
        (scene,) = reader.scenes(windows, sizes)
        highest = float(np.nanmax(scene.values, initial=0))
        key = key_for_window(variable) if single else key_for_period(variable, highest)
        with picture(store.run, key, lines, hatched=bool(scene.incomplete.any())) as still:
            still.show(scene)
            write_whole(path, to_png(still.figure))
        drawn = drawn[0].copy(data=scene.values)
        drawn.coords["valid_fraction"] = (drawn.dims, scene.valid_fraction)
    drawn.attrs = {
        "long_name": key.heading,
        "units": BANDS[variable].units,
        "period": describe(windows.period),
        "simulated": str(store.run.simulated).lower(),
        "file": str(path),
        "unreadable": sorted(reader.unreadable),
    }
    return drawn


def _check_choices(path: Path, variable: str | None, by: str | None) -> bool:
    """Say whether an animation is wanted."""
    if path.suffix.lower() not in (".png", ".gif"):
        raise UsageError(f"Cannot draw {path}. End its name with .png, or .gif for an animation.")
    check_choice("variable", variable, Variable)
    check_choice("frame", by, Frame)
    animated = path.suffix.lower() == ".gif"
    if by and not animated:
        raise UsageError(f"--by sets the frames of an animation, but {path} is one map. Use .gif.")
    return animated


def _read_boundaries(
    path: PathLike | None, where: str | Sequence[str], store: MapStore
) -> list[shapely.Geometry]:
    if path is None:
        if where:
            raise UsageError("--where picks features from a vector file. Add --boundaries FILE.")
        return []
    from rainmap.core.vectors import read_features  # loads a second GDAL

    shapes = read_features(Path(path).expanduser(), where)["geometry"].to_numpy()
    bounds = geographic_bounds(store.grid)
    shapes = shapes[shapely.intersects(shapes, shapely.box(*bounds)) & (shapely.length(shapes) > 0)]
    if not len(shapes):
        raise RainmapError(
            f"{path} has no polygon or line within the maps, which cover {format_bounds(bounds)}. "
            "Check the file and --where."
        )
    return list(shapes)
