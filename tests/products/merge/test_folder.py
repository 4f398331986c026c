import json

import netCDF4
import numpy as np
import pandas as pd
import pystac
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import positions
from rainmap.core.rain import Places
from rainmap.core.workers import Workers
from rainmap.maps.dataset import Maps
from rainmap.maps.merged import LeftOut
from tests.support.map_folders import write_maps
from tests.support.merging import as_maps, as_table, daily, gauges_under, scattered, storms

TRUTH = storms(4)
SATELLITE = TRUTH + storms(4, seed=1)
SATELLITE[20] = np.nan
SITES = scattered(12, (30, 20))
GAUGES = gauges_under(TRUTH, *SITES, hour=8.5)
FORM = ("--gauge-reading-hour", "08:30", "--gauge-dated", "start")
READ_AT = {"reading_hour": 8.5, "dated": "start"}


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    api.write_maps(as_maps(SATELLITE), folder := tmp_path_factory.mktemp("maps"), format="netcdf")
    return folder


@pytest.fixture(scope="module")
def merge(maps, rainmap):
    def run(gauges, folder, *more):
        as_table(gauges).to_csv(table := folder.with_suffix(".csv"), index=False)
        result = rainmap("merge", maps, "--gauges", table, *FORM, "-o", folder, *more)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope="module")
def folder(merge, tmp_path_factory):
    summary = merge(GAUGES, folder := tmp_path_factory.mktemp("merged") / "out", "--cdt")
    for words in ("Partly nodata: 1 day", "satellite alone", "gauges alone", "At gauges left out"):
        assert words in summary
    return folder


def test_the_folder_holds_what_the_dataset_does(maps, folder, tmp_path):
    lazy = api.merge(maps, api.read_gauges(folder.with_suffix(".csv"), gauge_form=READ_AT))
    api.write_maps(lazy, tmp_path)
    for saved in (api.open_maps(folder), api.open_maps(tmp_path)):
        for name in lazy.data_vars:
            np.testing.assert_array_equal(saved[name], lazy[name])
    with xr.open_mfdataset(sorted(folder.glob("netcdf/*.nc")), data_vars="all") as files:
        assert files.indexes["time"].equals(pd.date_range("2020-08-01 08:30", periods=4))
        np.testing.assert_array_equal(files["rain_amount"], lazy["rain_amount"])
    with rasterio.open(folder / "geotiff/2020/08/high_20200802T0830Z_1d.tif") as raster:
        np.testing.assert_array_equal(raster.read(1), lazy["rain_high"][1])
    item = pystac.Item.from_file(folder / "stac/2020/08/20200802T0830Z_1d.json")
    assert {"amount", "low", "high", "source"} < set(item.assets)


def test_other_commands_use_its_own_days(folder, rainmap, tmp_path):
    amounts = api.open_maps(folder)["rain_amount"].to_numpy()
    facts = api.info(folder)
    assert (facts["period"]["start"], facts["merged_gauges"]) == ("2020-08-01T08:30Z", 12)
    np.testing.assert_allclose(api.aggregate(folder, "day")["rain_amount"], amounts)
    np.testing.assert_allclose(api.season(folder)["daily"]["rain_mm"], amounts, atol=1e-4)
    farm = pd.DataFrame({"name": ["Farm"], "lat": [9.975], "lon": [-0.725]})
    rows = api.extract(folder, farm, by="day")
    assert rows["start"][0] == pd.Timestamp("2020-08-01 08:30")
    np.testing.assert_allclose(rows["rain_mm"], amounts[:, 0, 5], atol=1e-3)
    drawn = api.plot(folder, tmp_path / "day.png", start="2020-08-02", end="2020-08-02")
    np.testing.assert_allclose(drawn, amounts[1])


def test_no_gauge_is_named_or_placed_and_yet_each_is_known_again(folder):
    content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"Village" not in content
    run = json.loads((folder / "run.json").read_text())
    assert {key for box in run["merge"]["scores"] for key in box} == {
        *("west", "south", "year", "month", "gauges", "counts", "amounts")
    }
    assert sum(box["gauges"] for box in run["merge"]["scores"]) == 12
    lon, lat = GAUGES["lon"].to_numpy() + 0.002, GAUGES["lat"].to_numpy()
    places = Places(np.arange(13).astype(str), np.r_[lon, 0.9], np.r_[lat, 9])
    maps = Maps.of(folder)
    left = LeftOut(maps, places)
    assert left.merged.tolist() == [True] * 12 + [False]
    values = left.in_place_of(maps.windows, "amount", np.full((4, 13), -1.0))
    assert (values[[0, 1, 3], :12] >= 0).all()
    assert (values[:, 12] == -1).all()


def test_the_export_is_laid_out_as_cdt_writes_its_own(folder):
    day = api.open_maps(folder)["rain_amount"][2].sortby("lat")
    with netCDF4.Dataset(folder / "cdt/rr_mrg_20200803.nc") as file:
        file.set_auto_mask(False)
        assert file["precip"].dimensions == ("Lat", "Lon")
        np.testing.assert_allclose(file["Lat"][:], day["lat"])
        np.testing.assert_array_equal(file["precip"][:], day.fillna(-99))
        assert file["precip"][0, -1] == file["precip"]._FillValue == -99


