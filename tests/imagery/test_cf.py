"""CF NetCDF as people have it gives the same images as a clean file."""

import datetime as dt

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap.core.errors import RainmapError
from rainmap.core.grid import find_pixels, lattice_box
from rainmap.imagery.opening import open_imagery
from tests.support.imagery import NOON, cf_images, cut_short, read_all, saved, slots_of

CLEAN = cf_images()
KELVIN = CLEAN["temperature"].to_numpy()
TIMES = list(CLEAN.indexes["time"])
BOX = lattice_box((-2, 9, 1, 11), 0.05)


def described(dataset, name="temperature", values=None, **attributes):
    variable = dataset["temperature"].copy(data=values)
    variable.attrs = attributes
    return variable.to_dataset(name=name)


def encoded(name, **encoding):
    dataset = CLEAN.copy(deep=True)
    dataset[name].encoding = encoding
    return dataset


def shifted(**delta):
    return CLEAN.assign_coords(time=CLEAN["time"] + pd.Timedelta(**delta))


VARIANTS = {
    "south up": CLEAN.isel(lat=slice(None, None, -1)),
    "east first": CLEAN.isel(lon=slice(None, None, -1)),
    "0 to 360": CLEAN.assign_coords(lon=CLEAN["lon"].copy(data=CLEAN["lon"] % 360)),
    "0 to 360, sorted": CLEAN.assign_coords(lon=CLEAN["lon"] % 360).sortby("lon"),
    "transposed": CLEAN.transpose("lon", "lat", "time"),
    "long names": CLEAN.rename(lat="Latitude", lon="Longitude", time="valid_time"),
    "no coordinate units": CLEAN.assign_coords(lat=CLEAN["lat"].data, lon=CLEAN["lon"].data),
    "float32 coordinates": CLEAN.assign_coords(
        lat=CLEAN["lat"].astype("f4"), lon=CLEAN["lon"].astype("f4")
    ),
    "a band dimension": CLEAN.expand_dims(band=[9], axis=1),
    "times out of order": CLEAN.isel(time=[3, 0, 5, 1, 4, 2]),
    "a time twice": CLEAN.isel(time=[0, 1, 1, 2, 3, 4, 5]),
    "seconds early": shifted(seconds=-40),
    "stamped mid-scan": shifted(minutes=7),
    "fractions of days": encoded("time", units="days since 1998-01-01", dtype="f8"),
    "a time zone": encoded("time", units="minutes since 2020-07-01 00:00 +02:00"),
    "packed": encoded("temperature", dtype="i2", scale_factor=0.5, add_offset=200, _FillValue=-999),
    "Tb": described(CLEAN, "Tb", units="Kelvin"),
    "GridSat": described(
        CLEAN, "irwin_cdr", units="Kelvin", long_name="Temperature near 11 microns"
    ),
    "long_name": described(CLEAN, "ir", units="degrees K", long_name="Brightness Temperature"),
    **{
        units: described(CLEAN, "bt", KELVIN - 273.15, units=units)
        for units in ("degC", "°C", "deg C", "degrees_Celsius")
    },
    "kelvins": described(CLEAN, "Tb", units="kelvins"),
    "a valid range as text": described(CLEAN, "Tb", units="K", valid_range="150 350"),
    "metres": described(CLEAN, "Tb", units="K", wavelength=10.8e-6),
    "nanometres": described(CLEAN, "Tb", units="K", wavelength="10800 nm"),
    "a decimal comma": described(CLEAN, "Tb", units="K", long_name="Infrarouge 10,8 µm"),
    "a band's edges": described(CLEAN, "Tb", units="K", long_name="IR 9.8-11.8 um"),
    "axes as plain variables": CLEAN.swap_dims(time="t", lat="row", lon="column").reset_coords(),
    "another calendar": CLEAN.convert_calendar("noleap"),
    **{
        f"beside its {modifier}": CLEAN.assign(
            other=(CLEAN["temperature"] * 0).assign_attrs(
                standard_name=f"toa_brightness_temperature {modifier}"
            )
        )
        for modifier in ("status_flag", "standard_error")
    },
    "beside water vapour": CLEAN.assign(
        wv=(CLEAN["temperature"] - 30).assign_attrs(long_name="water vapour", units="K")
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_reads_as_the_clean_file(tmp_path, name):
    source = open_imagery(saved(VARIANTS[name], tmp_path / "images.nc"))
    assert (slots_of(source), source.interval) == (TIMES, dt.timedelta(minutes=30))
    reading = source.read(TIMES, ["IR_108"], BOX)
    np.testing.assert_allclose(reading.kelvin[:, 0], KELVIN, rtol=0, atol=1e-3)


def test_a_global_grid_from_0_to_360_is_joined_at_greenwich(tmp_path):
    lon = np.arange(0.5, 360)
    kelvin = np.broadcast_to(200 + lon / 4, (2, 3, 360))
    images = xr.DataArray(kelvin, {"time": TIMES[:2], "lat": [9.5, 10.5, 11.5], "lon": lon})
    source = open_imagery(saved(images.assign_attrs(units="K").rename("Tb"), tmp_path / "a.nc"))
    row = source.read([NOON], ["IR_108"], lattice_box((-2, 10, 2, 11), 1)).kelvin.ravel()
    assert row.tolist() == [200 + degrees / 4 for degrees in (358.5, 359.5, 0.5, 1.5)]


def test_one_image_to_a_file_in_folders(tmp_path):
    for index in range(6):
        saved(CLEAN.isel(time=index), tmp_path / f"day {index % 2}" / f"{5 - index}.NC")
    assert np.array_equal(read_all(tmp_path), KELVIN)
    assert len(read_all(tmp_path / "day*" / "[345].NC")) == 3


@pytest.mark.parametrize(
    ("dataset", "ends"),
    [
        (CLEAN, np.float32([210, 290])),
        (VARIANTS["packed"], np.int16([20, 180])),
        (VARIANTS["packed"], np.float32([210, 290])),
        (VARIANTS["packed"], np.int64([210, 290])),
    ],
)
def test_values_outside_the_stated_valid_range_are_missing(tmp_path, dataset, ends):
    with netCDF4.Dataset(saved(dataset, tmp_path / "a.nc"), "a") as file:
        file["temperature"].setncattr("valid_range", ends)
    expected = np.where((KELVIN >= 210) & (KELVIN <= 290), KELVIN, np.nan)
    assert np.array_equal(read_all(tmp_path), expected, equal_nan=True)


@pytest.mark.parametrize("dataset", [CLEAN, CLEAN["temperature"], CLEAN.chunk(time=2)])
def test_xarray_objects(dataset):
    assert np.array_equal(read_all(dataset), KELVIN)


@pytest.mark.parametrize(
    "dataset",
    [
        CLEAN.assign_coords(wavelength=6.2),
        CLEAN.assign_coords(band=((), 6.2e-6, {"standard_name": "radiation_wavelength"})),
        CLEAN.expand_dims(wavelength=[6.2], axis=1),
        described(CLEAN, "Tb", units="K", central_wavelength="6.25 um"),
    ],
)
def test_water_vapour_is_not_taken_for_the_window_channel(dataset):
    assert open_imagery(dataset).description.channels == ("WV_062",)


def test_a_dataset_opened_without_dask_is_not_loaded_whole(tmp_path):
    changed = CLEAN.copy(deep=True)
    changed["temperature"][-1, 0, 0] += 1
    fingerprints = []
    for number, dataset in enumerate((CLEAN, CLEAN, changed)):
        with xr.open_dataset(saved(dataset, tmp_path / f"{number}.nc")) as opened:
            fingerprints.append(open_imagery(opened).fingerprint(TIMES[-1:], ["IR_108"]))
            assert not opened["temperature"].variable._in_memory
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_channels_are_told_apart_by_wavelength():
    def channel(microns, add):
        long_name = f"brightness temperature {microns} um"
        return (CLEAN["temperature"] + add).assign_attrs(long_name=long_name, units="K")

    dataset = xr.Dataset({"a": channel(12.3, 1), "b": channel(10.35, 2), "c": channel(6.2, 3)})
    assert open_imagery(dataset).description.channels == ("IR_108", "IR_120", "WV_062")
    assert np.array_equal(read_all(dataset), KELVIN + 2)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (described(CLEAN, "Tb"), "units of Tb are not stated"),
        (described(CLEAN, "IR_108", units="mW m-2 sr-1 (cm-1)-1"), "must be K"),
        (CLEAN.assign(Tb=CLEAN["temperature"]), "any of temperature, Tb could be IR_108"),
        (described(CLEAN, "ir", units="K"), "give it the standard_name"),
        (CLEAN.isel(time=0, drop=True), "no time axis"),
        (CLEAN.isel(time=[]), "time axis is empty"),
        (CLEAN.isel(time=[0]), "holds one image"),
        (CLEAN.isel(lon=[0, 1, 2, 9]), "not evenly spaced. Regrid it"),
        (CLEAN.drop_vars("lon"), "no one-dimensional longitude"),
        (cf_images(every="3h"), "usually 3h apart"),
    ],
)
def test_what_cannot_be_used_is_explained(tmp_path, dataset, message):
    with pytest.raises(RainmapError, match=message):
        open_imagery(saved(dataset, tmp_path / "images.nc"))


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_truncated_file_is_unreadable(tmp_path, format):
    with pytest.raises(RainmapError, match=r"a\.nc: damaged or cut short"):
        open_imagery(cut_short(saved(CLEAN, tmp_path / "a.nc", format=format), 0.9))


def test_real_mergir(west_africa):
    source = open_imagery(west_africa)
    assert (source.description.sensor, source.unreadable) == ("mergir", [])
    assert slots_of(source) == list(pd.date_range("2016-08-01", periods=144, freq="30min"))
    slot, grid = dt.datetime(2016, 8, 2, 21, 30), source.description.grid
    kelvin = source.read([slot], ["IR_108"], grid).kelvin[0, 0]
    lon, lat = np.array([-0.85, -20.01, 15.3]), np.array([9.4, -3.3, 17.77])
    with xr.open_dataset(next(west_africa.glob("mergir/*2016080221*"))) as file:
        image = file["Tb"].isel(time=1)
        expected = image.sel(lon=xr.DataArray(lon), lat=xr.DataArray(lat), method="nearest")
        assert np.array_equal(kelvin, image[::-1], equal_nan=True)
        assert np.array_equal(kelvin[find_pixels(grid, lon, lat)[:2]], expected)
