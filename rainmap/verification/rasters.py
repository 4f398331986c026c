"""Counts and CSI for each cell of a reference, as files for a GIS."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rainmap.core.scores import OUTCOMES, table_scores
from rainmap.core.text import format_time
from rainmap.maps.bands import Band
from rainmap.maps.rasters import netcdf_writer, write_cog
from rainmap.verification.run import Verification
from rainmap.verification.tally import Tally

_BANDS = (
    Band("hits", "Samples with rain in the map and the reference"),
    Band("misses", "Samples with rain in the reference only"),
    Band("false_alarms", "Samples with rain in the map only"),
    Band("correct_negatives", "Samples with rain in neither"),
    Band("csi", "Critical success index"),
)
_LONGEST_NAME = 60


def cell_scores(tally: Tally, product: int) -> dict[str, np.ndarray]:
    """Give the four counts and `csi` as (y, x): NaN in a cell that was never scored."""
    assert tally.comparison.sites.cells
    tables = tally.by_site[product].reshape(*tally.comparison.sites.cells.shape.yx, 4)
    counts = np.where(tables.any(axis=2, keepdims=True), tables, np.nan)
    found = dict(zip(OUTCOMES, np.moveaxis(counts, 2, 0), strict=True))
    return found | {"csi": table_scores(tables)["csi"]}


def write_rasters(verification: Verification, folder: Path) -> None:
    """Write PRODUCT_vs_REFERENCE_PERIOD.nc, and beside it a GeoTIFF of each variable."""
    simulated = verification.inputs.simulated
    stems: set[str] = set()
    for tally in verification.tallies:
        comparison = tally.comparison
        if (cells := comparison.sites.cells) is None:
            continue
        reference, period = comparison.reference.name, tally.scored_period
        for index, name in enumerate(comparison.names):
            stem = f"{_file_name(name)}_vs_{_file_name(reference)}_{comparison.period_label}"
            stem += f"_{len(stems)}" * (stem in stems)  # names may differ only in punctuation
            stems.add(stem)
            about: Mapping[str, str] = {
                "title": f"{'SIMULATED: ' * simulated}{name} against {reference}",
                "product": name,
                "reference": reference,
                "period": comparison.period_label,
                "start": format_time(period.start),
                "end": format_time(period.end),
                "simulated": str(simulated).lower(),
            }
            values = cell_scores(tally, index)
            with netcdf_writer(folder / f"{stem}.nc", cells, _BANDS, about) as put:
                for band in _BANDS:
                    put(band.name, values[band.name], None)
            for band in _BANDS:
                write_cog(folder / f"{stem}_{band.name}.tif", values[band.name], cells, band, about)


def _file_name(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[-_LONGEST_NAME:] or "unnamed"