def test_late_and_withdrawn_reports_give_what_a_first_run_would(merge, folder, tmp_path):
    early, out = GAUGES.copy(deep=True), tmp_path / "out"
    early["rain_amount"][3] = np.nan
    early["rain_amount"][1, 0] += 9
    extra = gauges_under(TRUTH, [15], [35], 8.5, prefix="Withdrawn")
    merge(xr.concat([early, extra], "station", "minimal"), out, "--cdt")
    filled = api.open_maps(out)["valid_fraction"][2].item()
    merge(GAUGES, out)
    xr.testing.assert_equal(api.open_maps(out), api.open_maps(folder))
    assert api.open_maps(out)["valid_fraction"][2] < filled
    for path in folder.glob("cdt/*.nc"):
        assert (out / "cdt" / path.name).read_bytes() == path.read_bytes()

    written = {path: path.stat().st_mtime_ns for path in out.rglob("*.nc")}
    assert "(4 unchanged)" in merge(GAUGES, out)
    assert written == {path: path.stat().st_mtime_ns for path in out.rglob("*.nc")}


def test_a_run_with_only_the_late_reports_does_not_undo_the_rest(merge, folder, tmp_path):
    merge(GAUGES, out := tmp_path / "out", "--format", "netcdf")
    assert "Kept: 4 earlier days" in merge(GAUGES.isel(station=[0, 1]), out, "--format", "netcdf")
    xr.testing.assert_equal(api.open_maps(out), api.open_maps(folder))
    assert Maps.of(out).run.merge == Maps.of(folder).run.merge
    assert (out / "scores.csv").read_text() == (folder / "scores.csv").read_text()


def test_overwritten_maps_do_not_keep_the_scores_that_validated_the_old_ones(merge, tmp_path):
    merge(GAUGES, out := tmp_path / "out", "--format", "netcdf")
    merge(GAUGES.isel(station=[0, 1]), out, "--format", "netcdf", "--overwrite")
    assert api.open_maps(out)["gauges"].max() == 2
    assert sum(box.gauges for box in Maps.of(out).run.merge.scores) == 2


def test_its_own_gauges_are_scored_as_left_out_or_not_at_all(folder):
    def rmse(maps):
        return api.verify(maps, gauges=GAUGES)["rmse_mm"][0]

    whole = api.open_maps(folder)
    for days in (api.aggregate(folder, "day"), api.aggregate(whole, "day")):
        assert rmse(days) == rmse(folder)
    with xr.open_mfdataset(sorted(folder.glob("netcdf/*.nc")), data_vars="all") as files:
        for stripped in (files, whole[["rain_amount"]]):
            with pytest.raises(RainmapError, match="lacks the left-out values"):
                rmse(stripped)
        with pytest.raises(RainmapError, match="already merged"):
            api.merge(files, GAUGES)


def test_a_damaged_map_is_named_and_costs_the_folder_nothing(rainmap, folder, tmp_path):
    api.write_maps(as_maps(SATELLITE), maps := tmp_path / "maps", format="netcdf")
    command = ("merge", maps, "--gauges", folder.with_suffix(".csv"), *FORM, "-o", tmp_path / "out")
    rainmap(*command)
    (maps / "netcdf/rainmap_20200801.nc").write_bytes(b"cut short")
    result = rainmap(*command)
    assert result.exit_code == 3
    assert "rainmap_20200801.nc" in result.stderr
    first = api.open_maps(tmp_path / "out")["rain_amount"][0]
    np.testing.assert_array_equal(first, api.open_maps(folder)["rain_amount"][0])
    assert abs(first.mean() / daily(TRUTH, 8.5)[0].mean() - 1) < 0.5


def test_the_satellite_s_own_folder_is_never_replaced(maps, folder, rainmap):
    table = folder.with_suffix(".csv")
    result = rainmap("merge", maps, "--gauges", table, *FORM, "-o", maps, "--overwrite")
    assert result.exit_code == 2
    assert "another folder" in result.stderr


@pytest.mark.parametrize("lost", ["nothing", "run.json"])
def test_neither_kind_of_folder_is_overwritten_with_the_other(tmp_path, lost):
    satellite = as_maps(TRUTH)
    merged = api.merge(satellite, gauges_under(storms(5), *SITES, hour=0))
    for name, held, other in (("a", satellite, merged), ("b", merged, satellite)):
        api.write_maps(held, out := tmp_path / name, format="netcdf")
        (out / lost).unlink(missing_ok=True)
        before = {path: path.read_bytes() for path in out.rglob("*.nc")}
        with pytest.raises(RainmapError, match="Choose another folder"):
            api.write_maps(other, out, overwrite=True)
        assert before == {path: path.read_bytes() for path in out.rglob("*.nc")}


def test_maps_on_the_sensor_s_own_grid(tmp_path):
    crs = "+proj=geos +h=35785831 +lon_0=0 +a=6378169 +b=6356583.8 +units=m"
    grid = GeoBox((30, 40), Affine(3000, 0, -100e3, 0, -3000, 1100e3), crs)
    maps = write_maps(tmp_path / "maps", 2 * TRUTH, "2020-08-01", grid=grid)
    rows, columns = scattered(30)
    lon, lat = (("station", axis[rows, columns]) for axis in positions(grid))
    gauges = gauges_under(TRUTH, rows, columns).assign_coords(lon=lon, lat=lat)
    merged = api.merge(maps, gauges, tmp_path / "out")
    assert abs(merged["rain_amount"].to_numpy() - daily(TRUTH)).mean() < 0.1 * daily(TRUTH).mean()
    with pytest.raises(UsageError, match="latitude and longitude"):
        api.merge(maps, gauges, tmp_path / "out", cdt=True)


def test_worker_processes_write_the_same_maps(maps, folder, tmp_path, monkeypatch):
    def falls_short(workers):
        return bool(workers._tasks)

    monkeypatch.setattr(Workers, "_threads_fall_short", falls_short)
    merged = api.merge(maps, folder.with_suffix(".csv"), tmp_path, gauge_form=READ_AT)
    np.testing.assert_allclose(merged["rain_high"], api.open_maps(folder)["rain_high"], atol=1e-4)
