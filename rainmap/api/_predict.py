import datetime as dt
import logging
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import xarray as xr

from rainmap.core.errors import RainmapError, UsageError, check_choice
from rainmap.core.files import PathLike
from rainmap.core.regions import RegionLike, parse_region
from rainmap.core.text import counted, listed
from rainmap.core.windows import Period, TimeLike, Windows, format_duration, parse_window
from rainmap.imagery.archive import Archive
from rainmap.imagery.opening import Imagery, open_imagery
from rainmap.imagery.prepare import check_fit, windows_with_imagery
from rainmap.inference import outcomes
from rainmap.inference.plan import plan
from rainmap.inference.run import Run
from rainmap.inference.schedulers import Scheduler, local_threads
from rainmap.inference.target import Target
from rainmap.inference.worker import TileMapper
from rainmap.maps.dataset import folder_dataset
from rainmap.maps.records import NO_IMAGERY, Format, GridKind
from rainmap.maps.store import MapStore
from rainmap.maps.writer import existing_store, writing
from rainmap.models.devices import check_device_name, resolve_device
from rainmap.models.model import COLD_CLOUD, DEFAULT_MODEL, Model, ModelLike, load_model

if TYPE_CHECKING:
    from distributed.deploy import Cluster

logger = logging.getLogger(__name__)


def predict(
    imagery: Imagery,
    region: RegionLike,
    output: PathLike | None = None,
    *,
    where: str | Sequence[str] = (),
    model: ModelLike | None = None,
    window: str | dt.timedelta | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    format: Format | None = None,
    grid: GridKind = "latlon",
    device: str = "auto",
    scheduler: "str | Cluster | None" = None,
    overwrite: bool = False,
    tile: int | None = None,
) -> xr.Dataset:
    """Map rain over a region, doing only the windows that `output` lacks or has out of date.

    Args:
        imagery: Files, folders, globs and cubes of one sensor, or an xarray object in kelvin.
        region: A name, (west, south, east, north) in degrees, or a vector file.
        output: The folder to write. Without one, the maps are returned in memory.
        where: `FIELD=VALUE` conditions that pick polygons from the vector file.
        model: A built-in name, a file or a trained model. By default, the one that `output` was
            made with, or else the bundled one.
        window: The window length for `cold-cloud`, such as "1h".
        start: Map windows that start at or after this time, in UTC.
        end: Map windows that start before this time. A bare date includes that day.
        format: "geotiff" or "netcdf". By default, both.
        grid: "latlon" for the 0.025° lattice, or "native" for the sensor's own pixels.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        scheduler: A dask scheduler's address, or a cluster object such as a `SLURMCluster`.
            By default, this machine's threads.
        overwrite: Redo finished windows, and replace a folder of other maps.
        tile: The longest side of a task's tile, in pixels. It does not change the maps.

    Returns:
        The period's maps as `open_maps` gives them. `attrs["windows_reused"]` counts those that
        were already done, and `attrs["unreadable"]` describes files that had to be left out.

    Raises:
        RainmapError: If no window could be mapped. Nothing is written then.
    """
    _check_choices(format, grid, tile)
    if output is None:
        arguments = dict(locals())
        with tempfile.TemporaryDirectory() as scratch:
            arguments.update(output=scratch, format="netcdf")
            maps = predict(**arguments).load()
        del maps.attrs["folder"]
        return maps

    area, period = parse_region(region, where), Period.parse(start, end)
    device = check_device_name(device) if scheduler else str(resolve_device(device))
    folder = Path(output).expanduser()
    earlier = existing_store(folder, overwrite=overwrite)
    chosen = _choose_model(model, parse_window(window) if window else None, earlier)
    source = open_imagery(imagery, period)
    check_fit(source, chosen.card.needs, chosen.name)
    target = Target(area, grid, source.description, earlier.run if earlier else None)
    windows = windows_with_imagery(source, period, parse_window(chosen.card.needs.window))
    if not len(windows):
        raise RainmapError(
            f"No {format_duration(windows.length)} window with imagery starts in the period "
            f"{period}. Windows are counted from midnight UTC: widen --start and --end."
        )

    wanted = target.record(chosen, (format,) if format else get_args(Format))
    with writing(folder, wanted, chosen.save, overwrite=overwrite) as writer:
        due = plan(source, windows, chosen.card.needs, writer)
        with _workers(scheduler if due.fingerprints else None, source) as pool:
            run = Run(source, due, target, TileMapper(chosen, device), pool, tile)
            outcome = run.write_to(writer)
        shown = Windows.touching(windows.period, windows.length)
        maps = folder_dataset(writer.store, shown, outcome.records)
    unreadable = sorted({*source.unreadable, *outcome.unreadable})
    if not maps["valid_fraction"].any():
        raise _nothing_mapped(maps, unreadable, target)
    _note_ends_without_imagery(period, shown)
    reused = maps["valid_fraction"].to_numpy()[~shown.starts.isin(due.windows.starts)] > 0
    maps.attrs |= {"windows_reused": int(reused.sum()), "unreadable": unreadable}
    return maps


