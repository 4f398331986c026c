"""`season` on folders of maps: totals, spells, withholding and the files."""

import json

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from rio_cogeo.cogeo import cog_validate

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.products.season import dates
from rainmap.products.season.dates import State
from tests.support import season_loop as loop
from tests.support.map_folders import in_windows, write_maps

NAN = np.nan
# A rule that fits in the weeks from 15 March, so that tests need few files.
SHORT = {
    "onset_end": "03-25",
    "check_days": 5,
    "max_dry_days": 2,
    "cessation": "dry-spell",
    "cessation_start": "04-01",
    "cessation_end": "04-05",
    "cessation_dry_days": 3,
}
SHORT_FLAGS = [word for name, v in SHORT.items() for word in (f"--{name.replace('_', '-')}", v)]


def short_season(folder, **options):
    """From 15 March 2020. Pixel (0, 0) has its onset on the 18th and its last rain on 2 April."""
    daily = np.zeros((25, 2, 3))
    daily[3, 0, 0], daily[4:19, 0, 0] = 30, 2
    daily[:, 1, 2] = NAN
    return write_maps(folder, in_windows(daily), "2020-03-15", **options)


def one_pixel(folder, windows, start="2021-06-01", **options):
    return write_maps(folder, np.array(windows, float)[:, None, None], start, **options)


def test_each_pixel_of_a_leap_year_agrees_with_the_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(dates, "_CELLS_AT_ONCE", 7)
    random = np.random.default_rng(0)
    days = pd.date_range("2020-01-01", "2020-12-31")
    chance = 0.3 * np.exp(-(((np.arange(366 * 2) / 2 - 215) / 80) ** 2))[:, None, None]
    mm = (random.random((366 * 2, 4, 5)) < chance) * random.integers(1, 25, (366 * 2, 4, 5))
    found = api.season(write_maps(tmp_path, mm, window="12h"))
    daily = mm.reshape(366, 2, 4, 5).sum(axis=1)

    np.testing.assert_array_equal(found["daily"]["rain_mm"], daily)
    table = pd.DataFrame(daily.reshape(366, -1), days)
    dekad = [days.month, np.digitize(days.day, [11, 21])]
    for scale, groups in (("monthly", days.month), ("dekadal", dekad)):
        for name, values in (
            ("rain_mm", table),
            ("rain_days", table > 0),
            ("dry_days", table == 0),
        ):
            expected = values.groupby(groups).sum().to_numpy().reshape(-1, 4, 5)
            np.testing.assert_array_equal(found[scale][name], expected)
    pixels = found["seasonal"].to_dataset().isel(season=0).to_dataframe(["lat", "lon"])
    for pixel, row in enumerate(pixels.itertuples()):
        rain = dict(zip(days.date, table[pixel].tolist(), strict=True))
        onset, false_starts, cessation = loop.dates(rain, 2020, "agrhymet")
        assert (None if pd.isna(row.onset) else row.onset.date()) == onset
        assert (row.cessation.date(), row.false_starts) == (cessation, len(false_starts))
        in_season = table[pixel]["2020-03-15":"2020-11-30"]
        assert row.longest_dry_spell == loop.longest_run(in_season == 0)
        assert row.rain_mm == in_season.sum()
    assert pixels["onset"].nunique() > 10


def test_a_gap_neither_starts_nor_lengthens_a_dry_spell(tmp_path):
    mm = in_windows([5, 0, 0, 0, 0, 0, 0, 5, NAN, 0, 0])
    mm[4 * 8 + 2] = NAN  # one window of the fifth day
    overall = api.season(one_pixel(tmp_path, mm, outputs=("mask",)))["overall"].to_dataset()
    assert {name: overall[name].item() for name in overall.data_vars} == {
        "rain_days": 2,
        "dry_days": 7,
        "valid_fraction": pytest.approx(79 / 88),
        "longest_dry_spell": 3,
        "longest_dry_spell_at_most": 6,
        "current_dry_spell": 2,
        "current_dry_spell_at_most": 3,
    }


@pytest.mark.parametrize(
    ("last_hours", "spell"), [([0] * 8, 3), ([0, 0], 2), ([0, 4], 0), ([NAN, *[0] * 7], NAN)]
)
def test_the_current_dry_spell_when_the_last_day_is_not_whole(tmp_path, last_hours, spell):
    found = api.season(one_pixel(tmp_path, [*in_windows([5, 0, 0]), *last_hours]))
    np.testing.assert_equal(found["overall"]["current_dry_spell"].item(), spell)


