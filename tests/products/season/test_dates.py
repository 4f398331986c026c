"""Onset and cessation, on series worked out by hand and against the plain loops."""

import csv
import datetime as dt

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.products.season.dates import State
from tests.support import season_loop as loop

NAN = np.nan
RULES = ("agrhymet", "sivakumar")


def rainy_year(year=2021, **days):
    """Dry, but for 25 mm on 10 May and then 6 mm a day up to 30 September. `may_3=4` sets a day."""
    rain = pd.Series(0.0, pd.date_range(f"{year}-01-01", f"{year}-12-31"))
    rain[f"{year}-05-11" : f"{year}-09-30"] = 6
    rain[f"{year}-05-10"] = 25
    for day, mm in days.items():
        rain[pd.to_datetime(f"{year}_{day}", format="%Y_%b_%d")] = mm
    return rain


def judge(rain, **settings):
    """The first season of one series, with dates as MM-DD and what is not known as None."""
    table = pd.DataFrame({"date": rain.index, "rain_mm": rain.to_numpy()})
    season = api.season(table, **settings)["seasonal"].isel(season=0, station=0)
    values = {name: season[name].to_numpy()[()] for name in season.data_vars}
    return {
        name: None if pd.isna(v) else f"{pd.Timestamp(v):%m-%d}" if v.dtype.kind == "M" else v
        for name, v in values.items()
    }


def holds(found, **expected):
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("year", [2021, 2020])
def test_a_plain_season(year):
    # The store is full by the end of September, and 70 mm takes 16 days to go at 4.5 mm a day.
    found = judge(rainy_year(year))
    holds(found, onset="05-10", cessation="10-16", season_length=159, false_starts=0)
    holds(found, onset_state=State.FOUND, cessation_state=State.FOUND, dry_spell_after_onset=16)
    holds(found, rain_mm=25 + 143 * 6, rain_days=144, longest_dry_spell=61, valid_fraction=1)


def test_sivakumar_dates_the_day_that_reaches_the_total_and_the_last_rain():
    found = judge(rainy_year(apr_20=50, may_8=12, may_9=9), rule="sivakumar")
    holds(found, onset="05-09", cessation="09-30", false_starts=0)


@pytest.mark.parametrize(
    ("dated", "date"), [("wettest", "05-06"), ("first", "05-05"), ("last", "05-07")]
)
def test_three_days_that_only_just_make_twenty(dated, date):
    assert judge(rainy_year(may_5=6.1, may_6=7.8, may_7=6.1), onset_date=dated)["onset"] == date
    assert judge(rainy_year(may_5=6.1, may_6=7.8, may_7=6.0), onset_date=dated)["onset"] == "05-10"


def test_ten_dry_days_pass_and_eleven_make_a_false_start():
    holds(judge(rainy_year(apr_29=20)), onset="04-29", false_starts=0)
    holds(judge(rainy_year(apr_28=20)), onset="05-10", false_starts=1, last_false_start="04-28")
    assert judge(rainy_year(apr_28=20, may_4=0.85))["onset"] == "04-28"
    assert judge(rainy_year(apr_28=20, may_4=0.84))["onset"] == "05-10"


def test_only_the_thirty_days_count():
    showers = {"apr_8": 1, "apr_14": 1}
    assert judge(rainy_year(apr_1=20, apr_21=1, **showers))["onset"] == "04-01"  # 10 dry by 1 May
    assert judge(rainy_year(apr_1=20, apr_20=1, **showers))["onset"] == "05-10"


def test_a_storm_of_several_days_is_one_false_start():
    found = judge(rainy_year(mar_20=30, apr_10=25, apr_11=40, apr_12=22))
    holds(found, onset="05-10", false_starts=2)


def test_the_edges_of_the_search():
    assert judge(rainy_year(), onset_start="05-10", onset_end="05-10")["onset"] == "05-10"
    assert judge(rainy_year(), onset_start="11 May")["onset_state"] == State.NONE
    assert judge(rainy_year(), onset_end="May 9")["onset_state"] == State.NONE
    assert judge(rainy_year(), cessation_end="10-16")["cessation"] == "10-16"
    holds(judge(rainy_year(), cessation_end="10-15"), cessation_state=State.NONE, cessation=None)


def test_the_leap_day_counts_in_a_dry_spell():
    for year, onset in ((2021, "02-22"), (2020, "05-10")):
        rain = rainy_year(year, feb_22=20, mar_5=1, mar_12=1, mar_19=1)
        assert judge(rain, onset_start="02-01")["onset"] == onset


