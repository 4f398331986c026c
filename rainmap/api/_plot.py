from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr

from rainmap.core.errors import RainmapError, UsageError, check_choice
from rainmap.core.files import PathLike, output_path, refuse_to_replace, write_whole
from rainmap.core.rain import is_rain
from rainmap.core.text import option
from rainmap.core.windows import DAY, DayStart, Period, TimeLike, Windows
from rainmap.maps.aggregate import Days
from rainmap.maps.bands import BANDS
from rainmap.maps.dataset import Maps, MapsLike
from rainmap.products.plot import (
    describe,
    frame_spans,
    key_for_period,
    key_for_window,
    map_figure,
    read_boundaries,
    read_scenes,
    write_gif,
)
from rainmap.report.figures import to_png

Variable = Literal["mask", "probability", "amount"]
Frame = Literal["window", "day"]

_MOST_FRAMES = 10_000


def plot(
    maps: MapsLike,
    output: PathLike,
    *,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    variable: Variable | None = None,
    by: Frame | None = None,
    day_start: DayStart | None = None,
    boundaries: PathLike | None = None,
    where: str | Sequence[str] = (),
    overwrite: bool = False,
) -> xr.DataArray:
    """Draw one map of a window or a period (PNG), or an animation (GIF).

    Over several windows, amounts are added, and masks and probabilities are averaged. A pixel
    that lacks some of them is hatched. It is grey if it lacks over a tenth, or had no rain in the
    rest.

    Args:
        maps: A Dataset of windows or days, or an output folder of `predict`.
        output: A file whose name ends in .png or .gif.
        start: Draw windows that start at or after this time, in UTC.
        end: Draw windows that start before this time. A bare date includes that day.
        variable: "mask", "probability" or "amount". By default, the mask for single windows, and
            the amount for longer periods if the model gives one.
        by: What each frame of a GIF shows: a "window" (the default) or a "day".
        day_start: Draw the days that start in the period at this time, in UTC: 8 or "08:30".
        boundaries: A vector file of polygons or lines to draw over the map, in any CRS.
        where: `FIELD=VALUE` conditions that pick features from that file.
        overwrite: Replace `output` if it exists.

    Returns:
        For a PNG, the values drawn, with each pixel's `valid_fraction` as a coordinate. For a GIF,
        the variable in each window, read lazily. Nodata is NaN. `attrs["unreadable"]` describes
        damaged files, whose windows are drawn as nodata.
    """
    path = output_path(output)
    animated = _check_choices(path, variable, by)
    refuse_to_replace(path, overwrite=overwrite)
    checked, period = Maps.of(maps), Period.parse(start, end)
    days, run = Days.holding(checked, period), checked.run
    if day_start is not None:
        if by == "window":
            raise UsageError(f"Windows are not days. Leave out {option('day_start')}.")
        days, by = Days.of(checked, period, day_start), "day"
        period = Windows(days.starts, DAY).period
    spans = frame_spans(days, period, (by or "window") if animated else "all")
    if len(spans) > _MOST_FRAMES:
        raise RainmapError(
            f"{path} would have {len(spans):,} frames, and the limit is {_MOST_FRAMES:,}. "
            f"Narrow {option('start')} and {option('end')}, or add {option('by', 'day')}."
        )
    single = spans.length.max() == checked.window < DAY
    variable = variable or ("mask" if single or not days.has_amounts else "amount")
    if variable not in checked.outputs:
        raise RainmapError(
            f"{checked.label} has no {variable}. Use {' or '.join(checked.outputs)}."
        )
    lines = read_boundaries(boundaries, where, checked)

    scenes = read_scenes(days, variable, spans)
    whole = Period(spans[0].left, spans[-1].right)
    drawn = _variable(checked, variable)
    if animated:
        key = key_for_window(variable) if single else key_for_period(variable)
        with map_figure(run, key, lines, hatched=not single) as frame:
            write_gif(path, frame, scenes)
        drawn = drawn.sel(time=slice(whole.start, whole.end - checked.window))
    else:
        (scene,) = scenes
        highest = float(np.nanmax(scene.values, initial=0))
        key = key_for_window(variable) if single else key_for_period(variable, highest)
        with map_figure(run, key, lines, hatched=bool(scene.incomplete.any())) as still:
            still.show(scene)
            write_whole(path, to_png(still.figure))
        drawn = drawn[0].copy(data=scene.values).assign_coords(time=whole.start)
        drawn.coords["valid_fraction"] = (drawn.dims, scene.valid_fraction)
    drawn.attrs = {
        "long_name": key.heading,
        "units": BANDS[variable].units,
        "period": describe(whole),
        "simulated": str(run.simulated).lower(),
        "file": str(path),
        "unreadable": sorted(days.unreadable),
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
        raise UsageError(
            f"{option('by')} sets the frames of an animation, but {path} is one map. Use .gif."
        )
    return animated


def _variable(maps: Maps, variable: str) -> xr.DataArray:
    """Still unread. Maps that have only amounts get their mask from those."""
    if (name := BANDS[variable].name) in maps.dataset:
        return maps.dataset[name]
    amounts, threshold_mm = maps.dataset[BANDS["amount"].name], maps.run.model.rain_threshold_mm
    return xr.apply_ufunc(is_rain, amounts.chunk(), threshold_mm, dask="parallelized").rename(name)
