"""The end of the rains. More rain can only put it later."""

import numpy as np

from rainmap.products.season.rule import Rule
from rainmap.products.season.verdict import SeasonRain, State, Verdict, count_ahead, first_day

_EMPTY_MM = 1e-4  # what rounding can leave after months of sums


def find_cessation(rain: SeasonRain, first: int, last: int, rule: Rule) -> Verdict:
    """Search from day `first` to day `last`. The soil store is empty before day 0."""
    if rule.cessation == "store":
        with_gaps_dry = _store_is_empty(rain.mm[: rain.elapsed], rule)
        with_gaps_wet = _store_is_empty(np.where(rain.whole, rain.mm, np.inf)[: rain.elapsed], rule)
        search_over = rain.elapsed > last
    else:
        days = rule.cessation_dry_days
        with_gaps_wet, with_gaps_dry = (
            count_ahead(dry, days)[1:] == days for dry in rain.dry(rule.rain_day_mm)
        )
        search_over = rain.elapsed > last + days

    def search(ends: np.ndarray) -> np.ndarray:
        found = ends[first : last + 1]
        return first + first_day(found) if len(found) else np.full(ends.shape[1], np.nan)

    earliest, latest = search(with_gaps_dry), search(with_gaps_wet)
    state = np.select(
        [np.isnan(earliest), earliest == latest],
        [State.NONE if search_over else State.NOT_YET, State.FOUND],
        State.TOO_MUCH_MISSING,
    )
    return Verdict(state, earliest, latest)


def _store_is_empty(mm: np.ndarray, rule: Rule) -> np.ndarray:
    """At the end of each day."""
    store, empty = np.zeros(mm.shape[1]), np.empty(mm.shape, bool)
    for day, fallen in enumerate(mm):
        store = (store + fallen - rule.store_loss_mm).clip(0, rule.store_mm)
        empty[day] = store < _EMPTY_MM
    return empty
