"""What automatic stations write."""

import openpyxl
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.gauges.stations import read_places
from tests.support.gauge_files import NOT_PLAIN, plain, rows, save, totals

DRY_DAY = {f"01 {hour:02}": 0 for hour in range(0, 24, 3)}
TIPS = [
    "13:05:10",
    "13:07:42",
    "13:08:30",
    "13:11:03",
    "13:19:55",
    "13:40:12",
    "19:02:31",
    "19:30:08",
]
TIPPED = DRY_DAY | {"01 12": 1.2, "01 18": 0.4}


def bursts(stamp="end"):
    """A row every 15 minutes, and every 5 in two showers."""
    mm = pd.Series(0.0, pd.date_range("2021-06-01", "2021-06-02", freq="15min"))
    for first, count in (("13:35", 8), ("19:05", 4)):
        shower = pd.Series(1.5, pd.date_range(f"2021-06-01 {first}", periods=count, freq="5min"))
        mm = shower.combine_first(mm)
    return mm[1:] if stamp == "end" else mm.shift(-1).dropna()


def lines(mm):
    return [f"A,{stamp},{value}" for stamp, value in mm.items()]


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_a_logger_that_writes_faster_in_rain(tmp_path, stamp):
    gauges = read_gauges(plain(tmp_path, lines(bursts(stamp))), form={"stamp": stamp})
    assert totals(gauges) == DRY_DAY | {"01 12": 12, "01 18": 6}


@pytest.mark.parametrize("lost", ["13:50", "12:30"])
def test_a_row_that_such_a_logger_lost_is_still_missing(tmp_path, lost):
    mm = bursts().drop(pd.Timestamp(f"2021-06-01 {lost}"))
    assert set(totals(read_gauges(plain(tmp_path, lines(mm))))) == set(DRY_DAY) - {"01 12"}


def counter_log(separator=",", last=1.6):
    counts = [f"01/06/21 {tip}{separator}{0.2 * n:.1f}" for n, tip in enumerate(TIPS, 1)]
    return [f"01/06/21 00:00:00{separator}0", *counts, f"02/06/21 00:00:00{separator}{last}"]


def test_a_running_total_with_a_row_for_each_tip(tmp_path):
    form = NOT_PLAIN | {"counter": True, "date_order": "dmy"}
    assert totals(read_gauges(save(tmp_path, ["time,rain", *counter_log()]), form=form)) == TIPPED
    first, *others = counter_log(" ")
    spaced = save(tmp_path, ["Date Time Rain", f"{first} Start", *others])
    assert totals(read_gauges(spaced, form=form)) == TIPPED
    for last in (0, 30):  # a reset, or rain that was not logged
        path = save(tmp_path, ["time,rain", *counter_log(last=last)])
        assert set(totals(read_gauges(path, form=form))) == set(DRY_DAY) - {"01 18", "01 21"}


@pytest.mark.parametrize("digits", [8, 5])
def test_single_tips_count_even_in_one_minute_and_once_in_two_files(tmp_path, digits):
    tips = [f"A,2021-06-01 {tip[:digits]},0.2" for tip in [*TIPS, "19:30:40"]]
    for name in ("a.csv", "copy.csv"):
        plain(tmp_path, ["A,2021-06-01 00:00,0", *tips, "A,2021-06-02 00:00,0"], name=name)
    plain(tmp_path, [tip.replace("06-01", "06-09") for tip in tips], name="later.csv")
    assert totals(read_gauges(tmp_path)) == TIPPED | {"01 18": 0.6, "09 15": 0}


