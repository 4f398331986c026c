"""The output folder: the report, the tables, and counts and CSI by cell for a GIS."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rainmap.core.folders import ResultsFolder
from rainmap.core.text import format_time
from rainmap.core.windows import time_of_day
from rainmap.maps.bands import Band
from rainmap.maps.cog import write_cog
from rainmap.maps.netcdf import netcdf_writer
from rainmap.rain.tables.table import write_csv
from rainmap.verification.inputs import Inputs
from rainmap.verification.run import Verification, run
from rainmap.verification.scorecard import TABLES

_REPORT, _RASTERS, _RECORD = "report.html", "rasters", "verification.json"
_CSV_FILES = [f"{name}.csv" for name in TABLES]
_BANDS = (
    Band("hits", "Samples with rain in the map and the reference"),
    Band("misses", "Samples with rain in the reference only"),
    Band("false_alarms", "Samples with rain in the map only"),
    Band("correct_negatives", "Samples with rain in neither"),
    Band("csi", "Critical success index"),
)
_LONGEST_NAME = 60


def run_into(inputs: Inputs, path: Path, *, overwrite: bool) -> Verification:
    """A rerun may renew its own results. Any others are refused before the work begins."""
    from rainmap.verification.report import report  # loads matplotlib, which scores do without

    identity = _identity(inputs)

    def conflict(earlier: dict[str, Any]) -> str:
        before = earlier.get("identity", {})
        return "; ".join(
            f"its {part} {before.get(part)}, not {value}"
            for part, value in identity.items()
            if value != before.get(part)
        )

    others = [*_CSV_FILES, f"{_RASTERS}/*_vs_*"]
    folder = ResultsFolder(path, _RECORD, _REPORT, others, overwrite, conflict, _unlisted)
    with folder.writing({"identity": identity}) as staging:
        verification = run(inputs)
        report(verification).write(staging / _REPORT)
        for name in TABLES:
            if len(rows := verification.table(name)):
                write_csv(rows, staging / f"{name}.csv")
        _write_rasters(verification, staging / _RASTERS)
    return verification


def _identity(inputs: Inputs) -> dict[str, str]:
    """As for maps, the period and the input paths are no part of it."""
    runs = (product.run for product in inputs.products)
    maps = (f"{run.model.name} ({run.model.digest[:8]}) over {run.region.name}" for run in runs)
    references = [source.name for source in (*inputs.grids, inputs.gauges) if source]
    return {
        "maps are": " and ".join(sorted(maps)),
        "references are": " and ".join(sorted(references)),
        "split is": "test" if inputs.test_only else "all",
        "days begin at": time_of_day(inputs.day_start),
        "data is": "simulated" if inputs.simulated else "real",
    }


def _unlisted(earlier: dict[str, Any]) -> Iterator[str]:
    """The first release's record lists only its rasters."""
    yield from (_REPORT, *_CSV_FILES)
    yield from (f"{_RASTERS}/{name}" for name in earlier.get("rasters", ()))


def _write_rasters(verification: Verification, folder: Path) -> None:
    """Write PRODUCT_vs_REFERENCE_PERIOD.nc, and beside it a GeoTIFF of each variable."""
    simulated = verification.inputs.simulated
    stems: set[str] = set()
    for card in verification.cards:
        comparison = card.comparison
        if (cells := comparison.cells) is None:
            continue
        reference, period = comparison.reference.name, card.scored_period
        for index, name in enumerate(comparison.names):
            stem = f"{_file_name(name)}_vs_{_file_name(reference)}_{comparison.period_label}"
            if stem in stems:  # names may differ only in punctuation
                stem += f"_{len(stems)}"
            stems.add(stem)
            title = f"{name} against {reference}"
            about: Mapping[str, str] = {
                "title": f"SIMULATED: {title}" if simulated else title,
                "product": name,
                "reference": reference,
                "period": comparison.period_label,
                "start": format_time(period.start),
                "end": format_time(period.end),
                "simulated": str(simulated).lower(),
            }
            values = card.cell_scores(index)
            with netcdf_writer(folder / f"{stem}.nc", cells, _BANDS, about) as put:
                for band in _BANDS:
                    put(band.name, values[band.name], None)
            for band in _BANDS:
                write_cog(folder / f"{stem}_{band.name}.tif", values[band.name], cells, band, about)


def _file_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[-_LONGEST_NAME:] or "unnamed"
