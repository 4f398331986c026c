"""Days that start at any time, amounts in the verdict, checked gauges and merged maps."""

import json

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.provenance import Split
from tests.support.map_folders import in_windows, write_maps
from tests.support.rain_grids import write_imerg
from tests.support.verifying import counts_of, gauge_rows, row_of, set_provenance

PLACES = {f"G{n}": (-0.99 + 0.035 * n, 9.99 - 0.035 * n) for n in range(6)}
FARM = pd.DataFrame({"name": ["farm"], "lat": [9.99], "lon": [-0.99]})


def everywhere(mm):
    return np.broadcast_to(np.asarray(mm, float)[:, None, None], (len(mm), 8, 8))


def showers(days, seed=0):
    generator = np.random.default_rng(seed)
    return ((2 + generator.gamma(2, 5, days)) * (generator.random(days) < 0.5)).round(1)


def daily_gauges(mm, start="2020-01-01"):
    """Each catches a little more than the last, and together they catch what fell."""
    return gauge_rows(np.outer(mm, np.linspace(0.9, 1.1, 6)).round(3), PLACES, start, "1D")


@pytest.mark.parametrize("lazy", [False, True])
def test_each_daily_gauge_is_scored_on_its_own_days(tmp_path, lazy):
    mm = showers(40) + 0.5
    by_half_hour = np.repeat(mm / 6, 6)
    maps = write_maps(tmp_path / "maps", everywhere(mm))
    gauges = pd.concat(
        gauge_rows(
            by_half_hour[first:][:192].reshape(4, 48).sum(1)[:, None],
            {name: PLACES[name]},
            f"2020-01-01 {hour}",
            "1D",
        )
        for name, hour, first in (("G0", "05:00", 10), ("G1", "08:30", 17), ("G2", "22:00", 44))
    )
    imerg = write_imerg(tmp_path / "imerg", everywhere(mm)[:, :2, :2])
    scores = api.verify(api.open_maps(maps) if lazy else maps, gauges=gauges, imerg=imerg)

    for product in ("test-model", "imerg-final-v07"):
        row = row_of(scores, product=product, reference="gauges", period="1d")
        assert (row["samples"], row["rmse_mm"]) == (12, pytest.approx(0, abs=0.01))
    assert "05:00, 08:30, 22:00 UTC, within a 3h window" in " ".join(scores.attrs["warnings"])


def test_every_command_shares_the_window_that_a_day_cuts(tmp_path, rainmap):
    mm = np.zeros(24)
    mm[10] = 3  # from 06:00 to 09:00 on the 2nd, of which a sixth comes after 08:30
    maps = write_maps(tmp_path / "maps", everywhere(mm))
    FARM.to_csv(tmp_path / "farm.csv", index=False)
    halves = np.repeat(mm / 3, 3)[:, None]
    gauge_rows(halves, {"G0": PLACES["G0"]}, step="1h").to_csv(tmp_path / "g.csv", index=False)
    results = [
        rainmap(*command, "--day-start", "08:30")
        for command in (
            (
                "extract",
                maps,
                "--at",
                tmp_path / "farm.csv",
                "--by",
                "day",
                "-o",
                tmp_path / "t.csv",
            ),
            ("season", maps, "-o", tmp_path / "season"),
            ("plot", maps, "-o", tmp_path / "days.gif"),
            ("verify", maps, "--gauges", tmp_path / "g.csv", "-o", tmp_path / "scores"),
        )
    ]
    assert all("shared between the two days" in result.stderr for result in results)
    table = pd.read_csv(tmp_path / "t.csv")
    np.testing.assert_allclose(table["rain_mm"], [np.nan, 2.5, 0.5, np.nan])
    assert table["rain_days"][1:3].tolist() == [1, 0]
    scores = pd.read_csv(tmp_path / "scores" / "scores.csv")
    assert (counts_of(scores, "1d"), counts_of(scores)) == ((1, 0, 0, 1), (1, 0, 0, 23))
    second = {"start": "2020-01-02", "end": "2020-01-02", "day_start": "08:30"}
    assert api.plot(maps, tmp_path / "day.png", **second).mean() == pytest.approx(0.5)
    assert api.aggregate(maps, "day", **second)["rain_amount"].mean() == pytest.approx(0.5)
    at_the_gauge = api.season(tmp_path / "g.csv", day_start="08:30")["daily"]["rain_mm"]
    np.testing.assert_allclose(at_the_gauge.squeeze(), [2.5, 0.5])


