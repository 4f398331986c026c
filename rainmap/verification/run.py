"""Passing once through the days of the maps, on every core."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError, Unreadable
from rainmap.core.progress import progress_bar
from rainmap.core.text import listed, option
from rainmap.core.windows import DAY, Period, Windows
from rainmap.core.workers import bounded_map
from rainmap.maps.aggregate import Arrays, is_chunked, read_chunks_once
from rainmap.rain.daily_grid import DailyGrid
from rainmap.verification.comparison import Comparison, plan
from rainmap.verification.inputs import Inputs
from rainmap.verification.scorecard import Scorecard
from rainmap.verification.tally import DayReader, Tally

logger = logging.getLogger(__name__)

_BYTES_A_PIXEL = 32  # three outputs, and what is made from them


@dataclass(frozen=True, eq=False)
class Verification:
    inputs: Inputs
    considered: list[Scorecard]  # gauges come first, and windows before days
    warnings: list[str]  # about what could not be scored, or was assumed
    unreadable: list[str]

    @property
    def cards(self) -> list[Scorecard]:
        """Those that have samples."""
        return [card for card in self.considered if card.scored]

    @property
    def period(self) -> Period:
        """From the first sample scored to the last."""
        each = [card.scored_period for card in self.cards]
        return Period(min(one.start for one in each), max(one.end for one in each))

    def by_reference(self) -> dict[str, list[Scorecard]]:
        found: dict[str, list[Scorecard]] = {}
        for card in self.cards:
            found.setdefault(card.comparison.reference.name, []).append(card)
        return found

    @property
    def leading(self) -> list[Scorecard]:
        """For each reference, the scorecard of the shortest period."""
        return [cards[0] for cards in self.by_reference().values()]

    def span_scores(self, reference: str) -> pd.DataFrame:
        """The scores of dekads and months, which have no rows if none is whole."""
        return self.by_reference()[reference][-1].span_scores

    def table(self, name: str) -> pd.DataFrame:
        """One of `TABLES` for every reference and period, marked if it is simulated."""
        parts = [getattr(card, name) for card in self.cards]
        if name == "scores":
            parts += [card.span_scores for card in self.cards]
        joined = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        return joined.assign(simulated=self.inputs.simulated)


def run(inputs: Inputs) -> Verification:
    """Raises RainmapError if a reference that was asked for shares no sample with the maps."""
    comparisons, warnings = plan(inputs)
    warnings[:0] = inputs.notes
    cards = [Scorecard(comparison) for comparison in comparisons]
    unreadable = Unreadable(inputs.gauges.unreadable if inputs.gauges else ())
    unreadable.update(*(grid.unreadable for grid in inputs.grids))
    # A daily grid's days may begin at an hour of their own.
    days = pd.DatetimeIndex(sorted({day for one in comparisons for day in one.days.unique()}))
    by_day = [_held(day, inputs, comparisons) for day in days]
    streams = {
        one.name: read_chunks_once(
            one, by_day, partial(one.read, outputs=one.scored_outputs, unreadable=unreadable)
        )
        for one in inputs.products
        if is_chunked(one)
    }
    tasks = (
        (day, held, {name: next(stream) for name, stream in streams.items()})
        for day, held in zip(days, by_day, strict=True)
    )
    light = all(product.is_light for product in inputs.products)
    pixels = sum(int(np.prod(product.grid.shape)) for product in inputs.products)
    tallied = bounded_map(
        partial(_tally_day, inputs, comparisons),
        list(tasks) if light else tasks,
        task_bytes=_BYTES_A_PIXEL * pixels * (DAY // inputs.window),
        processes=light,
    )
    with progress_bar("Scoring days", len(days)) as advance:
        for tallies, damaged in tallied:
            for index, tally in tallies.items():
                cards[index].add(tally)
            unreadable |= damaged
            advance(1)

    warnings += [*_empty_references(cards, inputs, unreadable), *_assumed_days(inputs)]
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings:
        logger.warning("%s", warning)
    return Verification(inputs, cards, warnings, sorted(unreadable))


def _held(day: pd.Timestamp, inputs: Inputs, comparisons: list[Comparison]) -> Windows:
    """The maps' windows that hold the day, and the days of gauges that are read at other hours."""
    shifts = [0 * DAY]
    if inputs.window < DAY:
        shifts += [shift for one in comparisons for shift in one.shifts]
    period = Period(day + min(shifts), day + DAY + max(shifts))
    return Windows.touching(period, inputs.window, inputs.products[0].windows.offset)


def _tally_day(
    inputs: Inputs,
    comparisons: list[Comparison],
    task: tuple[pd.Timestamp, Windows, dict[str, Arrays]],
) -> tuple[dict[int, Tally], Unreadable]:
    start, held, loaded = task
    day = DayReader(start, inputs, held, dict(loaded))
    tallies = {
        index: Tally.of_day(comparison, day)
        for index, comparison in enumerate(comparisons)
        if comparison.day_start == start - start.floor(DAY)
    }
    return tallies, day.unreadable


def _empty_references(cards: list[Scorecard], inputs: Inputs, unreadable: Unreadable) -> list[str]:
    """Explain each reference with no sample, and stop if all that an option gave has none."""
    scored = {card.comparison.reference.name for card in cards if card.scored}
    problems: dict[str, str] = {}
    for card in cards:
        if (name := card.comparison.reference.name) not in scored:
            reasons = listed(f"{count:,} {why}" for why, count in card.reasons_dropped.items())
            problems.setdefault(
                name,
                f"No {card.comparison.period_label} sample could be scored against {name}. "
                f"Of those considered: {reasons}.",
            )
    families = [{grid.name for grid in family} for family in inputs.families]
    for names in [{"gauges"}, *families] if inputs.gauges else families:
        # A test set of stations holds no window that a grid could be scored on.
        if not names & scored and not (inputs.test_only and scored):
            said = [problems[name] for name in sorted(names & set(problems))]
            said.append(
                "A sample needs every product and the reference, for the whole of its time."
            )
            if unreadable:
                said.append(unreadable.summary())
            raise RainmapError(" ".join(said))
    return list(problems.values())


def _assumed_days(inputs: Inputs) -> list[str]:
    return [
        f"{grid.name} has no time bounds, so its days are taken to begin at "
        f"{grid.day_start:02}:00 UTC on their dates. If they do not, give its hour with "
        f"{option('reference_day_start')}."
        for grid in inputs.grids
        if isinstance(grid, DailyGrid) and grid.day_start_is_assumed
    ]
