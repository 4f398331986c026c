import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap.core.errors import RainmapError
from rainmap.core.grid import lattice_box
from rainmap.core.rain import Places
from rainmap.core.windows import Windows
from rainmap.rain.persiann import open_persiann
from tests.support.rain_grids import write_persiann_binary, write_persiann_portal

ACROSS_THE_SEAM = lattice_box((-0.08, 9.0, 0.08, 9.08), 0.04)
POINTS = {(-0.02, 9.06): 2.5, (0.02, 9.02): 1.0, (0.06, 9.06): np.nan}
EXPECTED = np.array([[0, 2.5, 0, np.nan], [0, 0, 1, 0]])


def windows(*starts, length="3h"):
    return Windows(pd.DatetimeIndex(starts), pd.Timedelta(length))


@pytest.fixture(scope="module")
def zipped(tmp_path_factory):
    return write_persiann_binary(tmp_path_factory.mktemp("ccs") / "one.gz", POINTS).read_bytes()


def test_ghana_is_read_across_the_seam_on_the_day_of_the_year(tmp_path, zipped):
    (tmp_path / "rgccs3h1621521.bin.gz").write_bytes(zipped)
    source = open_persiann(tmp_path)
    found = source.read(windows("2016-08-02 18:00", "2016-08-02 21:00"), ACROSS_THE_SEAM)
    assert source.name == "persiann-ccs"
    np.testing.assert_array_equal(found, [EXPECTED * np.nan, EXPECTED])


def test_three_hours_make_a_window_and_two_do_not(tmp_path, zipped):
    for hour in range(5):
        (tmp_path / f"rgccs1h20001{hour:02}.bin.gz").write_bytes(zipped)
    tamale_and_east = Places(np.arange(2), np.array([-0.01, 0.01]), np.array([9.05, 9.01]))
    found = open_persiann(tmp_path).depth_at(
        windows("2020-01-01", "2020-01-01 03:00"), tamale_and_east
    )
    np.testing.assert_array_equal(found, [[7.5, 3], [np.nan, np.nan]])


def test_daily_files_hold_floats_and_need_not_be_zipped(tmp_path):
    path = write_persiann_binary(tmp_path / "rgccs1d20001.bin", POINTS, daily=True)
    found = open_persiann(tmp_path).read(windows("2020-01-01", length="1D"), ACROSS_THE_SEAM)
    path.unlink()
    np.testing.assert_array_equal(found[0], EXPECTED)


def test_a_file_cut_short_after_ghanas_rows_is_still_refused(tmp_path, zipped):
    (tmp_path / "rgccs3h2000100.bin.gz").write_bytes(zipped)
    (tmp_path / "rgccs3h2000103.bin.gz").write_bytes(zipped[:-500])
    source = open_persiann(tmp_path)
    assert np.isnan(source.read(windows("2020-01-01 03:00"), ACROSS_THE_SEAM)).all()
    assert ["rgccs3h2000103" in problem for problem in source.unreadable] == [True]


@pytest.mark.parametrize("south_first", [False, True])
@pytest.mark.parametrize("from_zero", [False, True])
def test_portal_netcdf_in_any_order_with_a_bare_hour_in_its_units(tmp_path, south_first, from_zero):
    path = write_persiann_portal(
        tmp_path / "CCS_2024.nc", [EXPECTED, 2 * EXPECTED], "2020-01-01 03", corner=(-0.08, 9.08)
    )
    portal = xr.load_dataset(path, decode_times=False).sortby("lat", ascending=south_first)
    portal.assign_coords(lon=portal.lon % 360 if from_zero else portal.lon).to_netcdf(path)
    found = open_persiann(path).read(windows("2020-01-01 06:00"), ACROSS_THE_SEAM)
    np.testing.assert_array_equal(found[0], 2 * EXPECTED)


@pytest.mark.parametrize(
    ("name", "times", "options", "cause"),
    [
        ("CCS_2024.nc", 1, {}, "interval is unknown"),
        ("CCS_2024.nc", 2, {"hours": 31 * 24}, "monthly"),
        ("PERSIANN_2024.nc", 2, {"step": 0.25}, "0.25°"),
        ("PDIR_2024.nc", 2, {}, "another of CHRS's products"),
    ],
)
def test_other_portal_downloads_are_refused_by_name(tmp_path, name, times, options, cause):
    write_persiann_portal(tmp_path / name, [EXPECTED] * times, **options)
    with pytest.raises(RainmapError, match=f"{name}: .*{cause}"):
        open_persiann(tmp_path)


def test_real_monthly_and_yearly_geotiffs_are_refused(real_data):
    with pytest.raises(RainmapError, match=r"CCS_1m202110\.tif: it holds monthly or yearly"):
        open_persiann(real_data / "persiann")
