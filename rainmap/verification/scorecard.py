"""Turning a comparison's sums into tables. Ratios are taken here, last, and once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from rainmap.core.grid import nominal_pixel_km
from rainmap.core.rain import is_rain
from rainmap.core.scores import (
    OUTCOMES,
    AmountSums,
    Counts,
    ProbabilitySums,
    fractions_skill,
    interval,
    ratio,
    resampled_scores,
    table_scores,
)
from rainmap.core.windows import Period, Unit, calendar_spans
from rainmap.verification.comparison import Comparison
from rainmap.verification.tally import DAYLIGHT, RAIN_CLASSES, Tally

# Each is an attribute of a scorecard, and the name of a CSV file.
TABLES = ("scores", "differences", "breakdown", "fss", "dropped")

_NO_INTERVAL = (np.nan, np.nan)


class _SpanTotals:
    """Sums over dekads or months. One counts at a site only if all of its days were scored."""

    def __init__(self, unit: Unit, threshold_mm: float) -> None:
        self.unit, self._threshold_mm = unit, threshold_mm
        self.amounts: dict[str, AmountSums] = defaultdict(AmountSums)
        self.counts: dict[str, Counts] = defaultdict(Counts)
        self.spans: list[pd.Interval] = []  # that were scored
        self._span: pd.Interval | None = None
        self._days, self._mm = 0, np.zeros(0)

    def add(self, day: pd.DatetimeIndex, observed: np.ndarray, mm: dict[str, np.ndarray]) -> None:
        """Days come in order, so only one span's totals are held."""
        values = np.array([observed, *mm.values()], float)
        if self._span is None or day[0] not in self._span:
            self._span, self._days, self._mm = calendar_spans(day, self.unit)[0], 0, 0 * values
        self._days += 1
        self._mm += values
        if self._days < self._span.length.days or np.isnan(self._mm[0]).all():
            return
        self.spans.append(self._span)
        rain = is_rain(self._mm, self._threshold_mm)
        for row, name in enumerate(mm, 1):
            self.amounts[name] += AmountSums.of(self._mm[row], self._mm[0])
            self.counts[name] += Counts.of(rain[row], rain[0])


