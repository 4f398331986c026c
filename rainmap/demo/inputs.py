"""The demo's input files, in the forms that real ones take. Each says that it is simulated."""

from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.grid import cut, enclosing, find_pixels, lattice_box, positions
from rainmap.core.progress import progress_bar
from rainmap.core.rain import Places
from rainmap.core.regions import parse_region
from rainmap.core.windows import DAY, HOUR, MINUTE
from rainmap.demo.storms import Weather
from rainmap.imagery.seviri.level15 import full_disk
from rainmap.maps.bands import Band
from rainmap.maps.netcdf import netcdf_writer
from rainmap.rain.gauges.stations import read_places
from rainmap.rain.tables.table import write_csv

REGION = "north-ghana"
FIRST_DAY = pd.Timestamp("2020-08-01")

_INTERVAL = 15 * MINUTE
_MARGIN_PIXELS = 32
_TRUTH_STEP_DEGREES = 0.1
_TIP_MM = 0.2
_SHARE_OF_HOURS_LOST = 0.01
_MARK = {"title": "SIMULATED by rainmap demo", "simulated": "true"}
_KELVIN = Band("IR_108", "Brightness temperature", "K", standard_name="toa_brightness_temperature")
_RAIN = Band("precipitation", "Rain in the day", "mm", cell_methods="time: sum")


@dataclass(frozen=True)
class DemoInputs:
    folder: Path

    @property
    def imagery(self) -> Path:
        return self.folder / "imagery"

    @property
    def gauges(self) -> Path:
        return self.folder / "gauges.csv"

    @property
    def truth(self) -> Path:
        return self.folder / "daily-rain.nc"

    def simulate(self, days: int, seed: int) -> None:
        cells = lattice_box(parse_region(REGION).bounds, _TRUTH_STEP_DEGREES)
        box = _seviri_box(cells)
        stations = read_places(str(resources.files("rainmap") / "configs/sites/paper-stations.csv"))
        at_cells = find_pixels(box, *positions(cells))[:2]
        at_stations = find_pixels(box, stations.lon, stations.lat)[:2]
        weather, gauge_mm = Weather(box.shape.yx, days, seed), []
        dates = pd.interval_range(FIRST_DAY, periods=days, freq=DAY, closed="left")
        with (
            netcdf_writer(self.truth, cells, [_RAIN], _MARK, dates) as put,
            progress_bar("Simulating days", days) as advance,
        ):
            for number, date in enumerate(dates.left):
                mm = self._write_images(weather, box, date)
                put(_RAIN.name, mm.sum(axis=0)[at_cells], number)
                gauge_mm.append(mm[:, *at_stations])
                advance(1)
        write_csv(_readings(np.concatenate(gauge_mm), stations, seed), self.gauges)

    def _write_images(self, weather: Weather, box: GeoBox, date: pd.Timestamp) -> np.ndarray:
        """Write a day's images, and give its rain as (hour, y, x)."""
        slots = pd.interval_range(date, date + DAY, freq=_INTERVAL, closed="left")
        mm = np.zeros((24, *box.shape.yx), np.float32)
        path = self.imagery / f"simulated_{date:%Y%m%d}.nc"
        with netcdf_writer(path, box, [_KELVIN], _MARK, slots) as put:
            for index, slot in enumerate(slots.left):
                kelvin, rain = weather.at((slot - FIRST_DAY) / HOUR)
                put(_KELVIN.name, np.rint(kelvin * 4) / 4, index)  # few values compress well
                mm[slot.hour] += rain * (_INTERVAL / HOUR)
        return mm


def _seviri_box(region: GeoBox) -> GeoBox:
    disk = full_disk()
    block = enclosing(*find_pixels(disk, *positions(region))[:2])
    padded = (slice(part.start - _MARGIN_PIXELS, part.stop + _MARGIN_PIXELS) for part in block)
    return cut(disk, *padded)


def _readings(mm: np.ndarray, stations: Places, seed: int) -> pd.DataFrame:
    """Hourly tipping buckets, which catch more or less than fell and now and then drop out."""
    random = np.random.default_rng(seed)
    tips = np.rint(mm * random.lognormal(0, 0.3, mm.shape) / _TIP_MM)
    ends = pd.date_range(FIRST_DAY + HOUR, periods=len(mm), freq=HOUR)
    table = pd.DataFrame(
        {
            "station": np.tile(stations.names, len(mm)),
            "time": ends.strftime("%Y-%m-%dT%H:%MZ").repeat(len(stations)),
            "rain_mm": (tips * _TIP_MM).round(1).ravel(),
            "lat": np.tile(stations.lat, len(mm)),
            "lon": np.tile(stations.lon, len(mm)),
            "simulated": True,
        }
    )
    return table[random.random(len(table)) > _SHARE_OF_HOURS_LOST]
