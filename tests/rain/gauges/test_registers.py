"""Daily records as met services lay them out. Each holds the same two years."""

import openpyxl
import pandas as pd
import pytest
import xlwt

from rainmap.core.errors import RainmapError
from rainmap.core.windows import DAY, Windows
from rainmap.rain.daily import read_daily
from rainmap.rain.gauges.reader import read_gauges
from tests.support.gauge_files import save

DAYS = pd.date_range("2019-01-01", "2020-12-31")
RAIN = pd.Series([round(n % 37 * 1.1, 1) if n % 4 == 1 else 0.0 for n in range(len(DAYS))], DAYS)
FORM = {"reading_hour": "08:30", "dated": "start", "units": "mm"}
YEARS, MONTHS, DATES = (2019, 2020), range(1, 13), range(1, 32)
NAMES = {
    "en": "Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec",
    "fr": "Janv. Février Mars Avril Mai Juin Juil. Août Septembre Octobre Novembre Déc.",
    "es": "ENE FEB MAR ABR MAY JUN JUL AGO SET OCT NOV DIC",
    "pt": "Janeiro Fev Março Abr Maio Jun Jul Ago Set Out Nov Dez",
    "initials": "J F M A M J J A S O N D",
    "numbers": "1 2 3 4 5 6 7 8 9 10 11 12",
}


def mm(year, month, day, padding=""):
    return RAIN.get(f"{year}-{month:02}-{day:02}", padding)


def write(folder, grid, name="Akora.csv", separator=","):
    return save(folder, [separator.join(map(str, row)) for row in grid], name)


