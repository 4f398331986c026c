"""A table as it was typed, the numbers in its cells, and CSV that a spreadsheet opens safely."""

import datetime as dt
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from rainmap.core.errors import UnreadableFileError
from rainmap.core.files import PathLike, replacing

Rows = Sequence[Sequence[str]]

FORMULA_STARTS = ("=", "+", "-", "@")

_BLANKS = re.compile(
    r"|-+|[–—?.]|n/?a|n\.a\.?|nan|[-+]?inf(inity)?|null|none|nd|no ?data|missing|m|#.+[!?]|#n/a"
    r"|s/?d|n/d|nulo|manquant|sin dato|sem dado|x+|/+"
)
_GROUPED = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_ANGLE = re.compile(
    r"([nsew]?) ?(-?)(\d+(?:\.\d+)?)(?:(?: ?[°o:d] ?| )"
    r"(?:(\d+(?:\.\d+)?)(?:(?: ?['\u2032\u2019:] ?| )"
    r"(?:(\d+(?:\.\d+)?) ?(?:\"|''|\u2032\u2032|\u201d)?)?)?)?)? ?([nsew]?)"
)
# Ouest and oeste. A small o straight after a digit is a degree sign.
_WEST = re.compile(r"O$|^[Oo](?= ?\d)|(?<=[^\d ]) ?o$|(?i:ouest|oeste|west)$")
_OTHER_SIDES = re.compile(r"(?:(n)or(?:th|d|te)|(s)(?:outh|u[drl])|l?(e)a?ste?)$")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write one frame, or a stream of frames with the same columns, whole or not at all.

    The index is left out, NaN is blank, and times are ISO 8601 in UTC. Text that a spreadsheet
    would run as a formula gets a leading apostrophe, which `read_table` takes off again.
    """
    columns = None
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for frame in [frames] if isinstance(frames, pd.DataFrame) else frames:
            first = columns is None
            if first:
                columns = list(frame.columns)
            elif list(frame.columns) != columns:
                raise ValueError(f"{path}: columns changed from {columns} to {list(frame.columns)}")
            cells = pd.DataFrame(dict(enumerate(_cells(column) for _, column in frame.items())))
            header = [_as_text(str(name)) for name in frame.columns] if first else False
            # With CRLF, a stray carriage return in a text is quoted, and cannot start a row.
            cells.to_csv(file, index=False, header=header, lineterminator="\r\n")


def _cells(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    is_text = pd.api.types.infer_dtype(column) == "string"
    if is_text or column.dtype.kind == "M" or column.dtype.name in ("float64", "category"):
        codes, values = pd.factorize(column)  # long tables repeat most values: format each once
        texts = _formatted(pd.Series(values)).astype(str).to_numpy(object)
        return pd.Series(np.append(texts, "")[codes], dtype=object)
    return _formatted(column)


def _formatted(column: pd.Series) -> pd.Series:
    if column.dtype == object and pd.api.types.infer_dtype(column) == "datetime":
        column = pd.to_datetime(column, utc=True)
    if column.dtype.kind == "M":
        utc = column if column.dt.tz is None else column.dt.tz_convert(None)
        text = np.datetime_as_string(utc.to_numpy(), unit="s", timezone="UTC")
        return pd.Series(text, dtype=object).where(utc.notna())
    if column.dtype.kind == "O":
        return pd.Series([_as_text(value) for value in column.to_numpy(object)], dtype=object)
    return column


def _as_text(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return "'" + value
    return value


def words(name: str) -> list[str]:
    """Split a heading into plain lower-case words: "Précip. (mm)" gives precip and mm."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


@lru_cache(maxsize=2**15)
def key(name: str) -> str:
    """A heading without its letter case and punctuation: "Rain (mm)" gives `rain_mm`."""
    return "_".join(words(name))


