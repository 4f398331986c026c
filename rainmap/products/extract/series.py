"""From days of maps to rows of a table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import groupby, islice
from typing import Literal

import numpy as np
import pandas as pd
import shapely

from rainmap.core.progress import progress_bar
from rainmap.core.windows import Period, Unit, calendar_spans
from rainmap.maps.days import DayOfMaps, DayReader
from rainmap.products.extract.sites import Sites
from rainmap.products.extract.weights import Weights

Step = Literal["window", "day", "dekad", "month"]

_ROWS_AT_ONCE = 50_000
_LEAST_AREA = 0.5 - 1e-6  # of a polygon. The rain on a sliver is not the polygon's.


@dataclass(frozen=True, eq=False)
class Sums:
    """Sums over some windows, for each site. Areas are shares of the site."""

    valid_area: np.ndarray
    rainy_area: np.ndarray
    mm: np.ndarray  # of each window's mean over the valid area
    windows: np.ndarray  # that have a mean
    covered_windows: np.ndarray  # whose mean is of enough of the area to stand for it
    rain_days: np.ndarray  # of each day's share of the area where rain was seen
    decided_days: np.ndarray  # above 0 if some pixel was, on some day, surely rainy or dry

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


Span = tuple[pd.Timestamp, pd.Timestamp, Sums]


class Extraction:
    """Rows come in order of time, then of site. A few are in memory at once."""

    def __init__(self, reader: DayReader, sites: Sites, weights: Weights, by: Step) -> None:
        self._reader, self._sites, self._weights, self._by = reader, sites, weights, by
        self.rows = 0
        self.seen = np.zeros(len(sites), bool)  # whether a site has had any value
        self.covered = np.zeros(len(sites), bool)  # and one for enough of its area

    def frames(self, period: Period) -> Iterator[pd.DataFrame]:
        with progress_bar("Extracting", len(self._reader.days)) as advance:

            def days() -> Iterator[DayOfMaps]:
                for day in self._reader.read(self._weights.block):
                    yield day
                    advance(1)

            by = self._by
            spans = self._windows(days(), period) if by == "window" else self._totals(days(), by)
            while some := list(islice(spans, max(_ROWS_AT_ONCE // len(self._sites), 1))):
                yield self._frame(some)

    def _windows(self, days: Iterable[DayOfMaps], period: Period) -> Iterator[Span]:
        window, wanted = self._reader.store.window, period.overlap(self._reader.mapped)
        unused = np.zeros(len(self._sites))
        for day in days:
            for at, parts in enumerate(zip(*self._by_window(day), strict=True)):
                if wanted.start <= (start := day.start + at * window) < wanted.end:
                    valid, rainy, mm, has_mean, covered = parts
                    sums = Sums(valid, rainy, mm, has_mean, covered, unused, unused)
                    yield start, start + window, sums

    def _totals(self, days: Iterable[DayOfMaps], unit: Unit) -> Iterator[Span]:
        spans = calendar_spans(self._reader.days, unit)
        for number, own in groupby(days, lambda day: spans.get_loc(day.start)):
            sums = map(self._by_day, own)
            yield spans[number].left, spans[number].right, sum(sums, next(sums))

    def _by_window(self, day: DayOfMaps) -> tuple[np.ndarray, ...]:
        valid, rainy = self._weights.apply(day.valid), self._weights.apply(day.rain)
        mm = np.full_like(valid, np.nan) if day.mm is None else self._weights.apply(day.mm)
        return valid, rainy, _ratio(mm, valid, 0), valid > 0, valid >= _LEAST_AREA

    def _by_day(self, day: DayOfMaps) -> Sums:
        rain, whole = day.rain.any(axis=0), day.valid.all(axis=0)
        rainy, seen, decided = self._weights.apply(
            np.stack([rain, day.valid.any(axis=0), rain | whole])
        )
        valid, rainy_area, mm, windows, covered = (one.sum(axis=0) for one in self._by_window(day))
        return Sums(valid, rainy_area, mm, windows, covered, _ratio(rainy, seen, 0), decided)

    def _frame(self, spans: list[Span]) -> pd.DataFrame:
        store, sites = self._reader.store, self._sites
        starts, ends = (
            pd.DatetimeIndex([span[edge] for span in spans]).repeat(len(sites)) for edge in (0, 1)
        )
        sums = Sums(
            *(np.concatenate([getattr(s, f.name) for *_, s in spans]) for f in fields(Sums))
        )
        site = np.tile(np.arange(len(sites)), len(spans))
        expected = ((ends - starts) // store.window).to_numpy()
        columns = {
            "name": pd.Categorical.from_codes(site, pd.Index(sites.names)),
            "start": starts,
            "end": ends,
            "rainy_fraction": _ratio(sums.rainy_area, sums.valid_area, np.nan).round(6),
            "rain_mm": np.where(sums.covered_windows == expected, sums.mm, np.nan).round(4),
            "valid_fraction": (sums.valid_area / expected).round(6),
        }
        if self._by != "window":
            columns["observed_mm"] = np.where(sums.windows > 0, sums.mm, np.nan).round(4)
            columns["rain_days"] = np.where(sums.decided_days > 0, sums.rain_days, np.nan).round(4)
        if (shapely.get_type_id(sites.shapes) == shapely.GeometryType.POINT).all():
            columns["lat"] = shapely.get_y(sites.shapes).round(6)[site]
            columns["lon"] = shapely.get_x(sites.shapes).round(6)[site]
        # A day that runs past midnight belongs to the month in which it starts.
        checked = store.run.provenance.gauge_amount_months if self._reader.has_amounts else []
        columns["amounts_validated"] = starts.month.isin(checked)
        columns["simulated"] = store.run.simulated
        self.rows += len(site)
        self.seen[site[sums.windows > 0]] = True
        self.covered[site[sums.covered_windows > 0]] = True
        return pd.DataFrame(columns)


def _ratio(above: np.ndarray, below: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(above, below, out=np.full(below.shape, float(otherwise)), where=below > 0)