class Scorecard(Tally):
    """The tally of a whole comparison. Ask for its tables only when every day has been added."""

    def __init__(self, comparison: Comparison) -> None:
        super().__init__(comparison, slice(None))
        self.comparison = comparison
        self.lost[0], self.lost[1] = comparison.passed_over
        threshold_mm = comparison.products[0].run.model.rain_threshold_mm
        self._totals = [_SpanTotals("dekad", threshold_mm), _SpanTotals("month", threshold_mm)]

    def add(self, day: Tally) -> None:
        super().add(day)
        if day.day_mm:
            for totals in self._totals:
                totals.add(day.times.starts, *day.day_mm)

    @cached_property
    def unseen(self) -> "Scorecard | None":
        """The `scores` and `differences` of the times that no model was trained on.

        None unless there are times of both kinds.
        """
        trained = self.times_trained_on.sum(axis=0) > 0
        if not trained.any() or not (self.scored_times & ~trained).any():
            return None
        card = Scorecard(self.comparison)
        card.by_time, card.amounts = self.by_time * ~trained[:, None], self.unseen_amounts
        return card

    @cached_property
    def span_scores(self) -> pd.DataFrame:
        """As `scores`, for the totals of dekads and of months."""
        rows = [
            {"product": name, "reference": self.comparison.reference.name, "period": totals.unit}
            | asdict(totals.counts[name])
            | totals.counts[name].scores()
            | sums.scores()
            | {
                "samples": sums.count,
                "dropped": len(calendar_spans(self.comparison.days, totals.unit))
                * int(self.scored_sites.sum())
                - sums.count,
                "days": sum(span.length.days for span in totals.spans),
                "start": totals.spans[0].left,
                "end": totals.spans[-1].right,
            }
            for totals in self._totals
            for name, sums in totals.amounts.items()
        ]
        return pd.DataFrame(rows)

    @property
    def scored(self) -> int:
        return int(self.by_time[0].sum())

    @property
    def scored_times(self) -> np.ndarray:
        return self.by_time[0].any(axis=1)

    @property
    def scored_sites(self) -> np.ndarray:
        return self.by_site[0].any(axis=1)

    @property
    def scored_period(self) -> Period:
        return self.times[self.scored_times].period

    @cached_property
    def by_day(self) -> np.ndarray:
        _, firsts = np.unique(self.comparison.days, return_index=True)
        return np.add.reduceat(self.by_time, firsts, axis=1)

    @cached_property
    def draws(self) -> dict[str, np.ndarray] | None:
        """Scores of resampled days."""
        return resampled_scores(self.by_day)

    @cached_property
    def reasons_dropped(self) -> dict[str, int]:
        """How many samples of the maps' period were not scored, each under its first reason."""
        comparison = self.comparison
        inside = self.ever_mapped | (comparison.cells is None or not self.scored)
        unshared = comparison.times_mapped - comparison.times_shared
        missing = (f"missing in {source.name}" for source in comparison.sources)
        reasons = {
            "outside the region, or never mapped": comparison.times_mapped * (~inside).sum(),
            "outside the period that all share": unshared * inside.sum(),
        }
        lost = self.lost[:, inside].sum(axis=1)
        reasons.update(zip(["not held out for the test", *missing], lost, strict=True))
        return {reason: int(count) for reason, count in reasons.items() if count}

    @cached_property
    def times_trained_on(self) -> np.ndarray:
        """Which scored times shaped each product's model, at any place, as (product, time)."""
        return self.comparison.trained_on & self.scored_times

    @cached_property
    def stations_trained_on(self) -> np.ndarray:
        """Which scored stations each product's model was trained at, as (product, station)."""
        stations, products = self.comparison.stations, self.comparison.products
        if stations is None:
            return np.zeros((len(products), 0), bool)
        each = [one.run.provenance.trained_at(stations) for one in products]
        return np.array(each) & self.scored_sites

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each product."""
        comparison, totals = self.comparison, self.by_time.sum(axis=1)
        names, draws = comparison.names, self.draws
        sums = [
            self.amounts.get(name, AmountSums()).scores()
            | self.probabilities.get(name, ProbabilitySums()).scores()
            for name in names
        ]
        limits = {}
        for score in table_scores(totals):
            pairs = [
                interval(draws[score][at]) if draws else _NO_INTERVAL for at in range(len(names))
            ]
            limits[f"{score}_low"], limits[f"{score}_high"] = np.transpose(pairs)
        about = {
            "samples": self.scored,
            "dropped": sum(self.reasons_dropped.values()),
            "days": int(self.by_day[0].any(axis=1).sum()),
            "start": self.scored_period.start,
            "end": self.scored_period.end,
        }
        return pd.DataFrame(
            self._labels(names)
            | _counted(totals)
            | pd.DataFrame(sums).to_dict("list")
            | limits
            | about
        )

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each score of each set of maps, minus that of each later product."""
        names, draws = self.comparison.names, self.draws
        rows = [
            (
                names[one],
                names[other],
                score,
                values[one] - values[other],
                *(interval(draws[score][one] - draws[score][other]) if draws else _NO_INTERVAL),
            )
            for one, other in combinations(range(len(names)), 2)
            if one < len(self.comparison.products)
            for score, values in table_scores(self.by_time.sum(axis=1)).items()
        ]
        table = pd.DataFrame(
            rows, columns=["product", "other", "score", "difference", "low", "high"]
        )
        return pd.DataFrame(self._labels(table.pop("product").tolist()) | dict(table.items()))

    @cached_property
    def breakdown(self) -> pd.DataFrame:
        """A row for each product and each `group` of samples, `by` month, station and so on."""
        comparison = self.comparison
        starts, stations = self.times.starts, comparison.stations
        groupings = {"month": _grouped(self.by_time, starts.strftime("%m"))}
        if not comparison.is_daily:
            groupings["hour"] = _grouped(self.by_time, starts.strftime("%H:%M"))
            groupings["day_or_night"] = np.array(DAYLIGHT), self.by_daylight
            groupings["rain_class"] = np.array(RAIN_CLASSES), self.by_class
        if (trained := self.times_trained_on.any(axis=0)).any():
            groupings["training"] = _grouped(
                self.by_time, np.where(trained, "trained on", "unseen")
            )
        if stations:
            groupings["station"] = stations.names, self.by_site
        parts = []
        for by, (groups, tables) in groupings.items():
            labels = self._labels(np.repeat(comparison.names, len(groups)).tolist())
            labels |= {"by": by, "group": np.tile(groups, len(tables))}
            tables = tables.reshape(-1, 4)
            samples = tables.sum(axis=1)
            wrong = {
                "samples": samples,
                "misclassified": ratio(tables[:, 1:3].sum(axis=1), samples),
            }
            parts.append(pd.DataFrame(labels | _counted(tables) | wrong)[samples > 0])
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def fss(self) -> pd.DataFrame:
        """The fractions skill score by scale. It has no rows at gauges."""
        names, cells = self.comparison.names, self.comparison.cells
        widths = np.tile(np.array(self.fss_widths, int), len(names))
        return pd.DataFrame(
            self._labels(np.repeat(names, len(self.fss_widths)).tolist())
            | {
                "width_cells": widths,
                "width_km": (widths * (nominal_pixel_km(cells) if cells else np.nan)).round(1),
                "fss": fractions_skill(self.fractions).ravel(),
            }
        )

    @cached_property
    def dropped(self) -> pd.DataFrame:
        reasons = self.reasons_dropped
        table = pd.DataFrame(
            {"reason": list(reasons), "samples": np.array([*reasons.values()], int)}
        )
        table.insert(0, "reference", self.comparison.reference.name)
        table.insert(1, "period", self.comparison.period_label)
        return table

    def cell_scores(self, product: int) -> dict[str, np.ndarray]:
        """Give the four counts and `csi` as (y, x): NaN in a cell that was never scored."""
        assert self.comparison.cells
        tables = self.by_site[product].reshape(*self.comparison.cells.shape.yx, 4)
        counts = np.where(tables.any(axis=2, keepdims=True), tables, np.nan)
        found = dict(zip(OUTCOMES, np.moveaxis(counts, 2, 0), strict=True))
        return found | {"csi": table_scores(tables)["csi"]}

    def _labels(self, products: Sequence[str]) -> dict[str, object]:
        reference, period = self.comparison.reference.name, self.comparison.period_label
        return {"product": products, "reference": reference, "period": period}


def _counted(tables: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(OUTCOMES, tables.T, strict=True)) | table_scores(tables)


def _grouped(by_time: np.ndarray, labels: pd.Index | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    groups, which = np.unique(np.asarray(labels), return_inverse=True)
    sums = [by_time[:, which == number].sum(axis=1) for number in range(len(groups))]
    return groups, np.stack(sums, axis=1)
