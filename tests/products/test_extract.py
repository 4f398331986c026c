import csv
import json

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.rain.daily import read_daily
from tests.support.map_folders import in_windows, write_maps

NAN = np.nan
STEP = 0.025
# The north-west corner is 1°W 10°N. This is the centre of row 1, column 2.
FARM = pd.DataFrame({"name": ["farm"], "lat": [9.9625], "lon": [-0.9375]})


def write_shapes(path, shapes, crs="EPSG:4326", **fields):
    move = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform
    shapes = shapely.transform(np.array(shapes, object), lambda xy: np.column_stack(move(*xy.T)))
    columns = [np.array(values, object) for values in fields.values()]
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), columns, list(fields), crs=crs, geometry_type="Unknown"
    )
    return path


def showers(shape, seed=0, missing=0.0):
    random = np.random.default_rng(seed)
    mm = np.where(random.random(shape) < 0.3, random.gamma(1, 6, shape), 0).astype(np.float32)
    return np.where(random.random(shape) < missing, NAN, mm)


def zonal_by_clipping(polygon, mm, west, north):
    """Clip the polygon to each pixel, with no rasteriser. Gives the three measures by window."""
    rows, columns = np.indices(mm.shape[1:]).reshape(2, -1)
    left, top = west + columns * STEP, north - rows * STEP
    x0, y0, x1, y1 = polygon.bounds
    near = (left < x1) & (left + STEP > x0) & (top > y0) & (top - STEP < y1)
    left, top, values = left[near], top[near], mm.reshape(len(mm), -1)[:, near]
    pieces = [
        shapely.clip_by_rect(polygon, x, y - STEP, x + STEP, y)
        for x, y in zip(left, top, strict=True)
    ]
    area = shapely.area(pieces) * np.cos(np.radians(top - STEP / 2))
    valid = ~np.isnan(values) @ area
    share = valid / area.sum()
    mean = np.where(share >= 0.5, np.nan_to_num(values) @ area / valid, NAN)
    return (values >= 1) @ area / valid, mean, share


MEASURES = ["rainy_fraction", "rain_mm", "valid_fraction"]


@pytest.fixture(scope="module")
def rain():
    return showers((16, 4, 6), missing=0.1)


@pytest.fixture(scope="module")
def maps(tmp_path_factory, rain):
    return write_maps(tmp_path_factory.mktemp("maps"), rain, formats=("netcdf", "geotiff"))


def test_a_point_takes_its_pixel(maps, rain):
    table = api.extract(maps, FARM)
    own = rain[:, 1, 2]
    assert np.isnan(own).any()
    np.testing.assert_allclose(table["rain_mm"], own, atol=1e-4)
    np.testing.assert_array_equal(table["rainy_fraction"], np.where(np.isnan(own), NAN, own >= 1))
    np.testing.assert_array_equal(table["valid_fraction"], ~np.isnan(own))
    assert list(table["start"]) == list(pd.date_range("2020-01-01", periods=16, freq="3h"))
    assert (table["end"] - table["start"] == pd.Timedelta("3h")).all()


@pytest.mark.parametrize(
    ("file", "crs"), [("a.geojson", "EPSG:4326"), ("a.shp", "EPSG:32630"), ("a.gpkg", "EPSG:3857")]
)
def test_polygons_in_any_crs_agree_with_clipping(maps, rain, tmp_path, file, crs):
    ring = shapely.Point(-0.93, 9.95).buffer(0.045) - shapely.Point(-0.93, 9.95).buffer(0.02)
    islands = shapely.box(-0.99, 9.91, -0.96, 9.94) | shapely.box(-0.89, 9.96, -0.855, 9.99)
    at = write_shapes(tmp_path / file, [ring, islands], crs, name=["ring", "islands"])
    table = api.extract(maps, at)
    for name, shape in (("ring", ring), ("islands", islands)):
        found = table.loc[table["name"] == name, MEASURES].to_numpy().T
        np.testing.assert_allclose(found, zonal_by_clipping(shape, rain, -1, 10), atol=1e-4)