def test_every_setting_takes_effect():
    rain = rainy_year(apr_28=20)
    assert judge(rain, max_dry_days=11)["onset"] == "04-28"
    assert judge(rain, check_days=10)["onset"] == "04-28"
    assert judge(rain, onset_mm=38)["onset_state"] == State.NONE
    assert judge(rain, onset_mm=38, onset_days=4)["onset"] == "05-10"
    holds(judge(rain, rain_day_mm=6.5), onset_state=State.NONE, rain_days=2)
    assert judge(rain, store_mm=45)["cessation"] == "10-10"
    assert judge(rain, store_loss_mm=5)["cessation"] == "10-14"
    assert judge(rain, cessation_start="10-20")["cessation"] == "10-20"
    assert judge(rain, cessation="dry-spell", cessation_start="09-01")["cessation"] == "09-30"
    late = rainy_year(oct_10=5)
    assert judge(late, rule="sivakumar", cessation_dry_days=9)["cessation"] == "09-30"
    assert judge(late, rule="sivakumar", cessation_dry_days=10)["cessation"] == "10-10"
    assert judge(rain, season_start="06-01", season_end="06-30")["rain_mm"] == 180


@pytest.mark.parametrize(
    ("last_day", "state", "onset", "provisional"),
    [
        ("05-09", State.NOT_YET, None, None),
        ("05-10", State.PROVISIONAL, None, "05-10"),
        ("06-08", State.PROVISIONAL, None, "05-10"),
        ("06-09", State.FOUND, "05-10", None),
    ],
)
def test_a_record_that_ends_in_mid_season(last_day, state, onset, provisional):
    found = judge(rainy_year()[: f"2021-{last_day}"])
    holds(found, onset_state=state, onset=onset, onset_provisional=provisional)
    holds(found, cessation_state=State.NOT_YET, season_length=None, rain_mm=None)


def test_a_provisional_onset_fails_as_soon_as_the_dry_spell_is_too_long():
    rain = rainy_year(apr_1=30)
    assert judge(rain[:"2021-04-11"])["onset_state"] == State.PROVISIONAL
    holds(judge(rain[:"2021-04-12"]), onset_state=State.NOT_YET, false_starts=1)


def test_a_gap_that_could_hide_an_earlier_onset_gives_no_date():
    found = judge(rainy_year(may_3=NAN))
    holds(found, onset_state=State.TOO_MUCH_MISSING, onset=None, season_length=None)
    holds(found, onset_earliest="05-03", onset_latest="05-10", cessation="10-16")


def test_a_gap_that_could_hide_a_false_start_gives_no_date():
    rain = rainy_year(apr_28=20, may_4=NAN)
    holds(judge(rain), onset_state=State.TOO_MUCH_MISSING, onset=None, false_starts=None)


def test_gaps_that_cannot_matter_leave_the_dates():
    found = judge(rainy_year(feb_1=NAN, apr_2=NAN, may_20=NAN, jul_1=NAN, oct_20=NAN))
    holds(found, onset="05-10", cessation="10-16", rain_mm=None, observed_mm=25 + 141 * 6)
    assert found["false_starts"] is None  # 2 April may have been one
    assert found["onset_valid_fraction"] == pytest.approx(166 / 169)


def test_a_gap_while_the_store_drains_gives_a_range():
    found = judge(rainy_year(oct_5=NAN))
    holds(found, cessation_state=State.TOO_MUCH_MISSING, cessation=None)
    holds(found, cessation_earliest="10-16", cessation_latest="10-21")
    assert found["dry_spell_after_onset"] == 11  # 6 to 16 October, which are surely in the season


def test_a_record_that_starts_late(caplog):
    assert judge(rainy_year()["2021-04-20":])["onset_state"] == State.TOO_MUCH_MISSING
    assert "The record starts on 20 April 2021" in caplog.text
    assert judge(rainy_year()["2021-03-15":])["onset"] == "05-10"


def test_no_onset_is_not_claimed_over_a_gap():
    drizzle = rainy_year().clip(upper=3)
    holds(judge(drizzle), onset_state=State.NONE, false_starts=0)
    drizzle["2021-06-01"] = NAN
    assert judge(drizzle)["onset_state"] == State.TOO_MUCH_MISSING


def test_a_season_across_new_year():
    rain = pd.Series(0.0, pd.date_range("2019-07-01", "2021-06-30"))
    rain["2019-11-20":"2020-02-20"], rain["2021-01-05":"2021-03-31"] = 8, 8
    table = pd.DataFrame({"date": rain.index, "rain_mm": rain.to_numpy(), "lat": -15, "lon": 28})
    southern = {"onset_start": "10-01", "onset_end": "01-31", "store_empty": "08-01"}
    found = api.season(table, **southern, cessation_start="03-01", cessation_end="05-31")[
        "seasonal"
    ]
    assert list(found["season"]) == ["2019-20", "2020-21"]
    assert list(found["onset"].dt.strftime("%F")[:, 0]) == ["2019-11-20", "2021-01-05"]
    assert list(found["cessation"].dt.strftime("%F")[:, 0]) == ["2020-03-07", "2021-04-16"]
    assert list(found["season_length"][:, 0]) == [108, 101]

    by_default = api.season(table, allow_unvalidated=True)
    assert (by_default["seasonal"]["onset_state"] == State.WITHHELD).all()
    assert "south of the equator" in by_default.attrs["withheld"][0]


