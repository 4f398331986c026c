"""Faults that show beside other gauges, other years or the satellite.

Evidence is the natural logarithm of how much likelier the readings are with the fault than
without it. Days are not independent, so the amounts needed were set on real records.
"""

import numpy as np
from scipy import ndimage

from rainmap.core.rain import RAIN_THRESHOLD_MM, Places
from rainmap.core.text import counted
from rainmap.rain.checks.days import Days, best_spans, row_quantile, running_mean, runs, sums_over
from rainmap.rain.checks.expected import Neighbours, chance_of_rain, root, usual_log_mm
from rainmap.rain.checks.flags import MAPS, NEIGHBOURS, RECORD

_FAR_KM, _VERY_FAR_KM = 250, 1000
_CLOSE_KM = 50
_MOST_MM, _MOST_MM_AMONG_CLOSE = 300, 200
_FEWEST_TO_CORRELATE = 60  # days
_ANY_MM = 0.005
_DEAD_DAYS = 45
_RAINY_SEASON = 0.1  # of days are wet
_SHAPE = 0.8  # of the Weibull distribution of a wet day's amount
_SHORT_DAYS = 14
_CLOGGED_DAYS = 30
_FEWEST_WET_DAYS = 8
_TENTHS_TIMES = 6  # the total of the wet days, over that of their usual medians
_TENTHS_HEAVY_MM, _TENTHS_MOST_MM = 85, 50  # a fifth of wet days pass one; in a few, any

# The evidence that is needed.
_DRY_DAY, _PER_LOG_DAY, _ZERO_MONTH, _SILENT_RECORD = 9.5, 2.8, 6.5, 3.7
_BESIDE_DRY_SEASON, _NOT_RESUMED = 4, 5  # more, and less
_PER_IDLE_DAY = 0.03  # so that one odd day cannot draw a flag across a dry season
_SHIFTED, _TENTHS, _TENTHS_IN_SHORT, _INCHES = 12, 12, 3, 14


