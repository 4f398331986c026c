"""The one reader of text tables and workbooks."""

import csv
import io
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from rainmap.core.errors import UnreadableFileError, reading
from rainmap.core.files import PathLike
from rainmap.core.text import listed
from rainmap.rain.tables import vocabulary
from rainmap.rain.tables.dates import full_year, month_numbers
from rainmap.rain.tables.table import Rows, Table, key, tidy, tidy_column, words

_MOST_ROWS_OF_UNITS = 3
_DATE = re.compile(r"\d[-/.]\d\d?[-/.]\d|\d:\d\d|\d[- ][A-Za-z]{3}[- ]\d")
_NUMBER = re.compile(r"[-+]?[.,]?\d")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")

TableLike: TypeAlias = PathLike | pd.DataFrame

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".xls", ".ods")
MOST_BYTES = 2 * 10**9
MOST_COLUMNS = 20_000
_HEADER_WITHIN_LINES = 200
_SEPARATORS = "\t;|, "  # the comma is late, because it may be the decimal mark
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # many an .xls is really text
_UNMARKED = {"utf-16le": re.compile(rb"([^\0]\0){8}"), "utf-16be": re.compile(rb"(\0[^\0]){8}")}
_DAYS = ",".join(map(str, range(1, 29)))
_NOTES = re.compile(r"meta_?dat\w+|metadonnees|metadados|notes?|notas|read_?me|about|info\w*")
_WHOLE_DATE = re.compile(r"\s*\d+[-/.]\w+[-/.]\d+([T ][\d:.+ -]+(Z|[AP]M)?)?\s*")


def find_header(rows: Rows, header_words: Collection[str]) -> int | None:
    """The number of the fullest row that has one of the words, and no date or decimal number.

    If there is none, it is the first of the rows with the most text.
    """
    filled = [{cell for cell in row if cell} for row in rows]
    texts = [sum(not is_value(cell) for cell in cells) for cells in filled]
    if "time" in header_words:
        if (above := _above_positions(rows)) is not None:
            return above
        for number, row in enumerate(rows):  # the first, since other blocks may follow
            months = {vocabulary.month_number(cell) for cell in row if cell[:1].isalpha()}
            if len(months - {None}) > 2 or _DAYS in ",".join(c.lstrip("0") for c in row):
                return number
            if row and key(row[0]) in (*vocabulary.DAY, "date") and len(dated_months(row)) > 2:
                return number
    named = [
        number
        for number, cells in enumerate(filled)
        if len(cells) > 1
        and any(word in header_words for cell in cells for word in words(cell))
        and not any(map(_is_measured, cells))
    ]
    if named:
        # "Time zone,UTC" can stand above a header that is no wider; a repeated header is data.
        last = max(named, key=lambda number: (len(filled[number]), texts[number], number))
        return filled.index(filled[last])
    return texts.index(max(texts)) if any(texts) else None


def dated_months(headings: Sequence[str]) -> dict[int, tuple[int, int]]:
    """By position, the year and month of headings such as Jan 2019, Jan-19 and 2019-01-01."""
    found = {}
    for number, heading in enumerate(headings):
        if match := re.fullmatch(r"((?:19|20)\d\d)-(0[1-9]|1[0-2])(-01)?", heading):
            found[number] = int(match[1]), int(match[2])
        match = re.fullmatch(r"([a-z]+)_((?:19|20)?\d\d)", key(heading))
        if match and (month := vocabulary.month_number(match[1])):
            found[number] = int(full_year(np.array(int(match[2])))), month
    return found


def _above_positions(rows: Rows) -> int | None:
    """The row of names in a CDT table, where only rows of numbers follow those of positions."""
    filled = [(number, row) for number, row in enumerate(rows[:30]) if any(row)]
    located = [n for n, (_, row) in enumerate(filled) if names_a_coordinate(row[0])]
    if len(located) != 2 or not located[0]:
        return None
    below = [row for _, row in filled[located[0] :]]
    details = list(takewhile(lambda row: not row[0][:1].isdigit(), below))
    is_heading = (cell[:1].isalpha() and cell != "NA" for row in details for cell in row[1:])
    return None if any(is_heading) or details == below else filled[located[0] - 1][0]