def test_ghanas_districts_agree_with_clipping(real_data, tmp_path):
    path, mm = real_data / "boundaries" / "ghana.gpkg", showers((3, 264, 184), missing=0.02)
    maps = write_maps(tmp_path, mm, corner=(-3.3, 11.25))
    table = api.extract(maps, path, where="admin=2")
    _, _, shapes, (names,) = pyogrio.raw.read(path, columns=["name"])
    districts = dict(zip(names, shapely.from_wkb(shapes), strict=True))
    assert table["name"].nunique() == 260
    for name, rows in table.groupby("name"):
        expected = zonal_by_clipping(districts[name], mm, -3.3, 11.25)
        np.testing.assert_allclose(rows[MEASURES].to_numpy().T, expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("side", [1e-3, 1e-7])
def test_a_polygon_smaller_than_a_pixel_gets_its_value(maps, rain, tmp_path, side):
    plot = shapely.box(-0.948, 9.952, -0.948 + side, 9.952 + side)  # away from the centre
    table = api.extract(maps, write_shapes(tmp_path / "plot.gpkg", [plot], name=["plot"]))
    np.testing.assert_allclose(table["rain_mm"], rain[:, 1, 2], atol=1e-4)


def test_the_part_of_a_polygon_off_the_maps_is_missing_not_dry(tmp_path, caplog):
    maps = write_maps(tmp_path / "maps", np.full((8, 4, 6), 2.0))
    shapes = [shapely.box(-1.15, 9.9, -0.95, 10), shapely.box(-1.2, 9.9, -1, 10)]
    shapes += [shapely.box(-1.05, 9.9, -0.85, 10), shapely.box(-1.005, 9.9, -0.905, 10)]
    at = write_shapes(tmp_path / "a.gpkg", shapes, name=["edge", "off", "most", "nearly all"])
    table = api.extract(maps, at, by="day")
    np.testing.assert_allclose(
        table[MEASURES], [[1, NAN, 0.25], [NAN, NAN, 0], [1, 16, 0.75], [1, 16, 0.95]]
    )
    assert table["observed_mm"][0] == 16
    assert table.attrs["places_without_data"] == ["off"]
    np.testing.assert_array_equal([one.rain.item() for one in read_daily(table)], [*3 * [NAN], 16])


def test_maps_on_the_satellites_grid(tmp_path):
    crs = "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8 +sweep=y"
    grid = GeoBox((10, 10), Affine(3000, 0, -120_000, 0, -3000, 1_110_000), crs)
    mm = np.arange(100.0).reshape(1, 10, 10)
    to_degrees = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform
    in_metres = [shapely.box(-117_000, 1_101_000, -111_000, 1_104_000), shapely.Point(-1e5, 1.09e6)]
    shapes = shapely.transform(in_metres, lambda xy: np.column_stack(to_degrees(*xy.T)))
    shapes = [*shapes, shapely.box(-170, -80, 170, 80)]
    at = write_shapes(tmp_path / "a.gpkg", shapes, name=["two pixels", "point", "world"])
    table = api.extract(write_maps(tmp_path / "maps", mm, grid=grid), at)
    np.testing.assert_allclose(table["rain_mm"], [21.5, 66, NAN], atol=0.01)
    np.testing.assert_allclose(table["rainy_fraction"], [1, 1, 0.99], atol=1e-3)
    np.testing.assert_allclose(table["valid_fraction"], [1, 1, 0], atol=1e-5)


@pytest.fixture(scope="module")
def leap_february(tmp_path_factory):
    """2 mm every day from 1 February to 5 March 2020, at 03:00. A window of the 12th is missing."""
    mm = in_windows(np.full((34, 2, 3), 2.0), wet=1)
    mm[11 * 8 + 4] = NAN
    return write_maps(tmp_path_factory.mktemp("maps"), mm, "2020-02-01", gauge_months=[2])


def test_dekads_of_a_leap_year(leap_february):
    table = api.extract(leap_february, FARM, by="dekad")
    assert list(table["start"].dt.strftime("%m-%d")) == ["02-01", "02-11", "02-21", "03-01"]
    assert list(table["end"].dt.strftime("%m-%d")) == ["02-11", "02-21", "03-01", "03-11"]
    np.testing.assert_allclose(table["rain_mm"], [20, NAN, 18, NAN])
    np.testing.assert_allclose(table["observed_mm"], [20, 20, 18, 10])
    np.testing.assert_allclose(table["rain_days"], [10, 10, 9, 5])
    np.testing.assert_allclose(table["valid_fraction"], [1, 79 / 80, 1, 0.5])
    np.testing.assert_allclose(table["rainy_fraction"], [1 / 8, 10 / 79, 1 / 8, 1 / 8], atol=1e-6)
    assert list(table["amounts_validated"]) == [True, True, True, False]


def test_months(leap_february):
    table = api.extract(leap_february, FARM, by="month")
    np.testing.assert_allclose(table["valid_fraction"], [231 / 232, 5 / 31], atol=1e-6)
    np.testing.assert_allclose(table["observed_mm"], [58, 10])


def test_a_day_that_starts_at_six(maps, rain):
    at = FARM.assign(lat=9.9875, lon=-0.9875)
    table = api.extract(maps, at, by="day", day_start=6)
    assert list(table["start"]) == list(pd.date_range("2019-12-31 06:00", periods=3))
    parts = np.split(rain[:, 0, 0], [2, 10])
    np.testing.assert_allclose(table["observed_mm"], list(map(np.nansum, parts)), atol=1e-4)
    assert table["rain_mm"].iloc[[0, 2]].isna().all()


def test_a_day_with_a_gap_and_no_rain_is_not_called_dry(tmp_path):
    mm = np.zeros((16, 2, 3))
    mm[3] = NAN
    table = api.extract(write_maps(tmp_path, mm), FARM, by="day")
    np.testing.assert_array_equal(table[["rain_mm", "rain_days"]], [[NAN, NAN], [0, 0]])


def test_start_and_end(maps):
    table = api.extract(maps, FARM, start="2020-01-01T20:00", end="2020-01-02T03:00")
    assert list(table["start"].dt.hour) == [21, 0]
    assert len(api.extract(maps, FARM, by="day", end="2020-01-01")) == 1
    for by in ("window", "day"):
        with pytest.raises(RainmapError, match="It covers 2020-01-01T00:00Z to 2020-01-03"):
            api.extract(maps, FARM, by=by, start="2021-01-01")


def test_masks_alone_give_fractions_but_no_amounts(tmp_path):
    maps = write_maps(tmp_path / "maps", np.full((8, 2, 3), 2.0), outputs=("mask",))
    table = api.extract(maps, FARM, tmp_path / "farm.csv", by="day")
    np.testing.assert_array_equal(
        table[[*MEASURES, "observed_mm", "rain_days"]], [[1, NAN, 1, NAN, 1]]
    )
    with pytest.raises(RainmapError, match="no value under 'rain_mm'"):
        read_daily(tmp_path / "farm.csv")


def test_the_daily_table_is_read_back_as_a_series(tmp_path, rainmap):
    daily = np.array([3, NAN, 0, 12.5])[:, None, None] * np.ones((2, 3))
    maps = write_maps(tmp_path / "maps", in_windows(daily), simulated=True)
    FARM.to_csv(tmp_path / "farm.csv", index=False)
    result = rainmap(
        "extract", maps, "--at", tmp_path / "farm.csv", "--by", "day", "-o", tmp_path / "t.csv"
    )
    assert result.stdout.startswith("SIMULATED rain by day at 1 place: 4 rows")
    (series,) = read_daily(tmp_path / "t.csv")
    np.testing.assert_array_equal(series.rain, [3, NAN, 0, 12.5])
    assert (series.name, series.lat, series.simulated, series.from_maps) == (
        "farm",
        9.9625,
        True,
        True,
    )


def test_names_stay_text_in_a_spreadsheet(maps, tmp_path, rainmap):
    names = ["=1+1", "@SUM(A1)", 'Ga "East", Accra']
    at = write_shapes(tmp_path / "a.gpkg", [shapely.box(-1, 9.9, -0.9, 10)] * 3, name=names)
    assert rainmap("extract", maps, "--at", at, "-o", tmp_path / "t.csv").exit_code == 0
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows[:3]] == ["'=1+1", "'@SUM(A1)", 'Ga "East", Accra']
    assert len(rows) == 48


