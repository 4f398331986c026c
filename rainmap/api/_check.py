import logging
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import xarray as xr

from rainmap.core.files import PathLike, output_path
from rainmap.maps.dataset import Maps, MapsLike
from rainmap.products.check.results import check_folder, write_results
from rainmap.products.check.satellite import MapsAtGauges
from rainmap.rain.checks import Checked, FlagsLike, check_gauges
from rainmap.rain.gauges.dataset import DATES_ONLY, gauges_dataset
from rainmap.rain.gauges.form import FormLike, form_option
from rainmap.rain.gauges.reader import GaugesLike, read_by_date, read_gauges
from rainmap.rain.gauges.record import Gauges
from rainmap.rain.gauges.timing import HourNotGivenError
from rainmap.rain.tables.reader import TableLike

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class CheckResult:
    """What `check` found.

    Attributes:
        flags: As in `flags.csv`. Set `keep`, and give it back as `flags` to overrule.
        stations: How many were read.
        readings: How many were read.
        left_out: How many readings the flags leave out.
        warnings: Sentences on what is doubtful about the whole network.
        ratio: The clean gauges' rain over that of the maps, or None without enough of both.
        simulated: Whether the gauges or the maps are.
        unreadable: A message for each file that had to be left out.
        folder: Where the results were written, if they were.
    """

    flags: pd.DataFrame = field(repr=False)
    stations: int
    readings: int
    left_out: int
    warnings: list[str]
    ratio: float | None
    simulated: bool
    unreadable: list[str]
    folder: Path | None
    _checked: Checked = field(repr=False)
    _by_date: bool = field(repr=False)

    @property
    def by_check(self) -> pd.DataFrame:
        """How many `stations`, `flags` and `readings` each check left out."""
        return self._checked.by_check

    @cached_property
    def clean(self) -> xr.Dataset:
        """The gauges without the flagged readings, in the form that `read_gauges` gives."""
        dataset = gauges_dataset(self._checked.clean)
        return dataset.assign_attrs({DATES_ONLY: 1}) if self._by_date else dataset


def check(
    gauges: GaugesLike,
    output: PathLike | None = None,
    *,
    stations: TableLike | None = None,
    maps: MapsLike | None = None,
    flags: FlagsLike = None,
    gauge_form: FormLike = None,
    overwrite: bool = False,
) -> CheckResult:
    """Flag faulty gauge readings, from each record, its neighbours and maps. See docs/check.md.

    Args:
        gauges: Gauge files, folders or globs, a frame, or a Dataset from `read_gauges`.
        output: A folder for `flags.csv`, `clean.csv` and `report.html`.
        stations: `station,lat,lon`, if the gauges lack coordinates.
        maps: A Dataset or folder of maps with amounts, as further evidence.
        flags: An earlier `flags.csv` or frame, with the user's `keep` column and rows.
        gauge_form: What the gauge files do not say about themselves. See docs/gauges.md.
        overwrite: Replace earlier results in `output`.
    """
    folder = None if output is None else output_path(output)
    mapped = None if maps is None else Maps.of(maps)
    satellite = None if mapped is None else MapsAtGauges(mapped)
    about: dict[str, object] = {}
    with check_folder(folder, overwrite).writing(about) if folder else nullcontext() as staging:
        record, by_date = _read(gauges, stations, gauge_form, needs_hours=mapped is not None)
        checked = check_gauges(record, satellite=satellite, overrules=flags)
        if by_date:
            checked.warnings.append(
                "Daily totals kept their dates, and were taken as mm unless other units were "
                f"stated. To use them with maps, give {form_option('reading_hour')} and "
                f"{form_option('dated')}."
            )
        if mapped and satellite and satellite.mm.empty:
            unused = f"{mapped.label} has no whole day at any gauge, so no map was used."
            checked.warnings.append(unused)
        simulated = record.simulated or bool(mapped and mapped.run.simulated)
        about |= {
            "stations": len(record.stations),
            "readings": len(record.readings),
            "left_out": int(checked.left_out.sum()),
            "warnings": checked.warnings,
            "ratio": checked.ratio,
            "simulated": simulated,
            "unreadable": [*record.unreadable, *sorted(satellite.unreadable if satellite else ())],
        }
        if staging:
            write_results(
                staging, checked, satellite.mm if satellite else None, simulated, by_date=by_date
            )
    for warning in checked.warnings:
        logger.warning("%s", warning)
    return CheckResult(checked.flags, **about, folder=folder, _checked=checked, _by_date=by_date)  # type: ignore[arg-type]


def _read(
    gauges: GaugesLike, stations: TableLike | None, form: FormLike, *, needs_hours: bool
) -> tuple[Gauges, bool]:
    """The record, and whether it has dates alone, which serve to compare daily gauges."""
    try:
        return read_gauges(gauges, stations, form, window=None), False
    except HourNotGivenError:
        if needs_hours or (record := read_by_date(gauges, stations, form)) is None:
            raise
        return record, True
