"""What a gauge file cannot tell about itself."""

import datetime as dt
import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from rainmap.core.errors import UsageError
from rainmap.core.text import option

# Millimetres in one unit, and for a rate the seconds that it is counted over.
UNITS: dict[str, tuple[float, int | None]] = {
    "mm": (1, None),
    "0.1mm": (0.1, None),
    "0.2mm": (0.2, None),  # these three are for counts of a bucket's tips
    "0.5mm": (0.5, None),
    "0.01in": (0.254, None),
    "cm": (10, None),
    "in": (25.4, None),
    "mm/h": (1, 3600),
    "in/h": (25.4, 3600),
    "mm/day": (1, 86400),
}
BUCKETS = ("0.1mm", "0.2mm", "0.5mm", "0.01in")
CHOICES = {
    "units": tuple(UNITS),
    "date_order": ("dmy", "mdy", "ymd"),
    "stamp": ("start", "end"),
    "dated": ("start", "end"),
}


def flag(field: str) -> str:
    """The command-line name of one of the form's fields."""
    return "--gauge-" + field.replace("_", "-")


def form_option(field: str, value: object = None) -> str:
    """One of the form's fields, as its user types it."""
    return option(f"gauge_form.{field}", value)


@dataclass(frozen=True, kw_only=True)
class GaugeForm:
    """Each field is the `--gauge-...` option of the same name. See docs/gauges.md."""

    column: tuple[str, ...] = ()  # the rain; several are one station each
    time_column: str | None = None
    station_column: str | None = None
    units: str | None = None
    zone: str | None = None  # UTC, +01:00 or Africa/Lagos
    date_order: str | None = None
    stamp: str | None = None  # which end of its interval a stamp marks
    counter: bool | None = None  # whether values are a running total
    reading_hour: float | None = None  # when daily gauges are read, in `zone` or else UTC
    dated: str | None = None  # which end of its 24 hours gives a daily total its date
    good_flag: tuple[str, ...] = ()
    fill: tuple[float, ...] = ()
    sensor: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            try:
                object.__setattr__(self, field.name, _checked(field.name, value))
            except (ValueError, TypeError) as error:
                name = form_option(field.name)
                raise UsageError(f"Cannot use {value!r} for {name}: {error}.") from None

    @classmethod
    def of(cls, form: "FormLike") -> Self:
        if isinstance(form, cls):
            return form
        options: dict[str, Any] = dict(form or {})  # type: ignore[arg-type]
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in known]:
            raise UsageError(f"{unknown[0]!r} is not a gauge option. Use: {', '.join(known)}.")
        return cls(**options)

    @property
    def tzinfo(self) -> dt.tzinfo | None:
        return None if self.zone is None else _parse_zone(self.zone)


FormLike = GaugeForm | Mapping[str, Any] | None


def _checked(field: str, value: Any) -> Any:
    if field in ("column", "good_flag", "sensor", "fill"):
        values = [value] if isinstance(value, str | int | float) else value or ()
        return tuple(map(float if field == "fill" else str, values))
    if value is None:
        return None
    if field in CHOICES:
        if (choice := str(value).strip().lower()) not in CHOICES[field]:
            raise ValueError(f"give one of {', '.join(CHOICES[field])}")
        return choice
    if field == "reading_hour":
        return _parse_hour(str(value))
    if field == "counter":
        if not isinstance(value, bool):
            raise TypeError("give True or False")
        return value
    if field == "zone":
        _parse_zone(str(value))
    return str(value)


def _parse_hour(text: str) -> float:
    match = re.fullmatch(r"(\d\d?(?:\.[05])?)|(\d\d?):?([0-5]\d)", text.strip())
    hour = float(match[1] or match[2]) + int(match[3] or 0) / 60 if match else 24
    if hour >= 24:
        raise ValueError("give an hour from 0 to 23, such as 9 or 08:30")
    return hour


def _parse_zone(text: str) -> dt.tzinfo:
    from rainmap.rain.tables.dates import parse_offset  # loads pandas, which `--help` does without

    if (offset := parse_offset(text)) is not None:
        return dt.timezone(offset)
    names = {name.lower(): name for name in zoneinfo.available_timezones()}
    if (name := names.get(text.strip().lower())) is None:
        raise ValueError("give UTC, an offset such as +01:00, or a name such as Africa/Lagos")
    return zoneinfo.ZoneInfo(name)
