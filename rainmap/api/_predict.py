import datetime as dt
import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from rainmap.api._maps import open_maps
from rainmap.core.errors import RainmapError, UsageError, check_choice
from rainmap.core.files import PathLike, output_path
from rainmap.core.regions import RegionLike, parse_region
from rainmap.core.text import counted, option
from rainmap.core.windows import Period, TimeLike, Windows, parse_window
from rainmap.imagery.opening import Imagery, open_imagery
from rainmap.inference.lazy import lazy_maps, prediction_of
from rainmap.inference.prediction import Prediction
from rainmap.inference.saving import chosen_formats, save_maps
from rainmap.maps.dataset import Maps, MapsLike, folder_dataset
from rainmap.maps.records import MERGED, Format, GridKind, RunRecord
from rainmap.maps.recovery import Witness
from rainmap.maps.store import FolderPaths
from rainmap.maps.writer import FolderWriter, Outcome, SaveModel, existing_run
from rainmap.models.devices import check_device_name, resolve_device
from rainmap.models.model import (
    COLD_CLOUD,
    DEFAULT_MODEL,
    Model,
    ModelLike,
    built_in_models,
    load_model,
)

if TYPE_CHECKING:
    from rainmap.inference.cluster import Scheduler

logger = logging.getLogger(__name__)

_MOST_CAUSES = 3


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
    scheduler: "Scheduler | None" = None,
    overwrite: bool = False,
    tile: int | None = None,
) -> xr.Dataset:
    """Map rain over a region, doing only the windows that `output` lacks or has out of date.

    Args:
        imagery: Files, folders, globs and cubes of one sensor, or an xarray object in kelvin.
        region: A name, (west, south, east, north) in degrees, or a vector file.
        output: The folder to write. Without one, the maps are made only when their values are
            used, so call `.load()` to use them more than once.
        where: `FIELD=VALUE` conditions that pick polygons from the vector file.
        model: A built-in name, a file, a trained model or one from `custom_model`. By default,
            the one that `output` was made with, or else the bundled one.
        window: The window length for `cold-cloud`, such as "1h".
        start: Map windows that start at or after this time, in UTC.
        end: Map windows that start before this time. A bare date includes that day.
        format: "geotiff" or "netcdf". By default, both.
        grid: "latlon" for the 0.025° lattice, or "native" for the sensor's own pixels.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        scheduler: A dask scheduler's address, a client, or a cluster such as a `SLURMCluster`.
            By default, this machine's cores. Without an output, the maps are made there at once.
        overwrite: Redo finished windows, and replace other maps if this run maps them all again.
        tile: The longest side of a tile, in pixels. It does not change the maps.

    Returns:
        The period's maps as `open_maps` gives them. `attrs["windows_reused"]` counts those that
        were already done, `attrs["windows_kept"]` those of them that this imagery would have made
        worse, and `attrs["unreadable"]` describes files that had to be left out.

    Raises:
        RainmapError: If no window could be mapped. Nothing is written then. Without an output,
            whatever only the pixels can show is raised when the maps are used.
    """
    formats = chosen_formats(format)
    check_choice("grid", grid, GridKind)
    if tile is not None and tile < 1:
        raise UsageError(f"A tile cannot be {tile} pixels across. Give 1 or more.")
    folder = None if output is None else output_path(output)
    area, period = parse_region(region, where), Period.parse(start, end)
    device = check_device_name(device) if scheduler else str(resolve_device(device))
    length = parse_window(window) if window else None
    earlier = existing_run(folder) if folder else None
    if model is None and folder:
        model = _model_of(folder, earlier, length)
    prediction = Prediction.plan(
        open_imagery(imagery, period),
        period,
        load_model(DEFAULT_MODEL if model is None else model, length),
        area,
        grid,
        device=device,
        tile=tile,
        earlier=earlier if isinstance(earlier, RunRecord) else None,
    )
    if folder:
        maps = _write(prediction, folder, formats, overwrite, scheduler)
    elif scheduler:
        from rainmap.inference.cluster import connected

        with connected(scheduler, prediction.shared_paths()) as client:
            maps = lazy_maps(prediction).compute(scheduler=client)
    else:
        maps = lazy_maps(prediction)
    _note_ends_without_imagery(period, prediction.windows)
    return maps


