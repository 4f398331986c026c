"""Passing once through the days of the maps."""

import logging
from dataclasses import dataclass

import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.progress import progress_bar
from rainmap.core.text import listed
from rainmap.core.windows import DAY, Period, Windows, days_touching
from rainmap.rain.daily_grid import DailyGrid
from rainmap.verification.day import Day
from rainmap.verification.exposure import check_has_test_split
from rainmap.verification.inputs import Inputs
from rainmap.verification.planning import plan
from rainmap.verification.tally import Tally

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Verification:
    inputs: Inputs
    considered: list[Tally]  # gauges come first, and windows before days
    warnings: list[str]  # about what could not be scored, or was assumed
    unreadable: list[str]

    @property
    def tallies(self) -> list[Tally]:
        """Those that have samples."""
        return [tally for tally in self.considered if tally.scored]

    @property
    def period(self) -> Period:
        """From the first sample scored to the last."""
        each = [tally.scored_period for tally in self.tallies]
        return Period(min(one.start for one in each), max(one.end for one in each))

    def by_reference(self) -> dict[str, list[Tally]]:
        found: dict[str, list[Tally]] = {}
        for tally in self.tallies:
            found.setdefault(tally.comparison.reference.name, []).append(tally)
        return found

    @property
    def leading(self) -> list[Tally]:
        """For each reference, the tally of the shortest period."""
        return [tallies[0] for tallies in self.by_reference().values()]


def run(inputs: Inputs) -> Verification:
    """Raises RainmapError if a reference that was asked for shares no sample with the maps."""
    if inputs.test_only:
        check_has_test_split(inputs.products)
    planned = plan(inputs)
    tallies = [Tally(comparison, inputs) for comparison in planned.comparisons]
    damaged: set[str] = set()
    days = _days(tallies)
    with progress_bar("Scoring days", len(days)) as advance:
        for start in days:
            day = Day(Windows(pd.DatetimeIndex([start]), DAY), inputs, damaged)
            for tally in tallies:
                if tally.comparison.day_start == start.hour:
                    tally.add(day)
            advance(1)

    damaged.update(inputs.gauges.unreadable if inputs.gauges else ())
    unreadable = sorted(damaged.union(*(grid.unreadable for grid in inputs.grids)))
    empty = _empty_references(tallies, inputs, unreadable)
    warnings = list(dict.fromkeys([*planned.warnings, *empty, *_assumed_days(inputs)]))
    for warning in warnings:
        logger.warning("%s", warning)
    return Verification(inputs, tallies, warnings, unreadable)


def _days(tallies: list[Tally]) -> list[pd.Timestamp]:
    """The start of each day to read. A daily grid's days may begin at an hour of their own."""
    wanted: set[tuple[Period, int]] = {
        (t.comparison.shared, t.comparison.day_start) for t in tallies
    }
    return sorted({start for days in wanted for start in days_touching(*days).starts})


def _empty_references(tallies: list[Tally], inputs: Inputs, unreadable: list[str]) -> list[str]:
    """Explain each reference with no sample, and stop if all that an option gave has none."""
    scored = {tally.comparison.reference.name for tally in tallies if tally.scored}
    problems: dict[str, str] = {}
    for tally in tallies:
        if (name := tally.comparison.reference.name) not in scored:
            reasons = listed(f"{count:,} {reason}" for reason, count in tally.dropped().items())
            problems.setdefault(
                name,
                f"No {tally.comparison.period_label} sample could be scored against {name}. "
                f"Of those considered: {reasons}.",
            )
    families = [{grid.name for grid in family} for family in inputs.families]
    for names in [{"gauges"}] * bool(inputs.gauges) + families:
        # A test set of stations holds no window that a grid could be scored on.
        if not names & scored and not (inputs.test_only and scored):
            remedy = "A sample needs every product and the reference, for the whole of its time."
            causes = (problems[name] for name in sorted(names & set(problems)))
            raise RainmapError(" ".join([*causes, remedy, *unreadable[:1]]))
    return list(problems.values())


def _assumed_days(inputs: Inputs) -> list[str]:
    return [
        f"{grid.name} has no time bounds, so its days are taken to begin at "
        f"{grid.day_start:02}:00 UTC on their dates. If they do not, give "
        f"--reference-day-start {grid.name}=HOUR."
        for grid in inputs.grids
        if isinstance(grid, DailyGrid) and grid.day_start_is_assumed
    ]
