from pathlib import Path

import xarray as xr

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, output_path, write_if_changed
from rainmap.core.text import option
from rainmap.core.windows import DayStart, Period, TimeLike, check_day_start
from rainmap.inference.saving import chosen_formats, save_windows
from rainmap.maps.dataset import Maps, MapsLike, folder_dataset
from rainmap.maps.records import Format
from rainmap.products.merge import cdt as cdt_files
from rainmap.products.merge.merger import Merger
from rainmap.rain.checks import FlagsLike
from rainmap.rain.gauges.form import FormLike, GaugeForm
from rainmap.rain.gauges.reader import GaugesLike, read_gauges
from rainmap.rain.tables.reader import TableLike


def merge(
    maps: MapsLike,
    gauges: GaugesLike,
    output: PathLike | None = None,
    *,
    stations: TableLike | None = None,
    gauge_form: FormLike = None,
    flags: FlagsLike = None,
    day_start: DayStart | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    format: Format | None = None,
    cdt: bool = False,
    overwrite: bool = False,
) -> xr.Dataset:
    """Make daily maps that follow the gauges near them, and the corrected satellite elsewhere.

    Args:
        maps: A Dataset or a folder of maps that have amounts.
        gauges: Daily or recording gauges, as files, a frame or a Dataset.
        output: The folder to write or bring up to date. Without one, the maps are lazy.
        stations: `station,lat,lon`, if the gauges lack coordinates.
        gauge_form: What the gauge files do not say about themselves. See docs/gauges.md.
        flags: A table that overrules the checks of the gauges, or "none" to check nothing.
        day_start: When a day begins, in UTC. By default, when most daily gauges are read.
        start: Merge days that start at or after this time, in UTC.
        end: Merge days that start before this time. A bare date includes that day.
        format: "geotiff" or "netcdf". By default, both.
        cdt: Also write each day in the Climate Data Tool's NetCDF, under `output/cdt`.
        overwrite: Replace other maps, and days that had over twice as many gauges.

    Returns:
        A step for each whole day within the maps' period, stamped at its start, with
        `rain_amount` (mm), `rain_mask`, `rain_probability`, `rain_low` and `rain_high` (an 80%
        interval) and `rain_source` (0 the satellite, 1 both, 2 the gauges alone). Nodata is NaN.
        `gauges` counts those merged each day. In `attrs`, "scores" is JSON of the left-out scores
        beside those of each input, "verdict" says which won, "notes" what was done, and
        "unreadable" which files had to be left out.
    """
    formats, period = chosen_formats(format), Period.parse(start, end)
    folder = None if output is None else output_path(output)
    offset = None if day_start is None else check_day_start(day_start)
    given, form = Maps.of(maps), GaugeForm.of(gauge_form)
    _check_output(given, folder, cdt=cdt)
    readings = read_gauges(gauges, stations, form, window=None)
    merger = Merger(given, readings, period, offset, flags, units_stated=form.units is not None)
    scores = merger.tally.table().round(4)
    about = {
        "verdict": merger.tally.verdict(),
        "scores": scores.to_json(orient="records"),
        "notes": merger.notes,
    }
    if folder is None:
        return merger.dataset().assign_attrs(about, unreadable=sorted(merger.unreadable))

    run, days = merger.run.with_formats(formats), merger.days
    writer, outcome = save_windows(
        run, days, merger.window_maps, folder, None, overwrite=overwrite, processes=given.is_light
    )
    if not outcome.states:
        raise RainmapError(
            f"{given.label} has no whole day in the period {days.period}, and no gauge could fill "
            "one, so nothing was written."
        )
    scores = scores.assign(start=days.period.start, end=days.period.end, simulated=run.simulated)
    if not outcome.states["kept"]:  # or they would not be the scores of the folder's maps
        write_if_changed(folder / "scores.csv", scores.to_csv(index=False).encode())
    if cdt or (folder / cdt_files.FOLDER).is_dir():  # once there, it must not go stale
        cdt_files.export_cdt(writer.store, days)
    return folder_dataset(writer.store, days, outcome.records).assign_attrs(
        about,
        windows_reused=outcome.states["reused"],
        windows_kept=outcome.states["kept"],
        unreadable=sorted(merger.unreadable | outcome.unreadable),
    )


def _check_output(maps: Maps, folder: Path | None, *, cdt: bool) -> None:
    source = maps.dataset.attrs.get("folder")
    if folder and source and folder.resolve() == Path(source).resolve():
        raise UsageError(f"{folder} holds the maps that are to be merged. Choose another folder.")
    if cdt and folder is None:
        raise UsageError(f"{option('cdt')} writes files, so it needs {option('output')}.")
    if cdt and maps.run.grid.kind != "latlon":
        raise UsageError(
            f"CDT needs a grid of latitude and longitude, and {maps.label} has the sensor's own."
        )
