import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.rain import Places
from rainmap.maps.dataset import Maps
from rainmap.maps.merged import LeftOut
from tests.support.merging import as_gauges, as_maps, daily, gauges_under, scattered, storms

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TRUTH, OTHER = storms(), storms(seed=1)
SATELLITE = 1.5 * TRUTH + OTHER
SITES = scattered(40)


def rmse(one, other):
    return np.sqrt(np.mean(np.square(np.asarray(one) - np.asarray(other))))


def merged(satellite, gauges, **options):
    return api.merge(as_maps(satellite), gauges, **options).compute()


def left_out(maps, gauges):
    maps = Maps.of(maps)
    places = Places(*(gauges[name].to_numpy() for name in ("station", "lon", "lat")))
    return LeftOut(maps, places).read(maps.windows)["amount"]


def test_merging_beats_a_wet_satellite_and_its_outputs_agree():
    maps, truth = merged(SATELLITE, gauges_under(TRUTH, *SITES)), daily(TRUTH)
    amount, low, high = (maps[f"rain_{name}"].to_numpy() for name in ("amount", "low", "high"))
    assert maps.indexes["time"].equals(pd.date_range("2020-08-01 06:00", periods=6))
    assert rmse(amount, truth) < 0.25 * rmse(daily(SATELLITE), truth)
    assert amount.sum() == pytest.approx(truth.sum(), rel=0.08)
    np.testing.assert_array_equal(maps["rain_mask"], amount >= 1)
    assert (amount[amount < 1] == 0).all()
    assert ((low <= amount) & (amount <= high)).all()
    assert 0.7 < ((low <= truth) & (truth <= high))[truth >= 1].mean() < 0.9
    assert maps["rain_probability"].mean() == pytest.approx((truth >= 1).mean(), abs=0.05)
    assert "the merged maps won" in maps.attrs["verdict"]


def test_the_verdict_owns_up_when_the_satellite_alone_is_better():
    gauges = gauges_under(TRUTH, *scattered(8))
    maps = merged(TRUTH, gauges)
    scores = {row["product"]: row for row in json.loads(maps.attrs["scores"])}
    assert scores["satellite alone"]["rmse_mm"] < 0.5 < scores["gauges alone"]["rmse_mm"]
    assert "the satellite alone won" in maps.attrs["verdict"]


def test_far_from_three_gauges_the_map_is_the_corrected_satellite():
    truth = storms(30, (20, 240))
    maps = merged(3 * truth, gauges_under(truth, [3, 10, 17], [2, 14, 6])).isel(lon=slice(200, 240))
    assert maps["rain_amount"].sum() == pytest.approx(daily(truth)[..., 200:].sum(), rel=0.12)
    assert (maps["rain_source"] == 0).all()


def test_the_correction_changes_with_the_month_and_the_place():
    truth, sites = storms(61, (20, 200)), scattered(40, (20, 200))
    satellite = truth.copy()
    satellite[:250, :, :100] *= 3
    gauges = gauges_under(truth, *sites)
    gauges["rain_amount"][5::5] = np.nan
    amounts = merged(satellite, gauges)["rain_amount"].to_numpy()
    for days in (slice(5, 31, 5), slice(35, 61, 5)):
        for columns in (slice(0, 70), slice(130, 200)):
            part = (days, slice(None), columns)
            assert amounts[part].sum() == pytest.approx(daily(truth)[part].sum(), rel=0.25)


@pytest.mark.parametrize("count", [3, 40])
def test_a_left_out_value_does_not_follow_its_own_gauge(count):
    gauges = gauges_under(TRUTH, *scattered(count))
    changed = gauges.copy(deep=True)
    changed["rain_amount"][2, 0] += 15
    before, after = (merged(SATELLITE, one, flags="none") for one in (gauges, changed))
    moved = left_out(after, gauges)[2, 0] - left_out(before, gauges)[2, 0]
    assert abs(moved) <= (0 if count == 3 else 1)
    pixel = {"lat": gauges["lat"][0], "lon": gauges["lon"][0], "method": "nearest"}
    assert (after["rain_amount"] - before["rain_amount"]).sel(**pixel)[2] > 5


def test_one_gauge_under_two_names_does_not_vouch_for_itself():
    gauges = gauges_under(TRUTH, *SITES)
    twice = xr.concat([gauges, gauges_under(TRUTH, *SITES, prefix="Copy")], "station", "minimal")
    once, again = (merged(SATELLITE, one, flags="none") for one in (gauges, twice))
    assert once.attrs["scores"] == again.attrs["scores"]


