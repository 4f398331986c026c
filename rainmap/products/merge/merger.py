"""From maps and gauges to merged days, which are mapped only when they are asked for."""

import logging
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, Unreadable, UsageError
from rainmap.core.provenance import place_marks
from rainmap.core.rain import RAIN_THRESHOLD_MM, Places
from rainmap.core.scores import ratio
from rainmap.core.text import counted, listed, option
from rainmap.core.windows import DAY, Period, Windows, overlapping, time_of_day
from rainmap.core.workers import bounded_map
from rainmap.inference.saving import window_map
from rainmap.maps.bands import BANDS, VALID_FRACTION
from rainmap.maps.dataset import GAUGES, LEFT_OUT, Maps, maps_dataset
from rainmap.maps.merged import left_out_text
from rainmap.maps.records import MERGED, MergeRecord, PlaceScores, RunRecord
from rainmap.maps.staging import WindowMap
from rainmap.products.merge import network
from rainmap.products.merge.blend import Sample
from rainmap.products.merge.month import AtSites, Month, Painter
from rainmap.products.merge.network import Overhead, Plane
from rainmap.products.merge.scores import GAUGES_ALONE, SATELLITE_ALONE, Tally, place_scores
from rainmap.rain.checks import Checked, FlagsLike, check_gauges
from rainmap.rain.checks.flags import NO_CHECKS
from rainmap.rain.gauges.record import Gauges

logger = logging.getLogger(__name__)

_LEARNS_FROM = 92 * DAY  # on each side of the days that are asked for
_PROVEN_BY_WET_DAYS = 30  # from which the checks can tell a gauge's units by themselves
_UNFILLED = f"the satellite has no whole day, and no gauge is within {network.REACH_KM} km"


