"""Names and phrases as the report's readers know them."""

import re
import textwrap

import numpy as np
import pandas as pd

from rainmap.core.windows import DAY, HOUR, MINUTE, Period
from rainmap.rain import persiann
from rainmap.verification.comparison import Comparison

_LONGEST_LABEL = 34


def title(name: str) -> str:
    """Give "IMERG Final V07" for `imerg-final-v07`. Names that the user chose stay as they are."""
    if imerg := re.fullmatch(r"imerg-(early|late|final)-(v\d\d)", name):
        return f"IMERG {imerg[1].title()} {imerg[2].upper()}"
    return name.upper() if name == persiann.NAME else name


def label(name: str) -> str:
    """A title short enough for a figure. Both ends are kept, as either may tell it apart."""
    name, half = title(name), _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def wrapped_label(name: str) -> str:
    return textwrap.fill(label(name), 22)


def reference(comparison: Comparison) -> str:
    """For use within a sentence."""
    return "the gauges" if comparison.stations else title(comparison.reference.name)


def adjective(length: pd.Timedelta) -> str:
    """Give "daily", "3-hour" or "30-minute"."""
    if length == DAY:
        return "daily"
    return f"{length // MINUTE}-minute" if length % HOUR else f"{length // HOUR}-hour"


def time(stamp: pd.Timestamp) -> str:
    return f"{stamp.day} {stamp:%b %Y, %H:%M}"


def dates(period: Period) -> str:
    """Give "1 to 3 August 2016" or "20 June to 13 July 2020"."""
    first, last = (
        [str(day.day), f"{day:%B}", str(day.year)] for day in (period.start, period.end - MINUTE)
    )
    for part in reversed(last):
        if first[-1] != part:
            return f"{' '.join(first)} to {' '.join(last)}"
        first.pop()
    return " ".join(last)


def number(value: float, style: str = ".2f") -> str:
    """A dash stands for a score that has no value."""
    return "–" if np.isnan(value) else format(value, style)


def span(low: float, high: float, style: str = ".2f") -> str:
    return "" if np.isnan(low) else f"{low:{style}} to {high:{style}}"