@pytest.mark.parametrize("hour", [5, 8.5])
def test_days_start_when_the_gauges_are_read(hour):
    maps = merged(TRUTH, gauges_under(TRUTH, *SITES, hour=hour))
    assert maps["time"][0] == pd.Timestamp("2020-08-01") + pd.Timedelta(hours=hour)
    assert rmse(maps["rain_amount"], daily(TRUTH, hour)) < 0.5
    assert "by its overlap" in maps.attrs["notes"][0]


def test_gauges_of_other_hours_and_recorders_are_brought_to_the_same_days(tmp_path):
    rows, columns = SITES
    kinds = [
        gauges_under(TRUTH, rows[:20], columns[:20], 8.5),
        gauges_under(TRUTH, rows[20:30], columns[20:30], 18, prefix="Evening"),
        as_gauges(
            np.repeat(TRUTH[:, rows[30:], columns[30:]] / 3, 3, axis=0),
            *(rows[30:], columns[30:], 0, "1h", "Recorder"),
        ),
    ]
    bounds = [
        one.assign_coords(time_bounds=one["time_bounds"].expand_dims(station=one["station"]))
        for one in kinds
    ]
    maps = merged(TRUTH, xr.concat(bounds, "station", join="outer", coords="minimal"))
    assert maps["gauges"].to_numpy().tolist() == [30, 40, 40, 40, 40, 40]
    assert rmse(maps["rain_amount"], daily(TRUTH, 8.5)) < 0.5


def test_a_day_without_reports_has_the_corrected_satellite():
    gauges = gauges_under(TRUTH, *SITES)
    gauges["rain_amount"][2] = np.nan
    day = merged(3 * TRUTH, gauges).isel(time=2)
    assert day["rain_amount"].sum() == pytest.approx(daily(TRUTH)[2].sum(), rel=0.1)
    assert (day["rain_source"] == 0).all()
    assert day["gauges"] == 0


@pytest.mark.parametrize("lost", [np.s_[18:26], np.s_[20], np.s_[20, :, 10:]])
def test_gauges_fill_what_the_satellite_missed_but_only_within_reach_and_region(lost):
    satellite, (rows, columns) = TRUTH.copy(), scattered(30, (30, 18))
    satellite[lost] = satellite[:, :4, :4] = np.nan
    day = merged(satellite, gauges_under(TRUTH, rows, columns)).isel(time=2)
    for name in ("mask", "probability", "amount", "low", "high", "source"):
        assert day[f"rain_{name}"][:4, :4].isnull().all()
        assert day[f"rain_{name}"][:, 27:].isnull().all()
    assert (day["rain_source"][4:, 10:18] == 2).all()
    truth = daily(TRUTH)[2, 4:, 10:18]
    assert rmse(day["rain_amount"][4:, 10:18], truth) < 0.6 * truth.std()


def test_gauges_outside_the_maps_are_not_taken_for_their_edge(caplog):
    gauges = gauges_under(TRUTH, *SITES)
    far = as_gauges(np.full((6, 1), 30), [5], [400], prefix="Far")
    both = xr.concat([gauges, far], "station", "minimal")
    maps = merged(TRUTH[:, :, :30], both, flags="none")
    assert rmse(maps["rain_amount"], daily(TRUTH)[..., :30]) < 0.5
    assert "outside the maps: Far 0" in caplog.text
    assert np.isnan(left_out(maps, gauges)[:, SITES[1] >= 30]).all()
    with pytest.raises(RainmapError, match="No gauge is within"):
        merged(TRUTH, far)


def test_faults_too_short_for_the_checks_do_not_spoil_the_map(caplog):
    truth = TRUTH[:32] + np.float32(0.5)
    gauges = gauges_under(truth, *SITES)
    gauges["rain_amount"][:, 0] *= 10
    gauges["rain_amount"][:, 1] = 0
    assert abs(merged(truth, gauges)["rain_amount"] - daily(truth)).max() < 2
    assert "Village 0" in caplog.text
    keep = pd.DataFrame({"station": ["Village 0"], "keep": ["yes"]})
    assert (merged(truth, gauges, flags=keep)["rain_amount"] - daily(truth)).max() > 20


