"""Merged days as the Climate Data Tool (CDT) names and lays out its own."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import netcdf_file

from rainmap.core.files import write_if_changed
from rainmap.core.grid import centres
from rainmap.core.text import format_time
from rainmap.core.windows import Windows
from rainmap.core.workers import bounded_map
from rainmap.maps.store import MapStore

FOLDER = "cdt"

_MISSING = np.float32(-99)


def export_cdt(store: MapStore, days: Windows) -> None:
    """Write each day's amount beside the folder's maps, with the date on which it starts."""
    folder = store.paths.root / FOLDER
    folder.mkdir(exist_ok=True)
    steps = [days[step : step + 1] for step in range(len(days))]
    for _ in bounded_map(lambda day: _write(store, folder, day), steps, task_bytes=store.map_bytes):
        pass


def _write(store: MapStore, folder: Path, day: Windows) -> None:
    mm = store.read(day, ["amount"])["amount"][0]
    lon, lat = centres(store.grid)
    start: pd.Timestamp = day.starts[0]
    content = io.BytesIO()
    with netcdf_file(content, "w") as file:
        times = {"start": format_time(start), "end": format_time(day.ends[0])}
        for name, text in (store.run.tags | times).items():
            setattr(file, name, text.encode())
        for name, units, values in (("Lon", "degreeE", lon), ("Lat", "degreeN", lat[::-1])):
            file.createDimension(name, len(values))
            axis = file.createVariable(name, "d", (name,))
            axis[:], axis.units = values.round(9), units
        # R reverses the order, so this is CDT's longitude first and latitude second.
        rain = file.createVariable("precip", "f", ("Lat", "Lon"))
        rain[:] = np.where(np.isnan(mm), _MISSING, mm)[::-1]
        rain.units, rain.long_name = "mm", "Merged Station-Satellite Rainfall"
        rain._FillValue = rain.missing_value = _MISSING
        file.flush()
        write_if_changed(folder / f"rr_mrg_{start:%Y%m%d}.nc", content.getvalue())