class Merger:
    """Making one reads the maps once, checks the gauges, and fits each month.

    Attributes:
        days: those that are merged.
        tally: their left-out scores.
        notes: sentences on what was done. They name no gauge; warnings that do are logged.
    """

    def __init__(
        self,
        maps: Maps,
        gauges: Gauges,
        period: Period,
        day_start: pd.Timedelta | None,
        flags: FlagsLike,
        *,
        units_stated: bool,
    ) -> None:
        _check_maps(maps)
        self._maps, self._plane, self.notes = maps, Plane(maps.grid), list[str]()
        near = self._gauges_near(gauges)
        day_start = self._day_start(gauges, gauges.places[near], day_start)
        every = network.whole_days(maps.period, day_start)
        self.days = every[period.holds(every.starts)]
        if not len(self.days):
            raise RainmapError(
                f"{maps.label} covers {maps.period}, which holds no whole day from "
                f"{_clock(day_start)}{'' if period == Period() else f' in the period {period}'}."
            )
        known = every[self.days.period.padded(_LEARNS_FROM).holds(every.starts)]
        overhead = Overhead.read(maps, known.period.padded(DAY), self._plane, gauges.places)
        self._region = overhead.region
        self._painter: Painter | None = None
        self.unreadable = Unreadable({*overhead.unreadable, *gauges.unreadable})
        if not self._region.any():
            raise RainmapError(f"{maps.label} has no value in the period {self.days.period}.")

        checked = check_gauges(gauges, satellite=lambda w, _: overhead.totals(w), overrules=flags)
        for note in checked.notes:
            logger.warning("%s", note)
        mm = network.daily_readings(checked.clean, known, overhead)
        near &= ~np.isnan(mm).all(axis=0)
        if not near.any():
            raise RainmapError(
                f"No gauge near the maps has a sound, whole day in the period {known.period}. "
                f"The gauges cover {gauges.period}."
            )
        if checked.units_doubt and not units_stated and _units_are_unlikely(mm[:, near]):
            raise RainmapError(
                f"{checked.units_doubt} If they are in mm, give {option('gauge_form.units', 'mm')}."
            )
        self._places = gauges.places[near]
        pixels, self._site = np.unique(
            self._plane.pixels(self._places), return_inverse=True, axis=0
        )
        sample = Sample(
            pixels * self._plane.pixel_km,
            self._by_site(mm[:, near]),
            self._by_site(overhead.totals(known, smoothed=True)[:, near]),
            (self._by_site(_vouched_for(checked, known)[:, near]) > 0) | _checks_nothing(flags),
            self._by_site(network.wet_days(checked.clean)[None, near])[0] >= _PROVEN_BY_WET_DAYS,
        )
        self._marks = place_marks(maps.run.identity_digest, self._places)
        satellite = self._by_site(overhead.totals(known)[:, near])
        scores = self._fit(known, sample, satellite, self._holds(pixels))
        record = MergeRecord(
            salt=maps.run.identity_digest,
            gauge_marks=sorted(set(self._marks)),
            months=sorted({(start.year, start.month) for start in self.days.starts}),
            scores=scores,
        )
        self.run = _merged_run(maps.run, gauges.simulated, day_start, record)

    def _gauges_near(self, gauges: Gauges) -> np.ndarray:
        places = gauges.places
        if not len(places):
            raise RainmapError(
                f"No gauge has a position. Give station,lat,lon with {option('stations')}."
            )
        near = self._plane.km_outside(self._plane.pixels(places)) <= network.OUTSIDE_KM
        if not near.any():
            raise RainmapError(
                f"No gauge is within {network.OUTSIDE_KM} km of {self._maps.run.region.name}. "
                "Check that their latitudes and longitudes are not swapped, and have their signs."
            )
        for names, why in (
            (gauges.unplaced, "with no position"),
            (places.names[~near], f"over {network.OUTSIDE_KM} km outside the maps"),
        ):
            if len(names):
                logger.warning(
                    "Left out %s %s: %s.", counted(len(names), "gauge"), why, listed(names)
                )
        return near

    def _day_start(
        self, gauges: Gauges, places: Places, asked: pd.Timedelta | None
    ) -> pd.Timedelta:
        maps, usual = self._maps, network.usual_day_start(gauges, places)
        own = maps.windows.offset
        start = next(one for one in (asked, usual, own) if one is not None)
        if maps.window == DAY and start != own:
            if asked is not None or _apart(start, own) > network.SAME_DAY:
                raise UsageError(
                    f"{maps.label} has days from {_clock(own)}, which cannot be cut into days from "
                    f"{_clock(start)}. Give the maps that those days were added up from."
                )
            start = own
        if (start - own) % maps.window:
            self.notes.append(
                f"Days start at {_clock(start)}, inside a window of the maps, whose rain is shared "
                "between the two days by its overlap."
            )
        hours = (gauges.daily.get(name, start) for name in places.names)
        if others := sum(_apart(hour, start) > network.SAME_DAY for hour in hours):
            self.notes.append(
                f"Read at other hours than {_clock(start)}: {counted(others, 'daily gauge')}, "
                "whose readings were split between two days as the satellite's rain was."
            )
        return start

    def _by_site(self, values: np.ndarray) -> np.ndarray:
        """Gauges in one pixel are averaged and left out together: they may be one, twice named."""
        held = ~np.isnan(values)
        sums, counts = np.zeros((2, self._site.max() + 1, len(values)))
        np.add.at(sums, self._site, np.where(held, values, 0).T)
        np.add.at(counts, self._site, held.T)
        return ratio(sums, counts).T

    def _holds(self, pixels: np.ndarray) -> np.ndarray:
        """Whether each lies in the region."""
        inside = self._plane.km_outside(pixels) == 0
        inside[inside] = self._region[*pixels[inside].astype(int).T]
        return inside

    def _fit(
        self, known: Windows, sample: Sample, satellite: np.ndarray, inside: np.ndarray
    ) -> list[PlaceScores]:
        of_day = known.starts.to_period("M")
        months = self.days.starts.to_period("M").unique()
        days = [np.flatnonzero(of_day == month) for month in months]
        asked = self.days.period.holds(known.starts)
        degrees = self._by_site(np.stack([self._places.lon, self._places.lat])).T
        self.tally, scores = Tally(), []
        self._months: list[Month] = []
        self._steps: list[tuple[int, int]] = []  # each day's month, and its number within that
        self.series: dict[str, list[Any]] = {GAUGES: [], LEFT_OUT: []}
        suspect, held_down = np.zeros(len(sample.km), bool), 0
        fitted = bounded_map(
            lambda own: Month.fit(sample, own), days, task_bytes=50 * len(sample.km) ** 2
        )
        for name, own, (month, found) in zip(months, days, fitted, strict=True):
            for values in found.left_out.values():
                values[:, ~inside] = np.nan
            scores += place_scores(name, degrees, found.left_out["amount"], found.mm)
            self._add(month, found, satellite[own], asked[own])
            suspect, held_down = suspect | found.suspect, held_down + found.held_down
        self._report(suspect[self._site], held_down, (~inside[self._site]).sum())
        return scores

    def _add(self, month: Month, found: AtSites, satellite: np.ndarray, asked: np.ndarray) -> None:
        others = {SATELLITE_ALONE: satellite, GAUGES_ALONE: found.gauges_alone}
        self.tally.add(np.where(asked[:, None], found.mm, np.nan), found.left_out, others)
        for day in np.flatnonzero(asked).tolist():
            self._steps.append((len(self._months), day))
            at_gauges = {name: values[day, self._site] for name, values in found.left_out.items()}
            self.series[LEFT_OUT].append(left_out_text(self._marks, at_gauges))
            self.series[GAUGES].append(int(month.used[day].sum()))
        self._months.append(month)

    def _report(self, suspect: np.ndarray, held_down: int, outside: int) -> None:
        def span(values: list[float], form: str) -> str:
            return " to ".join(dict.fromkeys(format(one(values), form) for one in (min, max)))

        blends = [month.blend for month in self._months]
        self.notes.append(
            f"The satellite was multiplied by {span([one.factor for one in blends], '.2f')}. Among "
            f"gauges its pattern has a weight of {span([one.weight for one in blends], '.0%')}."
        )
        if unreported := self.series[GAUGES].count(0):
            self.notes.append(
                f"No gauge reported on {counted(unreported, 'day')}, so the corrected satellite "
                "stands alone there."
            )
        if outside:
            self.notes.append(
                f"Outside the maps: {counted(outside, 'gauge')}, used only for the gauges alone."
            )
        if held_down:
            self.notes.append(f"Held down: {counted(held_down, 'reading')} far above all around.")
        if suspect.any():
            logger.warning(
                "In some months, left out %s more likely dead or in tenths of a mm than sound: %s. "
                "To keep one, answer yes for it in %s.",
                counted(int(suspect.sum()), "gauge"),
                listed(self._places.names[suspect]),
                option("flags"),
            )

    def read(self, step: int, unreadable: Unreadable) -> dict[str, np.ndarray]:
        """Map one of `days`. Gives each output as a float32 (y, x), with NaN for nodata."""
        windows, shares = overlapping(self.days[step : step + 1].period, self._maps.windows)
        mm = self._maps.read(windows, ["amount"], unreadable)["amount"]
        month, day = self._steps[step]
        painter = self._painter
        if painter is None or painter.month is not self._months[month]:
            painter = self._painter = Painter(self._months[month], self._plane, self._region)
        return painter.paint(day, np.einsum("i,ijk->jk", shares.astype(np.float32), mm))

    def window_maps(self, days: Windows) -> Iterator[WindowMap]:
        """Some of `days`, ready for a folder."""
        for step in self.days.starts.to_numpy().searchsorted(days.starts.to_numpy()).tolist():
            outputs = self.read(step, unreadable := Unreadable())
            stated = {name: values[step] for name, values in self.series.items()}
            stated[VALID_FRACTION.name] = self._share_of_region(outputs["mask"])
            stated["problem"] = _UNFILLED
            made = window_map(self.run, self.days.starts[step].to_pydatetime(), outputs, stated)
            yield replace(made, unreadable=frozenset(unreadable))

    def _share_of_region(self, mask: Any) -> Any:
        """How much of it has a value, from masks whose last axes are y and x."""
        return (~np.isnan(mask)).sum(axis=(-2, -1)) / self._region.sum()

    def dataset(self) -> xr.Dataset:
        """Of dask arrays, in which each day is a chunk."""
        import dask.array

        def stacked(block_id: tuple[int, ...]) -> np.ndarray:
            outputs = self.read(block_id[0], self.unreadable)
            return np.stack([outputs[name] for name in BANDS])[None]

        stack = dask.array.map_blocks(
            stacked,
            name=f"merge-{uuid.uuid4().hex}",
            chunks=((1,) * len(self.days), (len(BANDS),), *((n,) for n in self._region.shape)),
            meta=np.empty((0, 0, 0, 0), np.float32),
        )
        variables = {name: stack[:, index] for index, name in enumerate(BANDS)}
        series = {
            VALID_FRACTION.name: self._share_of_region(variables["mask"]),
            GAUGES: np.array(self.series[GAUGES]),
            LEFT_OUT: np.array(self.series[LEFT_OUT], object),
        }
        return maps_dataset(self.run, self.days, variables | series)


