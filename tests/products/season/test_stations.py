"""`season` on gauge files and daily tables."""

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.products.season.dates import State

DAYS = pd.date_range("2021-01-01", "2021-12-31")
RAIN = pd.Series(
    np.select([DAYS == "2021-05-10", DAYS.month.isin(range(6, 10))], [25.0, 6], 0), DAYS
)
RAIN["2021-05-11":"2021-05-31"] = 6


def dates_of(found):
    season = found["seasonal"].to_dataset().isel(season=0, station=0)
    return tuple(season[event].dt.strftime("%m-%d").item() for event in ("onset", "cessation"))


def hourly_gauge(path, drop=()):
    """Each day's rain falls from 02:00 to 03:00. Stamps end their hour."""
    ends = pd.date_range("2021-01-01 01:00", "2022-01-01", freq="h")
    mm = RAIN.set_axis(DAYS + pd.Timedelta("3h")).reindex(ends, fill_value=0).drop(list(drop))
    pd.DataFrame({"station": "=Wa", "time": mm.index, "rain_mm": mm}).to_csv(path, index=False)
    return path


def test_hourly_readings_are_added_up_from_the_start_of_the_day(tmp_path):
    path = hourly_gauge(tmp_path / "gauge.csv")
    assert dates_of(api.season(path)) == ("05-10", "10-16")
    assert dates_of(api.season(path, day_start=6)) == ("05-09", "10-15")
    assert dates_of(api.season(tmp_path)) == ("05-10", "10-16")


def test_a_missing_hour_leaves_the_rain_that_was_seen(tmp_path):
    found = api.season(hourly_gauge(tmp_path / "gauge.csv", pd.to_datetime(["2021-05-10 12:00"])))
    day = found["daily"].to_dataset().sel(time="2021-05-10", station="=Wa")
    np.testing.assert_allclose(
        [day["rain_mm"], day["rain_days"], day["valid_fraction"]], [np.nan, 1, 23 / 24]
    )
    assert dates_of(found) == ("05-10", "10-16")


def test_manual_gauges_keep_their_own_day(tmp_path):
    path = tmp_path / "manual.csv"
    pd.DataFrame({"date": DAYS, "Wa (mm)": RAIN, "Bole (mm)": RAIN * 0}).to_csv(path, index=False)
    form = {"reading_hour": 9, "dated": "end"}
    found = api.season(path, tmp_path / "out", gauge_form=form)
    assert found["seasonal"]["onset_state"].sel(station="Bole", season="2021") == State.NONE
    row = pd.read_csv(tmp_path / "out" / "seasonal.csv").set_index("station").loc["Wa"]
    assert (row["onset"], row["start"]) == ("2021-05-09", "2021-03-15T09:00:00Z")
    with pytest.raises(UsageError, match="cannot be cut into days that start at hour 6"):
        api.season(path, gauge_form=form, day_start=6)


@pytest.mark.parametrize("stamp", ["%F", "%F 00:00", "%FT00:00Z"])
def test_a_stamp_of_the_plain_form_ends_its_day_however_it_is_written(tmp_path, stamp):
    table = pd.DataFrame({"station": "Wa", "time": DAYS.strftime(stamp), "rain_mm": RAIN})
    table.to_csv(path := tmp_path / "gauge.csv", index=False)
    assert dates_of(api.season(path)) == ("05-09", "10-15")
    assert dates_of(api.season(path, gauge_form={"stamp": "start"})) == ("05-10", "10-16")


def test_power_without_its_last_days_is_not_a_gap(tmp_path):
    mm = RAIN[:"2021-05-25"].mask(lambda rain: rain.index > "2021-05-20", -999)
    table = pd.DataFrame({"YEAR": 2021, "DOY": mm.index.day_of_year, "PRECTOTCORR": mm})
    table.to_csv(tmp_path / "power.csv", index=False)
    found = api.season(tmp_path / "power.csv")
    assert found["seasonal"]["onset_state"].item() == State.PROVISIONAL
    assert "2021 onset: provisional (10 May)" in found.attrs["summary"]


def test_a_folder_of_power_files_gives_a_station_for_each(tmp_path):
    for name, mm in {"Wa": RAIN, "Bole": RAIN.shift(3, fill_value=0), "Cut": RAIN[:0]}.items():
        table = pd.DataFrame({"YEAR": 2021, "DOY": mm.index.day_of_year, "PRECTOTCORR": mm})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    found = api.season(tmp_path)
    onsets = found["seasonal"]["onset"].isel(season=0).dt.strftime("%m-%d").to_series()
    assert onsets.to_dict() == {"Bole": "05-13", "Wa": "05-10"}
    (problem,) = found.attrs["unreadable"]
    assert "Cut.csv" in problem


