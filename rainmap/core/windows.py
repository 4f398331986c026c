"""Time: periods, windows, days and dekads. Every timestamp is UTC, held without a zone."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from rainmap.core.errors import UsageError
from rainmap.core.text import format_time

DAY = pd.Timedelta(days=1)
HOUR = pd.Timedelta(hours=1)
MINUTE = pd.Timedelta(minutes=1)
DEFAULT_WINDOW = 3 * HOUR

TimeLike = str | dt.date | np.datetime64
DayStart = float | str | dt.timedelta  # after midnight UTC: 6, 8.5 or "08:30"


@dataclass(frozen=True)
class Period:
    """The time from `start` up to, but not including, `end`. The default is all time."""

    start: pd.Timestamp = pd.Timestamp("1900-01-01")  # noqa: RUF009
    end: pd.Timestamp = pd.Timestamp("2200-01-01")  # noqa: RUF009

    @classmethod
    def parse(cls, start: TimeLike | None = None, end: TimeLike | None = None) -> Self:
        """Read `--start` and `--end`. A bare date as the end includes that day."""
        first = cls.start if start is None else parse_time(start)
        last = cls.end if end is None else parse_time(end)
        if _is_bare_date(end):
            last += DAY
        if first >= last:
            raise UsageError(f"The start, {start}, is not before the end, {end}. Swap them.")
        return cls(first, last)

    @property
    def is_empty(self) -> bool:
        return self.start >= self.end

    def overlap(self, other: "Period") -> "Period":
        return Period(max(self.start, other.start), min(self.end, other.end))

    def padded(self, time: pd.Timedelta) -> "Period":
        return Period(self.start - time, self.end + time)

    def holds(self, times: pd.DatetimeIndex) -> np.ndarray:
        return (times >= self.start) & (times < self.end)

    def __str__(self) -> str:
        if self.end == Period.end:
            return "all time" if self.start == Period.start else f"{format_time(self.start)} on"
        first = "the beginning" if self.start == Period.start else format_time(self.start)
        return f"{first} to {format_time(self.end)}"


@dataclass(frozen=True, eq=False)
class Windows:
    """Intervals of one length, labelled by their starts, in order but not always adjacent."""

    starts: pd.DatetimeIndex
    length: pd.Timedelta = DEFAULT_WINDOW

    @classmethod
    def touching(
        cls, period: Period, length: pd.Timedelta = DEFAULT_WINDOW, offset: pd.Timedelta = 0 * HOUR
    ) -> Self:
        """Every window that overlaps the period, counting from `offset` after midnight."""
        first = (period.start - offset).floor(length) + offset
        end = (period.end - offset).ceil(length) + offset
        count = 0 if period.is_empty else (end - first) // length
        return cls(pd.date_range(first, periods=count, freq=length, unit="ns"), length)

    @property
    def ends(self) -> pd.DatetimeIndex:
        return self.starts + self.length

    @property
    def period(self) -> Period:
        return Period(self.starts[0], self.starts[-1] + self.length)

    @property
    def offset(self) -> pd.Timedelta:
        """From midnight to the start of the next window."""
        return (self.starts[0] - self.starts[0].floor(DAY)) % self.length

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | np.ndarray) -> "Windows":
        return Windows(self.starts[which], self.length)


def parse_time(value: TimeLike) -> pd.Timestamp:
    """Read an ISO 8601 time as UTC. Other spellings are refused: 01/02/2020 is ambiguous."""
    try:
        time = pd.Timestamp(
            pd.to_datetime(value.strip().upper(), format="ISO8601")
            if isinstance(value, str)
            else value
        ).as_unit("ns")
    except (ValueError, AttributeError):
        time = pd.NaT
    if pd.isna(time) or (
        isinstance(value, str) and not re.match(r"\s*(\d{8}|\d{4}\D\d\d?\D\d)", value)
    ):
        raise UsageError(f"Cannot read {value!r} as a time. Write 2016-08-02 or 2016-08-02T21:00.")
    return time.tz_convert("UTC").tz_localize(None) if time.tz else time


def parse_window(value: str | dt.timedelta) -> pd.Timedelta:
    """Read a window length such as `3h` or `30min`. It must divide a day."""
    if isinstance(value, str):
        match = re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?(min|h|d)", value.strip().lower())
        units = {"min": MINUTE, "h": HOUR, "d": DAY}
        length = float(match[1]) * units[match[2]] if match else pd.Timedelta(0)
    else:
        length = pd.Timedelta(value)
    if length < MINUTE or DAY % length or length % MINUTE:
        raise UsageError(
            f"Cannot use {value!r} as a window. Give a length that divides a day: 3h, 1h or 30min."
        )
    return length


def format_duration(length: dt.timedelta) -> str:
    """Give `30min`, `3h` or `1d`."""
    for unit, name in ((DAY, "d"), (HOUR, "h")):
        if not length % unit:
            return f"{length // unit}{name}"
    return f"{length / MINUTE:g}min"


def merge_windows(windows: Windows) -> list[Period]:
    """Join adjacent windows into as few periods as cover them."""
    if not len(windows):
        return []
    breaks = np.flatnonzero(windows.starts[1:] > windows.ends[:-1])
    starts, ends = windows.starts[np.r_[0, breaks + 1]], windows.ends[np.r_[breaks, -1]]
    return [Period(start, end) for start, end in zip(starts, ends, strict=True)]


def _is_bare_date(value: TimeLike | None) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(r"\d{8}|\d{4}\D\d\d?\D\d\d?", value.strip()))
    if isinstance(value, np.datetime64):
        return value.dtype == np.dtype("datetime64[D]")
    return isinstance(value, dt.date) and not isinstance(value, dt.datetime)


Unit = Literal["day", "dekad", "month"]


def calendar_spans(days: pd.DatetimeIndex, unit: Unit) -> pd.IntervalIndex:
    """The days, dekads or months that hold these days, each starting at the days' own hour.

    A month's dekads start on its 1st, 11th and 21st, so the third has 8 to 11 days.
    """
    if unit == "day":
        return pd.IntervalIndex.from_arrays(days, days + DAY, closed="left")
    before = days.day.to_numpy() - 1
    first = np.minimum(before // 10, 2) * 10 if unit == "dekad" else np.zeros_like(before)
    lengths = days.days_in_month.to_numpy() - first
    if unit == "dekad":
        lengths = np.where(first < 20, 10, lengths)
    starts = days - pd.to_timedelta(before - first, "D")
    ends = starts + pd.to_timedelta(lengths, "D")
    return pd.IntervalIndex.from_arrays(starts.unique(), ends.unique(), closed="left")


def days_touching(period: Period, day_start: DayStart = 0) -> Windows:
    """Every day, running from `day_start` o'clock UTC, that overlaps the period."""
    return Windows.touching(period, DAY, _after_midnight(day_start))