def test_maps_that_are_far_too_wet_do_not_equal_good_ones(tmp_path):
    mm = showers(35)
    good, wet = (
        write_maps(tmp_path / name, in_windows(everywhere(mm * times)), name=name)
        for name, times in (("good", 1), ("wet", 1.91))
    )
    gauges = daily_gauges(mm)
    gauges.iloc[14, gauges.columns.get_loc("rain_mm")] = np.nan
    scores = api.verify([wet, good], tmp_path / "out", gauges=gauges, flags="none")

    assert "Its total is 91% too wet" in scores.attrs["verdict"][0]
    assert "In amounts it is worse than good" in scores.attrs["verdict"][0]
    written = pd.read_csv(tmp_path / "out" / "scores.csv")
    dekads, months = (row_of(written, product="wet", period=one) for one in ("dekad", "month"))
    assert (dekads["samples"], months["samples"]) == (17, 5)  # one gauge lacks a day
    assert months["mean_predicted_mm"] == pytest.approx(1.91 * mm[:31].sum())
    assert months["mean_observed_mm"] == pytest.approx(1.02 * mm[:31].sum())
    assert "dekad" in (tmp_path / "out" / "report.html").read_text()


def test_the_verdict_leads_with_days_that_were_not_trained_on(tmp_path):
    mm = showers(20)
    maps = write_maps(tmp_path, in_windows(everywhere(np.r_[mm[:10], np.zeros(10)])))
    set_provenance(maps, training=Split(everywhere=[("2020-01-01T00:00", "2020-01-11T00:00")]))
    (verdict,) = api.verify(maps, gauges=daily_gauges(mm)).attrs["verdict"]

    assert verdict.startswith(
        "On days that were not trained on, against the gauges, test-model finds 0%"
    )
    assert "100% too dry" in verdict


def test_faulty_gauges_are_left_out_but_not_for_disagreeing_with_the_maps(tmp_path, rainmap):
    mm = showers(60)
    maps = write_maps(tmp_path / "maps", in_windows(everywhere(showers(60, seed=5) * 4)))
    gauges = daily_gauges(mm)
    gauges.loc[gauges["station"] == "G3", "rain_mm"] = 0
    gauges.to_csv(tmp_path / "g.csv", index=False)
    result = rainmap("verify", maps, "--gauges", tmp_path / "g.csv", "-o", tmp_path / "out")

    assert "dead at G3" in result.stderr
    assert "dead at G3" in (tmp_path / "out" / "report.html").read_text()
    assert row_of(pd.read_csv(tmp_path / "out" / "scores.csv"), period="1d")["samples"] == 300
    assert row_of(api.verify(maps, gauges=gauges, flags="none"), period="1d")["samples"] == 360


def test_merged_gauges_are_scored_only_as_left_out(tmp_path, rainmap):
    mm, start = showers(12), "2020-01-01 08:30"
    maps = write_maps(tmp_path / "maps", in_windows(everywhere(np.r_[mm, 0])))
    caught = (mm[:, None] * np.random.default_rng(0).uniform(0.3, 2, (12, 6))).round(1)
    gauges = gauge_rows(caught, PLACES, start, "1D")
    used, other = gauges[gauges["station"] != "G5"], gauges[gauges["station"] == "G5"]
    merged = api.merge(maps, used, tmp_path / "merged")
    on_the_map = merged["rain_amount"].sel(lon=-0.815, lat=9.815, method="nearest")
    (own,) = api.verify(merged, gauges=other).query("period == '1d'")["mean_predicted_mm"]
    assert own == pytest.approx(float(on_the_map.mean()))

    used.assign(station="New " + used["station"]).to_csv(tmp_path / "g.csv", index=False)
    result = rainmap(
        "verify", tmp_path / "merged", "--gauges", tmp_path / "g.csv", "-o", tmp_path / "out"
    )
    assert "5 of the 5 gauges scored went into test-model+gauges" in result.stdout
    (left_out,) = json.loads((tmp_path / "merged" / "run.json").read_text())["merge"]["scores"]
    row = row_of(pd.read_csv(tmp_path / "out" / "scores.csv"), period="1d")
    assert row["rmse_mm"] ** 2 * 60 == pytest.approx(left_out["amounts"]["error_squared"], rel=1e-3)