def workbook(path, sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, grid in sheets.items():
        sheet = book.create_sheet(title)
        for row in grid:
            sheet.append([None if cell == "" else cell for cell in row])
    book.save(path)
    return path


def check(path, names=("Akora",), expected=RAIN, form=FORM):
    gauges = read_gauges(path, form=form)
    assert (gauges.stations.names.tolist(), gauges.unreadable) == (list(names), [])
    found = gauges.depth_at(Windows(DAYS + pd.Timedelta("8h30min"), DAY))
    assert found[:, 0] == pytest.approx(expected.to_numpy(), nan_ok=True)
    assert gauges.daily[names[0]] == pd.Timedelta("8h30min")
    return gauges


def block(year, language="en", corner="Day", months=MONTHS):
    heads = NAMES[language].split()
    return [
        [corner, *(heads[month - 1] for month in months)],
        *([day, *(mm(year, month, day) for month in months)] for day in DATES),
        ["Total", *[1999] * len(months)],
        ["Rain days", *[7] * len(months)],
        [],
    ]


@pytest.mark.parametrize("padding", ["", -99, 0, "***"])
@pytest.mark.parametrize("heading", ["Val{:02}", "{}", "Day {}", "J{}"])
def test_a_month_to_a_row(tmp_path, heading, padding):
    grid = [
        [
            "Name",
            "Eg El Abbreviation",
            "Year",
            "Month",
            "Time",
            *map(heading.format, DATES),
            "Total",
        ]
    ]
    for year in YEARS:
        for month in MONTHS:
            days = [mm(year, month, day, padding) for day in DATES]
            grid.append(["Akora", "PRECIP", year, month, "09:00", *days, 99])
            grid.append(["Akora", "TMPMAX", year, month, "18:00", *[31.5] * 31, ""])
    check(write(tmp_path, grid, "export.csv"))


@pytest.mark.parametrize("flag", ["flag{:02}", "Flag"])
def test_a_month_to_a_row_with_flags_and_merged_cells(tmp_path, flag):
    heads = [text.format(day) for day in DATES for text in ("day{:02}", flag)]
    grid = [["Station", "Lat", "Lon", "Année", "Mois", *heads]]
    for year in YEARS:
        for month, name in enumerate(NAMES["fr"].split(), 1):
            lead = ["Akora", 9.5, -0.85, year] if month == 1 else [""] * 4
            marks = {(2019, 3, 3): "E", (2019, 3, 5): "T"}
            cells = [
                c for d in DATES for c in (mm(year, month, d), marks.get((year, month, d), ""))
            ]
            grid.append([*lead, name, *cells])
    gauges = check(write(tmp_path, grid, "export.csv"), expected=RAIN.mask(DAYS == "2019-03-03"))
    assert (gauges.places.lat.tolist(), gauges.places.lon.tolist()) == ([9.5], [-0.85])


def test_a_month_to_a_row_under_the_date_of_its_first_day(tmp_path):
    heads = [text.format(day) for text in ("Chuva{:02}", "Chuva{:02}Status") for day in DATES]
    grid = [["//Sistema de Informações"], ["EstacaoCodigo", "Data", "Maxima", "Total", *heads]]
    for year in YEARS:
        for month in MONTHS:
            days = [str(mm(year, month, day)).replace(".", ",") for day in DATES]
            grid.append([2951, f"01/{month:02}/{year}", 1, 2, *days, *(int(bool(d)) for d in days)])
    check(write(tmp_path, grid, separator=";"), ["2951"])


def test_months_to_a_row_in_a_block_for_each_year(tmp_path):
    grid = []
    for year in YEARS:
        grid += [["Year", year], ["Month", *DATES]]
        grid += [[f"{month}.0", *(mm(year, month, day) for day in DATES)] for month in MONTHS]
    check(write(tmp_path, grid))


def test_a_sheet_for_each_month_with_a_row_for_each_station(tmp_path):
    sheets = {}
    for first in DAYS[DAYS.day == 1]:
        days = [mm(first.year, first.month, day) for day in DATES]
        title = [f"Month: {first:%B}", f"Year: {first.year}"]
        sheets[f"{first:%y%m}"] = [title, ["Station", *DATES], ["Akora", *days], ["Belim", *days]]
    check(workbook(tmp_path / "returns.xlsx", sheets), ["Akora", "Belim"])


def test_hours_are_not_stations(tmp_path):
    grid = [["date", *range(24)], *([f"{day:%F}", *[0] * 24] for day in DAYS[:9])]
    with pytest.raises(RainmapError, match="may have a column for each hour"):
        read_daily(write(tmp_path, grid))


def test_numbered_stations_are_not_days(tmp_path):
    grid = [["date", *DATES], *([f"{day:%F}", *[value] * 31] for day, value in RAIN.items())]
    check(write(tmp_path, grid), sorted(map(str, DATES)))


@pytest.mark.parametrize("language", NAMES)
def test_a_month_to_a_column(tmp_path, language):
    grid = [["Año", "Día", *NAMES[language].split()]]
    grid += [[y, d, *(mm(y, m, d) for m in MONTHS)] for y in YEARS for d in DATES]
    check(write(tmp_path, grid))


@pytest.mark.parametrize("corner", ["Day", ""])
@pytest.mark.parametrize(
    "title", [["Year: {}"], ["Year", "{}"], ["Daily rainfall (mm), {}"], ["{}"]]
)
def test_a_block_for_each_year(tmp_path, title, corner):
    grid = [["Station: Akora  Lat: 9°30'N  Long: 0°51'O"]]
    for year in YEARS:
        grid += [[cell.format(year) for cell in title], *block(year, corner=corner)]
    for path in (
        write(tmp_path, grid, "a.csv", ";"),
        workbook(tmp_path / "b.xlsx", {"Sheet1": grid}),
    ):
        gauges = check(path)
        assert (*gauges.places.lat, *gauges.places.lon) == pytest.approx((9.5, -0.85))


def test_blocks_with_the_year_in_the_corner_or_half_a_year_each(tmp_path):
    check(write(tmp_path, [row for year in YEARS for row in block(year, corner=year)]))
    grid = []
    for year in YEARS:
        for half in (range(1, 7), range(7, 13)):
            grid += [[f"Year {year}"], *block(year, months=half)]
    check(write(tmp_path, grid))


def test_blocks_of_several_stations(tmp_path):
    grid = []
    for name in ("Akora", "Belim"):
        for year in YEARS:
            grid += [[f"Station: {name}", "", f"Year: {year}"], *block(year)]
    check(write(tmp_path, grid, "all.csv"), ["Akora", "Belim"])


def test_a_sheet_for_each_year_beside_other_variables_and_a_summary(tmp_path):
    sheets = {str(year): block(year, "pt", "Dia") for year in YEARS}
    sheets["Tmax 2019"] = [block(2019)[0], *([day, *[30.5] * 12] for day in DATES)]
    sheets["Summary"] = [["Year", *NAMES["en"].split()], *([y, *MONTHS] for y in range(2010, 2021))]
    check(workbook(tmp_path / "Akora.xlsx", sheets))


def test_a_year_that_runs_from_july(tmp_path):
    months = [*range(7, 13), *range(1, 7)]
    days = [[d, *(mm(2019 + (m < 7), m, d) for m in months)] for d in DATES]
    head = block(2019, months=months)[0]
    (series,) = read_daily(write(tmp_path, [["Season 2019/20"], head, *days]))
    assert series.rain.to_dict() == RAIN["2019-07":"2020-06"].to_dict()
    with pytest.raises(RainmapError, match="leaves the year of some months in doubt"):
        read_daily(write(tmp_path, [["Season 2019"], head, *days]))


def test_a_year_to_a_column(tmp_path):
    days = [[m, d, *(mm(y, m, d) for y in YEARS)] for m in MONTHS for d in DATES]
    check(write(tmp_path, [["Month", "Day", *YEARS], *days]))


def test_a_date_to_a_column(tmp_path):
    check(
        write(
            tmp_path,
            [["ID", "Lat", "Lon", *DAYS.strftime("%Y%m%d")], ["Akora", 9, 1, *RAIN]],
            "a.csv",
        )
    )


def test_a_blank_year_is_not_carried_past_december(tmp_path):
    grid = [["Year", "Month", *DATES], [2019, 12, *[0] * 31], ["", 1, *[0] * 31]]
    with pytest.raises(RainmapError, match="line 3 has nothing under 'Year', where a year begins"):
        read_daily(write(tmp_path, grid))


def test_registers_that_cannot_be_trusted_are_refused(tmp_path):
    with pytest.raises(RainmapError, match="does not say which one year"):
        read_daily(write(tmp_path, block(2019)))
    grid = [["Year: 2019"], *block(2019)]
    with pytest.raises(RainmapError, match="seems to hold temperature, not rain"):
        read_daily(write(tmp_path, [["Maximum temperature"], *grid]))
    grid[31][2] = 12.5
    with pytest.raises(RainmapError, match=r"line 32 has '30'.*its month has no such day"):
        read_daily(write(tmp_path, grid))


@pytest.mark.parametrize("names", [("Akora", "Long Ridge"), ("65418", "65420"), ("Akora",)])
@pytest.mark.parametrize("corner", ["DAILY/ELEV", "DATE/ELEV", None])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_cdt_table(tmp_path, names, corner, separator):
    grid = [["ID", *names], ["LON", -0.85, -2.5], ["LAT", 9.5, 10.05]]
    grid += [[corner, 170, -99]] if corner else []
    grid += [[f"{day:%Y%m%d}", value, -99 if day.day == 3 else 1] for day, value in RAIN.items()]
    path = write(tmp_path, [row[: len(names) + 1] for row in grid], "cdt.txt", separator)
    gauges = check(path, names, form=FORM | {"units": None})
    assert (gauges.places.lat[0], gauges.places.lon[0]) == (9.5, -0.85)
    assert len(gauges.readings) == len(names) * len(DAYS) - 24 * (len(names) - 1) * 2


def test_a_cdt_table_of_dekads_or_of_temperature_is_not_daily_rain(tmp_path):
    top = [["ID", "A", "B"], ["LON", 1, 2], ["LAT", 9, 8]]
    with pytest.raises(RainmapError, match="a month, a dekad or a pentad"):
        read_daily(write(tmp_path, [*top, [2021031, 1, 2], [2021032, 1, 2]]))
    write(tmp_path, [["date", "rain"], *((f"{day:%F}", value) for day, value in RAIN.items())])
    write(tmp_path, [*top, [20210301, 31, 32], [20210302, 31, 32]], "cdt_tmax.csv")
    check(tmp_path)


@pytest.mark.parametrize("language", ["en", "fr", "es", "pt"])
def test_month_names_in_a_column_or_in_dates(tmp_path, language):
    names = NAMES[language].split()
    days = [(day.year, names[day.month - 1], day.day, value) for day, value in RAIN.items()]
    check(write(tmp_path, [["Année", "Mois", "Jour", "Pluviométrie"], *days]))
    dates = [(f"{day} {month} {year}", value) for year, month, day, value in days]
    check(write(tmp_path, [["Data", "Precipitação"], *dates]))


def test_a_day_of_the_year_that_counts_366_in_every_year(tmp_path):
    count = [day.replace(year=2020).day_of_year for day in DAYS]
    rows = list(zip(DAYS.strftime("%F"), DAYS.year, count, RAIN, strict=True))
    check(write(tmp_path, [["date", "year", "doy", "rain"], *rows]))
    check(write(tmp_path, [["year", "doy", "rain"], *(row[1:] for row in rows)]))


def test_dates_under_any_heading_and_rain_under_p(tmp_path):
    rows = [(f"{day:%F}", 31, value) for day, value in RAIN.items()]
    check(write(tmp_path, [["DOY", "Tmax", "P"], *rows]))
    with pytest.raises(RainmapError, match="rain or pressure under 'P'"):
        read_daily(write(tmp_path, [["DOY", "Tmax", "P"], *((*row[:2], 1009) for row in rows)]))


def test_old_and_open_workbooks(tmp_path):
    frame = pd.DataFrame({"Fecha": DAYS, "Lluvia": RAIN})
    frame.to_excel(tmp_path / "Akora.ods", index=False)
    book, style = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    sheet = book.add_sheet("Hoja1")
    for row, (day, value) in enumerate([frame.columns, *frame.to_numpy()]):
        sheet.write(row, 0, day, style)
        sheet.write(row, 1, value)
    book.save(tmp_path / "Akora.xls")
    check(tmp_path / "Akora.ods")
    check(tmp_path / "Akora.xls")
    frame.to_csv(tmp_path / "Akora.xls", sep="\t", index=False)
    check(tmp_path / "Akora.xls")


def test_a_stuck_or_absurd_gauge_does_not_stop_a_network(tmp_path):
    rows = [(f"{day:%F}", value, 99.9, 700 * (day.day == 9)) for day, value in RAIN.items()]
    gauges = check(write(tmp_path, [["date", "A", "B", "C"], *rows]), "ABC")
    assert {99.9, 700} < set(gauges.readings.mm)
