from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from rainmap.core.errors import UsageError
from rainmap.core.files import PathLike, Paths, as_paths
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.reader import GaugesLike, read_gauges
from rainmap.rain.gridded import GriddedRain
from rainmap.rain.imerg import open_imerg
from rainmap.rain.persiann import open_persiann
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import write_csv
from rainmap.verification import results
from rainmap.verification.folder import RASTERS, REPORT, ResultsFolder
from rainmap.verification.inputs import Inputs, open_daily_grids
from rainmap.verification.products import open_products
from rainmap.verification.rasters import write_rasters
from rainmap.verification.report.cautions import cautions
from rainmap.verification.report.verdict import verdict
from rainmap.verification.run import Verification, run


def verify(
    maps: Paths,
    output: PathLike | None = None,
    *,
    imerg: Paths | None = None,
    persiann: Paths | None = None,
    gauges: GaugesLike | None = None,
    stations: TableLike | None = None,
    gauge_form: FormLike = None,
    reference: Mapping[str, Paths] | None = None,
    reference_day_start: Mapping[str, int] | None = None,
    split: Literal["all", "test"] | None = None,
    day_start: int = 0,
    min_csi: float | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Score maps against gridded rain and gauges, with every product on the same samples.

    Args:
        maps: One or more output folders of `predict`.
        output: The folder for the report, tables and rasters. Without one, nothing is written.
        imerg: Half-hourly IMERG files, folders or globs. Each run and version is a reference.
        persiann: PERSIANN-CCS, as binary files or portal NetCDF.
        gauges: Gauge files or a frame. The gridded products are scored at the gauges too.
        stations: `station,lat,lon`, if the gauges lack coordinates.
        gauge_form: What the gauge files do not say about themselves. See docs/gauges.md.
        reference: Daily CF grids by name, such as `{"chirps": "chirps.2020.nc"}`.
        reference_day_start: By name, the UTC hour at which the days of such a grid begin.
        split: "test" keeps to the samples that the models held out.
        day_start: The UTC hour at which a day begins.
        min_csi: The lowest CSI that the maps may have against any reference.
        overwrite: Replace the results of other maps or references in `output`.

    Returns:
        The rows of `scores.csv`, one for each product, reference and period. A score with an
        empty denominator is NaN. In `attrs`, "verdict" and "cautions" are the report's leading
        sentences, "below_min_csi" has one for each failure, and "unreadable" describes files
        that had to be left out.

    Raises:
        RainmapError: If a reference shares no sample with the maps. Nothing is written then.
    """
    has_gauges = isinstance(gauges, pd.DataFrame) or bool(gauges)
    _check_arguments(bool(imerg or persiann or reference), has_gauges, stations, split, min_csi)
    maps = as_paths(maps)
    window = open_products(maps)[0].store.window  # a wrong folder is named before any long read
    families: list[list[GriddedRain]] = [open_imerg(imerg)] if imerg else []
    families += [[open_persiann(persiann)]] if persiann else []
    families += [[grid] for grid in open_daily_grids(reference or {}, reference_day_start or {})]
    names = ["gauges", *(grid.name for family in families for grid in family)]
    if repeated := [name for name in reference or {} if names.count(name) > 1]:
        raise UsageError(f"The name {repeated[0]} is taken. Give that --reference another name.")
    readings = None
    if has_gauges and gauges is not None:
        readings = read_gauges(gauges, stations, gauge_form, window=window)
    inputs = Inputs(open_products(maps, names), readings, families, day_start, split == "test")
    folder = None if output is None else ResultsFolder(output, inputs, overwrite=overwrite)

    verification = run(inputs)
    scores = results.for_all(results.scores, verification)
    if folder:
        with folder.writing() as staged:
            _write(verification, staged)
    scores.attrs = {
        "verdict": verdict(verification),
        "cautions": cautions(verification),
        "below_min_csi": [] if min_csi is None else results.below(min_csi, verification),
        "unreadable": verification.unreadable,
    }
    return scores


def _check_arguments(
    has_grids: bool, has_gauges: bool, stations: object, split: str | None, min_csi: float | None
) -> None:
    if stations is not None and not has_gauges:
        raise UsageError("--stations says where gauges are. Give their readings with --gauges.")
    if not has_grids and not has_gauges:
        raise UsageError(
            "There is nothing to verify against. Give --imerg, --persiann, --gauges or --reference."
        )
    if split not in (None, "all", "test"):
        raise UsageError(f"There is no split {split!r}. Use test or all.")
    if min_csi is not None and not 0 <= min_csi <= 1:
        raise UsageError(f"CSI cannot be {min_csi:g}. Give --min-csi a number from 0 to 1.")


def _write(verification: Verification, folder: Path) -> None:
    from rainmap.verification.report.page import report  # loads matplotlib, which scores do without

    report(verification).write(folder / REPORT)
    for name, table in results.TABLES.items():
        if len(rows := results.for_all(table, verification)):
            write_csv(rows, folder / f"{name}.csv")
    write_rasters(verification, folder / RASTERS)
