from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd
import xarray as xr

from rainmap.core.errors import UsageError, check_choice
from rainmap.core.files import PathLike, Paths, output_path
from rainmap.core.text import joined, option
from rainmap.core.windows import DayStart
from rainmap.maps.aggregate import day_offset
from rainmap.maps.dataset import MapsLike
from rainmap.rain.checks import FlagsLike, check_gauges
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.reader import GaugesLike, read_gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.rain.imerg import open_imerg
from rainmap.rain.persiann import open_persiann
from rainmap.rain.tables.reader import TableLike
from rainmap.verification.folder import run_into
from rainmap.verification.inputs import Inputs, name_products, open_daily_grids, open_maps_to_score
from rainmap.verification.run import run
from rainmap.verification.words import below, cautions, verdict


def verify(
    maps: MapsLike | Iterable[MapsLike],
    output: PathLike | None = None,
    *,
    imerg: Paths | None = None,
    persiann: Paths | None = None,
    gauges: GaugesLike | None = None,
    stations: TableLike | None = None,
    gauge_form: FormLike = None,
    flags: FlagsLike = None,
    reference: Mapping[str, Paths] | None = None,
    reference_day_start: Mapping[str, int] | None = None,
    split: Literal["all", "test"] | None = None,
    day_start: DayStart | None = None,
    min_csi: float | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Score maps against gridded rain and gauges, with every product on the same samples.

    Args:
        maps: A Dataset or a folder of maps, or several in any mix. A lazy prediction is run once.
        output: The folder for the report, tables and rasters. Without one, nothing is written.
        imerg: Half-hourly IMERG files, folders or globs. Each run and version is a reference.
        persiann: PERSIANN-CCS, as binary files or portal NetCDF.
        gauges: Gauge files, a frame or a Dataset. Gridded products are scored at the gauges too.
        stations: `station,lat,lon`, if the gauges lack coordinates.
        gauge_form: What the gauge files do not say about themselves. See docs/gauges.md.
        flags: A table of flags that overrules the checks of the gauges, or "none" for no checks.
        reference: Daily CF grids by name, such as `{"chirps": "chirps.2020.nc"}`.
        reference_day_start: By name, the UTC hour at which the days of such a grid begin.
        split: "test" keeps to the samples that the models held out.
        day_start: When a day begins, in UTC: 8 or "08:30". Daily data keeps its own.
        min_csi: The lowest CSI that the maps may have against any reference.
        overwrite: Replace the results of other maps or references in `output`.

    Returns:
        The rows of `scores.csv`, one for each product, reference and period. A score with an
        empty denominator is NaN. In `attrs`, "verdict" and "cautions" are the report's leading
        sentences, "warnings" say what was left out or assumed, "below_min_csi" has one for each
        failure, and "unreadable" describes files that had to be left out.

    Raises:
        RainmapError: If a reference shares no sample with the maps. Nothing is written then.
    """
    if not isinstance(gauges, pd.DataFrame | xr.Dataset | xr.DataArray):
        gauges = gauges or None  # the command gives an empty tuple
    has_grids = bool(imerg or persiann or reference)
    _check_arguments(has_grids, gauges is not None, stations, split, min_csi)
    folder = None if output is None else output_path(output)
    opened = open_maps_to_score(maps)  # a wrong folder is named before any long read
    offset = day_offset(opened[0], day_start or None)
    families: list[list[GriddedRain]] = [open_imerg(imerg)] if imerg else []
    families += [[open_persiann(persiann)]] if persiann else []
    families += [[grid] for grid in open_daily_grids(reference or {}, reference_day_start or {})]
    names = ["gauges", *(grid.name for family in families for grid in family)]
    if repeated := [name for name in reference or {} if names.count(name) > 1]:
        raise UsageError(
            f"The name {repeated[0]} is taken. Give that {option('reference')} another name."
        )
    readings, notes = None, []
    if gauges is not None:
        readings = read_gauges(gauges, stations, gauge_form, window=opened[0].window)
        # With no satellite, so that no gauge is dropped for disagreeing with what it judges.
        checked = check_gauges(readings, overrules=flags)
        readings, notes = checked.clean, checked.notes
    inputs = Inputs(
        name_products(opened, names), readings, families, offset, split == "test", notes
    )

    verification = run(inputs) if folder is None else run_into(inputs, folder, overwrite=overwrite)
    scores = verification.table("scores")
    scores.attrs = {
        "verdict": verdict(verification),
        "cautions": cautions(verification),
        "warnings": verification.warnings,
        "below_min_csi": [] if min_csi is None else below(min_csi, verification),
        "unreadable": verification.unreadable,
    }
    return scores


def _check_arguments(
    has_grids: bool, has_gauges: bool, stations: object, split: str | None, min_csi: float | None
) -> None:
    if stations is not None and not has_gauges:
        raise UsageError(
            f"{option('stations')} says where gauges are. "
            f"Give their readings with {option('gauges')}."
        )
    if not has_grids and not has_gauges:
        options = map(option, ("imerg", "persiann", "gauges", "reference"))
        raise UsageError(f"There is nothing to verify against. Give {joined(options, 'or')}.")
    check_choice("split", split, Literal["test", "all"])
    if min_csi is not None and not 0 <= min_csi <= 1:
        raise UsageError(
            f"CSI cannot be {min_csi:g}. Give {option('min_csi')} a number from 0 to 1."
        )