def test_features_are_named_by_their_finest_level_and_told_apart(maps, tmp_path):
    at = write_shapes(
        tmp_path / "a.gpkg",
        [shapely.Point(-0.95, 9.95)] * 4,
        GID_2=["G.1", "G.2", "G.3", "G.4"],
        NAME_1=["North"] * 4,
        NAME_2=["Bole", "Tolon", "Bole", "Mion"],
    )
    assert list(api.extract(maps, at)["name"][:4]) == ["Bole #1", "Tolon", "Bole #3", "Mion"]
    assert api.extract(maps, at, name_field="gid_2")["name"][0] == "G.1"
    with pytest.raises(RainmapError, match=r"no field 'x'\. Use one of: GID_2, NAME_1"):
        api.extract(maps, at, name_field="x")


def test_features_without_fields_are_numbered(maps, tmp_path):
    point = {"type": "Point", "coordinates": [-0.95, 9.95]}
    (tmp_path / "a.geojson").write_text(json.dumps(point))
    assert set(api.extract(maps, tmp_path / "a.geojson")["name"]) == {"1"}


def test_fields_that_hold_lists_are_passed_over(maps, tmp_path):
    point = {"type": "Point", "coordinates": [-0.9375, 9.9625]}
    fields = {"crops": ["maize", "yam"], "name": "farm"}
    path = tmp_path / "farm.geojson"
    path.write_text(json.dumps({"type": "Feature", "properties": fields, "geometry": point}))
    assert list(api.extract(maps, path, by="month")["name"]) == ["farm"]