def test_a_total_with_a_missing_window_is_only_a_lower_limit(tmp_path):
    mm = in_windows([3] * 10 + [0] * 10)
    mm[[0, 100]] = NAN
    found = api.season(one_pixel(tmp_path, mm))
    dekads = found["dekadal"].to_dataset().squeeze()
    np.testing.assert_equal(dekads["rain_mm"].to_numpy(), [NAN, NAN])
    np.testing.assert_equal(dekads["observed_mm"].to_numpy(), [30, 0])
    np.testing.assert_allclose(dekads["valid_fraction"], 79 / 80)
    np.testing.assert_equal(found["daily"]["rain_days"].to_numpy()[[0, 11, 12], 0, 0], [1, 0, NAN])
    assert found["monthly"]["valid_fraction"].item() == pytest.approx(158 / 240)


def test_rain_days_follow_the_masks_unless_a_depth_is_given(tmp_path):
    mm = [*[0.5] * 8, *in_windows([2, 6])]  # 4 mm of drizzle that no mask shows, then two showers
    maps = one_pixel(tmp_path / "amounts", mm)
    for depth, expected in ((None, [0, 1, 1]), (3, [1, 0, 1])):
        found = api.season(maps, rain_day_mm=depth)["daily"]["rain_days"]
        np.testing.assert_equal(found.to_numpy().ravel(), expected)
    with pytest.raises(UsageError, match="gives no amounts"):
        api.season(one_pixel(tmp_path / "masks", mm, outputs=("mask",)), rain_day_mm=3)


def test_maps_on_the_satellites_grid(tmp_path):
    crs = "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8 +sweep=y"
    grid = GeoBox((2, 3), Affine(3000, 0, -120_000, 0, -3000, 3000), crs)  # astride the equator
    maps = write_maps(tmp_path / "maps", np.zeros((8, 2, 3)), "2020-03-15", grid=grid)
    states = api.season(maps, tmp_path / "out")["seasonal"]["onset_state"][0]
    assert states.dims == ("y", "x")
    np.testing.assert_equal(states.to_numpy(), [[State.NOT_YET] * 3, [State.WITHHELD] * 3])


def test_the_day_starts_at_the_given_hour(tmp_path):
    mm = np.zeros(24)
    mm[[7, 9, 10]] = 1, 2, 4  # 21:00, then 03:00 and 06:00 of the next day
    found = api.season(one_pixel(tmp_path, mm), day_start=6)
    assert list(found["daily"].indexes["time"]) == list(
        pd.date_range("2021-05-31 06:00", periods=4)
    )
    np.testing.assert_equal(found["daily"]["rain_mm"].to_numpy().ravel(), [NAN, 3, 4, NAN])
    assert found["overall"]["rain_mm"].item() == 7
    with pytest.raises(UsageError, match="cannot start at hour 24"):
        api.season(tmp_path, day_start=24)


def test_rain_seen_on_a_day_with_a_gap_still_counts(tmp_path):
    mm = in_windows([0, 0, 0, 30, *[2] * 15, 0, 0, 0, 0])
    mm[3 * 8] = NAN  # it can only have made the wettest day wetter
    season = api.season(one_pixel(tmp_path, mm, "2020-03-15"), **SHORT)["seasonal"]
    assert season["onset"].to_numpy().ravel() == np.datetime64("2020-03-18")


def test_dates_in_doubt_are_told_and_drawn_as_bounds(tmp_path, monkeypatch):
    daily = np.zeros((25, 1, 2))
    daily[3], daily[4:19] = 30, 2
    mm = in_windows(daily)
    mm[8, 0, 1] = NAN  # 16 March, two days before the storm
    drawn = {}

    def draw(axes, values, *_, title, **__):
        drawn[title] = values
        return axes.imshow(values)

    monkeypatch.setattr("rainmap.products.season.page.draw_map", draw)
    found = api.season(write_maps(tmp_path / "maps", mm, "2020-03-15"), tmp_path / "out", **SHORT)
    told = "found 50% (median 18 Mar), too much missing 50% (median between 16 Mar and 18 Mar)"
    assert told in found.attrs["summary"]
    assert told in (tmp_path / "out" / "season.html").read_text()
    assert "Onset" not in drawn
    np.testing.assert_equal(drawn["Onset, at the earliest"], [[78, 76]])
    np.testing.assert_equal(drawn["Onset, at the latest"], [[78, 78]])
    np.testing.assert_equal(drawn["Season length, at least"], [[15, 15]])


