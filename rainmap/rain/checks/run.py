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
from rainmap.rain.gauges.record import Gauges

# Gives mm as (window, place), NaN where it has none, as `RainSource.depth_at` does. It is asked
# once, for whole days that start at a multiple of 3 hours, over the gauges' whole period.
Satellite: TypeAlias = Callable[[Windows, Places], np.ndarray]

_FEWEST_MM = 50  # in the wetter of the two, for a ratio to mean anything
_DISAGREES = 2
_TENTHS_HEAVY_MM = 150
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
    typical = _typical_heavy_day(days.mm)
    in_tenths = typical > _TENTHS_HEAVY_MM or (_ratio(days.mm, mapped) or 1) >= _TENTHS_RATIO
    scale = 10 if in_tenths else 1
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
    if ratio is not None and not 1 / _DISAGREES < ratio < _DISAGREES:
        kind = "amounts" if _INCHES_RATIO < ratio < _TENTHS_RATIO else "units"
        doubts[kind] = _disagreement(ratio)
    elif ratio is None and typical > _TENTHS_HEAVY_MM:
        doubts["units"] = (
            f"The whole network looks too wet: most gauges have days of over {typical:.0f} mm. "
            f"If they are in tenths of a mm, give {form_option('units', '0.1mm')}."
        )
    if mapped is not None and (lag := network_lag(days.mm, mapped)):
        doubts["dates"] = (
            f"The whole network has its rain a day {'after' if lag > 0 else 'before'} the "
            f"satellite. Check {form_option('dated')} and {form_option('reading_hour')}."
        )
    return found + days.flags, ratio, doubts


def _typical_heavy_day(mm: np.ndarray) -> float:
    """The median, over at least five gauges, of the amount that a fifth of wet days exceed."""
    heavy = row_quantile(np.where(mm > 0, mm, np.nan), 0.8)
    return float(np.nanmedian(heavy)) if (heavy > 0).sum() >= 5 else 0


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


def _disagreement(ratio: float) -> str:
    wetter, drier = ("gauges have", "maps") if ratio > 1 else ("maps have", "gauges")
    note = (
        f"The whole network disagrees with the satellite: the {wetter} "
        f"{max(ratio, 1 / ratio):.1f} times the rain of the {drier}. No gauge is flagged for that."
    )
    if ratio >= _TENTHS_RATIO:
        return f"{note} If they are in tenths of a mm, give {form_option('units', '0.1mm')}."
    if ratio <= _INCHES_RATIO:
        return f"{note} If they are in inches, give {form_option('units', 'in')}."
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
