"""The rules that date a season. `--help` imports this, so it needs only the standard library."""

# ruff: noqa: RUF009  (`_setting` gives a dataclass field)
import calendar
import datetime as dt
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

from rainmap.core.errors import UsageError
from rainmap.core.text import joined, option

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
SEARCH_DATES = ("onset_start", "onset_end", "cessation_start", "cessation_end")
_LEAP_YEAR = 2000
_MOST_DAYS = 120


class MonthDay(NamedTuple):
    month: int
    day: int

    @classmethod
    def parse(cls, value: object) -> Self:
        """Read `03-15`, `15 March` or `Mar 15`. Raises ValueError."""
        text = str(value).strip().lower()
        if match := re.fullmatch(r"(\d\d?)-(\d\d?)", text):
            month, day = int(match[1]), int(match[2])
        elif match := re.fullmatch(r"(\d\d?)\W*([a-z]{3,})|([a-z]{3,})\W*(\d\d?)", text):
            named = [name.lower().startswith(match[2] or match[3]) for name in MONTHS]
            month, day = named.index(True) + 1 if any(named) else 0, int(match[1] or match[4])
        else:
            month = day = 0
        if not (1 <= month <= 12 and 1 <= day <= calendar.monthrange(_LEAP_YEAR, month)[1]):
            raise ValueError("write the month first, as in 03-15, or write 15 March")
        return cls(month, day)

    def in_year(self, year: int) -> dt.date:
        """29 February is the 28th in other years."""
        return dt.date(year, self.month, min(self.day, calendar.monthrange(year, self.month)[1]))

    def next_from(self, date: dt.date) -> dt.date:
        return self.in_year(date.year + (self.in_year(date.year) < date))

    def last_up_to(self, date: dt.date) -> dt.date:
        return self.in_year(date.year - (self.in_year(date.year) > date))

    def __str__(self) -> str:
        return f"{self.day} {MONTHS[self.month - 1]}"


@dataclass(frozen=True)
class Timeline:
    """A rule's dates in one season. Each end is the last day included."""

    onset_start: dt.date
    onset_end: dt.date
    cessation_start: dt.date
    cessation_end: dt.date
    store_empty: dt.date
    season_start: dt.date
    season_end: dt.date

    @property
    def year(self) -> int:
        return self.onset_start.year

    @property
    def name(self) -> str:
        """`2020`, or `2020-21` for a season that crosses New Year."""
        crosses = self.cessation_end.year > self.year
        return f"{self.year}-{(self.year + 1) % 100:02}" if crosses else str(self.year)


