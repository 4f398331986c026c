"""One pass through the days, giving each span's values as soon as it ends."""

import datetime as dt
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rainmap.core.errors import UsageError
from rainmap.core.grid import positions
from rainmap.core.rain import is_rain
from rainmap.core.text import joined, option
from rainmap.core.windows import DAY, Windows, calendar_spans
from rainmap.maps.aggregate import Days, Observed, Totals
from rainmap.maps.bands import Band
from rainmap.products.season.bands import bands_of
from rainmap.products.season.dates import EVENTS, SeasonDates, Values, days_needed
from rainmap.products.season.rule import MONTHS, RULES, SEARCH_DATES, Rule, Timeline
from rainmap.rain.tables.table import tidy

_UNVALIDATED = "UNVALIDATED"


@dataclass(frozen=True, eq=False, kw_only=True)
class DailyRain:
    """Days at some cells, which are the pixels of a map or a few stations."""

    title: str  # as in "Rain season of ..."
    origin: str  # where the values come from, as the subject of a sentence
    starts: pd.DatetimeIndex  # of every day from the first to the last, but for a long gap
    whole_days: slice  # of `starts`: without a first or last day that the record only touches
    read: Callable[[], Iterator[Observed]]
    lat: np.ndarray  # of each cell, NaN if unknown
    has_amounts: bool = True
    validated: np.ndarray | None = None  # (month from 0, cell), if the amounts are estimates
    why_not: Callable[[np.ndarray, Sequence[int]], str] | None = None  # of some cells and months
    simulated: bool = False
    facts: dict[str, str] = field(default_factory=dict)  # for the page


def from_maps(days: Days, rain_day_mm: float | None = None) -> DailyRain:
    """Rain days come from the masks, unless a depth is given for them."""
    maps, run, starts, covered = days.maps, days.maps.run, days.starts, days.covered
    model = tidy(run.model.name)
    if rain_day_mm and not days.has_amounts:
        raise UsageError(f"{model} gives no amounts. Leave out {option('rain_day_mm')}.")

    def read() -> Iterator[Observed]:
        for some in days.map(partial(_by_day, rain_day_mm), "Reading days"):
            yield from (some[number] for number in range(len(some)))

    evidence, (lon, lat) = run.evidence, (axis.ravel() for axis in positions(maps.grid))
    validated = evidence.validated(lon, lat)
    rainy = f"{rain_day_mm:g}" if rain_day_mm else f"a window of {run.model.rain_threshold_mm:g}"
    facts = {
        "Maps": tidy(Path(maps.label).resolve().name),
        "Model": model,
        "Rain day": f"A day with {rainy} mm or more.",
    }
    if days.sharing:
        facts["Days"] = days.sharing
    if days.has_amounts:
        months = (
            name if cells.all() else f"{name} (in part)"
            for name, cells in zip(MONTHS, validated, strict=True)
            if cells.any()
        )
        facts["Amounts validated on gauges"] = ", ".join(months) or "Never"
    return DailyRain(
        title=tidy(run.region.name),
        origin=f"the model {model}",
        starts=starts,
        whole_days=slice(
            int(starts[0] < covered.start),
            len(starts) - int(starts[-1] + DAY > covered.end),
        ),
        read=read,
        lat=lat,
        has_amounts=days.has_amounts,
        validated=validated,
        why_not=lambda cells, months: evidence.reason(lon[cells], lat[cells], months),
        simulated=run.simulated,
        facts=facts,
    )


