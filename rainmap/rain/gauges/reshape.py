"""The layouts of met services' registers, turned into a row for each day."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from rainmap.core.rain import Places
from rainmap.core.text import listed
from rainmap.rain.gauges import stations
from rainmap.rain.gauges.form import GaugeForm
from rainmap.rain.gauges.values import has_dry_spells, is_flag, units_in_titles, weather_in
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.dates import month_numbers, parse_times
from rainmap.rain.tables.reader import dated_months, is_value, names_a_coordinate
from rainmap.rain.tables.table import Rows, Table, key, tidy_column, words
from rainmap.rain.tables.vocabulary import month_number, names_rain

_NUMBERED = re.compile(r"(\D*)(\d\d?)(\D*)")
_YEAR = re.compile(r"(?<![\d.,/-])((?:18|19|20)\d\d)(?:[-/](\d\d|\d{4}))?(?![\d/-]|[.,]\d)")
_SUMMARY = {*vocabulary.TOTALS, "max", "maximum", "mean", "average", "moyenne", "media", "normal"}
_SUMMARY |= {"annual", "annuel", "anual"}
_AVERAGES = {"mean", "average", "moyenne", "promedio", "maximum", "max"}
_DATE = re.compile(r"(19|20)\d{6}|\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}")
_FEWEST_DAYS = 28


def without_position_rows(table: Table) -> tuple[Table, Places] | None:
    """Part a CDT table, whose stations' positions stand in rows under the header."""
    first = table.columns[0]
    top = table.rows(np.arange(len(table)) < 6)
    is_detail = np.zeros(len(table), bool)
    is_detail[: len(top)] = np.logical_and.accumulate(~top.test(first, is_value))
    details = table.rows(is_detail)
    if is_detail.all() or details.test(first, names_a_coordinate).sum() != 2:
        return None
    turned = stations.upright(details)
    places = stations.places_in(turned, np.array(table.columns[1:], object))
    days = table.rows(~is_detail)
    days.refuse(
        first,
        days.test(first, re.compile(r"\d{6,7}").fullmatch),
        "which is a month, a dekad or a pentad. Give daily totals, dated as 20210310.",
    )
    return replace(days, cells=days.cells.rename(columns={first: "date"})), places


def day_to_a_row(table: Table, form: GaugeForm) -> Table | None:
    """Give a table of dates and `rain`, if this one's headings are days, months or years."""
    layouts = _month_rows, _month_columns, _dated_month_columns, _year_columns, _date_columns
    return next(filter(None, (layout(table, form) for layout in layouts)), None)


def _month_rows(table: Table, form: GaugeForm) -> Table | None:
    """Columns such as Val01 to Val31, perhaps with Flag01 to Flag31."""
    series: dict[str, dict[int, str]] = defaultdict(dict)
    for column, its_key in table.keys.items():
        if match := _NUMBERED.fullmatch(its_key):
            series[key(f"{match[1]} {match[3]}")][int(match[2])] = column
    series = {
        name: days
        for name, days in series.items()
        if _FEWEST_DAYS <= len(days) == max(days) <= 31 and name != "column"
    }
    if not series or table.find(*vocabulary.DAY):
        return None
    name = min(series, key=lambda name: (name not in vocabulary.RAIN, is_flag(name)))
    days = series.pop(name)
    stacked = {"rain": list(days.values())}
    if "qflag" in series:  # GHCN's other two tell of the method and the source
        series = {"qflag": series["qflag"]}
    for other, columns in series.items():
        if "period" in other:
            stacked["days"] = [columns.get(day, "") for day in days]
        elif "status" in other or other in ("f", "q") or is_flag(other):
            role = "quality" if "status" in other else "flag"
            stacked[f"{role} {len(stacked)}"] = [columns.get(day, "") for day in days]
    beside = _beside(table, days.values())
    if not series and not set(beside) & set(days.values()):  # flags with no number of their own
        stacked["flag"] = beside
    parts = [
        _stack(part, form, stacked, when, {"day": list(days)})
        for part, when in _dated_months(table, form)
    ]
    if not parts:
        return None
    # The heading may be all that says what was measured.
    return replace(_joined(parts), titles=[*table.titles, [name.replace("_", " ")]])


