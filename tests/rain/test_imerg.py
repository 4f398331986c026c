import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap.core.errors import RainmapError
from rainmap.core.grid import centres, lattice_box
from rainmap.core.rain import Places
from rainmap.core.windows import Windows
from rainmap.rain.imerg import open_imerg
from tests.support.rain_grids import HALF_HOUR, write_granule, write_imerg

BOX = lattice_box((-1, 9.6, -0.6, 10), 0.1)
KINDS = ["HDF5", "RT-H5", "nc4", "nc", "tif", "rate.tif"]


def windows(*starts, length="3h"):
    return Windows(pd.DatetimeIndex(starts or ["2020-01-01"]), pd.Timedelta(length))


def one_wet_cell():
    mm = np.zeros((4, 4))
    mm[0, 1] = 6  # centred on 9.95°N, 0.85°W: every flip or transposition moves it
    return mm


@pytest.mark.parametrize("kind", KINDS)
def test_six_half_hours_at_2_mm_an_hour_make_6_mm(tmp_path, kind):
    for start in pd.date_range("2020-01-01", periods=6, freq=HALF_HOUR):
        write_granule(tmp_path, start, np.full((4, 4), 2), kind=kind)
    (source,) = open_imerg(tmp_path)
    assert (source.read(windows(), BOX) == 6).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_filled_half_hour_loses_only_its_own_cell(tmp_path, kind):
    write_imerg(tmp_path, [np.full((4, 4), 6)], kind=kind)
    write_granule(tmp_path, "2020-01-01 01:30", np.where(one_wet_cell(), np.nan, 2), kind=kind)
    found = open_imerg(tmp_path)[0].read(windows(), BOX)[0]
    np.testing.assert_array_equal(found, np.where(one_wet_cell(), np.nan, 6))


def test_an_absent_half_hour_loses_its_window(tmp_path):
    write_imerg(tmp_path, np.full((2, 4, 4), 6))
    next(tmp_path.glob("*S023000*")).unlink()
    first, second = open_imerg(tmp_path)[0].read(windows("2020-01-01", "2020-01-01 03:00"), BOX)
    assert np.isnan(first).all()
    assert (second == 6).all()


@pytest.mark.parametrize("version", ["06B", "07B"])
@pytest.mark.parametrize(
    ("kind", "renamed"), [*((kind, False) for kind in KINDS), ("HDF5", True), ("nc4", True)]
)
def test_a_wet_cell_lands_in_its_place_on_its_date(tmp_path, version, kind, renamed):
    write_imerg(tmp_path, [one_wet_cell()], "2020-07-01 21:00", version=version, kind=kind)
    for number, path in enumerate(sorted(tmp_path.iterdir(), reverse=True) if renamed else []):
        path.rename(tmp_path / f"subset{number}.{kind}")
    (source,) = open_imerg(tmp_path)
    when = windows("2020-07-01 21:00")
    assert source.name == f"imerg-final-v{version[:2]}"
    assert source.period == when.period
    np.testing.assert_array_equal(source.read(when, BOX)[0], one_wet_cell())
    places = Places(np.arange(3), np.array([-0.85, -0.95, 20]), np.array([9.95, 9.85, 9.95]))
    np.testing.assert_array_equal(source.depth_at(when, places), [[6, 0, np.nan]])


def test_a_square_subset_that_xarray_transposed_is_not_mirrored(tmp_path):
    path = write_granule(tmp_path / "in", "2020-01-01", one_wet_cell(), kind="nc4")
    with xr.open_dataset(path) as subset:
        subset.transpose("time", "lat", "lon").to_netcdf(tmp_path / path.name)
    found = open_imerg(tmp_path / path.name)[0].read(windows(length="30min"), BOX)[0]
    np.testing.assert_array_equal(found, one_wet_cell() / 2)


def test_half_hours_joined_into_one_file(tmp_path):
    parts = sorted(write_imerg(tmp_path / "in", [one_wet_cell()], kind="nc4").iterdir())
    xr.concat([xr.load_dataset(part) for part in parts], "time").to_netcdf(tmp_path / "all.nc")
    found = open_imerg(tmp_path / "all.nc")[0].read(windows(), BOX)[0]
    np.testing.assert_array_equal(found, one_wet_cell())


