"""`rainmap check`, from files to its folder, and the user's say in it."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.products.check import page
from tests.support import gauge_faults as faults
from tests.support.map_folders import write_maps


@pytest.fixture
def network():
    network = faults.simulated(9, 200)
    network.names[:3] = ["007", "=1+1", "<b>Wa</b>"]
    network.mm[1, 50:130] = 0
    network.mm[2, 20] = 99.9
    return network


def test_the_clean_table_loads_again_with_its_times_and_positions(rainmap, tmp_path, network):
    rows = network.frame()
    rows["date"] = rows["start"].dt.strftime("%Y-%m-%d")
    rows.assign(rain=rows["rain_mm"] / 10)[["station", "date", "rain"]].to_csv(
        tmp_path / "daily.csv", index=False
    )
    rows.groupby("station")[["lat", "lon"]].first().to_csv(tmp_path / "at.csv")
    form = ["--gauge-units", "cm", "--gauge-reading-hour", "08:30", "--gauge-dated", "start"]
    words = ["check", tmp_path / "daily.csv", "--stations", tmp_path / "at.csv", *form]

    result = rainmap(*words, "-o", tmp_path / "out")

    assert result.exit_code == 0, result.output
    flags = pd.read_csv(tmp_path / "out/flags.csv")
    assert flags[["station", "check"]].to_numpy().tolist() == [
        ["<b>Wa</b>", "fill"],
        ["'=1+1", "dead"],
    ]
    assert flags["start"][0] == "2001-01-21T08:30:00Z"
    clean = api.read_gauges(tmp_path / "out/clean.csv").sel(station=network.names)
    expected = np.where(network.flagged(), np.nan, network.mm)
    np.testing.assert_allclose(clean["rain_amount"].T, expected, atol=1e-5)
    assert (clean.indexes["time"] == network.dates + pd.Timedelta("8.5h")).all()
    np.testing.assert_allclose([clean["lon"], clean["lat"]], [network.lon, network.lat])
    html = (tmp_path / "out/report.html").read_text()
    assert html.count("<img") == 3
    assert "<b>Wa" not in html
    assert "--overwrite" in rainmap(*words, "-o", tmp_path / "out").stderr


def test_a_loggers_readings_come_back_as_they_were(tmp_path):
    ends = pd.date_range("2020-07-01 00:05", periods=600, freq="5min", tz="UTC").delete([7, 300])
    rows = pd.DataFrame({"station": "A", "time": ends, "rain_mm": 0.0, "simulated": True})
    rows.loc[[8, 9, 100], "rain_mm"] = [0.254, 1.27, 3.81]

    result = api.check(rows, tmp_path)

    xr.testing.assert_identical(api.read_gauges(tmp_path / "clean.csv"), api.read_gauges(rows))
    xr.testing.assert_identical(result.clean, api.read_gauges(rows))
    assert "SIMULATED" in (tmp_path / "report.html").read_text()
    assert api.check(rows, flags=tmp_path / "flags.csv").flags.empty


def test_a_user_keeps_one_flag_and_adds_another(rainmap, tmp_path, network):
    network.frame().to_csv(tmp_path / "daily.csv", index=False)
    words = ["check", tmp_path / "daily.csv", "-o", tmp_path / "out", "--overwrite"]
    rainmap(*words)
    flags = pd.read_csv(path := tmp_path / "out/flags.csv", dtype=str)
    flags.loc[flags["check"] == "dead", "keep"] = "Yes"
    added = {"station": ["007", "Nowhere"], "start": "2001-01-03", "end": "2001-01-05"}
    pd.concat([flags, pd.DataFrame(added)]).to_csv(path, index=False)

    first = rainmap(*words, "--flags", path)
    again = rainmap(*words, "--flags", path)

    assert "Nowhere" in first.stderr
    assert first.stdout == again.stdout
    clean = api.read_gauges(tmp_path / "out/clean.csv").sel(station=network.names)
    missing = np.argwhere(clean["rain_amount"].isnull().to_numpy().T)
    assert missing.tolist() == [[0, 2], [0, 3], [0, 4], [2, 20]]


def test_an_old_flag_lapses_when_the_reading_is_corrected(network):
    flags = api.check(network.frame()).flags
    network.mm[2, 20] = 9.9

    assert api.check(network.frame(), flags=flags).flags["check"].tolist() == ["dead"]
    assert api.check(network.frame(), flags=flags.assign(keep="no")).flags["check"].size == 2


@pytest.mark.parametrize("flags", ["none", pd.DataFrame({"station": ["*"], "keep": ["yes"]})])
def test_every_reading_can_be_kept(network, flags):
    assert api.check(network.frame(), flags=flags).left_out == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"keep": "maybe"}, "not yes, no or blank"),
        ({"keep": "no", "start": "2001-02-01", "end": "2001-01-01"}, "not after the start"),
        ({"note": "broken"}, "not a table of flags"),
    ],
)
def test_an_unclear_overruling_is_refused(network, row, message):
    with pytest.raises(api.RainmapError, match=message):
        api.check(network.frame(), flags=pd.DataFrame([{"station": "007", **row}]))


def test_a_record_that_is_all_flagged_still_gets_its_report(tmp_path):
    network = faults.simulated(9, 400)[[4]]
    network.mm = (network.mm * 10).round()

    result = api.check(network.frame(), tmp_path)

    assert result.left_out == 400
    assert "tenths" in (tmp_path / "report.html").read_text()
    with pytest.raises(api.RainmapError, match="No gauge reading passed"):
        _ = result.clean


def test_pictures_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MOST_PICTURES", 2)
    network = faults.simulated(9, 3)
    network.mm[:5, 1] = 99.9

    api.check(network.frame(), tmp_path)

    html = (tmp_path / "report.html").read_text()
    assert html.count("<img") == 3
    assert "3 more stations" in html


def test_maps_are_read_at_the_gauges_over_their_days(rainmap, tmp_path, network):
    rows = faults.simulated(4, 6).frame().assign(rain_mm=np.arange(24) + 0.5)
    rows[["start", "end"]] += pd.Timedelta("5h")
    rows.loc[rows["station"] == "G0003", "lat"] = 8  # off the maps
    rows.to_csv(tmp_path / "daily.csv", index=False)
    amounts = [np.full((12, 12), float(window)) for window in range(24)]
    for name, start in (("maps", "2001-01-02"), ("later", "2005-01-01")):
        write_maps(tmp_path / name, amounts, start, corner=(-2.55, 7.2))

    words = ["check", tmp_path / "daily.csv", "--overwrite", "-o", tmp_path / "out", "--maps"]
    result = rainmap(*words, tmp_path / "maps")

    # Two whole days from 06:00, which are windows 2 to 17, at three gauges.
    caught = sum(6 * station + day + 0.5 for station in range(3) for day in (1, 2))
    about = json.loads((tmp_path / "out/check.json").read_text())
    assert about["ratio"] == pytest.approx(caught / (3 * sum(range(2, 18))))
    assert result.exit_code == 0
    assert "whole network disagrees" in result.stderr
    assert "no map was used" in rainmap(*words, tmp_path / "later").stderr