@pytest.mark.parametrize("count", [1, 2, 4])
def test_one_wet_gauge_does_not_raise_the_maps_far_from_it(count):
    truth = storms(3, (20, 300))
    gauges = gauges_under(truth, *scattered(count, (20, 30)))
    gauges["rain_amount"][:, 0] = 4 * gauges["rain_amount"][:, 0] + 30
    far = merged(truth, gauges, flags="none")["rain_amount"][..., 250:]
    assert far.sum() == pytest.approx(daily(truth)[..., 250:].sum(), rel=0.1)


@pytest.mark.parametrize(("days_before", "is_kept"), [(0, False), (90, True)])
def test_a_long_sound_record_earns_a_gauge_a_wet_spell(days_before, is_kept):
    truth = storms(days_before + 3) + np.float32(0.1)
    gauges = gauges_under(truth, *SITES)
    gauges["rain_amount"][-3:] = np.random.default_rng(0).gamma(1, 3, (3, 40))
    gauges["rain_amount"][-3:, 0] = [45, 4, 4]
    maps = as_maps(np.full_like(truth, 3 / 8)).isel(time=slice(8 * days_before, None))
    assert (api.merge(maps, gauges)["gauges"] == 40).all() == is_kept


def test_a_network_in_tenths_is_refused_until_its_units_are_stated():
    gauges = gauges_under(10 * (TRUTH + 0.5), *SITES)
    with pytest.raises(RainmapError, match="tenths"):
        merged(TRUTH + 0.5, gauges)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("wetness", [0, 1])
def test_a_few_gauges_and_a_dry_spell(count, wetness):
    maps = merged(wetness * TRUTH, gauges_under(wetness * TRUTH, *scattered(count)))
    assert rmse(maps["rain_amount"], daily(wetness * TRUTH)) <= 0.5 * wetness
    assert ("Nothing could be scored" in maps.attrs["verdict"]) == (count == 1)


def test_three_thousand_gauges():
    truth = storms(2, (100, 120))
    gauges = gauges_under(truth, *scattered(3000, (100, 120)))
    gauges["rain_amount"][0, ::7] = np.nan
    maps = merged(truth + storms(2, (100, 120), seed=1), gauges)
    assert rmse(maps["rain_amount"], daily(truth)) < 0.15 * daily(truth).std()


def test_a_shorter_period_has_the_same_maps():
    gauges = gauges_under(TRUTH, *SITES)
    some = merged(SATELLITE, gauges, start="2020-08-03", end="2020-08-04")
    xr.testing.assert_equal(some, merged(SATELLITE, gauges).isel(time=[2, 3]))


def test_simulated_gauges_mark_the_maps():
    gauges = gauges_under(TRUTH, *SITES)
    assert merged(TRUTH, gauges).attrs["simulated"] == "false"
    assert merged(TRUTH, gauges.assign_attrs(simulated="true")).attrs["simulated"] == "true"


def test_refusals():
    maps, gauges = as_maps(TRUTH), gauges_under(TRUTH, *SITES)
    with pytest.raises(RainmapError, match="no amounts"):
        api.merge((maps >= 1).astype(float).rename(rain_amount="rain_mask"), gauges)
    with pytest.raises(RainmapError, match="already merged"):
        api.merge(api.merge(maps, gauges), gauges)
    with pytest.raises(RainmapError, match="no whole day from 06:00"):
        api.merge(maps.isel(time=slice(8)), gauges)
    with pytest.raises(UsageError, match="cannot be cut"):
        api.merge(api.aggregate(maps, "day"), gauges)
    with pytest.raises(RainmapError, match="No gauge near the maps has a sound, whole day"):
        api.merge(maps.assign_coords(time=maps["time"] + pd.Timedelta("400D")), gauges)
    with pytest.raises(RainmapError, match="No gauge has a position"):
        api.merge(maps, gauges.drop_vars(["lat", "lon"]))


def test_real_gauges_in_antioquia(real_data):
    data = real_data / "colombia-2019"
    maps = api.merge(
        api.predict(data / "mergir", "-76.2,5.4,-73.8,8.2"),
        data / "gauges/daily.csv",
        stations=data / "gauges/stations.csv",
        gauge_form={"reading_hour": 5, "dated": "start"},
    )
    ours, satellite, gauges = json.loads(maps.attrs["scores"])
    assert ours["mean_predicted_mm"] == pytest.approx(ours["mean_observed_mm"], rel=0.25)
    assert ours["rmse_mm"] <= 1.04 * gauges["rmse_mm"] < satellite["rmse_mm"]
    assert ours["csi"] >= 0.48
    assert 0.7 <= ours["in_interval"] <= 0.9
