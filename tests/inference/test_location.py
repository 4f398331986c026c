"""A cold pixel over Tamale must be over Tamale when GDAL opens the maps."""

import datetime as dt
import json

import numpy as np
import pyproj
import pytest
import rasterio

from rainmap import api
from tests.support import seviri_native as native
from tests.support.mapping import clouds, region_of
from tests.support.skies import clear_sky

TAMALE = (-0.85, 9.40)
# The last hour on SEVIRI's old grid and the first on the new, here in one archive.
HOURS = {1: dt.datetime(2017, 12, 5, 23), 2: dt.datetime(2017, 12, 6)}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    for earth_model, hour in HOURS.items():
        where = np.subtract(native.pixel_at(*TAMALE, earth_model=earth_model), native.GHANA_CORNER)
        for quarter in range(4):
            kelvin = clear_sky(native.GHANA_SHAPE, 4 * earth_model + quarter)
            kelvin[*where] = 200
            slot = hour + dt.timedelta(minutes=15 * quarter)
            native.write_native(folder, slot, native.counts_for(kelvin), earth_model=earth_model)
    return folder


@pytest.fixture(scope="module", params=["latlon", "native"])
def maps(request, archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    api.predict(archive, "north-ghana", folder, model="cold-cloud", window="1h", grid=request.param)
    return folder


def opened(maps, format, hour):
    if format == "geotiff":
        return rasterio.open(maps / f"geotiff/{hour:%Y/%m/mask_%Y%m%dT%H%MZ}_1h.tif"), 1
    path = maps / f"netcdf/rainmap_{hour:%Y%m%d}.nc"
    return rasterio.open(f'NETCDF:"{path}":rain_mask'), hour.hour + 1


@pytest.mark.parametrize("format", ["geotiff", "netcdf"])
@pytest.mark.parametrize("hour", HOURS.values(), ids=["before 2017", "after 2017"])
def test_the_cold_pixel_is_at_tamale(maps, format, hour):
    raster, band = opened(maps, format, hour)
    with raster:
        mask, nodata = raster.read(band), raster.nodata
        to_map = pyproj.Transformer.from_crs("EPSG:4326", raster.crs.to_wkt(), always_xy=True)
        row, column = raster.index(*to_map.transform(*TAMALE))

    rain = np.argwhere(mask == 1)
    assert 1 <= len(rain) <= 4
    assert np.abs(rain - (row, column)).max() <= 1
    assert (mask == 0).sum() == mask.size - len(rain)
    assert nodata == 255


def test_both_sides_of_the_grid_change_share_one_output_grid(maps):
    grids = set()
    for hour in HOURS.values():
        with opened(maps, "geotiff", hour)[0] as raster:
            grids.add((raster.shape, raster.transform))
    assert len(grids) == 1


def test_each_map_pixel_takes_the_sensor_pixel_under_its_centre(archive):
    """Exactly, so that half a pixel's error on either side of December 2017 would show."""
    maps = api.predict(archive, "-1,9.2,-0.7,9.6", model="cold-cloud", window="1h")

    for earth_model, hour in HOURS.items():
        cold = native.pixel_at(*TAMALE, earth_model=earth_model)
        expected = [
            [native.pixel_at(lon, lat, earth_model=earth_model) == cold for lon in maps["lon"].data]
            for lat in maps["lat"].data
        ]
        np.testing.assert_array_equal(maps["rain_mask"].sel(time=hour), expected)


def test_a_native_folder_keeps_its_grid_when_newer_images_arrive(archive, tmp_path):
    options = {"model": "cold-cloud", "window": "1h", "grid": "native"}
    old = api.predict(archive / "*20171205*", "north-ghana", tmp_path, **options)

    both = api.predict(archive, "north-ghana", tmp_path, **options)

    np.testing.assert_array_equal(both["x"], old["x"])
    assert both["rain_mask"].sum(["y", "x"]).to_numpy().tolist() == [1, 1]


def test_a_south_up_file_gives_the_same_map():
    imagery = clouds(6)

    maps = api.predict(imagery[:, ::-1, ::-1], region_of(imagery), model="cold-cloud")

    np.testing.assert_array_equal(maps["rain_amount"][0], 1.5 * (imagery < 235).sum("time"))


def test_pixels_outside_a_polygon_are_nodata_and_no_problem(tmp_path):
    corners = [[-2, 11], [-1.75, 11], [-2, 10.74], [-2, 11]]
    triangle = tmp_path / "triangle.geojson"
    triangle.write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))

    maps = api.predict(clouds(6), triangle, model="cold-cloud")

    inside = (maps["lon"] + 2) / 0.25 + (11 - maps["lat"]) / 0.26 < 1
    np.testing.assert_array_equal(maps["rain_mask"][0].notnull(), inside.T)
    assert (maps["valid_fraction"].values.item(), maps["problem"].values.item()) == (1, "")