def _check_choices(format: str | None, grid: str, tile: int | None) -> None:
    check_choice("format", format, Format)
    check_choice("grid", grid, GridKind)
    if tile is not None and tile < 1:
        raise UsageError(f"A tile cannot be {tile} pixels across. Give 1 or more.")


def _choose_model(
    model: ModelLike | None, window: dt.timedelta | None, earlier: MapStore | None
) -> Model:
    if model is None and earlier:
        name = earlier.run.model.name
        if name == COLD_CLOUD and window:
            return load_model(name, window)
        if not earlier.paths.model.exists():
            raise RainmapError(
                f"{earlier.paths.model} is gone. Name the model, {name}, with --model."
            )
        model = Model.load(earlier.paths.model, name)
    return load_model(DEFAULT_MODEL if model is None else model, window)


def _workers(
    scheduler: "str | Cluster | None", source: Archive
) -> AbstractContextManager[Scheduler]:
    if not scheduler:
        return local_threads()
    from rainmap.inference.cluster import cluster  # distributed is slow to import

    file, _ = next(iter(source.copies.values()))[0]
    return cluster(scheduler, file.path)


def _note_ends_without_imagery(asked: Period, mapped: Windows) -> None:
    """The maps run from the first image to the last, which may be less than was asked for."""
    first, last = mapped.period.start, mapped.period.end
    if asked.start != Period.start and asked.start <= first - mapped.length:
        logger.warning("There is no imagery from %s.", Period(asked.start, first))
    if asked.end != Period.end and asked.end > last:
        logger.warning("There is no imagery from %s.", Period(last, asked.end))


def _nothing_mapped(maps: xr.Dataset, unreadable: list[str], target: Target) -> RainmapError:
    reasons = Counter(maps["problem"].to_numpy())
    if outcomes.NO_MARGIN in reasons:
        return RainmapError(
            f"No window could be mapped: {outcomes.NO_MARGIN}. Give imagery of a wider area, or "
            f"use --model {COLD_CLOUD}, which needs no margin."
        )
    if unreadable:
        others = f" ({counted(len(unreadable) - 1, 'other file')} cannot be read either.)"
        return RainmapError(
            f"No window could be mapped. {unreadable[0]}{others * (len(unreadable) > 1)}"
        )
    if set(reasons) <= {outcomes.OUTSIDE, NO_IMAGERY}:
        return target.outside_imagery()
    why = listed(f"in {counted(count, 'window')}, {reason}" for reason, count in reasons.items())
    return RainmapError(
        f"No window could be mapped: {why}. A {maps.attrs['window']} window needs all of its "
        "images, but for one or two single gaps. `rainmap info` lists what the imagery has."
    )