def names_a_coordinate(cell: str) -> bool:
    """CDT writes its time step before the last label, as in DAILY/LAT."""
    first = next(iter(words(cell.removeprefix("DAILY/"))), "")
    return first in (*vocabulary.LATITUDE, *vocabulary.LONGITUDE)


def rows_of_units(below_header: Rows) -> Rows:
    """The rows between the header and the first number or date."""
    wordy = list(takewhile(lambda row: not any(map(is_value, row)), below_header))
    is_short = sum(map(any, wordy)) <= _MOST_ROWS_OF_UNITS and len(wordy) < len(below_header)
    return wordy if is_short else []


def is_footnote(cell: str) -> bool:
    """Whether a lone cell below the last row is a remark, such as "Source: GMet", not a name."""
    if not cell or _NUMBER.match(cell):
        return False
    return cell[0] in "*#`(†" or ":" in cell or "=" in cell or len(cell.split()) > 4


def is_value(cell: str) -> bool:
    return bool(_NUMBER.match(cell) or _DATE.search(cell))


def _is_measured(cell: str) -> bool:
    """A whole number can head a column, as a station's code. A date or a fraction cannot."""
    digits = len(cell) - len(cell.lstrip("0123456789"))
    return bool(_FRACTION.fullmatch(cell) or _DATE.match(cell, max(digits - 1, 0)))


def read_table(source: TableLike, header_words: Collection[str] = ()) -> Table:
    """Read the one table in a file or frame. See `read_tables`."""
    tables = read_tables(source, header_words)
    if len(tables) > 1:
        tables = [
            table
            for table in tables
            if any(word in header_words for name in table.keys.values() for word in name.split("_"))
        ] or tables
    if len(tables) > 1:
        names = listed(table.name for table in tables)
        raise UnreadableFileError(
            source, f"has several sheets: {names}. Save the one to use alone."
        )
    return tables[0]


def read_tables(source: TableLike, header_words: Collection[str] = ()) -> list[Table]:
    """Read a text table, or every visible sheet of a workbook that has rows under a header.

    `header_words` are lower-case words of which the header should hold one, such as "year".
    They tell it from a title. Blank rows, repeated headers, rows of totals, footnotes and sheets
    of notes are left out. Cells stay text: `parse_numbers` and `find_times` give them meaning.
    """
    if isinstance(source, pd.DataFrame):
        return [table_from_frame(source)]
    path = Path(source).expanduser()
    try:
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            is_workbook = file.read(4) in _WORKBOOK_STARTS
        tables = list((_read_workbook if is_workbook else _read_text)(path, header_words))
    except OSError as error:
        raise UnreadableFileError(path, f"{error.strerror or error}. Check the path.") from error
    except (csv.Error, pd.errors.ParserError) as error:
        detail = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise UnreadableFileError(
            path, f"has a broken row ({detail}). Check its quotes and separators."
        ) from error
    if not (tables := [table for table in tables if len(table)]):
        raise UnreadableFileError(
            path, "has no rows under a header. Give a row of headings, then data."
        )
    return tables


def table_from_frame(frame: pd.DataFrame, source: str = "the DataFrame") -> Table:
    """A frame's columns, and its index if that holds names or times. Lines count from 1."""
    has_labels = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    cells = frame.reset_index(drop=not has_labels, allow_duplicates=True)
    cells.columns = _column_names([tidy(name) for name in cells.columns])
    cells = cells.astype(dict.fromkeys(cells.select_dtypes("category").columns, object))
    cells.index += 1
    return Table(source, cells.dropna(how="all"))


def check_size(path: Path, size: int, most: int = MOST_BYTES) -> None:
    if size > most:
        raise UnreadableFileError(
            path, f"holds more than {most / 1e9:g} GB. Split it by station or by year."
        )


