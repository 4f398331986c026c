"""The one parser of numbers and coordinates in tables."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rainmap.rain.tables.table import Table

_BLANKS = re.compile(
    r"|-+|[–—?.]|n/?a|n\.a\.?|nan|[-+]?inf(inity)?|null|none|nd|no ?data|missing|m|#.+[!?]|#n/a"
)
_GROUPED = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_ANGLE = re.compile(
    r"([nsew]?) ?(-?)(\d+(?:\.\d+)?) ?[°o]? ?(?:(\d+(?:\.\d+)?) ?['\u2032\u2019] ?)?"
    r"(?:(\d+(?:\.\d+)?) ?(?:\"|''|\u2032\u2032|\u201d) ?)?([nsew]?)"
)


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
    texts = texts.str.replace(",", ".").str.casefold()  # no angle reaches a thousand
    degrees = _to_floats(texts)
    refused = np.zeros(len(texts), bool)
    for index in np.flatnonzero(np.isnan(degrees)):
        if not _BLANKS.fullmatch(texts[index]):
            degrees[index] = _parse_angle(texts[index], hemispheres)
            refused[index] = np.isnan(degrees[index])
    table.refuse(
        column, refused[codes], "which is not an angle for it. Write degrees, as in -1.07."
    )
    return degrees[codes]


def _parse_angle(text: str, hemispheres: str) -> float:
    if not (match := _ANGLE.fullmatch(text)):
        return np.nan
    before, minus, degrees, minutes, seconds, after = match.groups()
    side = before + after
    if side not in ("", *hemispheres) or (minus and side == hemispheres[0]):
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