def _by_day(rain_day_mm: float | None, windows: Windows, seen: Observed) -> Observed:
    days = seen.added_up(len(windows) * windows.length // DAY)
    if rain_day_mm and days.mm is not None:
        return replace(days, rainy=is_rain(days.mm, rain_day_mm) == 1)
    return days


@dataclass(frozen=True, eq=False)
class Withholding:
    cells: dict[tuple[int, str], np.ndarray]  # where each year's event is withheld
    reasons: list[str]
    caveat: str | None  # if dates are given from amounts that no gauge bore out


def _withholding(
    source: DailyRain, rule: Rule, seasons: list[Timeline], *, allow_unvalidated: bool
) -> Withholding:
    nowhere = np.zeros(len(source.lat), bool)
    cells = {(season.year, event): nowhere for season in seasons for event in EVENTS}
    if not source.has_amounts:
        reason = (
            f"Onset and cessation are withheld: they need amounts, and {source.origin} gives none."
        )
        return Withholding(dict.fromkeys(cells, ~nowhere), [reason] if seasons else [], None)

    validated = np.tile(~nowhere, (12, 1)) if source.validated is None else source.validated
    causes = {}
    for event in EVENTS:
        failing: dict[int, None] = {}
        for season in seasons:
            months = np.array(_months(event, season, rule, source.starts[-1].date()))
            failed = ~validated[months - 1]
            cells[season.year, event] = failed.any(axis=0)
            failing |= dict.fromkeys(months[failed.any(axis=1)].tolist())
        if failing:
            where = np.any([cells[season.year, event] for season in seasons], axis=0)
            causes[event] = _cause(source, where, list(failing))
    reasons, caveat = [], None
    if allow_unvalidated and causes:
        cells = dict.fromkeys(cells, nowhere)
        caveat = f"{_UNVALIDATED} dates, not for planting advice. " + " ".join(
            f"For {event}, {cause}." for event, cause in causes.items()
        )
    elif causes:
        reasons = [f"{event.capitalize()} is withheld: {cause}." for event, cause in causes.items()]
        allow = option("allow_unvalidated", True)
        reasons[-1] += (
            " Merge the maps with gauges from there and from those months, or train on such "
            f"gauges, or add {allow}."
        )

    southern = source.lat < 0 if seasons and _has_preset_dates(rule) else nowhere
    if southern.any():
        settings = joined(map(option, (*SEARCH_DATES, "store_empty")))
        reasons.append(
            "Onset and cessation are withheld south of the equator: the rule's dates are those of "
            f"West Africa. Set {settings} for the local season."
        )
    return Withholding({key: own | southern for key, own in cells.items()}, reasons, caveat)


def _cause(source: DailyRain, cells: np.ndarray, months: list[int]) -> str:
    where = "" if cells.all() else f" at {cells.sum():,} of the {len(cells):,} places"
    why = f" ({source.why_not(cells, months)})" if source.why_not else ""
    return (
        f"the amounts of {source.origin} are not validated on gauges{where} in "
        f"{joined((MONTHS[month - 1] for month in months), 'or')}{why}"
    )


def _months(event: str, season: Timeline, rule: Rule, today: dt.date) -> list[int]:
    """The months whose amounts decide a date. Those still to come decide nothing yet."""
    if event == "onset":
        first, last = season.onset_start, season.onset_end
    else:
        first, last = season.cessation_start, season.cessation_end
        if rule.cessation == "store":  # it still holds the rain of the days before the search
            draining = dt.timedelta(min(math.ceil(rule.store_mm / rule.store_loss_mm), 366))
            first = max(first - draining, season.store_empty)
    return list(pd.date_range(first, max(first, min(last, today))).month.unique())


def _has_preset_dates(rule: Rule) -> bool:
    return any(
        all(getattr(rule, date) == getattr(preset, date) for date in SEARCH_DATES)
        for preset in RULES.values()
    )


class _DrySpells:
    """Runs of days known to be dry and, as their upper limit, of days not known to be rainy."""

    def __init__(self, cells: int, first: int) -> None:
        self._next = first  # the number of the day to come
        self._run, self._longest, self._run_at_most, self._longest_at_most = np.zeros(
            (4, cells), np.int32
        )
        self._any_rain, self._any_dry = np.zeros((2, cells), bool)

    def miss_days_before(self, number: int) -> None:
        if number > self._next:
            self._run[:] = 0
            self._run_at_most += number - self._next
            np.maximum(self._longest_at_most, self._run_at_most, out=self._longest_at_most)
            self._next = number

    def add(self, number: int, day: Observed, *, is_over: bool) -> None:
        """Rain in a day that is not over ends a spell, but its dry hours do not lengthen one."""
        self.miss_days_before(number)
        self._next += 1
        self._any_rain |= day.rained
        if not is_over:
            self._run *= ~day.rained
            self._run_at_most *= ~day.rained
            return
        dry = day.dry
        self._run = (self._run + 1) * dry
        self._run_at_most = (self._run_at_most + 1) * ~day.rained
        np.maximum(self._longest, self._run, out=self._longest)
        np.maximum(self._longest_at_most, self._run_at_most, out=self._longest_at_most)
        self._any_dry |= dry

    def longest(self) -> Values:
        decided = self._any_rain | self._any_dry
        return {
            "longest_dry_spell": np.where(decided, self._longest, np.nan),
            "longest_dry_spell_at_most": np.where(decided, self._longest_at_most, np.nan),
        }

    def current(self) -> Values:
        """Unknown if the last day is missing. With no rain on record, there is no upper limit."""
        just_rained = self._any_rain & (self._run_at_most == 0)
        return {
            "current_dry_spell": np.where((self._run > 0) | just_rained, self._run, np.nan),
            "current_dry_spell_at_most": np.where(self._any_rain, self._run_at_most, np.nan),
        }


class SpanValues(NamedTuple):
    scale: str
    span: int  # its place in `Analysis.spans[scale]`
    values: Values  # some or all of the scale's bands, and perhaps others


class _Span(NamedTuple):
    """Days are numbered from the record's first, and a span may start before that."""

    first: int
    end: int
    scale: str
    number: int
    for_dates: bool = False  # it holds the days that a season's dates need, not its totals


class Analysis:
    """Knows before any day is read what it will give, and what it will withhold."""

    def __init__(self, source: DailyRain, rule: Rule, *, allow_unvalidated: bool) -> None:
        self.source, self.rule = source, rule
        starts = source.starts
        self.seasons = _seasons(rule, starts)
        self.withholding = _withholding(
            source, rule, self.seasons, allow_unvalidated=allow_unvalidated
        )
        hour = starts[0] - starts[0].floor(DAY)
        overall = starts[source.whole_days] if len(starts[source.whole_days]) else starts
        spans = {
            "daily": calendar_spans(starts, "day"),
            "dekadal": calendar_spans(starts, "dekad"),
            "monthly": calendar_spans(starts, "month"),
            "seasonal": pd.IntervalIndex.from_arrays(
                pd.DatetimeIndex([season.season_start for season in self.seasons]) + hour,
                pd.DatetimeIndex([season.season_end for season in self.seasons]) + hour + DAY,
                closed="left",
            ),
            "overall": pd.IntervalIndex.from_arrays(overall[:1], overall[-1:] + DAY, closed="left"),
        }
        self.spans = {scale: own for scale, own in spans.items() if len(own)}

    @property
    def mark(self) -> str:
        """What goes before every title."""
        marks = {
            "SIMULATED": self.source.simulated,
            _UNVALIDATED: self.withholding.caveat,
        }
        return "".join(f"{word}: " for word, applies in marks.items() if applies)

    def bands(self, scale: str) -> list[Band]:
        return bands_of(scale, has_amounts=self.source.has_amounts, mark=self.mark)

    def results(self, scratch: Path | None = None) -> Iterator[SpanValues]:
        source, cells = self.source, len(self.source.lat)
        numbers = (source.starts - source.starts[0]).days.tolist()
        waiting = deque(self._spans_in_order())
        totals: dict[_Span, Totals] = {}
        spells: dict[_Span, _DrySpells] = {}
        dates: dict[_Span, SeasonDates] = {}
        current = _DrySpells(cells, 0)

        def finish(ended_by: float) -> Iterator[SpanValues]:
            for span in [span for span in totals if span.end <= ended_by]:
                values = totals.pop(span).values()
                if span in spells:
                    spells[span].miss_days_before(min(span.end, numbers[-1] + 1))
                    values |= spells.pop(span).longest()
                yield SpanValues(span.scale, span.number, values)
            for span in [span for span in dates if span.end <= ended_by]:
                yield SpanValues(span.scale, span.number, self._dates(span.number, dates.pop(span)))

        for index, (number, day) in enumerate(zip(numbers, source.read(), strict=True)):
            while waiting and waiting[0].first <= number:
                span = waiting.popleft()
                if span.end <= number:
                    continue
                if span.for_dates:
                    dates[span] = SeasonDates(self.seasons[span.number], self.rule, scratch)
                    continue
                totals[span] = Totals(cells, span.end - span.first)
                if span.scale in ("seasonal", "overall"):
                    spells[span] = _DrySpells(cells, span.first)
            yield from finish(number)
            is_over = index < source.whole_days.stop
            for total in totals.values():
                total.add(day)
            for spell in (current, *spells.values()):
                spell.add(number, day, is_over=is_over)
            for season in dates.values() if is_over else ():
                season.add(source.starts[index].date(), day)
        yield from finish(math.inf)
        yield SpanValues("overall", 0, current.current())

    def _spans_in_order(self) -> list[_Span]:
        zero, found = self.source.starts[0], []
        for scale, spans in self.spans.items():
            edges = zip((spans.left - zero).days, (spans.right - zero).days, strict=True)
            found += [_Span(first, end, scale, index) for index, (first, end) in enumerate(edges)]
        for index, season in enumerate(self.seasons):
            first, last = ((date - zero.date()).days for date in days_needed(season, self.rule))
            found.append(_Span(first, last + 1, "seasonal", index, for_dates=True))
        return sorted(found)

    def _dates(self, index: int, dates: SeasonDates) -> Values:
        starts, year = self.source.starts, self.seasons[index].year
        today = starts[-1] + DAY if self.source.whole_days.stop == len(starts) else starts[-1]
        withheld = (self.withholding.cells[year, event] for event in EVENTS)
        return dates.values(today.date(), *withheld)


def _seasons(rule: Rule, starts: pd.DatetimeIndex) -> list[Timeline]:
    """Those that hold one of the days."""
    days, found = starts.floor("D"), []
    for season in map(rule.timeline, range(days[0].year - 2, days[-1].year + 2)):
        first = pd.Timestamp(min(season.season_start, season.onset_start))
        last = pd.Timestamp(max(season.season_end, season.cessation_end))
        if days.searchsorted(first) < days.searchsorted(last, "right"):
            found.append(season)
    return found