def _beside(table: Table, columns: Iterable[str]) -> list[str]:
    after = dict(pairwise(table.columns))
    return [after.get(column, "") for column in columns]


def _with_flags(table: Table, columns: Iterable[str]) -> dict[str, list[str]]:
    """The columns to stack, and the flags that stand to the right of each."""
    stacked = {"rain": list(columns)}
    flags = [
        column if is_flag(column) or key(column).split("_")[-1] in ("f", "q") else ""
        for column in _beside(table, stacked["rain"])
    ]
    flags = ["" if column in stacked["rain"] else column for column in flags]  # F is February
    return stacked | {"flag": flags} if any(flags) else stacked


def _dated_months(table: Table, form: GaugeForm) -> Iterator[tuple[Table, dict[str, object]]]:
    """The rows, with their year and month. Nothing if the rows are not months."""
    year, month = table.find(*vocabulary.YEAR), table.find(*vocabulary.MONTH)
    dated = table.find("date", "data", "datahora", "fecha", "year_month", "yyyymm")
    if year and not month and not dated:
        month = table.find("mm")
    if year and month:
        table = table.rows(~table.test(month, lambda text: key(text) in _SUMMARY))
        restarts = np.diff(month_numbers(table, month), prepend=0) < 0
        for column in filter(None, map(table.find, (*vocabulary.STATION, *vocabulary.ELEMENT))):
            restarts[1:] &= (texts := _filled_down(table, column))[1:] == texts[:-1]
        table.refuse(year, restarts & ~table.test(year, bool), "where a year begins. Fill it in.")
        yield table, {"year": _filled_down(table, year), "month": _filled_down(table, month)}
    elif month and not dated and (numbers := month_numbers(table, month))[0] <= 12:
        for part, titles, when in _runs(table, np.where(numbers <= 12, numbers, np.nan), ties=True):
            years = _years(part, titles, month_numbers(part, month))
            yield part, when | {"year": years, "month": part.text(month)}
    elif stamp := dated or month:
        if when := _firsts(table, stamp, form):
            yield table, when
    elif vocabulary.TIME_WORDS.isdisjoint(table.keys.values()) and (when := _stated_month(table)):
        yield _without_averages(table), when  # a monthly return, with a row for each station


def _stated_month(table: Table) -> dict[str, object]:
    """The one month that a table's titles, sheet or file name, and its year."""
    for text in (*table.preamble, table.sheet, table.file):
        if len(named := set(filter(None, map(month_number, words(text))))) == 1:
            months = np.array([*named])
            return {"year": _years(table, table.titles, months)[0], "month": months[0]}
    return {}


def _without_averages(table: Table) -> Table:
    """Where each row is a station, one that sums up the others is not."""
    return table.rows(~table.test(table.columns[0], lambda text: key(text) in _AVERAGES))


def with_stated_month(table: Table) -> Table:
    """Date the numbered days of a sheet that holds one month."""
    days = [c for c, name in table.keys.items() if name in (*vocabulary.DAY, "date")]
    if len(days) != 1 or not set(table.keys.values()).isdisjoint(
        (*vocabulary.YEAR, *vocabulary.MONTH, *(vocabulary.STAMP - {"date"}))
    ):
        return table
    if not _is_day(str(table.cells[days[0]].iloc[0])):
        return table
    dated = table.rows(~table.test(days[0], lambda text: key(text) in _SUMMARY))
    numbers = month_numbers(dated, days[0])
    if not (np.diff(numbers) > 0).all() or not (when := _stated_month(dated)):
        return table
    return replace(dated, cells=dated.cells.assign(**when))


