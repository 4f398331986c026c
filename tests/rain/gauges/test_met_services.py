"""Exports that hold more than rain, or spell it their own way."""

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.rain.daily import read_daily
from rainmap.rain.gauges.reader import read_gauges
from tests.rain.gauges.test_registers import DATES, MONTHS, NAMES, RAIN, mm, workbook, write

FORM = {"reading_hour": 9, "dated": "start", "units": "mm"}
YEAR = RAIN["2019"]
HEADER = ["Day", *NAMES["en"].split()]
TIPS = pd.DatetimeIndex(
    [
        pd.Timestamp(2020, 6, day, 14) + pd.Timedelta(seconds=7 * n * n)
        for day in (13, 15)
        for n in range(1, 21)
    ]
)


def block(*titles, year=2019, value=mm):
    days = [[day, *(value(year, month, day) for month in MONTHS)] for day in DATES]
    return [*([title] for title in titles), [f"Year: {year}"], HEADER, *days, []]


def warm(year, month, day):
    return "" if mm(year, month, day) == "" else 25 + (month * day) % 9


def month_rows(*leading, value=mm):
    return [
        [*leading, 2019, month, *(value(2019, month, day) for day in DATES)] for month in MONTHS
    ]


def totals(path, form=FORM):
    gauges = read_gauges(path, None, form)
    assert gauges.unreadable == []
    sums = np.bincount(gauges.readings.station, np.nan_to_num(gauges.readings.mm))
    return pytest.approx(dict(zip(gauges.stations.names, sums, strict=True)))


@pytest.mark.parametrize("order", [1, -1])
def test_blocks_of_temperature_are_passed_over(tmp_path, order):
    rain = block("Daily rainfall (mm)")
    heat = block("Maximum temperature", year=2020, value=warm) + block(year=2019, value=warm)
    first, second = [rain, heat][::order]

    assert totals(write(tmp_path, first + second)) == {"Akora": YEAR.sum()}


def test_blocks_in_different_units_are_refused(tmp_path):
    path = write(tmp_path, block("Rainfall (inches)") + block("Rainfall (mm)", year=2020))

    with pytest.raises(RainmapError, match="different units: in, mm"):
        read_gauges(path, None, FORM)


def test_each_block_places_its_station(tmp_path):
    grid = block("Station: Wa", "Lat: 10.05", "Lon: -2.5")
    grid += block("Station: Bole", "Lat: 9°03'N", "Lon: 2°30'W")

    places = read_gauges(write(tmp_path, grid), None, FORM).places

    assert (places.names.tolist(), places.lat.tolist()) == (["Bole", "Wa"], [9.05, 10.05])


@pytest.mark.parametrize("heading", ["Flag", "F"])
def test_flags_beside_each_month(tmp_path, heading):
    grid = [["Rain 2019"], ["Day", *(x for month in HEADER[1:] for x in (month, heading))]]
    for day in DATES:
        pairs = ((mm(2019, m, day), "suspect" if m == 12 else "") for m in MONTHS)
        grid.append([day, *(x for pair in pairs for x in pair)])

    assert totals(write(tmp_path, grid)) == {"Akora": YEAR[:"2019-11"].sum()}


def test_a_register_of_wet_days_alone_is_refused(tmp_path):
    path = write(tmp_path, block("Rain", value=lambda *date: mm(*date) or "-"))

    with pytest.raises(RainmapError, match="Write 0 on the days that were dry"):
        read_gauges(path, None, FORM)


@pytest.mark.parametrize("name", ["Tmoy", "T max", "MinTemp", "HR", "Piche"])
def test_sheets_of_other_variables_beside_the_rain(tmp_path, name):
    header = ["Année", "Mois", *DATES]
    sheets = {"Pluie": [header, *month_rows()], name: [header, *month_rows(value=warm)]}

    assert totals(workbook(tmp_path / "Akora.xlsx", sheets)) == {"Akora": YEAR.sum()}


def test_a_stations_sheet_beside_one_named_as_rain_is_kept(tmp_path):
    days = [[d.year, d.month, d.day, 30, 20, 80, value] for d, value in YEAR.items()]
    grid = [["Year", "Month", "Day", "Tmax", "Tmin", "RH", "P"], *days]
    path = workbook(tmp_path / "all.xlsx", {"Wa rain": grid, "Bole": grid})

    assert totals(path) == {"Wa rain": YEAR.sum(), "Bole": YEAR.sum()}