def _setting(default: Any, kind: Any, help: str) -> Any:
    """A dataclass field. `kind` is "DATE", "MM", "DAYS" or a tuple of choices."""
    return field(default=default, metadata={"kind": kind, "help": help})


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Each field is the option of the same name. The defaults are AGRHYMET's for the Sudan zone."""

    onset_start: MonthDay = _setting(MonthDay(3, 15), "DATE", "First day of the search for onset.")
    onset_end: MonthDay = _setting(MonthDay(7, 31), "DATE", "Last day that can be the onset.")
    onset_mm: float = _setting(20.0, "MM", "The rain that makes a wet spell.")
    onset_days: int = _setting(3, "DAYS", "The most days that a wet spell may take.")
    onset_date: str = _setting(
        "wettest", ("wettest", "first", "last"), "Which rain day of the spell dates the onset."
    )
    rain_day_mm: float = _setting(
        0.85, "MM", "A day with less is dry. Unless this is given, maps count rain days by mask."
    )
    check_days: int = _setting(30, "DAYS", "How long after a wet spell to look for a dry one.")
    max_dry_days: int = _setting(10, "DAYS", "A dry spell longer than this makes a false start.")
    cessation: str = _setting(
        "store",
        ("store", "dry-spell"),
        "Whether an empty soil store or a dry spell ends the rains.",
    )
    cessation_start: MonthDay = _setting(MonthDay(10, 1), "DATE", "First day that can end them.")
    cessation_end: MonthDay = _setting(MonthDay(11, 30), "DATE", "Last day that can end them.")
    store_mm: float = _setting(70.0, "MM", "The most that the soil store holds.")
    store_loss_mm: float = _setting(4.5, "MM", "What the store loses each day.")
    store_empty: MonthDay = _setting(MonthDay(1, 1), "DATE", "The day on which it starts empty.")
    cessation_dry_days: int = _setting(20, "DAYS", "The length of a dry spell that ends the rains.")
    season_start: MonthDay | None = _setting(
        None, "DATE", "First day of seasonal totals.  [default: --onset-start]"
    )
    season_end: MonthDay | None = _setting(
        None, "DATE", "Last day of seasonal totals.  [default: --cessation-end]"
    )

    def timeline(self, year: int) -> Timeline:
        """The season whose search for onset starts in `year`. Later dates may be in the next."""
        onset_start = self.onset_start.in_year(year)
        cessation_start = self.cessation_start.next_from(onset_start)
        cessation_end = self.cessation_end.next_from(cessation_start)
        season_start = (self.season_start or self.onset_start).last_up_to(cessation_end)
        return Timeline(
            onset_start,
            self.onset_end.next_from(onset_start),
            cessation_start,
            cessation_end,
            self.store_empty.last_up_to(cessation_start),
            season_start,
            (self.season_end or self.cessation_end).next_from(season_start),
        )

    def settings(self) -> dict[str, Any]:
        """As `choose_rule` takes them, and JSON can hold."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return {name: str(v) if isinstance(v, MonthDay) else v for name, v in values.items()}

    def in_words(self) -> dict[str, str]:
        day = {"wettest": "wettest day", "first": "first rain day", "last": "last rain day"}
        ending = (
            f"on which a {self.store_mm:g} mm store is empty. The store starts empty on "
            f"{self.store_empty} and loses {self.store_loss_mm:g} mm a day"
            if self.cessation == "store"
            else f"that is followed by {self.cessation_dry_days} dry days"
        )
        return {
            "Onset": f"The first time from {self.onset_start} to {self.onset_end} that "
            f"{self.onset_mm:g} mm falls within {self.onset_days} days without a false start, "
            f"dated on the {day[self.onset_date]}.",
            "False start": f"More than {self.max_dry_days} days in a row under "
            f"{self.rain_day_mm:g} mm within the next {self.check_days}.",
            "Cessation": f"The first day from {self.cessation_start} to {self.cessation_end} "
            f"{ending}.",
        }


RULES = {
    "agrhymet": Rule(),
    # The sources give no last dates for this rule, so `onset_end` and `cessation_end` are ours.
    "sivakumar": Rule(
        onset_start=MonthDay(5, 1),
        onset_end=MonthDay(8, 31),
        onset_date="last",
        max_dry_days=7,
        cessation="dry-spell",
        cessation_start=MonthDay(9, 1),
    ),
}
_ONLY_FOR = {
    "store": ("store_mm", "store_loss_mm", "store_empty"),
    "dry-spell": ("cessation_dry_days",),
}


def choose_rule(name: str, changes: Mapping[str, Any]) -> Rule:
    """A named rule with some settings changed. A value of None changes nothing."""
    if name.lower() not in RULES:
        raise UsageError(f"There is no rule {name!r}. Use {' or '.join(RULES)}.")
    kinds = {setting.name: setting.metadata["kind"] for setting in fields(Rule)}
    parsed = {}
    for setting, value in changes.items():
        if setting not in kinds:
            raise UsageError(f"{setting!r} is not a season setting. Use: {', '.join(kinds)}.")
        try:
            if value is not None:
                parsed[setting] = _parse(value, kinds[setting])
        except (ValueError, TypeError) as error:
            raise UsageError(f"Cannot use {value!r} for {option(setting)}: {error}.") from None
    preset = RULES[name.lower()]
    rule = replace(preset, **parsed)
    for method, settings in _ONLY_FOR.items():
        idle = [s for s in settings if getattr(rule, s) != getattr(preset, s)]
        if idle and rule.cessation != method:
            raise UsageError(
                f"{option(idle[0])} would have no effect. Add {option('cessation', method)}."
            )
    _check_amounts(rule)
    _check_dates(rule)
    return rule


def _parse(value: Any, kind: str | tuple[str, ...]) -> Any:
    if isinstance(kind, tuple):
        if (choice := str(value).strip().lower()) not in kind:
            raise ValueError(f"give one of {', '.join(kind)}")
        return choice
    if kind == "DATE":
        return MonthDay.parse(value)
    number = float(value)
    if kind == "MM":
        if not (math.isfinite(number) and number >= 0.01):
            raise ValueError("give a depth of at least 0.01 mm")
        return number
    if number not in range(1, _MOST_DAYS + 1):
        raise ValueError(f"give a whole number of days from 1 to {_MOST_DAYS}")
    return int(number)


def _check_amounts(rule: Rule) -> None:
    if rule.onset_mm < rule.onset_days * rule.rain_day_mm:
        raise UsageError(
            f"{rule.onset_days} dry days, each under {rule.rain_day_mm:g} mm, could add up to a "
            f"wet spell of {rule.onset_mm:g} mm. Raise {option('onset_mm')} or lower "
            f"{option('rain_day_mm')}."
        )
    if rule.check_days < rule.onset_days:
        raise UsageError(
            f"{option('check_days')} must be at least {option('onset_days')}, "
            f"which is {rule.onset_days}."
        )


def _check_dates(rule: Rule) -> None:
    dates = rule.timeline(_LEAP_YEAR + 1)
    a_year_on = rule.onset_start.in_year(dates.year + 1)
    in_order = dates.onset_start < dates.cessation_start and dates.onset_end <= dates.cessation_end
    if not in_order or dates.cessation_end >= a_year_on:
        raise UsageError(
            f"Onset from {rule.onset_start} to {rule.onset_end}, then cessation from "
            f"{rule.cessation_start} to {rule.cessation_end}, is not one season within a year. Set "
            f"{joined(map(option, SEARCH_DATES))} in that order."
        )
    if rule.cessation == "store" and dates.store_empty > dates.onset_start:
        raise UsageError(
            f"The soil store would start empty on {rule.store_empty}, in mid-season. Set "
            f"{option('store_empty')} to a date in the dry months up to {rule.onset_start}."
        )
    if dates.season_end < dates.onset_start:
        raise UsageError(
            f"Totals from {rule.season_start or rule.onset_start} to "
            f"{rule.season_end or rule.cessation_end} would miss the season, which starts on "
            f"{rule.onset_start}. Change {option('season_start')} or {option('season_end')}."
        )
