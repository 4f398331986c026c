"""One pass through the days, giving each span's values as soon as it ends."""

import datetime as dt
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rainmap.core.progress import progress_bar
from rainmap.core.windows import DAY, calendar_spans
from rainmap.maps.bands import Band
from rainmap.products.season import withholding
from rainmap.products.season.bands import bands_of
from rainmap.products.season.dates import SeasonDates, days_needed
from rainmap.products.season.rule import Rule, Timeline
from rainmap.products.season.source import Source
from rainmap.products.season.tally import DrySpells, Totals, Values


class Result(NamedTuple):
    scale: str
    span: int  # its place in `Analysis.spans[scale]`
    values: Values  # some or all of the scale's bands, and perhaps others


@dataclass(eq=False)
class _Count:
    """A span that is being counted."""

    scale: str
    span: int
    last_day: int
    totals: Totals
    spells: DrySpells | None


class Analysis:
    """Knows before any day is read what it will give, and what it will withhold."""

    def __init__(self, source: Source, rule: Rule, *, allow_unvalidated: bool) -> None:
        self.source, self.rule = source, rule
        starts = source.starts
        self.seasons = _seasons(rule, starts[0].date(), starts[-1].date())
        self.withholding = withholding.decide(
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
            withholding.UNVALIDATED: self.withholding.caveat,
        }
        return "".join(f"{word}: " for word, applies in marks.items() if applies)

    def bands(self, scale: str) -> list[Band]:
        return bands_of(scale, has_amounts=self.source.has_amounts, mark=self.mark)

    def results(self, scratch: Path | None = None) -> Iterator[Result]:
        source = self.source
        to_count, to_date = self._counts_by_first_day(), self._seasons_by_first_day()
        counts: list[_Count] = []
        dating: dict[int, tuple[int, SeasonDates]] = {}
        current = DrySpells(len(source.lat))
        with progress_bar("Reading days", len(source.starts)) as advance:
            for number, day in enumerate(source.read()):
                counts += [self._begin(*span) for span in to_count.get(number, ())]
                for index, last_day in to_date.get(number, ()):
                    today = source.starts[number].date()
                    dates = SeasonDates(self.seasons[index], self.rule, today, scratch)
                    dating[index] = last_day, dates

                is_over = number < source.whole_days.stop
                for count in counts:
                    count.totals.add(day)
                for spells in filter(None, [current, *(count.spells for count in counts)]):
                    spells.add(day) if is_over else spells.add_unfinished(day)
                for _, dates in dating.values() if is_over else ():
                    dates.add(day)

                for count in [count for count in counts if count.last_day == number]:
                    counts.remove(count)
                    longest = count.spells.longest() if count.spells else {}
                    yield Result(count.scale, count.span, count.totals.values() | longest)
                for index in [index for index in dating if dating[index][0] == number]:
                    yield Result("seasonal", index, dating.pop(index)[1].values(self.withholding))
                advance(1)
        yield Result("overall", 0, current.current())

    def _begin(self, scale: str, span: int, first: int, length: int) -> _Count:
        cells, last_day = len(self.source.lat), min(first + length, len(self.source.starts)) - 1
        spells = DrySpells(cells, max(-first, 0)) if scale in ("seasonal", "overall") else None
        return _Count(scale, span, last_day, Totals(cells, length), spells)

    def _counts_by_first_day(self) -> dict[int, list[tuple[str, int, int, int]]]:
        """Days are numbered from the record's first. A span may start before that."""
        starting: dict[int, list[tuple[str, int, int, int]]] = {}
        for scale, spans in self.spans.items():
            firsts, lengths = (spans.left - self.source.starts[0]).days, spans.length.days
            for span, (first, length) in enumerate(zip(firsts, lengths, strict=True)):
                if first + length > 0:
                    starting.setdefault(max(first, 0), []).append((scale, span, first, length))
        return starting

    def _seasons_by_first_day(self) -> dict[int, list[tuple[int, int]]]:
        day_zero, final = self.source.starts[0].date(), len(self.source.starts) - 1
        starting: dict[int, list[tuple[int, int]]] = {}
        for index, season in enumerate(self.seasons):
            first, last = ((date - day_zero).days for date in days_needed(season, self.rule))
            if first <= final and last >= 0:
                starting.setdefault(max(first, 0), []).append((index, min(last, final)))
        return starting


def _seasons(rule: Rule, first: dt.date, last: dt.date) -> list[Timeline]:
    """Those that the record reaches."""
    return [
        season
        for season in map(rule.timeline, range(first.year - 2, last.year + 2))
        if min(season.season_start, season.onset_start) <= last
        and max(season.season_end, season.cessation_end) >= first
    ]