def test_runs_and_versions_are_kept_apart(tmp_path):
    for mm, run, version in [(3, "E", "07B"), (6, "L", "07B"), (9, "", "06B"), (12, "", "07B")]:
        write_imerg(tmp_path, [np.full((4, 4), mm)], run=run, version=version)
    next(tmp_path.glob("3B-HHR-L*S010000*")).unlink()
    found = {source.name: source.read(windows(), BOX).mean() for source in open_imerg(tmp_path)}
    assert found == pytest.approx(
        {
            "imerg-final-v07": 12,
            "imerg-final-v06": 9,
            "imerg-late-v07": np.nan,
            "imerg-early-v07": 3,
        },
        nan_ok=True,
    )


def test_the_same_half_hours_twice_are_not_added(tmp_path):
    for kind in ("HDF5", "nc4"):
        write_imerg(tmp_path / kind, [np.full((4, 4), 6)], kind=kind)
    assert (open_imerg(tmp_path)[0].read(windows(), BOX) == 6).all()


@pytest.mark.parametrize("kind", ["HDF5", "nc", "tif"])
@pytest.mark.parametrize("damage", [lambda whole: whole[:-60], lambda _: b"<html>Log in</html>"])
def test_a_damaged_file_is_missing_and_named(tmp_path, kind, damage):
    write_imerg(tmp_path, np.full((1, 40, 40), 6), kind=kind)
    path = next(tmp_path.glob("*S013000*"))
    path.write_bytes(damage(path.read_bytes())[: path.stat().st_size // 2])
    (source,) = open_imerg(tmp_path)
    assert np.isnan(source.read(windows(), BOX)).all()
    assert [path.name in problem for problem in source.unreadable] == [True]


def test_a_folder_without_imerg_is_refused(tmp_path):
    (tmp_path / "README.txt").write_text("notes")
    with pytest.raises(RainmapError, match="no IMERG file found"):
        open_imerg(tmp_path)


@pytest.mark.parametrize(
    ("pattern", "name", "start"),
    [
        ("*V04B.RT-H5", "imerg-late-v04", "2017-06-30"),
        ("*V06B.HDF5", "imerg-final-v06", "2000-06-01"),
        ("*V07A.HDF5", "imerg-final-v07", "2000-06-01"),
        ("GPM_3IMERGHH_bounds.nc4", "imerg-final-v06", "2020-01-01 12:00"),
        ("early-v06-with-gap/*20231114-S180000*", "imerg-early-v06", "2023-11-14 18:00"),
    ],
)
def test_real_layouts_equal_xarray(real_data, pattern, name, start):
    (path,) = (real_data / "imerg-layouts").glob(pattern)
    (source,) = open_imerg(path)
    with xr.open_dataset(path, group=None if path.parent.name.startswith("early") else "Grid") as f:
        rate = f["precipitation" if name.endswith("7") else "precipitationCal"].squeeze()
        rate = rate.load().transpose("lat", "lon")[::-1]
    assert source.name == name
    for ours, theirs in zip(centres(source.grid), (rate.lon, rate.lat), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    found = source.read(windows(start, length="30min"), source.grid)[0]
    np.testing.assert_array_equal(found, rate.where(rate >= 0) / 2)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("3B-DAY*", "daily IMERG"), ("*V05B.HDF5.nc", "HQprecipitation")]
)
def test_wrong_downloads_are_refused_by_name(real_data, pattern, cause):
    (path,) = (real_data / "imerg-layouts").glob(pattern)
    with pytest.raises(RainmapError, match=cause) as refusal:
        open_imerg(path)
    assert path.name in str(refusal.value)


def test_the_real_gap_at_midnight_loses_the_windows_on_both_sides(real_data):
    (source,) = open_imerg(real_data / "imerg-layouts" / "early-v06-with-gap")
    depth = source.read(Windows.touching(source.period), source.grid)
    assert np.isnan(depth).mean(axis=(1, 2)).tolist() == [0, 1, 1, 0]


def test_subsets_that_wget_named_after_their_query(tmp_path):
    for path in list(write_imerg(tmp_path, [one_wet_cell()], kind="nc4").iterdir()):
        path.rename(f"{path}@precipitation[0][1790][996],time,lon,lat")
    np.testing.assert_array_equal(open_imerg(tmp_path)[0].read(windows(), BOX)[0], one_wet_cell())
