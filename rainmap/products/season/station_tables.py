"""Results for stations: datasets in memory, and a CSV file for each time scale."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.maps.rasters import band_attributes
from rainmap.products.season.analysis import Analysis
from rainmap.products.season.bands import DATE_NAMES, state_labels
from rainmap.products.season.stations import Stations
from rainmap.products.season.tree import with_dates
from rainmap.products.season.withholding import EVENTS
from rainmap.rain.tables.table import write_csv


def collect(analysis: Analysis, stations: Stations) -> dict[str, xr.Dataset]:
    """Over (time, station). `time` is a span's first date, and `day_start` the hour on it."""
    bands = {scale: analysis.bands(scale) for scale in analysis.spans}
    arrays = {
        scale: {
            band.name: np.full((len(spans), len(stations.names)), np.nan) for band in bands[scale]
        }
        for scale, spans in analysis.spans.items()
    }
    for scale, index, values in analysis.results():
        for name in values.keys() & arrays[scale].keys():
            arrays[scale][name][index] = values[name]
    return {
        scale: xr.Dataset(
            {
                band.name: (("time", "station"), arrays[scale][band.name], band_attributes(band))
                for band in bands[scale]
            },
            {
                "time": spans.left,
                "end": ("time", spans.right),
                "station": stations.names,
                "day_start": ("station", stations.day_starts),
            },
        )
        for scale, spans in analysis.spans.items()
    }


def as_frame(analysis: Analysis, scale: str, dataset: xr.Dataset) -> pd.DataFrame:
    """A row for each station and span, with dates and states in words."""
    is_seasonal = scale == "seasonal"
    if is_seasonal:
        dataset = with_dates(analysis, dataset)
    rows = dataset.to_dataframe(["station", "season" if is_seasonal else "time"]).reset_index()
    rows["start"], rows["end"] = rows["time"] + rows["day_start"], rows["end"] + rows["day_start"]
    for band in analysis.bands(scale):
        if band.name in DATE_NAMES:
            rows[band.name] = rows[band.name].dt.strftime("%Y-%m-%d")
        elif band.units == "day" or band.name == "false_starts":
            rows[band.name] = rows[band.name].astype("Int64")
        else:
            rows[band.name] = rows[band.name].round(4)
    for event in EVENTS if is_seasonal else ():
        rows[f"{event}_state"] = rows[f"{event}_state"].map(state_labels(event))
    return rows[["station", *["season"] * is_seasonal, "start", "end", *dataset.data_vars]]


def write_tables(analysis: Analysis, datasets: Mapping[str, xr.Dataset], folder: Path) -> None:
    marks = {
        "unvalidated": analysis.withholding.caveat is not None,
        "simulated": analysis.source.simulated,
    }
    for scale, dataset in datasets.items():
        rows = as_frame(analysis, scale, dataset).assign(**marks)
        if scale == "seasonal":
            states = rows[[f"{event}_state" for event in EVENTS]]
            reason = " ".join(analysis.withholding.reasons)
            rows["withheld_because"] = np.where((states == "withheld").any(axis=1), reason, "")
        write_csv(rows, folder / f"{scale}.csv")