def tidy(cell: object) -> str:
    """A cell's text, without stray spaces or control characters."""
    if not isinstance(cell, str):
        if pd.isna(cell):
            return ""
        if isinstance(cell, dt.date | dt.time):
            return cell.isoformat().removesuffix("T00:00:00")  # a workbook's date has no time
        return str(cell).removesuffix(".0")
    if not (cell.isascii() and cell.isprintable()):
        spaced = " ".join(unicodedata.normalize("NFC", cell).replace("\u2212", "-").split())
        cell = "".join(filter(str.isprintable, spaced))
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def plain(cell: object) -> str:
    """Tidy, and without variant letter forms such as º and ², so that it can be parsed."""
    return tidy(unicodedata.normalize("NFKC", tidy(cell)))


def tidy_column(cells: pd.Series) -> pd.Categorical:
    """Tidy each different cell once. A long record repeats most of them."""
    codes, values = pd.factorize(cells)
    if codes.min(initial=0) >= 0 and values.dtype == object and _are_tidy(values.tolist()):
        return pd.Categorical.from_codes(codes, values)
    tidied = [*map(tidy, values.tolist()), ""]  # a missing cell has the code -1
    merged, texts = pd.factorize(np.array(tidied, object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(texts, dtype=object))


def _are_tidy(cells: list) -> bool:
    """Look at all the cells as one text, which is quicker than at each."""
    try:
        text = "|".join(["", *cells, ""])
    except TypeError:
        return False
    return text.isascii() and text.isprintable() and not any(s in text for s in ("| ", " |", "|'"))


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under a header.

    `cells` is indexed by line number, for messages. Its categorical columns are already tidy.
    """

    source: str  # the file, and the sheet if there are several
    cells: pd.DataFrame
    name: str = "table"  # the file's stem, or the sheet's name if there are several
    titles: Rows = ()  # the rows above the header
    notes: dict[str, str] = field(default_factory=dict)  # what stands under each heading: units
    decimal_comma: bool = False  # True where the separator leaves no doubt about "1,234"
    file: str = ""  # the stem
    sheet: str = ""
    about: Rows = ()  # the rows of the workbook's sheets of notes

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    @property
    def preamble(self) -> tuple[str, ...]:
        """The lines above the header."""
        return tuple(" ".join(filter(None, row)) for row in self.titles if any(row))

    @cached_property
    def keys(self) -> dict[str, str]:
        """The key of each column's heading."""
        return {column: key(column) for column in self.columns}

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for column, its_key in self.keys.items():
            found[its_key].append(column)
        return found

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that there is, whatever its spelling."""
        for wanted in map(key, names):
            found = self._by_key.get(wanted, [])
            if len(found) > 1:
                raise self.error(f"has {len(found)} columns named {found[0]!r}. Keep one.")
            if found:
                return found[0]
        return None

    def heading(self, column: str) -> str:
        """A column's name together with the units written under it."""
        return plain(f"{column} {self.notes.get(column, '')}")

    def distinct(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Give `codes` and tidy `texts`, so that `texts[codes]` is the column. Blanks are ""."""
        cells = self.cells[column]
        tidied = cells.array if cells.dtype == "category" else tidy_column(cells)
        codes, present = pd.factorize(tidied.codes)
        texts = pd.Series(tidied.categories.to_numpy()[present], dtype=object)
        return codes, texts if "".join(texts.tolist()).isascii() else texts.map(plain).astype(
            object
        )

    def text(self, column: str) -> np.ndarray:
        codes, texts = self.distinct(column)
        return texts.to_numpy()[codes]

    def test(self, column: str, holds: Callable[[str], object]) -> np.ndarray:
        """Ask a question of every cell, once for each different text."""
        codes, texts = self.distinct(column)
        return np.array([bool(holds(text)) for text in texts.tolist()], bool)[codes]

    def rows(self, which: np.ndarray) -> "Table":
        return self if which.all() else replace(self, cells=self.cells[which])

    def error(self, problem: str) -> UnreadableFileError:
        return UnreadableFileError(self.source, problem)

    def quote(self, column: str, where: np.ndarray) -> str:
        """Point at the first cell that `where` marks: "line 7 has 'x' under 'rain'"."""
        row = int(np.argmax(where))
        text = tidy(self.cells[column].iloc[row])[:60]
        shown = repr(text) if text else "nothing"
        return f"line {self.cells.index[row]} has {shown} under {column!r}"

    def refuse(self, column: str, where: np.ndarray, problem: str) -> None:
        """Raise an error about the first cell that `where` marks, if it marks any."""
        if where.any():
            raise self.error(f"{self.quote(column, where)}, {problem}")


def parse_numbers(
    table: Table, column: str, named: Mapping[str, float] | None = None, unit: str = ""
) -> np.ndarray:
    """Read a column as floats, with either decimal mark. Blanks, NA and the like are NaN.

    `named` gives the values of lower-case words, such as "trace", and `unit` may follow a
    number. Other text is refused.
    """
    if table.cells[column].dtype.kind in "iuf":
        numbers = table.cells[column].to_numpy(float, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    codes, texts = table.distinct(column)
    numbers = _to_floats(texts)
    if np.isnan(numbers).any():
        texts = texts.str.replace(rf"(?i)(?<=\d) ?{re.escape(unit)}$", "", regex=True)
        numbers = _to_floats(_with_decimal_points(table, column, codes, texts))
    refused = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.isnan(numbers)):
        word = texts[index].casefold()
        if named and word in named:
            numbers[index] = named[word]
        else:
            refused[index] = not _BLANKS.fullmatch(word)
    table.refuse(column, refused[codes], "which is not a number. Correct it, or leave it blank.")
    return numbers[codes]


def parse_degrees(table: Table, column: str, hemispheres: str) -> np.ndarray:
    """Read angles such as -1.07, 1.07°W or 1°04'12"W. `hemispheres` is "ns" or "ew"."""
    codes, texts = table.distinct(column)
    texts = texts.str.replace(",", ".")  # no angle reaches a thousand
    degrees = _to_floats(texts)
    refused = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.isnan(degrees)):
        if not _BLANKS.fullmatch(texts[index].casefold()):
            degrees[index] = _parse_angle(texts[index], hemispheres)
            refused[index] = np.isnan(degrees[index])
    table.refuse(
        column, refused[codes], "which is not an angle for it. Write degrees, as in -1.07."
    )
    return degrees[codes]


def _parse_angle(text: str, hemispheres: str) -> float:
    text = _OTHER_SIDES.sub(r"\1\2\3", _WEST.sub("w", text).casefold())
    if not (match := _ANGLE.fullmatch(text)):
        return np.nan
    before, minus, degrees, minutes, seconds, after = match.groups()
    side = before + after
    if side not in ("", *hemispheres) or (minus and side == hemispheres[0]):
        return np.nan
    if max(float(minutes or 0), float(seconds or 0)) > 60 or (minutes and "." in degrees):
        return np.nan
    angle = float(degrees) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    return -angle if minus or side == hemispheres[1] else angle


def _to_floats(texts: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _with_decimal_points(
    table: Table, column: str, codes: np.ndarray, texts: pd.Series
) -> pd.Series:
    has_comma = texts.str.contains(r",\d").to_numpy(bool)
    if not has_comma.any():
        return texts
    has_point = texts.str.contains(r"\d\.\d").to_numpy(bool)
    by_commas, by_points = (texts.str.fullmatch(_GROUPED[mark]).to_numpy(bool) for mark in ",.")
    if (has_comma & ~by_commas).any() or (table.decimal_comma and not has_point.any()):
        doubtful = by_points & ~has_comma
        plain = texts.where(~by_points, texts.str.replace(".", "")).str.replace(",", ".")
    else:
        doubtful = has_comma & ~has_point & (texts.str.count(",") == 1).to_numpy(bool)
        plain = texts.str.replace(",", "")
    table.refuse(
        column,
        doubtful[codes],
        "which may hold a decimal mark or a thousands separator. Save the table with decimal "
        "points and no thousands separators.",
    )
    return plain
