"""Which dates must not be given, and why."""

import datetime as dt
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rainmap.core.text import joined
from rainmap.products.season.rule import MONTHS, RULES, Rule, Timeline
from rainmap.products.season.source import Source

EVENTS = ("onset", "cessation")
UNVALIDATED = "UNVALIDATED"


@dataclass(frozen=True, eq=False)
class Withholding:
    events: dict[int, set[str]]  # for each season's year, those that are withheld everywhere
    cells: np.ndarray  # where both are withheld in every season
    reasons: list[str]
    caveat: str | None  # if dates are given from amounts that no gauge bore out


def decide(
    source: Source, rule: Rule, seasons: list[Timeline], *, allow_unvalidated: bool
) -> Withholding:
    nowhere = np.zeros(len(source.lat), bool)
    if not source.has_amounts:
        reason = (
            f"Onset and cessation are withheld: they need amounts, and {source.origin} gives none."
        )
        return Withholding(
            {s.year: set(EVENTS) for s in seasons}, nowhere, [reason] * bool(seasons), None
        )

    today = source.starts[-1].date()
    events: dict[int, set[str]] = {season.year: set() for season in seasons}
    unchecked: dict[str, dict[int, None]] = {}
    for season in seasons:
        for event in EVENTS:
            months = [
                m for m in _months(event, season, rule, today) if m in source.unvalidated_months
            ]
            if months:
                events[season.year].add(event)
                unchecked.setdefault(event, {}).update(dict.fromkeys(months))
    causes = {
        event: f"the amounts of {source.origin} were not fitted or checked on gauges in "
        f"{joined((MONTHS[month - 1] for month in months), 'or')}"
        for event, months in unchecked.items()
    }
    reasons, caveat = [], None
    if allow_unvalidated and causes:
        events = {year: set() for year in events}
        caveat = f"{UNVALIDATED} dates, not for planting advice. " + " ".join(
            f"For {event}, {cause}." for event, cause in causes.items()
        )
    elif causes:
        reasons = [f"{event.capitalize()} is withheld: {cause}." for event, cause in causes.items()]
        reasons[-1] += " Train the model on gauges from those months, or add --allow-unvalidated."

    southern = source.lat < 0 if seasons and _has_preset_dates(rule) else nowhere
    if southern.any():
        reasons.append(
            "Onset and cessation are withheld south of the equator: the rule's dates are those of "
            "West Africa. Set --onset-start, --onset-end, --cessation-start, --cessation-end and "
            "--store-empty for the local season."
        )
    return Withholding(events, southern, reasons, caveat)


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
    dates = ("onset_start", "onset_end", "cessation_start", "cessation_end")
    return any(
        all(getattr(rule, date) == getattr(preset, date) for date in dates)
        for preset in RULES.values()
    )