def test_several_years_with_one_absent(tmp_path):
    for year in (2018, 2020):
        one_pixel(tmp_path, in_windows([0, 25, *[2] * 8]), f"{year}-03-15")
    found = api.season(tmp_path, **SHORT)
    states = found["seasonal"]["onset_state"].squeeze().to_series().to_dict()
    np.testing.assert_equal(states, {"2018": State.FOUND, "2019": NAN, "2020": State.FOUND})
    cessation = found["seasonal"]["cessation_state"].to_numpy().ravel()
    np.testing.assert_equal(cessation, [State.TOO_MUCH_MISSING, NAN, State.NOT_YET])
    assert list(api.season(tmp_path, start="2020-01-01", **SHORT)["seasonal"]["season"]) == ["2020"]


def test_a_record_outside_the_season_has_totals_only(tmp_path, rainmap):
    maps = one_pixel(tmp_path / "maps", in_windows([0, 0]), "2021-01-10")
    result = rainmap("season", maps, "-o", tmp_path / "out")
    assert "no day in the season" in result.stderr
    assert "Current dry spell: 2 days, or more" in result.stdout
    assert not (tmp_path / "out" / "seasonal.nc").exists()


@pytest.mark.parametrize(
    ("months", "onset", "cessation"),
    [
        ([3, 4], State.FOUND, State.FOUND),
        ([3], State.FOUND, State.WITHHELD),
        ([4, 8], State.WITHHELD, State.FOUND),
    ],
)
def test_dates_need_gauges_in_their_own_months(tmp_path, months, onset, cessation):
    found = api.season(short_season(tmp_path, gauge_months=months), **SHORT)
    pixel = found["seasonal"].to_dataset().isel(season=0, lat=0, lon=0)
    assert (pixel["onset_state"], pixel["cessation_state"]) == (onset, cessation)
    for event, state in (("onset", onset), ("cessation", cessation)):
        for name in (event, f"{event}_earliest", f"{event}_latest"):
            assert pixel[name].isnull() == (state == State.WITHHELD)
    assert pixel["season_length"].isnull() == (onset != cessation)
    assert pixel["rain_days"] == 16
    assert not found.attrs["unvalidated"]


def test_the_reason_names_the_months(tmp_path):
    found = api.season(one_pixel(tmp_path, [0] * 8, "2020-11-30", gauge_months=[5, 6, 7, 10]))
    onset, cessation = found.attrs["withheld"]
    assert "not validated on gauges in March or April (no gauge was scored" in onset
    assert "in September or November (" in cessation


def test_masks_alone_never_give_dates(tmp_path):
    found = api.season(short_season(tmp_path, outputs=("mask",)), allow_unvalidated=True, **SHORT)
    pixel = found["seasonal"].to_dataset().isel(season=0, lat=0, lon=0)
    assert (pixel["onset_state"], pixel["rain_days"], pixel["longest_dry_spell"]) == (6, 16, 3)
    assert "rain_mm" not in pixel
    assert "they need amounts" in found.attrs["withheld"][0]
    assert "cessation: withheld\nRain days seen: 0 to 16\n" in found.attrs["summary"]


@pytest.fixture(scope="module")
def written(tmp_path_factory, rainmap):
    folder = tmp_path_factory.mktemp("season")
    maps = short_season(folder / "maps", gauge_months=[], simulated=True, name="<b>model</b>")
    result = rainmap("season", maps, "-o", folder / "out", "--allow-unvalidated", *SHORT_FLAGS)
    assert result.exit_code == 0, result.output
    return folder / "out", result


def test_the_files_hold_the_dates(written):
    out, result = written
    with rasterio.open(out / "seasonal" / "onset_2020.tif") as raster:
        np.testing.assert_equal(raster.read(1), [[31 + 29 + 18, NAN, NAN], [NAN] * 3])
        np.testing.assert_allclose(raster.bounds, (-1, 9.95, -0.925, 10))
    with rasterio.open(out / "seasonal" / "onset_state_2020.tif") as raster:
        np.testing.assert_equal(raster.read(1), [[1, 4, 4], [4, 4, 255]])
    with xr.open_dataset(out / "seasonal.nc") as seasonal:
        assert (seasonal["cessation"][0, 0, 0], seasonal["year"][0]) == (31 + 29 + 31 + 2, 2020)
        assert "too_much_missing" in seasonal["onset_state"].flag_meanings
    assert "2020 onset: found 20% (median 18 Mar), no onset 80%" in result.stdout
    assert json.loads((out / "season.json").read_text())["rule"]["onset_end"] == "25 March"
    assert cog_validate(out / "dekadal" / "rain_mm_20200321.tif", strict=True)[0]