def _after_midnight(day_start: DayStart) -> pd.Timedelta:
    if isinstance(day_start, dt.timedelta):
        return pd.Timedelta(day_start)
    match = re.fullmatch(r"(\d\d?):?([0-5]\d)|(-?\d\d?(?:\.\d+)?)", str(day_start).strip())
    if not match:
        raise UsageError(f"A day cannot start at {day_start}. Give a time in UTC: 6, or 08:30.")
    hours = float(match[3]) if match[3] else int(match[1]) + int(match[2]) / 60
    return round(hours * 60) * MINUTE


def check_day_start(day_start: DayStart, window: pd.Timedelta = MINUTE) -> pd.Timedelta:
    """Give the time from midnight to the start of a day, which must not cut a window."""
    offset = _after_midnight(day_start)
    if not 0 * HOUR <= offset < DAY:
        raise UsageError(
            f"A day cannot start at hour {offset / HOUR:g}. Give a time from 0 to 23:59, in UTC."
        )
    if offset % window:
        raise UsageError(
            f"A day cannot start at hour {offset / HOUR:g}: that is not the start of a window. "
            f"Give an hour from 0 to 23 that is a multiple of {format_duration(window)}."
        )
    return offset


def time_of_day(since_midnight: pd.Timedelta) -> str:
    return f"{pd.Timestamp(0) + since_midnight:%H:%M}"


def split_windows(long: Windows, length: pd.Timedelta) -> Windows:
    """The windows of `length` that make up each longer one, such as a day, in order."""
    offsets = np.arange(long.length // length) * length.to_timedelta64()
    return Windows(pd.DatetimeIndex((long.starts.to_numpy()[:, None] + offsets).ravel()), length)


def overlapping(period: Period, like: Windows) -> tuple[Windows, np.ndarray]:
    """The windows, in step with `like`, that overlap a period, and the share of each within it."""
    windows = Windows.touching(period, like.length, like.offset)
    shares = np.ones(len(windows))
    shares[0] -= (period.start - windows.starts[0]) / like.length
    shares[-1] -= (windows.ends[-1] - period.end) / like.length
    return windows, shares


def add_up(values: np.ndarray, long: Windows) -> np.ndarray:
    """Total values given for `split_windows(long, ...)`. One missing part makes a total NaN."""
    parts = len(values) // max(len(long), 1)
    return values.reshape(len(long), parts, *values.shape[1:]).sum(axis=1)
