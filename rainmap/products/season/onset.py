"""The onset of the rains, and the false starts before it."""

from dataclasses import dataclass

import numpy as np

from rainmap.core.rain import is_rain
from rainmap.products.season.rule import Rule
from rainmap.products.season.verdict import (
    SeasonRain,
    State,
    Verdict,
    count_ahead,
    first_day,
    last_day,
)


@dataclass(frozen=True, eq=False)
class Onset(Verdict):
    false_starts: np.ndarray  # those that were seen; NaN if none was, but a gap could hide one
    last_false_start: np.ndarray


def find_onset(rain: SeasonRain, last: int, rule: Rule) -> Onset:
    """Search from day 0 for an onset dated up to day `last`.

    `rain` must run `onset_days + check_days` past that. A spell is any `onset_days` days in a
    row, and is known by its first; `offset` counts the days within it.
    """
    spells, offsets = last + 1, range(rule.onset_days)

    def in_spells(values: np.ndarray) -> list[np.ndarray]:
        return [values[offset : offset + spells] for offset in offsets]

    mm, whole = in_spells(rain.mm), in_spells(rain.whole)
    surely_wet = is_rain(np.sum(mm, axis=0, dtype=float), rule.onset_mm) == 1
    has_gap = ~np.all(whole, axis=0)
    dated = _possible_dates(mm, whole, rule) & (surely_wet | has_gap)

    too_late = (np.arange(len(rain.mm)) > last)[:, None]
    surely_fails, may_fail = (_dry_spell_follows(dry, rule) for dry in rain.dry(rule.rain_day_mm))
    may_be_onset = dated & ~np.array(in_spells(surely_fails | too_late))
    surely_passes = surely_wet & ~(dated & in_spells(may_fail | too_late)).any(axis=0)

    # The search cannot have gone past a spell that passes whatever fell in the gaps.
    stop = first_day(surely_passes)
    searched = ~(np.arange(spells)[:, None] > stop)
    candidates = np.zeros_like(rain.whole)
    for on_that_day, possible in zip(in_spells(candidates), may_be_onset, strict=True):
        on_that_day |= possible & searched
    earliest = first_day(candidates)
    latest = np.where(np.isnan(stop), np.nan, last_day(candidates))
    confirmed = latest + rule.check_days < rain.elapsed
    search_over = rain.elapsed >= last + rule.onset_days
    state = np.select(
        [np.isnan(earliest), earliest != latest, confirmed],
        [State.NONE if search_over else State.NOT_YET, State.TOO_MUCH_MISSING, State.FOUND],
        State.PROVISIONAL,
    )

    before_onset = ~(np.arange(spells)[:, None] >= first_day(may_be_onset.any(axis=0)))
    failed = surely_wet & before_onset & ~(dated & in_spells(too_late)).any(axis=0)
    first_of_storm = failed.copy()  # spells that overlap day after day are one storm
    first_of_storm[1:] &= ~failed[:-1]
    count = first_of_storm.sum(axis=0)
    hidden = (has_gap & searched).any(axis=0) | (state == State.TOO_MUCH_MISSING)
    return Onset(
        state,
        earliest,
        np.where(confirmed, latest, np.nan),
        np.where((count == 0) & hidden, np.nan, count),
        _date_of(last_day(first_of_storm), dated),
    )


def _possible_dates(mm: list[np.ndarray], whole: list[np.ndarray], rule: Rule) -> np.ndarray:
    """Which days could date each spell, if it was wet enough, as (offset, spell, cell)."""
    seen, gap = np.array(mm), ~np.array(whole)
    if rule.onset_date == "wettest":
        wettest = np.arange(len(seen))[:, None, None] == seen.argmax(axis=0)
        # It stays the wettest only if the gaps hold no more than it does.
        most = np.where(gap, seen.max(axis=0), seen).sum(axis=0, dtype=float)
        return gap | (wettest & (is_rain(most, rule.onset_mm) == 1))
    order = slice(None, None, 1 if rule.onset_date == "first" else -1)
    seen, gap = seen[order], gap[order]
    wet = is_rain(seen, rule.rain_day_mm) == 1
    wet_before = np.cumsum(wet, axis=0, dtype=np.int8) > wet
    # A day is the first rain day only if the gaps before it were dry, and so held little.
    gap_from_here = np.logical_or.accumulate(gap[::-1], axis=0)[::-1]
    most = np.where(gap, np.maximum(seen, rule.rain_day_mm), seen).sum(axis=0, dtype=float)
    can_be_enough = gap_from_here | (is_rain(most, rule.onset_mm) == 1)
    return ((wet | gap) & ~wet_before & can_be_enough)[order]


def _dry_spell_follows(dry: np.ndarray, rule: Rule) -> np.ndarray:
    """Whether the `check_days` after each day hold a run of more than `max_dry_days`."""
    follows = np.zeros_like(dry)
    if (room := rule.check_days - rule.max_dry_days) > 0:
        begins = count_ahead(dry, rule.max_dry_days + 1) > rule.max_dry_days
        follows[:-1] = count_ahead(begins, room)[1:] > 0
    return follows


def _date_of(spell: np.ndarray, dated: np.ndarray) -> np.ndarray:
    """The date of one spell in each cell, where no gap leaves it in doubt."""
    own = dated[:, np.nan_to_num(spell).astype(int), np.arange(len(spell))]
    return np.where(own.sum(axis=0) == 1, spell + own.argmax(axis=0), np.nan)
