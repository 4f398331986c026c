"""Running every check, and saying what came of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import counted, listed, option
from rainmap.core.windows import DAY, DEFAULT_WINDOW, Windows
from rainmap.rain.checks import alone
from rainmap.rain.checks.days import Days, row_quantile
from rainmap.rain.checks.flags import NO_CHECKS, USER, Flag, FlagsLike, covered, read_flags, settle
from rainmap.rain.checks.network import Network, network_lag
from rainmap.rain.gauges.form import form_option
from rainmap.rain.gauges.record import Gauges, Readings

# Gives mm as (window, place), NaN where it has none, as `RainSource.depth_at` does. It is asked
# once, for whole days that start at a multiple of 3 hours, over the gauges' whole period.
Satellite: TypeAlias = Callable[[Windows, Places], np.ndarray]

_FEWEST_MM = 50  # in the wetter of the two, for a ratio to mean anything
_DISAGREES = 2
_TENTHS_HEAVY_MM = 150  # on a fifth of the wet days, at most gauges
_TENTHS_RATIO, _INCHES_RATIO = 5, 1 / 15


@dataclass(frozen=True, eq=False)
class Checked:
    """What the checks found.

    Attributes:
        gauges: as they were given.
        flags: `station, start, end, check, reason, evidence, readings, mm, keep`.
        left_out: for each of `gauges.readings`, whether a flag leaves it out.
        warnings: sentences on what is doubtful about the whole network, or the user's flags.
        ratio: the clean gauges' total over the satellite's, or None if too little is shared.
        units_doubt: the one of `warnings` that says that the whole network seems to be in other
            units, if it does. No gauge is flagged for that, so amounts must not be fitted to them.
    """

    gauges: Gauges
    flags: pd.DataFrame
    left_out: np.ndarray
    warnings: list[str]
    ratio: float | None = None
    units_doubt: str | None = None

    @property
    def notes(self) -> list[str]:
        """Sentences that say what was left out, followed by the `warnings`."""
        return [*_left_out_notes(self.flags, self.left_out), *self.warnings]

    @property
    def by_check(self) -> pd.DataFrame:
        applied = self.flags[self.flags["keep"] != "yes"].groupby("check", as_index=False)
        return applied.agg(
            stations=("station", "nunique"), flags=("check", "size"), readings=("readings", "sum")
        )

    @cached_property
    def clean(self) -> Gauges:
        """The same stations, without the flagged readings."""
        gauges, readings = self.gauges, self.gauges.readings
        if not self.left_out.any():
            return gauges
        if self.left_out.all():
            raise RainmapError(f"No gauge reading passed the checks. {' '.join(self.notes)}")
        return Gauges(
            gauges.stations,
            replace(readings, mm=np.where(self.left_out, np.nan, readings.mm)),
            simulated=gauges.simulated,
            unreadable=gauges.unreadable,
        )


def check_gauges(
    gauges: Gauges, *, satellite: Satellite | None = None, overrules: FlagsLike = None
) -> Checked:
    """Flag faulty readings from each record, its neighbours and, if given, the satellite.

    Args:
        overrules: the user's table of flags, or "none" to check nothing. Only rows that the
            user has answered or added count, since the gauges may have been corrected since.
    """
    if isinstance(overrules, str) and overrules == NO_CHECKS:
        return Checked(gauges, *settle(gauges, [], []), [])
    given, unknown = ([], []) if overrules is None else read_flags(overrules, gauges)
    given = [flag for flag in given if flag.keep or flag.evidence == USER]

    found, ratio, doubts = _find(gauges, satellite)
    flags, left_out = settle(gauges, found, given)
    if unknown:
        doubts["names"] = f"The flags name stations that were not read: {listed(unknown)}."
    return Checked(gauges, flags, left_out, list(doubts.values()), ratio, doubts.get("units"))


def _find(
    gauges: Gauges, satellite: Satellite | None
) -> tuple[list[Flag], float | None, dict[str, str]]:
    """The flags, the ratio to the satellite, and doubts about the whole network by their kind."""
    readings, count = gauges.readings, len(gauges.stations)
    made_up = alone.is_made_up(readings)
    found = alone.fills(readings) + ([] if made_up else alone.stuck(readings))
    days = Days(readings, count, covered(readings, found))
    mapped = _satellite_days(days, gauges, satellite)
    if not made_up:
        alone.whole_record_units(days)

    # If all are in tenths, they are judged as such, so that the wettest are not blamed for it.
    scale = 10 if _all_in_tenths(readings, days.mm, mapped) else 1
    if bursts := alone.bursts(readings, scale):
        found += bursts
        days.hide(bursts)
    network = Network(days, gauges.stations, mapped)
    network.positions()
    if not made_up:
        alone.repeated_months(days, network.near.mean(days.mm))
        network.units()
    network.impossible(scale)
    if not made_up:
        network.dry_spells()
        network.shifts()

    doubts = {}
    ratio = _ratio(days.mm, mapped)
    units = "0.1mm" if scale > 1 else "in" if ratio and ratio <= _INCHES_RATIO else None
    if doubt := _disagreement(ratio, units):
        doubts["units" if units else "amounts"] = doubt
    if mapped is not None and (lag := network_lag(days.mm, mapped)):
        doubts["dates"] = (
            f"The whole network has its rain a day {'after' if lag > 0 else 'before'} the "
            f"satellite. Check {form_option('dated')} and {form_option('reading_hour')}."
        )
    return found + days.flags, ratio, doubts


def _all_in_tenths(readings: Readings, mm: np.ndarray, satellite: np.ndarray | None) -> bool:
    """Whether most gauges are far too wet, which a few absurd ones must not make it seem."""
    heavy = row_quantile(np.where(mm > 0, mm, np.nan), 0.8)
    absurd = (heavy > 0).sum() >= 5 and np.nanmedian(heavy) > _TENTHS_HEAVY_MM
    if (ratio := _ratio(mm, satellite)) is None or satellite is None:
        return bool(absurd)
    wet = readings.mm[readings.mm > 0]
    suspect = absurd or (len(wet) >= 30 and not (wet % 1).any())
    least = _DISAGREES if suspect else _TENTHS_RATIO
    both = mm + satellite > 0
    caught, mapped = (np.sum(one, axis=1, where=both)[both.any(axis=1)] for one in (mm, satellite))
    return bool(ratio >= least and np.quantile(caught, 0.6) >= least * np.quantile(mapped, 0.6))


def _satellite_days(days: Days, gauges: Gauges, satellite: Satellite | None) -> np.ndarray | None:
    if satellite is None or not len(gauges.places):
        return None
    placed = ~np.isnan(gauges.stations.lon + gauges.stations.lat)
    late = days.starts[0] - days.starts[0].round(DEFAULT_WINDOW)
    mm = np.full_like(days.mm, np.nan)
    mm[placed] = satellite(Windows(days.starts - late, DAY), gauges.places).T
    return mm


def _ratio(mm: np.ndarray, satellite: np.ndarray | None) -> float | None:
    if satellite is None:
        return None
    both = ~np.isnan(mm + satellite)
    caught, mapped = float(mm[both].sum()), float(satellite[both].sum())
    return caught / mapped if max(caught, mapped) >= _FEWEST_MM and min(caught, mapped) else None


def _disagreement(ratio: float | None, units: str | None) -> str | None:
    if ratio is not None and not 1 / _DISAGREES < ratio < _DISAGREES:
        wetter, drier = ("gauges have", "maps") if ratio > 1 else ("maps have", "gauges")
        note = (
            f"The whole network disagrees with the satellite: the {wetter} "
            f"{max(ratio, 1 / ratio):.1f} times the rain of the {drier}."
        )
    elif units:
        note = "The whole network looks far too wet."
    else:
        return None
    note += " No gauge is flagged for that."
    if units:
        name = "inches" if units == "in" else "tenths of a mm"
        note += f" If the gauges are in {name}, give {form_option('units', units)}."
    return note


def _left_out_notes(flags: pd.DataFrame, left_out: np.ndarray) -> list[str]:
    if not left_out.any():
        return []
    applied = flags[flags["keep"] != "yes"]
    kinds = "; ".join(
        f"{check} at {listed(own['station'].unique(), 3)}"
        for check, own in applied.groupby("check")
    )
    return [
        f"The checks left out {left_out.sum():,} of {counted(len(left_out), 'gauge reading')}, at "
        f"{counted(applied['station'].nunique(), 'station')}: {kinds}. `rainmap check` gives the "
        f"reasons, and {option('flags')} overrules them."
    ]