def test_a_damaged_map_is_a_gap_and_is_reported(tmp_path, rainmap):
    maps = write_maps(tmp_path / "maps", np.full((8, 2, 3), 2.0), formats=("geotiff",))
    next(maps.rglob("amount_*T0600Z*.tif")).write_bytes(b"cut short")
    FARM.to_csv(tmp_path / "farm.csv", index=False)
    result = rainmap("extract", maps, "--at", tmp_path / "farm.csv", "-o", tmp_path / "t.csv")
    assert result.exit_code == 3
    assert "amount_20200101T0600Z" in result.stderr
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "t.csv")["rain_mm"], [2, 2, NAN, *[2] * 5])


def test_refusals(maps, tmp_path):
    with pytest.raises(RainmapError, match="lat and lon are not swapped"):
        api.extract(maps, FARM.rename(columns={"lat": "lon", "lon": "lat"}))
    road = write_shapes(tmp_path / "a.gpkg", [shapely.LineString([(-1, 10), (0, 9)])], name=["N1"])
    with pytest.raises(RainmapError, match="lines, which have no area: N1"):
        api.extract(maps, road)
    with pytest.raises(RainmapError, match="no such file"):
        api.extract(maps, tmp_path / "gone.shp")
    with pytest.raises(UsageError, match="Cannot extract by 'week'"):
        api.extract(maps, FARM, by="week")
    with pytest.raises(UsageError, match="cannot start at hour 24"):
        api.extract(maps, FARM, by="day", day_start=24)
    with pytest.raises(UsageError, match=r"ends in \.csv"):
        api.extract(maps, FARM, tmp_path / "t.xlsx")


def test_nothing_is_replaced_unasked(maps, tmp_path):
    at, table = tmp_path / "farm.csv", tmp_path / "t.csv"
    FARM.to_csv(at, index=False)
    table.write_text("mine")
    with pytest.raises(RainmapError, match="overwrite=True"):
        api.extract(maps, at, table)
    assert table.read_text() == "mine"
    with pytest.raises(UsageError, match="is the file of places"):
        api.extract(maps, at, at, overwrite=True)
    api.extract(maps, at, table, overwrite=True)
    assert len(pd.read_csv(table)) == 16