def _firsts(table: Table, column: str, form: GaugeForm) -> dict[str, object]:
    """Months written as 2020-03, or as their first days."""
    if table.test(column, re.compile(r"\d{4}[-/]?\d\d").fullmatch).all():
        texts = pd.Series(table.text(column))
        return {"year": texts.str[:4].to_numpy(), "month": texts.str[-2:].to_numpy()}
    if table.test(column, _may_be_a_first).all():  # or else a row a day, at numbered stations
        for order in [form.date_order] if form.date_order else ["dmy", "mdy"]:
            firsts = pd.DatetimeIndex(parse_times(table, column, order).stamps)
            if (firsts.day == 1).all() and firsts.nunique() == firsts.normalize().nunique():
                return {"year": firsts.year.to_numpy(), "month": firsts.month.to_numpy()}
    return {}


def _may_be_a_first(text: str) -> bool:
    return 1 in map(int, re.findall(r"\d+", text)[:3])


def _month_columns(table: Table, form: GaugeForm) -> Table | None:
    """A row for each day of the month, in one block or in several with titles between them."""
    months = _months(table.columns)
    if len(months) < 2 or table.find(*vocabulary.MONTH):
        return None
    year = table.find(*vocabulary.YEAR)
    others = [column for column in table.columns if column not in (year, *months)]
    day = table.find(*vocabulary.DAY, "date", "days") or next(iter(others), None)
    if day is None or (is_day := table.test(day, _is_day)).sum() < len(table) / 2:
        return None
    if not year:
        parts = []
        for part, titles, when in _runs(table, np.where(is_day, month_numbers(table, day), np.nan)):
            # The table has dropped the rows that repeat its header.
            headed = (
                _months(row, table.columns) for row in titles if len(row) == len(table.columns)
            )
            own = next((found for found in headed if len(found) > 1), months)
            numbers = np.array(list(own.values()))
            across = {"month": numbers, "year": _years(part, titles, numbers)}
            parts.append(
                _stack(part, form, _with_flags(table, own), when | {"day": part.text(day)}, across)
            )
        return _joined(parts)
    table.refuse(day, ~is_day & table.test(day, is_value), "which is not a day of the month.")
    if list(months.values()) != sorted(months.values()):
        raise table.error("has months that run into another year. Begin the columns at January.")
    table = table.rows(is_day)
    when = {"year": _filled_down(table, year), "day": table.text(day)}
    return _stack(table, form, _with_flags(table, months), when, {"month": list(months.values())})


def _dated_month_columns(table: Table, form: GaugeForm) -> Table | None:
    """As `_month_columns`, where each heading has its year."""
    day = table.columns[0]
    if table.keys[day] not in (*vocabulary.DAY, "date") or len(dated_months(table.columns)) < 2:
        return None
    if (is_day := table.test(day, _is_day)).sum() < len(table) / 2:
        return None
    parts, months = [], dated_months(table.columns)
    for part, titles, when in _runs(table, np.where(is_day, month_numbers(table, day), np.nan)):
        headed = (dated_months(row) for row in titles if len(row) == len(table.columns))
        own = next((found for found in headed if len(found) > 1), months)
        across = dict(zip(("year", "month"), zip(*own.values(), strict=True), strict=True))
        stacked = _with_flags(table, (table.columns[number] for number in own))
        parts.append(_stack(part, form, stacked, when | {"day": part.text(day)}, across))
    return _joined(parts)


def _runs(
    table: Table, numbers: np.ndarray, *, ties: bool = False
) -> Iterator[tuple[Table, Rows, dict[str, object]]]:
    """Each block of rain, the titles above it, and the station that they name and place."""
    blocks = list(_blocks(table, numbers, ties))
    found, doubtful, is_rain, units = [], [], True, set()
    for part, titles in blocks:  # a title holds until the next that names a variable
        lines = _wordy(part.titles)
        is_rain = any(map(names_rain, lines)) or (is_rain and not any(map(weather_in, lines)))
        if is_rain:
            found.append((part, titles))
            units.add(units_in_titles(lines))
        elif has_dry_spells(part):
            doubtful.append(part.cells.index[0])
    if found and doubtful:
        raise table.error(
            f"has days from line {doubtful[0]} that look like rain, below words on another "
            "variable. Title them as rain, or delete them."
        )
    if len(stated := sorted(filter(None, units))) > 1:
        raise table.error(f"has blocks in different units: {listed(stated)}. Use one.")

    _refuse_unlabelled_stations([part for part, _ in found])

    when: dict[str, object] = {}
    places: dict[str, dict[str, object]] = {}
    for part, titles in found or blocks:
        name = next(iter(stations.stated_names(part.titles)), None)
        if name and not table.find(*vocabulary.STATION):
            place = stations.stated_place(part.titles, name)
            if len(place) and not stations.position_columns(table):
                places.setdefault(name, {"lat": place.lat[0], "lon": place.lon[0]})
            when = {"station": name, **places.get(name, {})}
        yield part, titles, when