@pytest.mark.parametrize("heading", ["Elment", "Type"])
def test_a_column_of_variables_under_any_heading(tmp_path, heading):
    grid = [["Name", "Geogr2", "Geogr1", heading, "Year", "Month", *DATES]]
    grid += month_rows("Wa", 10.05, -2.5, "PRECIP") + month_rows(
        "Wa", 10.05, -2.5, "TMPMAX", value=warm
    )
    path = write(tmp_path, grid)

    assert totals(path) == {"Wa": YEAR.sum()}
    assert read_gauges(path, None, FORM).places.lon.tolist() == [-2.5]


def test_one_mark_on_every_day_that_a_month_lacks(tmp_path):
    grid = [["Postos", "Anos", "Meses", *(f"Dia{day}" for day in DATES)]]
    grid += month_rows("Abaiara", value=lambda *date: mm(*date, 888.0))

    assert totals(write(tmp_path, grid, separator=";")) == {"Abaiara": YEAR.sum()}


@pytest.mark.parametrize(
    "header",
    [
        "Date,Rainmm,MaxT,MinT",
        "ObsDate,DailyRainfall_mm,MaxTemp,MinTemp",
        "Date,RF (mm),Tmax,Tmin",
        "Date,rain,monthRain,outTemp",
    ],
)
def test_headings_without_spaces(tmp_path, header):
    grid = [[header], *([day.date(), value, 31, 22] for day, value in YEAR.items())]

    assert totals(write(tmp_path, grid)) == {"Akora": YEAR.sum()}


def test_climsofts_table_of_observations(tmp_path):
    grid = [["recordedFrom", "describedBy", "obsDatetime", "obsValue"]]
    for day, value in YEAR.items():
        grid += [[677, 5, f"{day.date()} 06:00", value], [677, 2, f"{day.date()} 06:00", 31]]

    assert totals(write(tmp_path, grid)) == {"677": YEAR.sum()}


def test_ghcn_by_year_asks_for_units_and_drops_failed_days(tmp_path):
    grid = [["ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME"]]
    for day, value in YEAR.items():
        failed = "O" if day.month == 12 else ""
        grid.append(["NG01", f"{day:%Y%m%d}", "PRCP", round(value * 10), "", failed, "S", ""])
    path = write(tmp_path, grid)

    with pytest.raises(RainmapError, match="does not say the units"):
        read_daily(path, {"good_flag": "blank"})
    (series,) = read_daily(path, {"good_flag": "blank", "units": "0.1mm"})
    assert series.rain.sum() == pytest.approx(YEAR[:"2019-11"].sum())


@pytest.mark.parametrize("words", [("Qualité", "valide", "douteux"), ("Estado", "bueno", "dudoso")])
def test_flags_in_other_languages(tmp_path, words):
    grid = [["Date", "Pluie", words[0]]]
    grid += [[day.date(), value, words[day.year - 2018]] for day, value in RAIN.items()]

    assert totals(write(tmp_path, grid)) == {"Akora": YEAR.sum()}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark(tmp_path, encoding):
    path = tmp_path / "Akora.txt"
    path.write_text(YEAR.rename_axis("Date").rename("Précipitation").to_csv(sep="\t"), encoding)

    assert totals(path) == {"Akora": YEAR.sum()}


def test_a_cdt_table_without_elevations(tmp_path):
    grid = [["Stations", 6101], ["LON", -1.5], ["DAILY/LAT", 9]]
    grid += [[f"{day:%Y%m%d}", value] for day, value in YEAR.items()]

    assert totals(write(tmp_path, grid, separator=" ")) == {"6101": YEAR.sum()}


@pytest.mark.parametrize(
    ("heading", "cells", "form"),
    [
        (["Temp", "Event"], lambda n: [25, n], {"units": "0.2mm", "counter": True}),
        (["Rain (mm)"], lambda n: [round(n * 0.2, 1)], {}),
        ([], lambda n: [], {"units": "0.2mm"}),
    ],
)
def test_tips_as_events_as_a_rising_total_and_as_times(tmp_path, heading, cells, form):
    grid = [["Time", *heading], *([time, *cells(n)] for n, time in enumerate(TIPS))]
    tips = 39 if heading else 40  # a count starts from its first row

    assert totals(write(tmp_path, grid), form | {"stamp": "end", "zone": "UTC"}) == {
        "Akora": tips * 0.2
    }


def test_two_records_of_one_station_are_named(tmp_path):
    for name, factor in (("gauge.csv", 1), ("satellite.csv", 2)):
        (YEAR * factor).rename_axis("date").rename("Wa").to_csv(tmp_path / name)

    with pytest.raises(RainmapError, match=r"each of: .*gauge\.csv, .*satellite\.csv"):
        read_gauges(tmp_path, None, FORM)