def test_a_running_total_is_not_daily_rain(tmp_path):
    for heading in ("cumulative_rain_mm", "rain_mm"):
        table = pd.DataFrame({"date": DAYS, heading: RAIN.cumsum().to_numpy()})
        with pytest.raises(RainmapError, match=r"gauge_form=..counter"):
            api.season(table)
        found = api.season(table, gauge_form={"counter": True})
        assert found["daily"]["rain_mm"].sum() == RAIN.sum()


@pytest.mark.parametrize(
    ("units", "per_mm", "columns"),
    [
        ("0.1mm", 10, {"PRCP_ATTRIBUTES": ",,S"}),
        ("in", 1 / 25.4, {"PRCP_ATTRIBUTES": "G", "FRSHTT": "000000"}),
        ("in", 1 / 25.4, {}),
    ],
)
def test_noaa_never_states_its_units(units, per_mm, columns):
    amounts = (RAIN * per_mm).mask(DAYS == "2021-01-17", 99.99 if units == "in" else -9999)
    table = pd.DataFrame({"STATION": "GH1", "NAME": "WA", "DATE": DAYS, "PRCP": amounts, **columns})
    table = table.reset_index(drop=True)
    with pytest.raises(RainmapError, match=r"gauge_form=..units"):
        api.season(table, gauge_form={"column": "PRCP"})
    mm = api.season(table, gauge_form={"units": units})["daily"]["rain_mm"].squeeze()
    np.testing.assert_allclose(mm, RAIN.mask(DAYS == "2021-01-17"), atol=1e-4)


def test_hourly_power_is_added_up():
    hours = pd.date_range("2021-05-14", periods=72, freq="h")
    table = pd.DataFrame({"YEAR": 2021, "MO": 5, "DY": hours.day, "HR": hours.hour})
    table["PRECTOTCORR"] = 0.5 * (hours.day == 15)
    found = api.season(table, gauge_form={"stamp": "start", "zone": "UTC", "units": "mm/h"})
    assert found["daily"]["rain_mm"].to_numpy().ravel().tolist() == [0, 12, 0]


def test_registers_need_no_reading_hour(tmp_path):
    long = pd.DataFrame({"Year": 2021, "Month": DAYS.month, "Day": DAYS.day, "mm": RAIN})
    long.pivot(index=["Year", "Month"], columns="Day", values="mm").to_csv(tmp_path / "rows.csv")
    long.pivot(index=["Year", "Day"], columns="Month", values="mm").to_csv(tmp_path / "columns.csv")
    days = "".join(f"{day:%Y%m%d},{mm},-99\n" for day, mm in RAIN.items())
    (tmp_path / "cdt.csv").write_text("ID,Wa,Bole\nLON,-2,-2\nLAT,10,9\nDAILY/ELEV,9,9\n" + days)
    for path in tmp_path.iterdir():
        assert dates_of(api.season(path)) == ("05-10", "10-16")


def test_days_written_day_first(tmp_path):
    table = pd.DataFrame({"Date": DAYS.strftime("%d/%m/%Y"), "Pluie (mm)": RAIN})
    table.to_csv(tmp_path / "Kara.csv", sep=";", decimal=",", index=False)
    assert dates_of(api.season(tmp_path / "Kara.csv")) == ("05-10", "10-16")


def test_the_command_writes_tables_and_a_page(tmp_path, rainmap):
    gap = RAIN.mask(DAYS == "2021-05-03")
    frames = [
        pd.DataFrame({"station": name, "date": DAYS, "rain_mm": mm})
        for name, mm in (("=Wa", RAIN), ("<i>Bole", gap))
    ]
    pd.concat(frames).to_csv(tmp_path / "daily.csv", index=False)
    result = rainmap("season", tmp_path / "daily.csv", "-o", tmp_path / "out")
    assert (
        "2021 onset: found 1 (median 10 May), too much missing 1 (median between 3 May and 10 May)"
    ) in result.stdout
    seasons = pd.read_csv(tmp_path / "out" / "seasonal.csv").set_index("station")
    assert list(seasons.loc["'=Wa", ["onset", "cessation", "season_length"]]) == [
        "2021-05-10",
        "2021-10-16",
        159,
    ]
    assert seasons.loc["<i>Bole", "onset_state"] == "too much missing"
    months = pd.read_csv(tmp_path / "out" / "monthly.csv")
    np.testing.assert_equal(months["rain_mm"][[4, 16]].to_numpy(), [25 + 21 * 6, np.nan])
    page = (tmp_path / "out" / "season.html").read_text().replace("\N{NO-BREAK SPACE}", " ")
    assert "too much missing (3 May to 10 May)" in page
    assert "<i>" not in page

    result = rainmap("season", tmp_path / "daily.csv", "-o", tmp_path, "--overwrite")
    assert (result.exit_code, "would mix with" in result.stderr) == (2, True)


def test_a_period_with_no_days_is_refused():
    with pytest.raises(RainmapError, match="no complete day in the period 2030"):
        api.season(pd.DataFrame({"date": DAYS, "rain_mm": RAIN}), start="2030-01-01")