def write_maps(
    maps: MapsLike,
    output: PathLike,
    *,
    format: Format | None = None,
    scheduler: "Scheduler | None" = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Write maps as a folder, by the same rules as `predict`, and so that a rerun carries on.

    Maps straight from `predict`, whole or for some of their times, are made only for the windows
    that the folder lacks. Any other maps are computed, and written where their values are new.

    Args:
        maps: A Dataset of maps, or a folder of them.
        output: The folder to write.
        format: "geotiff" or "netcdf". By default, both.
        scheduler: As for `predict`. It is used for maps that come straight from `predict`.
        overwrite: Redo finished windows, and replace other maps if these cover them all.

    Returns:
        The maps that were written, as `predict` gives them with an output.
    """
    formats, folder = chosen_formats(format), output_path(output)
    given = Maps.of(maps if isinstance(maps, xr.Dataset | xr.DataArray) else open_maps(maps))
    if prediction := prediction_of(given):
        return _write(prediction, folder, formats, overwrite, scheduler)
    model = _shareable_copy(given, folder)
    writer, outcome = save_maps(given, folder, formats, model, overwrite=overwrite)
    if not outcome.states:
        raise RainmapError(f"{given.label} has no value in any window, so nothing was written.")
    return _written(writer, given.windows, outcome)


def _write(
    prediction: Prediction,
    folder: Path,
    formats: tuple[Format, ...],
    overwrite: bool,
    scheduler: "Scheduler | None",
) -> xr.Dataset:
    writer, outcome = prediction.write(folder, formats, overwrite=overwrite, scheduler=scheduler)
    maps = _written(writer, prediction.windows, outcome)
    # The folder may still hold other maps, which a run that maps nothing does not replace.
    if not (maps["valid_fraction"].any() and (outcome.states or writer.stage.continues)):
        raise prediction.nothing_mapped(outcome)
    for cause, count in outcome.causes.most_common(_MOST_CAUSES):
        logger.warning("%s could not be mapped. %s", counted(count, "window"), cause)
    return maps


def _written(writer: FolderWriter, windows: Windows, outcome: Outcome) -> xr.Dataset:
    shown = Windows.touching(windows.period, windows.length, windows.offset)
    maps = folder_dataset(writer.store, shown, outcome.records)
    mapped = int((maps["valid_fraction"].to_numpy() > 0).sum())
    return maps.assign_attrs(
        windows_reused=mapped - outcome.states["new"],
        windows_kept=outcome.states["kept"],
        unreadable=sorted(outcome.unreadable),
    )


def _model_of(
    folder: Path, earlier: RunRecord | Witness | None, window: dt.timedelta | None
) -> Model | None:
    """The folder's copy of its model or, if that is lost, the built-in model of that name."""
    path = FolderPaths(folder).model
    has_copy = path.is_file() and path.stat().st_size > 0
    if earlier is None:  # a new folder, or one in which nothing else survives
        return _named(Model.load(path, path.stem)) if has_copy else None
    name = earlier.tags["model"]
    if name.endswith(MERGED):
        raise RainmapError(f"{folder} holds maps that were merged with gauges. Choose another.")
    if name == COLD_CLOUD and window:
        return load_model(name, window)
    if name in built_in_models():
        model = load_model(name, earlier.window if name == COLD_CLOUD else None)
        if model.digest == earlier.tags["model_digest"]:
            return model
    if not has_copy:
        raise RainmapError(f"{path} is lost. Name the model, {name}, with {option('model')}.")
    return Model.load(path, name)


def _named(model: Model) -> Model:
    """The built-in model that this one is, if any: a file does not hold its name."""
    window = model.card.needs.window
    known = (load_model(name, window if name == COLD_CLOUD else None) for name in built_in_models())
    return next((one for one in known if one.digest == model.digest), model)


def _shareable_copy(maps: Maps, folder: Path) -> SaveModel | None:
    """The model of these maps, if the folder that they came from or are bound for has it."""
    for root in (folder, maps.dataset.attrs.get("folder", folder)):
        with suppress(OSError, RainmapError):
            model = Model.load(FolderPaths(Path(root)).model, maps.run.model.name)
            if model.digest == maps.run.model.digest:
                return model.shareable().save
    return None


def _note_ends_without_imagery(asked: Period, mapped: Windows) -> None:
    """The maps run from the first image to the last, which may be less than was asked for."""
    first, last = mapped.period.start, mapped.period.end
    if asked.start != Period.start and asked.start <= first - mapped.length:
        logger.warning("There is no imagery from %s.", Period(asked.start, first))
    if asked.end != Period.end and asked.end > last:
        logger.warning("There is no imagery from %s.", Period(last, asked.end))
