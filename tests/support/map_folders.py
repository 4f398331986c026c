"""Output folders like those of `predict`, written straight from arrays: no imagery, no model."""

from itertools import groupby, product
from pathlib import Path

import numpy as np
import pandas as pd

from rainmap.core.evidence import PlaceScores
from rainmap.core.grid import geographic_bounds, lattice_box
from rainmap.core.provenance import Provenance
from rainmap.core.scores import AmountSums, Counts
from rainmap.maps.records import GridRecord, ModelRecord, RegionRecord, RunRecord, WindowRecord
from rainmap.maps.staging import WindowMap
from rainmap.maps.writer import writing
from tests.support.folder_runs import starts_of, write_day

ALL_MONTHS = tuple(range(1, 13))


def write_maps(
    folder,
    amounts,
    start="2020-01-01",
    *,
    corner=(-1.0, 10.0),
    grid=None,
    window="3h",
    outputs=("mask", "amount"),
    formats=("netcdf",),
    gauge_months=ALL_MONTHS,
    simulated=False,
    name="test-model",
):
    """Write a map for each (y, x) array of mm in `amounts`, which may be a generator.

    NaN is nodata, and a window that is all NaN is missing. The mask is rain from 1 mm. Windows
    follow one another from `start`. The grid is the 0.025° lattice from the north-west `corner`
    (lon, lat), unless a GeoBox is given. Calling it again on the same folder adds windows.
    """
    amounts, window = iter(amounts), pd.Timedelta(window)
    first = np.asarray(next(amounts))
    if grid is None:
        (west, north), (height, width) = corner, first.shape
        grid = lattice_box((west, north - height * 0.025, west + width * 0.025, north))
    run = RunRecord(
        model=ModelRecord(
            name=name,
            digest="0" * 16,
            arch="cold-cloud",
            outputs=outputs,
            rain_threshold_mm=1.0,
            decision_threshold=0.5 if "probability" in outputs else None,
        ),
        region=RegionRecord(name="test-region", bounds=geographic_bounds(grid)),
        grid=GridRecord.of("latlon" if grid.crs.geographic else "native", grid),
        window=window,
        formats=formats,
        sensors=("test",),
        simulated=simulated,
        provenance=Provenance(amount_scores=good_scores(grid, gauge_months), simulated=simulated),
    )

    def maps():
        yield _window_map(pd.Timestamp(start), first, outputs)
        for number, mm in enumerate(amounts, 1):
            yield _window_map(pd.Timestamp(start) + number * window, mm, outputs)

    with writing(Path(folder), run, None, overwrite=False) as writer:
        writer.prepare(none := starts_of([], window), none)
        for _, some in groupby(maps(), lambda made: made.record.start.date()):
            write_day(writer, list(some))
    return Path(folder)


def good_scores(grid, months):
    """What five gauges in each box of the grid would show of maps that are nearly right."""
    west, south, east, north = np.floor(geographic_bounds(grid)).astype(int).tolist()
    mm = np.tile([0, 0, 12.0], 50)
    sums = {"counts": Counts(50, 0, 0, 100), "amounts": AmountSums.of(0.9 * mm, mm)}
    return [
        PlaceScores(west=x, south=y, year=2019, month=month, gauges=5, **sums)
        for x, y, month in product(range(west, east + 1), range(south, north + 1), months)
    ]


def in_windows(daily, per_day=8, wet=5):
    """Turn (day, ...) totals into (window, ...), with each day's rain in its `wet`-th window.

    A day that is NaN is NaN in every window.
    """
    daily = np.asarray(daily, np.float32)
    windows = np.repeat(daily * 0, per_day, axis=0)
    windows[wet::per_day] = daily
    return windows


def _window_map(start, mm, outputs):
    mm = np.asarray(mm, np.float32)
    missing = np.isnan(mm)
    record = WindowRecord(
        start=start.to_pydatetime(),
        sensor="test",
        images_found=1.0,
        valid_fraction=1 - missing.mean(),
    )
    rasters = {
        "mask": np.where(missing, 255, mm >= 1).astype(np.uint8),
        "probability": mm / (mm + 1),
        "amount": mm,
    }
    return WindowMap(record, {key: rasters[key] for key in outputs} if record.is_mapped else {})