def _wordy(titles: Rows) -> list[str]:
    """The lines of titles, without the rows that sum up the block before."""
    return [" ".join(row) for row in titles if sum(map(is_value, row)) < 4]


def _refuse_unlabelled_stations(parts: list[Table]) -> None:
    """Blocks titled "Wa rainfall 2019" and "Bole rainfall 2020" must not become one record."""
    if len(parts) < 2 or parts[0].find(*vocabulary.STATION):
        return
    titled = [
        {
            word
            for word in words(" ".join(filter(names_rain, _wordy(part.titles))))
            if word.isalpha() and not month_number(word)
        }
        for part in parts
        if not stations.stated_names(part.titles)
    ]
    common = set.intersection(*titled) if titled else set()
    if common and all(own - common for own in titled):
        raise parts[0].error(
            "has blocks whose titles differ, and may name stations. Above each block, write "
            "its station, as in Station: Wa."
        )


def _blocks(table: Table, numbers: np.ndarray, ties: bool) -> Iterator[tuple[Table, Rows]]:
    """Each run of numbered rows under its own titles, and the rows that may state its year."""
    cells = table.cells.to_numpy(object)
    rows = np.flatnonzero(~np.isnan(numbers))
    begins = np.diff(numbers[rows]) <= 0
    if ties:  # months may repeat, or pass December, so only a title ends their block
        begins = np.diff(rows) > 1
    done = 0
    for block in np.split(rows, np.flatnonzero(begins) + 1):
        titles = cells[done : block[0]].tolist()
        part = replace(table, cells=table.cells.iloc[block])
        if done:  # the year in a sheet's name is that of its first block alone
            part = replace(part, file="", sheet="", titles=titles)
        else:
            titles = [*([" ".join(row)] for row in table.titles), table.columns[:1], *titles]
        yield part, titles
        done = block[-1] + 1


def _joined(parts: list[Table]) -> Table:
    first = parts[0]
    if len(parts) > 1:
        cells = pd.concat([part.cells.astype(object) for part in parts])
        first = replace(first, cells=cells.apply(tidy_column))
    year = first.cells["year"].iloc[0]  # "Wa 2019" and "Wa 2020" are one station
    name = re.sub(rf"[ _-]*\b{year}\b[ _-]*|_{year}$", " ", first.name).strip()
    return replace(first, name=name or first.file or first.name)


def _year_columns(table: Table, form: GaugeForm) -> Table | None:
    years = [column for column in table.columns if re.fullmatch(r"(19|20)\d\d", column)]
    month, day = table.find(*vocabulary.MONTH), table.find(*vocabulary.DAY, "date")
    if not (years and month and day) or table.find(*vocabulary.YEAR):
        return None
    table = table.rows(table.test(day, _is_day))
    when = {"month": _filled_down(table, month), "day": table.text(day)}
    return _stack(table, form, _with_flags(table, years), when, {"year": years})


def _date_columns(table: Table, form: GaugeForm) -> Table | None:
    dates = list(filter(_DATE.fullmatch, table.columns))
    if len(dates) < 2 or not vocabulary.TIME_WORDS.isdisjoint(table.keys.values()):
        return None
    table = _without_averages(table)
    name = stations.name_column(replace(table, cells=table.cells.drop(columns=dates)))
    named = {} if name is None or table.find(*vocabulary.STATION) else {"station": table.text(name)}
    return _stack(table, form, _with_flags(table, dates), named, {"date": dates})