def test_every_output_is_marked(written):
    out, result = written
    assert result.stdout.startswith("SIMULATED: UNVALIDATED: ")
    rasters, netcdf = list(out.glob("*/*.tif")), list(out.glob("*.nc"))
    assert (len(netcdf), len({path.parent for path in rasters})) == (5, 5)
    for path in rasters:
        with rasterio.open(path) as raster:
            assert (raster.tags()["unvalidated"], raster.tags()["simulated"]) == ("true", "true")
            assert raster.descriptions[0].startswith("SIMULATED: UNVALIDATED: ")
    for path in netcdf:
        with xr.open_dataset(path) as dataset:
            assert (dataset.unvalidated, dataset.simulated) == ("true", "true")
    page = (out / "season.html").read_text()
    assert "SIMULATED DATA" in page
    assert "UNVALIDATED dates, not for planting advice" in page
    assert "<b>model" not in page


@pytest.mark.consumers
@pytest.mark.parametrize("scale", ["seasonal", "dekadal"])
def test_the_netcdf_follows_cf(written, scale):
    from compliance_checker.suite import CheckSuite

    suite = CheckSuite()
    suite.load_all_available_checkers()
    with suite.load_dataset(str(written[0] / f"{scale}.nc")) as dataset:
        results, crashes = suite.run_all(dataset, ["cf:1.8"])["cf:1.8"]
    assert not crashes
    assert [result.msgs for result in results if result.weight == 3 and result.msgs] == []


def test_overwriting_touches_only_earlier_results(tmp_path, monkeypatch):
    maps, out = one_pixel(tmp_path / "maps", in_windows([0, 3]), "2021-01-10"), tmp_path / "out"
    api.season(maps, out)
    (out / "daily" / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    with pytest.raises(RainmapError, match="overwrite=True"):
        api.season(maps, out)
    with monkeypatch.context() as patch:
        patch.setattr("rainmap.products.season.page.map_page", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            api.season(maps, out, overwrite=True)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before

    found = api.season(maps, out, start="2021-01-11", overwrite=True)
    assert found["overall"]["rain_mm"].item() == 3
    assert not list(out.glob("daily/*20210110*"))
    assert (out / "daily" / "notes.txt").read_text() == "mine"


def test_a_damaged_day_is_a_gap(tmp_path, rainmap):
    maps = one_pixel(tmp_path / "maps", in_windows([0, 0, 0]), "2021-01-10")
    (maps / "netcdf" / "rainmap_20210111.nc").write_bytes(b"cut short")
    result = rainmap("season", maps, "-o", tmp_path / "out")
    assert result.exit_code == 3
    assert "rainmap_20210111.nc" in result.stderr
    assert result.stdout.splitlines()[1:5] == [
        "10 January 2021 to 12 January 2021, 66.6% observed",
        "Rain seen (mm): 0",
        "Rain days seen: 0",
        "Current dry spell: 1 day, or more",
    ]


def test_a_daily_table_from_extract_gives_the_pixels_dates_on_the_same_terms(tmp_path):
    farm = pd.DataFrame({"name": ["farm"], "lat": [9.99], "lon": [-0.99]})
    maps = short_season(tmp_path / "maps", gauge_months=[3], simulated=True)
    api.extract(maps, farm, tmp_path / "farm.csv", by="day", day_start=6)
    rule = SHORT | {"onset_start": "03-16"}
    found = api.season(tmp_path / "farm.csv", **rule)
    season = found["seasonal"].to_dataset().squeeze()
    assert season["onset"] == np.datetime64("2020-03-18")
    assert (season["cessation_state"], season["day_start"]) == (State.WITHHELD, pd.Timedelta("6h"))
    assert found.attrs["simulated"]
    allowed = api.season(tmp_path / "farm.csv", allow_unvalidated=True, **rule)
    assert allowed["seasonal"]["cessation"].squeeze() == np.datetime64("2020-04-02")
    assert allowed.attrs["unvalidated"]
    with pytest.raises(RainmapError, match="not a gauge record"):
        api.season(tmp_path / "*.csv")


def test_part_of_a_folder_is_refused(tmp_path):
    maps = one_pixel(tmp_path, [0] * 8)
    with pytest.raises(RainmapError, match="Give the folder"):
        api.season(next(maps.rglob("*.nc")))
    with pytest.raises(RainmapError, match="part of a folder of maps"):
        api.season(maps / "netcdf")