@pytest.mark.parametrize(
    ("header", "bad", "good"),
    [
        ("A1,A1_clogFlag,B2,B2_clogFlag", 1, 0),
        ("A1,Flag,B2,Flag", "M", ""),
        ("A,A qc,A B,A B qc", "bad", "ok"),
    ],
)
def test_a_flag_column_for_each_station(tmp_path, header, bad, good):
    cells = [f"2,{good},1,{bad if hour > 3 else good}" for hour in range(6)]
    gauges = read_gauges(
        save(tmp_path, [f"time,{header}", *rows(cells, station=None)]), form=NOT_PLAIN
    )
    assert len(gauges.stations) == 2
    assert (totals(gauges, 0), totals(gauges, 1)) == ({"12 00": 6, "12 03": 6}, {"12 00": 3})


def logger_workbook(path, site, lat, mm):
    book = openpyxl.Workbook()
    book.remove(book.active)
    times = pd.date_range("2021-06-01 00:30", periods=48, freq="30min")
    before = book.create_sheet("Processed Data Config 1")  # with no rain sensor yet
    for row in [
        ["Timestamp", " °C Air Temperature"],
        *([t - pd.Timedelta("9D"), 25] for t in times),
    ]:
        before.append(row)
    for title, scale in (("Processed Data Config 2", 1), ("Raw Data Config 2", 59)):
        sheet = book.create_sheet(title)
        sheet.append([path.stem, "Port 1", "Port 2", "Port 2"])
        sheet.append(
            ["Timestamp", "°C Air Temperature", " mm Precipitation", "mm/h Max Precip Rate"]
        )
        for row, time in enumerate(times):
            sheet.append([time, 25, scale * mm * (row == 28), 4 * mm * (row == 28)])
    about = book.create_sheet("Metadata")
    about.append(["Configuration", "Device Name", path.stem[:8]])
    for row in (("Site Name", site), ("Latitude", lat), ("Longitude", -0.8), ("Satellites", 9)):
        about.append([None, *row])
    about.append([None, "Logger Time", "06/03/21 10:00:00"])
    book.save(path)


@pytest.mark.parametrize("form", [{}, {"column": "mm Precipitation"}])
def test_logger_workbooks(tmp_path, form):
    logger_workbook(tmp_path / "z6-00001 June.xlsx", "Akora", 9.4, 5)
    logger_workbook(tmp_path / "z6-00002.xlsx", "Belim", 10.1, 12)
    gauges = read_gauges(tmp_path, form=NOT_PLAIN | form)
    assert (gauges.places.names.tolist(), gauges.unreadable) == (["z6-00001", "z6-00002"], [])
    assert gauges.places.lat.tolist() == [9.4, 10.1]
    assert (totals(gauges, 0), totals(gauges, 1)) == (
        DRY_DAY | {"01 12": 5},
        DRY_DAY | {"01 12": 12},
    )
    sites = pd.DataFrame({"station": ["Akora"], "lat": [9.5], "lon": [-1]})
    assert read_gauges(tmp_path, sites, NOT_PLAIN).places.names.tolist() == ["Akora", "z6-00002"]


def test_a_sheet_of_temperatures_is_not_taken_for_stations(tmp_path):
    times = pd.date_range("2020-08-12 01:00", periods=6, freq="h")
    with pd.ExcelWriter(tmp_path / "all.xlsx") as book:
        for title, value in (("Température", 25), ("Pluie", 1)):
            pd.DataFrame({"date": times, "Wa": value, "Bole": value}).to_excel(
                book, sheet_name=title, index=False
            )
    assert totals(read_gauges(tmp_path, form=NOT_PLAIN)) == {"12 00": 3, "12 03": 3}


