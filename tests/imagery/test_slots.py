"""Strays, changes of interval, and the true cause where images give no map."""

import datetime as dt
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.windows import Period
from rainmap.imagery.opening import open_imagery, why_no_pixels
from rainmap.imagery.seviri import level15
from tests.support.imagery import NOON, QUARTER, block, cf_images, random_counts, read_all, saved
from tests.support.seviri_forms import write_hrit
from tests.support.seviri_native import write_native

HALF_HOUR = 2 * QUARTER


def at_minutes(minutes, seed=0):
    times = NOON + pd.to_timedelta(list(minutes), "min")
    return cf_images(len(times), seed=seed).assign_coords(time=times)


@pytest.mark.parametrize("late", [0, 7])
@pytest.mark.parametrize("name", ["a", "z"])
@pytest.mark.parametrize("strays", [[70], [75], [61], [59], [-10], [20, 50, 110, 170], [5, 45, 70]])
def test_strays_change_neither_the_interval_nor_an_image(tmp_path, strays, name, late):
    regular = at_minutes(range(late, 360, 30))
    saved(regular, tmp_path / "regular.nc")
    saved(at_minutes(np.add(strays, late), seed=1), tmp_path / f"{name}.nc")
    source = open_imagery(tmp_path)
    slots = [NOON + number * HALF_HOUR for number in range(12)]
    reading = source.read(slots, ["IR_108"], source.description.grid)
    assert (source.interval, reading.disputed) == (HALF_HOUR, {})
    assert np.array_equal(reading.kelvin[:, 0], regular["temperature"])


@pytest.mark.parametrize("minutes", [[0, 30, 90, 150], [0, 30], [0, 32, 60, 91, 600, 630]])
def test_gaps_do_not_lengthen_the_interval(minutes):
    assert open_imagery(at_minutes(minutes)).interval == HALF_HOUR


@pytest.mark.parametrize(("hours", "usual", "other"), [(3, 15, 30), (21, 30, 15)])
def test_a_change_of_interval_is_named_and_each_side_can_be_mapped(caplog, hours, usual, other):
    images = at_minutes([*range(0, hours * 60, 30), *range(hours * 60, 24 * 60, 15)])
    assert open_imagery(images).interval == dt.timedelta(minutes=usual)
    assert f"they come every {other}min" in caplog.text
    change = NOON + dt.timedelta(hours=hours)
    assert open_imagery(images, Period.parse(end=change)).interval == HALF_HOUR
    assert open_imagery(images, Period.parse(start=change)).interval == QUARTER


def converted_mergir(folder, attributes):
    """As GrADS writes it: an image an hour, each with its own origin."""
    kelvin = np.random.default_rng(0).normal(220, 1, (3, 1, 30, 30)).astype("f4")
    for hour in range(3):
        coordinates = {
            "time": ("time", [0.0], {"units": f"hours since 2009-8-31 {hour}"}),
            "latitude": 9 + 0.0364 * np.arange(30),
            "longitude": -1 + 0.0364 * np.arange(30),
        }
        images = xr.Dataset({"ch4": (list(coordinates), kelvin[hour], attributes)}, coordinates)
        saved(images, folder / f"merg_20090831{hour:02}_4km-pixel.nc")
    return kelvin[:, 0, ::-1]


@pytest.mark.parametrize(
    "attributes",
    [
        {"long_name": "IR BT", "units": ""},
        {"standard_name": "toa_brightness_temperature", "units": "K"},
    ],
)
def test_hourly_conversions_of_mergir(tmp_path, attributes):
    kelvin = converted_mergir(tmp_path, attributes)
    assert np.array_equal(read_all(tmp_path), kelvin)
    facts = api.info(tmp_path)
    assert (facts["images"], facts["interval"], facts["missing_images"]) == (3, "1h", 0)
    maps = api.predict(tmp_path, "-0.9,9.1,-0.1,9.9", model="cold-cloud")
    assert list(maps.indexes["time"]) == [dt.datetime(2009, 8, 31)]
    np.testing.assert_allclose(maps["rain_amount"], 9)  # three hours at 3 mm


def test_mergir_that_still_lacks_its_offset_is_not_taken_for_kelvin(tmp_path):
    converted_mergir(tmp_path, {"long_name": "IR BT (add 75 to this value)"})
    with pytest.raises(RainmapError, match="units of ch4 are not stated"):
        open_imagery(tmp_path)


def why(folder, slots, channels=("IR_108",)):
    source = open_imagery(folder)
    return why_no_pixels(source, slots, channels, block(source.description.grid))


def test_a_change_of_grid_is_named(tmp_path):
    slots = [dt.datetime(2017, 12, 6, 9) + number * QUARTER for number in range(4)]
    for slot, model in zip(slots, (1, 1, 2, 2), strict=True):
        write_native(tmp_path, slot, random_counts(), earth_model=model, subset=True)
    assert "grid changes at 2017-12-06T09:30Z, when EUMETSAT moved it" in why(tmp_path, slots)
    assert why(tmp_path, slots[2:]) is None


def test_an_absent_segment_is_named(tmp_path):
    write_hrit(tmp_path / "south", NOON, random_counts()[:20], corner=(1900, 1668))
    assert "HRIT segment 5 and segment 6, which" in why(tmp_path / "south", [NOON])
    write_hrit(tmp_path / "right", NOON, random_counts())
    assert why(tmp_path / "right", [NOON]) is None
    assert "have no WV_062" in why(tmp_path / "right", [NOON], ["IR_108", "WV_062"])


def test_another_position_is_named(tmp_path):
    write_native(tmp_path, NOON, random_counts(), longitude=41.5, satellite=1)
    write_native(tmp_path, NOON + QUARTER, random_counts())
    assert "taken from 41.5°E" in why(tmp_path, [NOON])


def test_compressed_hrit_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyPublicDecompWT", None)
    with pytest.raises(RainmapError, match=r"rainmap\[hrit\]"):
        level15.decompress_hrit(b"")