def _check_maps(maps: Maps) -> None:
    if maps.run.is_merged:
        raise RainmapError(
            f"{maps.label} is already merged. Give the satellite's own maps, with every gauge."
        )
    if "amount" not in maps.outputs:
        raise RainmapError(
            f"{maps.label} has no amounts to merge: {maps.run.model.name} maps only rain or no "
            "rain. Make the maps with a model that gives amounts, such as west-africa-v1."
        )


def _units_are_unlikely(mm: np.ndarray) -> bool:
    """Whether the readings are odd in themselves. The satellite alone may be five times out."""
    wet = mm[mm > 0]
    return len(wet) >= 10 and (wet.mean() > 50 or (len(wet) >= 30 and wet.max() < 5))


def _checks_nothing(flags: FlagsLike) -> bool:
    return isinstance(flags, str) and flags == NO_CHECKS


def _vouched_for(checked: Checked, days: Windows) -> np.ndarray:
    """As (day, place), 1 where the user has said that the readings are to be kept."""
    names = checked.gauges.places.names
    kept = np.zeros((len(days), len(names)))
    rows = checked.flags[checked.flags["keep"] == "yes"]
    for name, start, end in rows[["station", "start", "end"]].itertuples(index=False):
        kept[np.ix_((days.ends > start) & (days.starts < end), names == name)] = 1
    return kept


def _merged_run(
    run: RunRecord, simulated: bool, day_start: pd.Timedelta, merge: MergeRecord
) -> RunRecord:
    model = {
        "name": run.model.name + MERGED,
        "outputs": tuple(BANDS),
        "rain_threshold_mm": RAIN_THRESHOLD_MM,
        "decision_threshold": None,  # it is chosen for each month
    }
    return RunRecord(
        model=run.model.model_copy(update=model),
        region=run.region,
        grid=run.grid,
        window=DAY,
        offset=day_start,
        formats=(),
        sensors=run.sensors,
        satellite_longitude=run.satellite_longitude,
        simulated=run.simulated or simulated,
        provenance=run.provenance.anonymised(),
        merge=merge,
    )


def _apart(one: pd.Timedelta, other: pd.Timedelta) -> pd.Timedelta:
    return min((one - other) % DAY, (other - one) % DAY)


def _clock(day_start: pd.Timedelta) -> str:
    return f"{time_of_day(day_start)} UTC"