def random_years(count, seed, year=2020):
    """Series in tenths of a millimetre, so that ties and exact thresholds come up."""
    random = np.random.default_rng(seed)
    days = pd.date_range(f"{year}-01-01", f"{year}-12-31")
    season = np.exp(-(((days.day_of_year.to_numpy()[:, None] - 215) / 85) ** 2))
    wet = random.random((len(days), count)) < season * random.uniform(0.1, 0.9, count)
    return pd.DataFrame(np.where(wet, random.gamma(0.8, 12, wet.shape).round(1), 0), days)


def seasons_of(series, **settings):
    table = (
        series.rename_axis("date")
        .reset_index()
        .melt("date", var_name="station", value_name="rain_mm")
    )
    found = api.season(table, **settings)["seasonal"].to_dataset()
    return found.isel(season=0).to_dataframe().set_axis(series.columns)


def as_date(value):
    return None if pd.isna(value) else value.date()


def by_date(series):
    return dict(zip(series.index.date, series.tolist(), strict=True))


@pytest.mark.parametrize("rule", RULES)
def test_whole_random_series_agree_with_the_loop(rule):
    series = random_years(150, seed=1)
    found = seasons_of(series, rule=rule)
    for station, row in found.iterrows():
        onset, false_starts, cessation = loop.dates(by_date(series[station]), 2020, rule)
        assert (as_date(row.onset), as_date(row.cessation)) == (onset, cessation)
        assert row.false_starts == len(false_starts)
        assert as_date(row.last_false_start) == (false_starts[-1] if false_starts else None)
    assert set(found.onset_state) == {State.FOUND, State.NONE}


@pytest.mark.parametrize("rule", RULES)
def test_no_rain_in_the_gaps_can_contradict_what_is_given(rule):
    random = np.random.default_rng(3)
    series = random_years(120, seed=2)
    series = series.mask(random.random(series.shape) < random.choice([0.003, 0.01, 0.04], 120))
    found = seasons_of(series, rule=rule)
    needless = 0
    for station, row in found.iterrows():
        rain = by_date(series[station])
        gaps = [day for day, mm in rain.items() if np.isnan(mm)]
        fillings = [dict.fromkeys(gaps, mm) for mm in (0, 1, 8, 300)]
        fillings += [dict.fromkeys(gaps, mm) | {gap: 300} for gap in gaps for mm in (0, 1)]
        fillings += [{gap: random.choice([0, 1, 8, 20, 90]) for gap in gaps} for _ in range(4)]
        outcomes = [loop.dates(rain | filling, 2020, rule) for filling in fillings]
        for event, place in (("onset", 0), ("cessation", 2)):
            dates = {outcome[place] for outcome in outcomes}
            if row[f"{event}_state"] != State.TOO_MUCH_MISSING:
                assert dates == {as_date(row[event])}
                continue
            needless += len(dates) == 1
            assert pd.isna(row[event])
            assert all(date >= as_date(row[f"{event}_earliest"]) for date in dates - {None})
            if latest := as_date(row[f"{event}_latest"]):
                assert all(date and date <= latest for date in dates)
    assert needless == 0  # each date held back is really in doubt
    assert {State.FOUND, State.TOO_MUCH_MISSING} <= set(found.onset_state) & set(
        found.cessation_state
    )


@pytest.mark.parametrize("rule", RULES)
def test_later_days_never_change_a_date_that_was_given(rule):
    series = random_years(80, seed=4)
    final = seasons_of(series, rule=rule)
    for last_day in ("2020-06-10", "2020-07-31", "2020-08-20", "2020-10-20"):
        early = seasons_of(series[:last_day], rule=rule)
        for event in ("onset", "cessation"):
            settled = early[f"{event}_state"].isin([State.FOUND, State.NONE])
            pd.testing.assert_series_equal(early[event][settled], final[event][settled])
    assert settled.any()


@pytest.mark.parametrize("rule", RULES)
def test_parakou_agrees_with_the_loop(real_data, rule):
    path = real_data / "power" / "Parakou_Daily.csv"
    rows = csv.DictReader(path.read_text().partition("-END HEADER-\n")[2].splitlines())
    rain = {
        dt.date(int(row["YEAR"]), 1, 1) + dt.timedelta(int(row["DOY"]) - 1): float(
            row["PRECTOTCORR"]
        )
        for row in rows
    }
    found = api.season(path, rule=rule)["seasonal"].to_dataset().isel(station=0).to_dataframe()
    for year in range(2020, 2025):  # two are leap years
        onset, false_starts, cessation = loop.dates(rain, year, rule)
        row = found.loc[str(year)]
        assert (as_date(row.onset), as_date(row.cessation)) == (onset, cessation)
        assert row.false_starts == len(false_starts)
        days = [rain[day] for day in loop.each_day(row.time.date(), dt.date(year, 11, 30))]
        assert row.rain_mm == pytest.approx(sum(days))
        assert row.rain_days == sum(mm >= 0.85 for mm in days)
        assert row.longest_dry_spell == loop.longest_run(mm < 0.85 for mm in days)
    assert found.loc["2025", "cessation_state"] == State.NOT_YET