@pytest.mark.parametrize(("date", "hour"), [("%Y/%m/%d", "%H%M UTC"), ("%Y-%m-%d", "%H:%M")])
def test_hours_under_a_block_of_details(tmp_path, date, hour):
    times = pd.date_range("2020-08-12 01:00", periods=6, freq="h")
    text = [
        *("REGIAO:;NE", "ESTACAO:;SÃO LUÍS", "CODIGO (WMO):;A203", "LATITUDE:;-2,5267"),
        *("LONGITUDE:;-44,21", "ALTITUDE:;54,8", "DATA DE FUNDACAO:;29/01/03"),
        "Data;Hora (UTC);PRECIPITAÇÃO TOTAL, HORÁRIO (mm);TEMPERATURA MÁXIMA NA HORA ANT. (°C);",
        *(
            f"{t:{date}};{t:{hour}};{mm};22;"
            for t, mm in zip(times, [",8", 1, 0, 0, -9999, 0], strict=True)
        ),
    ]
    (tmp_path / "INMET_A203.CSV").write_text("\n".join(text), "cp1252")
    gauges = read_gauges(tmp_path)
    assert (gauges.places.names.tolist(), totals(gauges)) == (["SÃO LUÍS"], {"12 00": 1.8})
    assert (*gauges.places.lat, *gauges.places.lon) == (-2.5267, -44.21)


def test_totals_of_twelve_hours_among_the_hourly_ones(tmp_path):
    header = "ob_end_time,ob_hour_count,prcp_amt,prcp_dur,meto_stmp_time"
    hours = rows(["1,1,NA,2020-09-01 10:00"] * 6, station=None)
    path = save(tmp_path, [header, *hours, "2020-08-12 06:00,12,9,NA,2020-09-01 10:00"])
    assert totals(read_gauges(path, form=NOT_PLAIN)) == {"12 00": 3, "12 03": 3}


def test_a_last_line_of_words_is_a_footnote(tmp_path):
    path = plain(tmp_path, rows([1] * 6), ["end data"])
    assert totals(read_gauges(path)) == {"12 00": 3, "12 03": 3}


@pytest.mark.parametrize("heading", ["MINUTE", "HOUR"])
def test_the_minute_of_the_day_and_hours_without_a_colon(tmp_path, heading):
    minutes = range(0, 1440, 15)
    clock = minutes if heading == "MINUTE" else [m // 60 * 100 + m % 60 for m in minutes]
    cells = [f"Akora,2021,6,1,{c},{0.2 * (m == 780)}" for c, m in zip(clock, minutes, strict=True)]
    path = save(tmp_path, [f"NAME,YEAR,MONTH,DAY,{heading},VALUE", *cells])
    found = totals(read_gauges(path, form=NOT_PLAIN | {"units": "in"}))
    assert (len(found), found["01 12"], sum(found.values())) == (7, 5.08, 5.08)


@pytest.mark.parametrize(
    ("title", "factor"),
    [("Hourly rainfall (inches)", 25.4), ("Unités : mm", 1), ("Rain is 0.1 mm or more", None)],
)
def test_units_in_a_title(tmp_path, title, factor):
    path = save(tmp_path, [title, "site,time,rain", *rows([1, 0, 0])])
    form = NOT_PLAIN | {"units": None}
    if factor:
        assert totals(read_gauges(path, form=form)) == {"12 00": factor}
    else:
        with pytest.raises(RainmapError, match="does not say the units"):
            read_gauges(path, form=form)


@pytest.mark.parametrize(
    "table",
    [
        ["nom;latitude;longitude", "Akora;9°24'N;0°48'O"],
        ["Estación;Latitud;Longitud", "Akora;9º 24' Norte;0º 48' Oeste"],
        ["name;lat;lon", "Akora;09 24 00 N;00:48W"],
        ["ID;Name;Latd;Latm;Longd;Longm;Alt", "1017;Akora;9;24;-0;48;359"],
        ["name;Lat Deg;Lat Min;Lon Deg;Lon Min;E/W", "Akora;9;24;0;48;W"],
        ["name;lat;N/S;lon;E/W", "Akora;9.4;N;0.8;W"],
    ],
)
def test_degrees_and_minutes(tmp_path, table):
    places = read_places(save(tmp_path, table))
    assert (*places.names, *places.lat, *places.lon) == (
        "Akora",
        pytest.approx(9.4),
        pytest.approx(-0.8),
    )