def _is_day(text: str) -> bool:
    return bool(re.fullmatch(r"(0?[1-9]|[12]\d|3[01])([.,]0+)?", text))


def _months(headings: Sequence[str], columns: Sequence[str] = ()) -> dict[str, int]:
    """The month of each column that is headed by one: by name, by initial or by number."""
    keys = [key(heading) for heading in headings]
    columns = columns or headings
    for year in (list("jfmamjjasond"), [str(month) for month in range(1, 13)]):
        for first in range(3):
            if [k.lstrip("0") for k in keys[first : first + 12]] == year and "13" not in keys:
                has_dates = {"date", *vocabulary.STAMP} & set(keys[:first])
                return {} if has_dates else dict(zip(columns[first:], range(1, 13), strict=False))
    numbers = map(month_number, keys)
    return {column: number for column, number in zip(columns, numbers, strict=True) if number}


def _years(table: Table, titles: Rows, months: np.ndarray) -> np.ndarray:
    """The year of each of a block's months, which may run past December."""
    year, spans_two = _stated_year(table, titles)
    later = np.cumsum(np.diff(months, prepend=0) < 0)
    if later.max() != spans_two:
        raise table.error(
            f"leaves the year of some months in doubt, from line {table.cells.index[0]}. Title "
            "a calendar year as 2020, and one that runs past December as 2020/21."
        )
    return year + later


def _stated_year(table: Table, titles: Rows) -> tuple[int, bool]:
    """The year in the titles or else the sheet's or file's name, and whether it is as 2020/21."""
    lines = [line for line in _wordy(titles) if _SUMMARY.isdisjoint(words(line)[:2])]
    labelled = [line for line in lines if set(words(line)) & set(vocabulary.YEAR)]
    for texts in (labelled, lines, [table.sheet], [table.file]):
        found = {(int(year), bool(end)) for text in texts for year, end in _YEAR.findall(text)}
        if len(found) == 1:
            return found.pop()
    raise table.error(
        f"does not say which one year the days from line {table.cells.index[0]} are in. "
        "Write it above them, as in Year: 2020, or add a column headed year."
    )


def _filled_down(table: Table, column: str) -> np.ndarray:
    """A merged cell, or one that a typist did not repeat, holds for the rows below it."""
    texts = pd.Series(table.text(column), dtype=object)
    return texts.mask(texts == "").ffill().fillna("").to_numpy()


def _stack(
    table: Table,
    form: GaugeForm,
    stacked: Mapping[str, Sequence[str]],
    by_row: Mapping[str, object],
    by_column: Mapping[str, object],
) -> Table:
    """Give a row for each cell of the `stacked` columns, with what describes its station."""
    if not len(table):
        raise table.error(f"has no days under {listed(stacked['rain'], 3)}. Fill them in.")
    width = len(stacked["rain"])
    names = [*vocabulary.STATION, *vocabulary.CODE, *vocabulary.ELEMENT]
    if form.station_column:
        names.append(form.station_column)
    kept = {column: _filled_down(table, column) for column in filter(None, map(table.find, names))}
    for column in filter(None, [*stations.position_columns(table), table.find(*vocabulary.UNITS)]):
        kept[column] = table.text(column)

    def repeated(values: object, rows: np.ndarray) -> pd.Categorical:
        return tidy_column(pd.Series(np.broadcast_to(np.array(values, object), rows.max() + 1)))[
            rows
        ]

    row, place = np.divmod(np.arange(len(table) * width), width)
    cells = {name: repeated(values, row) for name, values in {**kept, **by_row}.items()}
    cells |= {name: repeated(values, place) for name, values in by_column.items()}
    for name, columns in stacked.items():
        grid = table.cells.reindex(columns=columns).to_numpy(object)
        cells[name] = tidy_column(pd.Series(grid.ravel(), dtype=object))
    units = {"rain": table.notes.get(stacked["rain"][0], "")}
    return replace(table, cells=pd.DataFrame(cells, table.cells.index[row]), notes=units)
