"""What an analyst starts from: a simulated season of coarse imagery, and workbooks of gauges."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import xarray as xr

from rainmap.demo.storms import Weather
from tests.support.skies import clear_sky

SHAPE = (56, 56)
STEP = 0.036  # degrees: 4 km
LAT, LON = 10.5 - STEP * np.arange(SHAPE[0]), -1.8 + STEP * np.arange(SHAPE[1])
REGION = "-0.95,9.35,-0.65,9.65"  # clear of a model's margin
STATIONS = {"Tamale": (25, 25), "Savelugu": (25, 30), "Nyankpala": (30, 25), "Tolon": (30, 30)}
FORM = {"stamp": "end", "zone": "UTC"}
_STORMY_DAYS = 6  # that are simulated: the season draws on them


@dataclass(frozen=True)
class SeasonInputs:
    imagery: Path
    gauges: Path  # a folder with one workbook
    daily_mm: pd.DataFrame  # what fell, with a column for each station


def write_season(folder, start, end, rains):
    """Clear skies, but for a storm on every other day from the first of `rains` to the second."""
    weather = Weather(SHAPE, _STORMY_DAYS, seed=1)
    half_hours = (weather.at(number / 2) for number in range(_STORMY_DAYS * 48))
    kelvin, rate = (
        np.reshape(values, (_STORMY_DAYS, 48, *SHAPE)) for values in zip(*half_hours, strict=True)
    )
    rows, columns = np.transpose(list(STATIONS.values()))
    hourly = rate[..., rows, columns].reshape(_STORMY_DAYS, 24, 2, -1).mean(axis=2) / 3
    # The last of each is a clear day.
    kelvin = np.concatenate([kelvin, clear_sky(kelvin[:1].shape).astype(np.float32)])
    hourly = np.concatenate([hourly, 0 * hourly[:1]]).astype(float).round(1)

    days = pd.date_range(start, end)
    stormy = days.isin(pd.date_range(*rains, freq="2D"))
    picks = np.where(stormy, np.cumsum(stormy) % _STORMY_DAYS, -1)
    imagery, gauges = Path(folder, "imagery"), Path(folder, "gauges")
    for path in (imagery, gauges):
        path.mkdir(parents=True)
    for day, pick in zip(days, picks, strict=True):
        _images(day, kelvin[pick]).to_netcdf(imagery / f"ir_{day:%Y%m%d}.nc")
    starts = pd.date_range(start, periods=24 * len(days), freq="h")
    mm = pd.DataFrame(np.concatenate(hourly[picks]), starts, list(STATIONS))
    _workbook(mm).save(gauges / f"Rainfall {days[0].year}.xlsx")
    return SeasonInputs(imagery, gauges, mm.resample("D").sum())


def _images(day, kelvin):
    return xr.Dataset(
        {"IR_108": (("time", "lat", "lon"), kelvin, {"units": "K"})},
        {
            "time": pd.date_range(day, periods=48, freq="30min"),
            "lat": ("lat", LAT, {"units": "degrees_north"}),
            "lon": ("lon", LON, {"units": "degrees_east"}),
        },
        {"simulated": "true"},
    )


def _workbook(mm):
    """A sheet for each station, with a title and a total, and one of coordinates."""
    book = openpyxl.Workbook()
    places = book.active
    places.title = "Stations"
    places.append(["Station", "Latitude", "Longitude"])
    for name, (row, column) in STATIONS.items():
        places.append([name, round(LAT[row], 4), round(LON[column], 4)])
        sheet = book.create_sheet(name)
        sheet.append([f"Hourly rainfall at {name} (simulated)"])
        sheet.append([])
        sheet.append(["Date", "Time", "Rainfall (mm)"])
        for end, value in zip(mm.index + pd.Timedelta("1h"), mm[name], strict=True):
            sheet.append([end.date(), end.time(), value])
        sheet.append(["Total", None, mm[name].sum()])
    return book
