import csv
import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.rain.daily import read_daily
from rainmap.rain.tables.table import write_csv

NAN = np.nan
HEADER = """-BEGIN HEADER-
NASA/POWER Source Native Resolution Daily Data
Dates (month/day/year): 02/28/2020 through 03/02/2020 in LST
Location: latitude  -1.29   longitude 36.82
The value for missing source data: -999
parameter(s):
PRECTOTCORR           MERRA-2 Precipitation Corrected (mm/day)
-END HEADER-
"""
BY_DAY_OF_YEAR = """YEAR,DOY,RH2M,PRECTOTCORR,PS,GWETTOP
2020,59,70.5,1.5,-999,0.3
2020,60,-999.0,-999.0,-999,0.3
2020,62,80,0,-999,0.3
"""
BY_MONTH = """YEAR,MO,DY,RH2M,PRECTOTCORR,PS
2020,2,28,70.5,1.5,-999
2020,2,29,-999,-999,-999
2020,3,2,80,0,-999
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, **form):
        (tmp_path / "site.csv").write_text(text)
        return read_daily(tmp_path / "site.csv", form)

    return read_text


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize("body", [BY_DAY_OF_YEAR, BY_MONTH])
def test_power_in_each_form(read, header, body):
    (series,) = read(header + body)
    assert series.name == "site"
    assert list(series.days.index) == list(pd.date_range("2020-02-28", "2020-03-02"))
    assert list(series.days) == ["rain_mm", "RH2M"]
    np.testing.assert_array_equal(series.days.T, [[1.5, NAN, NAN, 0], [70.5, NAN, NAN, 80]])
    assert (series.lat, series.lon) == ((-1.29, 36.82) if header else (None, None))
    assert not series.simulated
    assert not series.from_maps


def test_plain_headings_with_units(read):
    (series,) = read(
        "Date;Rain (in);Humidity (%);Pressure (hPa);Wind speed (m/s)\n"
        "2020-01-02;0,5;999;999;2\n2020-01-01;trace;60;1001;3\n"
    )
    assert list(series.days) == ["rain_mm", "RH2M", "PS", "WS2M"]
    np.testing.assert_array_equal(series.days, [[0, 60, 1001, 3], [12.7, NAN, 999, 2]])


def test_the_table_that_extract_writes(tmp_path):
    starts = pd.to_datetime(["2020-06-01 06:00", "2020-06-02 06:00"] * 2)
    frame = pd.DataFrame(
        {
            "name": ["=Wa", "=Wa", "Bole", "Bole"],
            "start": starts,
            "end": starts + pd.Timedelta(days=1),
            "rainy_fraction": 0.25,
            "rain_mm": [3, NAN, 0, 7],
            "valid_fraction": [1, 0.5, 1, 1],
            "simulated": True,
        }
    )
    write_csv(frame, tmp_path / "districts.csv")
    for source in (tmp_path / "districts.csv", frame):
        wa, bole = read_daily(source)
        assert (wa.name, bole.name) == ("=Wa", "Bole")
        assert bole.rain.to_dict() == {pd.Timestamp("2020-06-01"): 0, pd.Timestamp("2020-06-02"): 7}
        np.testing.assert_array_equal(wa.rain, [3, NAN])
        assert wa.simulated
        assert wa.from_maps


def test_a_regional_file_holds_a_series_for_each_position(read):
    first, second = read(
        "LAT,LON,YEAR,DOY,PRECTOTCORR\n9.5,-1.25,2020,1,1\n10,-1.25,2020,1,2\n9.5,-1.25,2020,2,3\n"
    )
    assert (first.name, first.lat, first.lon) == ("site 9.5 -1.25", 9.5, -1.25)
    assert (first.rain.tolist(), second.rain.tolist()) == ([1, 3], [2])


def test_a_position_given_once_or_spelt_two_ways_is_one_site(read):
    (series,) = read(
        "date,rain,lat,lon\n2020-01-01,1,,\n2020-01-02,2,9.50,-1\n2020-01-03,3,9.5,-1.0\n"
    )
    assert (series.name, series.lat, series.lon, len(series.days)) == ("site", 9.5, -1, 3)


def test_weather_in_words_is_left_out_and_percent_signs_are_read(read):
    (series,) = read("date,rain,Wind direction,Humidity\n2020-01-01,1,NE,80%\n")
    assert series.days.iloc[0].to_dict() == {"rain_mm": 1, "RH2M": 80}


def test_a_column_may_be_chosen_as_the_site(read):
    (series,) = read("date,Wa,Bole\n2020-01-01,1,2\n", column="bole")
    assert (series.name, series.rain.tolist()) == ("Bole", [2])


def test_a_local_midnight_keeps_its_date(read):
    (series,) = read("date,rain\n2020-01-01T00:00+03:00,4\n")
    assert series.rain.to_dict() == {pd.Timestamp("2020-01-01"): 4}


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%m/%d/%y", "%y/%m/%d"])
def test_consecutive_days_settle_the_order_of_a_date(read, spelling):
    dates = pd.date_range("2011-01-01", periods=25)
    (series,) = read("date,rain\n" + "".join(f"{date:{spelling}},1\n" for date in dates))
    assert list(series.days.index) == list(dates)


def test_hours_are_added_up_to_days(read):
    hours = [
        f"2021,5,{day},{hour},{rate}" for day, rate in ((14, 0), (15, 0.5)) for hour in range(24)
    ]
    text = HEADER.replace("mm/day", "mm/hour") + "\n".join(["YEAR,MO,DY,HR,PRECTOTCORR", *hours])
    (series,) = read(text, stamp="start", zone="UTC")
    assert series.rain.to_dict() == {pd.Timestamp("2021-05-14"): 0, pd.Timestamp("2021-05-15"): 12}


def test_rain_after_a_blank_is_kept_unless_the_day_is_marked_unread(read):
    (series,) = read(
        "date,rain\n" + "".join(f"2020-01-0{n},{mm}\n" for n, mm in enumerate("-4*9", 1))
    )
    np.testing.assert_array_equal(series.rain, [NAN, 4, NAN, NAN])


def test_a_repeated_row_counts_once(read):
    (series,) = read("date,rain\n2020-01-01,4\n2020-01-02,\n2020-01-01,4\n")
    np.testing.assert_array_equal(series.rain, [4, NAN])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,rain\n2020-01-01,4\n2020-01-01,5\n", "lines 2, 3 give different values"),
        (
            "YEAR,MO,DY,HR,PRECTOTCORR\n2020,1,1,0,0\n2020,1,1,1,2\n",
            "whether a stamp starts or ends",
        ),
        ("date,rain\n2020-01-01,4\n2020-02-01,5\n2020-03-01,6\n", "29 days apart"),
        (
            "start,end,rain_mm,valid_fraction\n2020-01-01T00:00Z,2020-01-01T03:00Z,1,1\n",
            "covers 3h",
        ),
        ("start,end,rain_fraction\n2020-01-01,2020-01-02,0.5\n", "no amounts"),
        ("YEAR,DOY,T2M,GWETTOP\n2020,1,20,0.3\n", "no column named as rain"),
        ("PARAMETER,YEAR,JAN,FEB\nPRECTOTCORR,2020,1,2\n", "has months but no days"),
        ("date,rain\n01/02/2020,4\n01/03/2020,5\n", "gauge_form=..date_order"),
        ("date,ndvi\n2020-01-01,0.3\n", "does not say the units"),
        ("date,rain\n2020-01-01,-999\n", "has no value of rain"),
        (
            "day,rain,lat,lon\n2020-01-01,1,9,1\n2020-01-01,1,8,1\n2020-01-02,1,,\n",
            "has no station",
        ),
        ("date,rain,T2M,temp\n2020-01-01,1,20,21\n", "both 'T2M' and 'temp'"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(RainmapError, match=message):
        read(text)


def _typed(cell):
    for convert in (float, lambda text: dt.datetime.strptime(text, "%d-%m-%Y")):
        try:
            return convert(cell)
        except ValueError:
            continue
    return cell


@pytest.mark.parametrize("name", ["Bangalore", "POWER_", "Parakou", "kenya", "nigeria", "sudan"])
def test_real_files_load_also_after_a_spreadsheet_saved_them(real_data, tmp_path, name):
    (path,) = (real_data / "power").glob(f"{name}*.csv")
    rows = list(csv.reader(path.read_text().splitlines()))
    header = next(number for number, row in enumerate(rows) if row[0] == "YEAR")
    expected = pd.read_csv(path, skiprows=header, na_values=[-999])
    (series,) = read_daily(path)
    np.testing.assert_array_equal(series.rain, expected["PRECTOTCORR"])
    np.testing.assert_array_equal(series.days["QV2M"], expected["QV2M"])
    assert list(series.days.index.year) == list(expected["YEAR"])

    rows = rows[: header + 401]
    padded = [row + [""] * (len(rows[-1]) - len(row)) for row in rows]
    for separator, mark in (",.", ";,"):
        with (tmp_path / f"{ord(separator)}.csv").open("w", encoding="utf-8-sig") as file:
            cells = [[cell.removesuffix(".0").replace(".", mark) for cell in row] for row in padded]
            csv.writer(file, delimiter=separator).writerows(cells)
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([_typed(cell) for cell in row])
    book.save(tmp_path / "saved.xlsx")
    for saved in tmp_path.iterdir():
        (again,) = read_daily(saved)
        pd.testing.assert_frame_equal(again.days, series.days[:400])
        assert (again.lat, again.lon) == (series.lat, series.lon)