def test_info_describes_a_list_of_stations(tmp_path):
    path = write(tmp_path, [["Name,Latd,Latm,Longd,Longm"], ["Gaya,11,57,3,30"], ["Tanout,,,,"]])

    facts = api.info(path)

    assert facts["positions"] == [{"station": "Gaya", "lat": 11.95, "lon": 3.5}]
    assert (facts["kind"], facts["without_coordinates"]) == ("stations", ["Tanout"])


def test_check_needs_no_hour_and_invents_none(tmp_path):
    rain = pd.Series(np.random.default_rng(0).gamma(0.3, 12, len(YEAR)).round(), YEAR.index)
    rain["2019-06-01":"2019-06-02"] = [99.99, 12]
    rain.rename_axis("date").rename("rain").to_csv(tmp_path / "Wa.csv")

    result = api.check(tmp_path / "Wa.csv", tmp_path / "checked")

    clean, expected = tmp_path / "checked/clean.csv", rain.replace(99.99, np.nan)
    np.testing.assert_array_equal(read_daily(clean)[0].rain, expected)
    np.testing.assert_array_equal(read_gauges(clean, None, FORM).readings.mm, expected.dropna())
    assert api.check(result.clean).left_out == 0
    for gauges in (clean, result.clean):
        with pytest.raises(RainmapError, match="reading_hour"):
            read_gauges(gauges)


@pytest.mark.parametrize("spelling", ["%b %Y", "%b-%y", "%Y-%m-%d"])
def test_months_headed_with_their_years(tmp_path, spelling):
    grid = [["Rainfall"]]
    for year in (2019, 2020):
        firsts = pd.date_range(str(year), periods=12, freq="MS").strftime(spelling)
        grid += [["Day", *firsts], *block(year=year)[2:]]

    (series,) = read_daily(write(tmp_path, grid))

    assert series.rain.to_dict() == RAIN.to_dict()


def test_a_month_to_a_sheet(tmp_path):
    sheets = {
        f"{name} 2019": [
            ["Day", "Wa", "Bole"],
            *([d, mm(2019, month, d), 0] for d in DATES),
            ["Mean", 4, 0],
        ]
        for month, name in enumerate(HEADER[1:], 1)
    }

    assert totals(workbook(tmp_path / "returns.xlsx", sheets)) == {"Wa": YEAR.sum(), "Bole": 0}


def test_the_average_of_a_monthly_return_is_no_station(tmp_path):
    days = RAIN["2019-01"]
    grid = [["Rain, January 2019"], ["Station", *DATES], ["Wa", *days], ["Average", *days]]

    assert totals(write(tmp_path, grid, separator=";")) == {"Wa": days.sum()}


def test_soma_is_a_town_and_no_total(tmp_path):
    grid = [["Station", "Year", "Month", *DATES], *month_rows("Soma"), *month_rows("Basse")]
    grid.append(["Total", 2019, "", *DATES])

    assert totals(write(tmp_path, grid)) == {"Soma": YEAR.sum(), "Basse": YEAR.sum()}


def test_blocks_of_stations_without_a_label_are_not_joined(tmp_path):
    path = write(tmp_path, block("WA DAILY RAINFALL") + block("BOLE DAILY RAINFALL", year=2020))

    with pytest.raises(RainmapError, match="as in Station: Wa"):
        read_gauges(path, None, FORM)


def test_running_totals_beside_and_below_the_days(tmp_path):
    grid = [["Date", "Pluie (mm)", "Cumul pluie (mm)"]]
    for day, value in YEAR.items():
        grid.append([day.date(), value, YEAR[:day].sum()])
        if day.is_month_end:
            grid.append([f"Total {day:%b}", 100, ""])

    assert totals(write(tmp_path, grid)) == {"Akora": YEAR.sum()}


def test_temps_universel_is_utc(tmp_path):
    grid = [
        ["Date", "Heure (TU)", "Pluie (mm)"],
        *(["2020-06-13", f"{h}h00", 1] for h in (1, 2, 3)),
    ]

    gauges = read_gauges(write(tmp_path, grid), None, {"stamp": "end", "zone": "+01:00"})

    assert f"{gauges.period.start:%d %H}" == "13 00"


def test_rows_that_sum_up_a_block_are_not_the_next_ones_title(tmp_path):
    summary = [["Rain days", *MONTHS], ["Mean temperature", *[28] * 12]]
    path = write(tmp_path, block("Daily rainfall") + summary + block(year=2020))

    assert totals(path) == {"Akora": RAIN.sum()}


def test_a_remark_on_the_wind_does_not_lose_a_year_in_silence(tmp_path):
    path = write(tmp_path, block("Rainfall") + block("Moved out of the wind", year=2020))

    with pytest.raises(RainmapError, match="look like rain"):
        read_gauges(path, None, FORM)