def _read_text(path: Path, header_words: Collection[str]) -> Iterator[Table]:
    with _open_text(path) as file:
        lines = list(islice(file, _HEADER_WITHIN_LINES))
        if any("\0" in line.strip("\0") for line in lines[:3]):
            raise UnreadableFileError(path, "is not text or a workbook. Save it as CSV or XLSX.")
        for attempt, separator in enumerate(_SEPARATORS + ","):
            rows, line_ends = _split(lines, separator)
            header = find_header(rows, header_words)
            is_last = attempt == len(_SEPARATORS)
            if header is not None and (is_last or _is_split(rows[header:], separator)):
                break
        else:
            return
        if separator == "\t":
            rows = _without_padding(rows, header)
        width = max(map(len, rows[header:]))
        if width > MOST_COLUMNS:
            raise UnreadableFileError(path, f"has more than {MOST_COLUMNS:,} columns. Split it.")
        file.seek(0)
        for _ in range(line_ends[header]):
            file.readline()
        body = pd.read_csv(
            file,
            sep=r"\s+" if separator == " " else separator,
            names=range(width + (9 if separator == " " else 1)),  # spares show a long row
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    body.index += line_ends[header] + 1
    if separator == " ":
        body = _aligned(path, body, len(rows[header]))
    table = _assemble(str(path), rows, header, body, header_words)
    yield replace(table, name=path.stem, file=path.stem, decimal_comma=separator == ";")


def _open_text(path: Path) -> io.TextIOWrapper:
    from bs4 import UnicodeDammit  # slow to import

    content = path.read_bytes()
    # Without a byte-order mark, UTF-16 shows by the zero beside each plain letter.
    unmarked = [name for name, start in _UNMARKED.items() if start.match(content)]
    text = UnicodeDammit(content, unmarked, user_encodings=["utf-8", "cp1252"]).unicode_markup
    return io.TextIOWrapper(io.BytesIO((text or "").encode()), "utf-8")


def _without_padding(rows: Rows, header: int) -> Rows:
    """A second tab may only line a heading up with its column: then every row is that shorter."""
    kept = [number for number, cell in enumerate(rows[header]) if cell or not number]
    lengths = {len(row) for row in rows[header + 1 :] if any(map(is_value, row))}
    if kept[-1] < len(kept) or lengths != {len(kept)}:
        return rows
    aligned = [[row[number] for number in kept if number < len(row)] for row in rows[header:]]
    return [*rows[:header], *aligned]


def _aligned(path: Path, body: pd.DataFrame, width: int) -> pd.DataFrame:
    """Spaces cannot show an empty cell, so rows must be full. A remark may follow the last."""
    count = (body.fillna("") != "").sum(axis=1)
    has_value = body.iloc[:, :2].fillna("").map(is_value).any(axis=1)
    odd = has_value & ((count < width) | body[width].fillna("").map(is_value))
    if odd.any():
        raise UnreadableFileError(
            path,
            f"line {odd.idxmax()} has {count[odd.idxmax()]} cells between spaces, and the header "
            f"{width}. Part the columns with commas or tabs.",
        )
    is_below = has_value[::-1].cumsum()[::-1] == 0
    return body.loc[~is_below, : width - 1]


def _split(lines: list[str], separator: str) -> tuple[Rows, list[int]]:
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = [([tidy(cell) for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in records], [end for _, end in records]


def _is_split(rows: Rows, separator: str) -> bool:
    split = [len(row) > 1 and (separator != " " or any(map(is_value, row))) for row in rows if row]
    if separator == ",":
        return len(rows[0]) > 1 and any(split[1:])
    return len(rows[0]) > 1 and sum(split[1:]) + 1 > len(split) / 2


def _read_workbook(path: Path, header_words: Collection[str]) -> list[Table]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with reading(str(path), "Save the workbook again."), path.open("rb") as file:
        if path.suffix.lower() != ".xls":
            with zipfile.ZipFile(path) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()))
        book = CalamineWorkbook.from_filelike(file)
        sheets = {}
        for sheet in book.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                page = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
                cells = page.to_python(skip_empty_area=False)
                sheets[sheet.name] = [[tidy(cell) for cell in row] for row in cells]
    sheets = {title: rows for title, rows in sheets.items() if any(map(any, rows))}
    tables = []
    for title, rows in sheets.items():
        header = find_header(rows[:_HEADER_WITHIN_LINES], header_words)
        if header is not None:
            body = pd.DataFrame(rows[header + 1 :], columns=range(len(rows[0])), dtype=object)
            body.index += header + 2
            source, name = str(path), path.stem
            if len(sheets) > 1:
                source, name = f"{path}, sheet {title}", title
            table = _assemble(source, rows, header, body, header_words)
            tables.append(replace(table, name=name, file=path.stem, sheet=title))
    about = [row for title in sheets if is_notes(title) for row in sheets[title][:100]]
    return [replace(table, about=about) for table in tables if not _is_prose(table)] or tables


def is_notes(sheet: str) -> bool:
    return bool(_NOTES.fullmatch(key(sheet)))


def _is_prose(table: Table) -> bool:
    """A sheet of notes has one column, or next to no numbers or dates."""
    most_values = max(table.test(column, is_value).sum() for column in table.columns)
    return len(table.columns) == 1 or most_values <= min(len(table) / 2, 2)


def _assemble(
    source: str,
    rows: Rows,
    header: int,
    body: pd.DataFrame,
    header_words: Collection[str],
) -> Table:
    headings = [*rows[header], *[""] * (body.shape[1] - len(rows[header]))]
    units = rows_of_units(rows[header + 1 : _HEADER_WITHIN_LINES])
    # In a list of places, a row is a place even if it has no position yet, or is called Sum.
    latitudes = []
    if "latitude" in header_words and "time" not in header_words:
        latitudes = [
            n for n, text in enumerate(headings) if set(words(text)) & {*vocabulary.LATITUDE}
        ]
    if latitudes and not any(any(row[n : n + 1]) for row in units for n in latitudes):
        units = []
    columns = _column_names(headings)
    body = body.iloc[len(units) :].set_axis(columns, axis=1)
    table = Table(source, pd.DataFrame({c: tidy_column(body[c]) for c in columns}, body.index))

    filled = np.column_stack([table.test(column, bool) for column in columns])
    if (overlong := filled[:, len(rows[header]) :].any(axis=1)).any():
        raise table.error(
            f"line {table.cells.index[overlong][0]} has more cells than the header. Put quotes "
            "around any cell that holds the separator, such as a decimal comma."
        )
    used = [name for n, name in enumerate(columns) if headings[n] or filled[:, n].any()]
    first_named = next(number for number, text in enumerate(headings) if text)
    wanted = np.array(filled.any(axis=1))
    for row in np.flatnonzero(table.test(columns[first_named], headings[first_named].__eq__)):
        # Under other headings, the rows that follow mean something else.
        pairs = zip(table.cells.iloc[row], headings, strict=True)
        wanted[row] = any(cell and key(cell) != key(heading) for cell, heading in pairs)
    if len(used) > 1:
        for row in np.flatnonzero(wanted)[::-1]:
            cell = table.cells[used[0]].iloc[row]
            is_remark = is_footnote(cell) or ("time" in header_words and cell[:1].isalpha())
            if filled[row].sum() > 1 or not is_remark:
                break
            wanted[row] = False
    totals = table.test(used[0], _is_total)
    year, month = (
        next((c for c in used[1:] if key(c) in names), None)
        for names in (vocabulary.YEAR, vocabulary.MONTH)
    )
    if year and month and key(used[0]) in vocabulary.STATION:  # Soma is also a town
        totals &= ~(table.test(year, bool) & ~np.isnan(month_numbers(table, month)))
    for row in np.flatnonzero(
        totals & ~filled[:, latitudes].any(axis=1)
    ):  # with a date, it is a place of that name
        wanted[row] &= any(_WHOLE_DATE.fullmatch(str(cell)) for cell in table.cells.iloc[row])
    notes = {
        column: " ".join(row[number] for row in units if number < len(row)).strip()
        for number, column in enumerate(columns)
    }
    return Table(source, table.cells.loc[wanted, used], titles=rows[:header], notes=notes)


def _is_total(text: str) -> bool:
    """Such as Total, Total Jan or Total 2019."""
    if text[:1] not in "TtGgSs":
        return False
    rest = [word for word in words(text) if not (word.isdecimal() or vocabulary.month_number(word))]
    return key(text) in vocabulary.TOTALS or rest == ["total"]


def _column_names(headings: Sequence[str]) -> list[str]:
    """Name blank headings by position. Repeats gain a mark that `key` ignores, so they clash."""
    names: dict[str, None] = {}
    for number, heading in enumerate(headings, 1):
        name = heading or f"column {number}"
        while name in names:
            name += "'"
        names[name] = None
    return list(names)