class Network:
    """The checks, in the order in which to run them."""

    def __init__(self, days: Days, stations: Places, satellite: np.ndarray | None) -> None:
        self._days, self._stations, self._satellite = days, stations, satellite
        self.near = Neighbours(stations, days.mm)
        self._dead = np.zeros(days.mm.shape, bool)

    def _flag(self, station: int, first: int, stop: int, check: str, reason: str) -> None:
        evidence = NEIGHBOURS if self.near.km[station, 0] <= self.near.reach_km else RECORD
        if self._satellite is not None and (self._satellite[station, first:stop] >= 0).any():
            evidence = MAPS
        self._days.flag(station, first, stop, check, reason, evidence)

    def positions(self) -> None:
        """Gauges far from the rest, and those whose rain belongs to a mirror image of the place."""
        near, lon, lat = self.near, self._stations.lon, self._stations.lat
        everyone, apart = np.arange(len(lon)), near.km[:, 0]
        placed = np.isfinite(apart)
        reasons = dict.fromkeys(np.flatnonzero((lon == 0) & (lat == 0) & (apart > _FAR_KM)), "")
        if placed.sum() >= 4:
            spacing = float(np.median(apart[placed]))
            # Two or three gauges with the same slip keep one another company.
            remote = near.km[:, min(placed.sum() // 10, 3)]
            usual = float(np.median(remote[placed]))
            far = placed & (remote > max(_FAR_KM, 2.4 * usual))
            spread = np.hypot(*(np.ptp(axis[placed & ~far]) for axis in (lon, lat))) * 111
            far &= remote > spread / 2
            very_far = placed & (remote > max(_VERY_FAR_KM, 4 * usual, 1.5 * spread))
            reasons |= dict.fromkeys(np.flatnonzero(very_far), "")
            own = _anomalies(root(self._days.mm))
            here = _correlation(own, near.mean(own))
            typical = np.nanmedian(here) if (here > -1).any() else np.nan
            odd = everyone[far | (here < typical / 2)]
            for slip, (x, y) in {
                "latitude and longitude swapped": (lat, lon),
                "the other sign of longitude": (-lon, lat),
                "the other sign of latitude": (lon, -lat),
                "the other sign of both": (-lon, -lat),
            }.items():
                index, km = near.of(odd, x[odd], np.where(abs(y[odd]) <= 90, y[odd], np.nan))
                there = _correlation(own[odd], near.mean(own, near.weigh(index, km)))
                among = km[:, 0] < np.minimum(3 * spacing + 20, remote[odd] / 2.4)
                moved = far[odd] & among & ~(there < np.minimum(here[odd], typical / 3))
                moved |= there > np.maximum(here[odd] + 0.25, 0.7 * typical)
                for station in odd[moved]:
                    reasons[station] = f" With {slip}, it fits the network."
            for station in everyone[(here < 0.1) & (typical > 0.4)]:
                if station not in reasons and (twin := self._distant_twin(own, station)):
                    reasons[station] = f" Its rain follows that of {twin}, and not its neighbours'."
        for station, hint in reasons.items():
            reason = (
                f"It is placed at latitude {lat[station]:g}, longitude {lon[station]:g}, "
                f"{apart[station]:,.0f} km from the nearest gauge.{hint}"
            )
            self._days.flag(int(station), 0, self._days.mm.shape[1], "position", reason, NEIGHBOURS)
        if reasons:
            self.near = Neighbours(self._stations, self._days.mm)

    def _distant_twin(self, anomalies: np.ndarray, station: int) -> str | None:
        own = anomalies[station]
        likeness = np.nan_to_num(_correlation(own[None], anomalies))
        likeness[[station, *self.near.index[station]]] = 0
        enough = 0.3 + 3 / np.sqrt((~np.isnan(own)).sum())
        return self._stations.names[likeness.argmax()] if likeness.max() > enough else None

    def units(self) -> None:
        """Stretches of wet days that are ten times too large, or 25.4 times too small."""
        mm = self._days.mm
        wet = np.nonzero(mm > 0)
        if len(wet[0]) < _FEWEST_WET_DAYS:
            return
        usual = np.exp(usual_log_mm(self._days, self.near, self._satellite))
        short = mm.shape[1] <= _SHORT_DAYS
        tenths, inches = _evidence_of_units(mm[wet], usual[wet], wet[0], short=short)
        for name, values, enough in (
            ("tenths of a mm", tenths, _TENTHS_IN_SHORT if short else _TENTHS),
            ("inches", inches, _INCHES),
        ):
            evidence = np.full_like(mm, -_PER_IDLE_DAY)
            evidence[wet] = values
            for station, first, stop in best_spans(evidence, enough):
                if short and evidence[station].sum() < enough:
                    continue
                if short or evidence[station].sum() > 0.9 * evidence[station, first:stop].sum():
                    first, stop = 0, mm.shape[1]
                days = first + np.flatnonzero(mm[station, first:stop] > 0)
                if not len(days):
                    continue
                own, expected = mm[station, days], usual[station, days]
                if values is tenths and not _beyond_a_wet_valley(own, expected, short=short):
                    continue
                reason = (
                    f"It may be in {name}: the median of {counted(len(days), 'wet day')} is "
                    f"{np.median(own):.4g} mm, where {np.median(expected):.1f} is usual."
                )
                self._flag(station, first, stop, "units", reason)

    def impossible(self, scale: float) -> None:
        """Days far beyond the local heavy ones, with nothing like them nearby."""
        mm, near = self._days.mm, self.near
        found = np.argwhere(mm > scale * _MOST_MM_AMONG_CLOSE)
        if not len(found):
            return
        wet = np.where(mm >= RAIN_THRESHOLD_MM, mm, np.nan)
        enough = (mm >= RAIN_THRESHOLD_MM).sum(axis=1) >= 100
        heavy = np.where(enough, row_quantile(wet, 0.95), np.nan)
        heavy = np.nan_to_num(np.fmin(heavy, 1.2 * near.mean(heavy[:, None])[:, 0]))
        for station, day in found:
            within = near.km[station] <= near.reach_km
            around = mm[near.index[station, within], day]
            close = (near.km[station, within][around >= 0] <= _CLOSE_KM).sum() >= 3
            most = max(scale * _MOST_MM, 5 * heavy[station])
            if close:
                most = max(scale * _MOST_MM_AMONG_CLOSE, 3 * heavy[station])
            amount = mm[station, day]
            if amount > most and (around > amount / 3).sum() < min(2, max(within.sum() // 3, 1)):
                reason = f"{amount:,.0f} mm in a day, where over {most:.0f} needs others to agree."
                if (around >= 0).any():
                    reason += f" The median around it was {np.nanmedian(around):.0f} mm."
                self._days.flag(station, day, day + 1, "impossible", reason)

    def dry_spells(self) -> None:
        """Zeros, or next to nothing, for longer than the chances of rain allow."""
        mm = self._days.mm
        if not (mm > 0).any():
            return
        for least_mm in (_ANY_MM, RAIN_THRESHOLD_MM):
            dry = ~(mm >= least_mm)
            spells = runs(dry)
            if least_mm > _ANY_MM and not (sums_over(mm >= 0, spells) >= _CLOGGED_DAYS).any():
                continue  # a clogged gauge lets a trickle through, for weeks
            # Long faults would teach that the place is dry, so the fit is made again without them.
            doubted = np.zeros(mm.shape, bool)
            doubted[dry.all(axis=1)] = mm.shape[1] > _SHORT_DAYS
            for _ in range(2):
                chance = chance_of_rain(self._days, self.near, self._satellite, least_mm, doubted)
                chance[np.isnan(mm)] = np.nan
                dry_season = running_mean(chance, 21) < _RAINY_SEASON
                found = spells[self._unlikely(spells, chance, dry_season, least_mm)]
                if not len(found):
                    break
                for station, first, stop in found:
                    doubted[station, first:stop] = True
            for station, first, stop in found:
                span = np.s_[station, first:stop]
                self._flag_dry(station, first, chance[span], dry_season[span], least_mm)

    def _unlikely(
        self, spells: np.ndarray, chance: np.ndarray, dry_season: np.ndarray, least_mm: float
    ) -> np.ndarray:
        """A long spell needs more evidence, and one with the shape of a fault needs less."""
        known = ~np.isnan(self._days.mm)
        each = -np.log1p(-np.nan_to_num(chance).clip(max=0.999)) * ~dry_season
        evidence = sums_over(each, spells)
        station, first, stop = spells.T
        count, left = sums_over(known, spells), known.sum(axis=1)[station]
        # The rains can come late, or end early.
        lenience = _BESIDE_DRY_SEASON * (sums_over(dry_season, spells) > 30)
        needed = _DRY_DAY + _PER_LOG_DAY * np.log(count.clip(1, 30)) + lenience
        if least_mm > _ANY_MM:
            found = (evidence > 2 * needed) & (count >= _CLOGGED_DAYS)
            # A wet day or two does not show that a gauge has been mended.
            long_dead = found * count + sums_over(self._dead, spells) >= 2 * _DEAD_DAYS
            goes_on = (np.diff(station) == 0) & (first[1:] - stop[:-1] <= 2)
            found[1:] |= goes_on & long_dead[:-1] & (evidence[1:] > 1.5)
            return found
        found = evidence > needed - _NOT_RESUMED * (stop == known.shape[1])
        found |= (count == left) & (evidence > _SILENT_RECORD + 2.5 * np.log((count / 3).clip(1)))
        # A month may begin on either day, as totals are dated by their start or their end.
        second_days = np.flatnonzero(self._days.starts.day == 2)
        for spell in np.flatnonzero(~found & (count >= 26) & (evidence > _ZERO_MONTH)):
            months = second_days[(second_days >= first[spell]) & (second_days + 27 <= stop[spell])]
            most = max((each[station[spell], day : day + 29].sum() for day in months), default=0)
            found[spell] = most > _ZERO_MONTH + lenience[spell]
        return found

    def _flag_dry(
        self, station: int, first: int, chance: np.ndarray, dry_season: np.ndarray, least_mm: float
    ) -> None:
        """Flag only what lies in the rainy season: the dry season's zeros are true."""
        known = self._days.mm[station] >= 0
        self._dead[station, first : first + len(chance)] |= known[first : first + len(chance)]
        own = known[first : first + len(chance)]
        dead = own.sum() >= _DEAD_DAYS or own.sum() == known.sum()
        reason = (
            f"No {'rain' if least_mm < RAIN_THRESHOLD_MM else 'day of 1 mm'} in "
            f"{counted(own.sum(), 'day')}, of which about {np.nansum(chance):.0f} should be wet."
        )
        for _, a, b in runs(~ndimage.binary_opening(dry_season, np.ones(31))[None]):
            if own[a:b].any():
                self._flag(station, first + a, first + b, "dead" if dead else "false zeros", reason)

    def shifts(self) -> None:
        """Stretches whose rain fits that of the day before, or after, better than its own day's."""
        if self._days.mm.shape[1] < 20:
            return
        company = (self.near.km <= self.near.reach_km).sum(axis=1)
        self._shifts_beside(company >= 2, self._satellite)
        # Of a pair, either may be wrong. One neighbour will do once others have vouched for it.
        vouched = (company == 1) & (company[self.near.index[:, 0]] >= 2)
        if vouched.any():
            self._shifts_beside(vouched, None)

    def _shifts_beside(self, accompanied: np.ndarray, satellite: np.ndarray | None) -> None:
        mm = self._days.mm
        own = _anomalies(root(mm))
        around = self.near.mean(own)
        around[~accompanied] = np.nan
        if satellite is not None:
            mapped = _anomalies(root(satellite))
            around = np.where(np.isnan(around), mapped, around + np.nan_to_num(mapped) / 2)
        around = _anomalies(around)
        lagged = {lag: _moved(around, lag) for lag in (-1, 0, 1)}
        fit = np.fmax.reduce([_correlation(own, other, 20) for other in lagged.values()])
        fit = np.where(fit > 0.15, fit.clip(max=0.7), np.nan)[:, None]
        misfit = {lag: (own - fit * x) ** 2 / (2 - 2 * fit**2) for lag, x in lagged.items()}
        for lag, word in ((1, "late"), (-1, "early")):
            evidence = np.nan_to_num(misfit[0] - misfit[lag], nan=-_PER_IDLE_DAY / 3).clip(
                -2.5, 2.5
            )
            for station, first, stop in best_spans(evidence, _SHIFTED):
                if evidence[station].sum() > 0.75 * evidence[station, first:stop].sum():
                    first, stop = 0, mm.shape[1]
                span = np.s_[station : station + 1, first:stop]
                moved, dated = (_correlation(own[span], lagged[n][span], 10)[0] for n in (lag, 0))
                if moved > max(dated, 0) + 0.15 and (mm[span] >= 0).any():
                    reason = (
                        f"Its rain is dated a day {word}: the correlation with the rain around it "
                        f"is {dated:.2f} as dated, and {moved:.2f} when moved."
                    )
                    self._flag(station, first, stop, "shifted", reason)


def _beyond_a_wet_valley(mm: np.ndarray, usual: np.ndarray, *, short: bool) -> bool:
    """One can have three times its neighbours' rain for weeks, but not such days as these."""
    if mm.sum() < _TENTHS_TIMES * usual.sum():
        return False
    if short:
        return bool(mm.max() > _TENTHS_MOST_MM)
    return len(mm) > 4 and bool((mm % 1 == 0).all() or np.quantile(mm, 0.8) > _TENTHS_HEAVY_MM)


def _evidence_of_units(
    mm: np.ndarray, usual: np.ndarray, station: np.ndarray, *, short: bool
) -> tuple[np.ndarray, np.ndarray]:
    """That each wet day is in tenths, and in inches. No one day is enough."""
    size = np.log(2) * (mm / usual) ** _SHAPE
    size /= max(np.quantile(size, 0.85) / -np.log(0.15), 1)  # where amounts scatter more widely
    tenths, inches = (
        -_SHAPE * np.log(factor) + size * (1 - factor**-_SHAPE) for factor in (10, 1 / 25.4)
    )
    tenths, inches = tenths.clip(max=7 if short else 3.5), inches.clip(-8, 1.5) - 1.2
    if (whole := mm % 1 == 0).mean() < 0.5:
        tenths += whole * (2.0 if short else 0.7)
    # Gauges count in steps of 0.1 mm or a hundredth of an inch, and inches fall between them.
    steps = [abs(mm / step - np.rint(mm / step)) * step < 0.0055 for step in (0.1, 0.254)]
    on_step = steps[0] | steps[1]
    own_share = np.bincount(station, on_step) / np.bincount(station).clip(1)
    in_steps = (own_share[station] > 0.7) | (on_step.mean() > 0.7)
    inches += np.where(in_steps & (mm < 6), np.where(on_step, -0.8, 1.5), 0)
    tenths -= 2.0 * (in_steps & (mm < 0.9))
    return tenths, inches


def network_lag(mm: np.ndarray, satellite: np.ndarray) -> int:
    """1 if all gauges together are dated a day after the satellite's rain, -1 if before, or 0."""
    if (~np.isnan(mm + satellite)).any(axis=0).sum() < 20:
        return 0
    own, mapped = _anomalies(root(mm)), _anomalies(root(satellite))
    fits = {
        lag: _correlation(own.reshape(1, -1), _moved(mapped, lag).reshape(1, -1))[0]
        for lag in (-1, 0, 1)
    }
    return next((lag for lag in (1, -1) if fits[lag] > max(fits[0] + 0.15, 0.3)), 0)


def _anomalies(values: np.ndarray) -> np.ndarray:
    """Without the season, in units of its spread. A dry season says nothing, so it is NaN."""
    departures = values - running_mean(values, 31)
    variance = running_mean(departures**2, 61)
    return departures / np.sqrt(np.where(variance > 0.05, variance, np.nan))


def _moved(values: np.ndarray, lag: int) -> np.ndarray:
    moved = np.roll(values, lag, axis=1)
    if lag:
        moved[:, 0 if lag > 0 else -1] = np.nan
    return moved


def _correlation(a: np.ndarray, b: np.ndarray, fewest: int = _FEWEST_TO_CORRELATE) -> np.ndarray:
    """Of each row of anomalies."""
    both = ~np.isnan(a + b)
    a, b = np.where(both, a, 0), np.where(both, b, 0)
    ab, aa, bb = (np.einsum("ij,ij->i", x, y) for x, y in ((a, b), (a, a), (b, b)))
    return ab / np.sqrt(np.where((both.sum(axis=1) >= fewest) & (aa * bb > 0), aa * bb, np.nan))
