"""How the merged maps, the satellite alone and the gauges alone do at gauges that are left out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rainmap.core.evidence import PlaceScores
from rainmap.core.rain import is_rain
from rainmap.core.scores import AmountSums, Counts
from rainmap.core.text import counted

MERGED, SATELLITE_ALONE, GAUGES_ALONE = "merged", "satellite alone", "gauges alone"

_TIE = 0.01  # of the RMSE
_FEW_RAINY = 30


@dataclass
class Tally:
    """Every product is scored on the same readings."""

    amounts: dict[str, AmountSums] = field(default_factory=dict)
    counts: dict[str, Counts] = field(default_factory=dict)
    rainy: int = 0  # readings with rain, in the gauge or on the merged map
    inside: int = 0  # those of them within the interval

    def add(
        self, mm: np.ndarray, merged: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]
    ) -> None:
        products = {MERGED: merged["amount"], **others}
        mm = np.where(np.isnan(list(products.values())).any(axis=0), np.nan, mm)
        for name, values in products.items():
            self.amounts[name] = self.amounts.get(name, AmountSums()) + AmountSums.of(values, mm)
            self.counts[name] = self.counts.get(name, Counts()) + _counts(values, mm)
        rainy = is_rain(mm) + merged["mask"] > 0
        self.rainy += int(rainy.sum())
        self.inside += int((rainy & (merged["low"] <= mm) & (mm <= merged["high"])).sum())

    def table(self) -> pd.DataFrame:
        rows = [
            {"product": name, "readings": sums.count}
            | sums.scores()
            | {key: self.counts[name].scores()[key] for key in ("csi", "pod", "far")}
            for name, sums in self.amounts.items()
        ]
        table = pd.DataFrame(rows)
        table.loc[0, "in_interval"] = self.inside / self.rainy if self.rainy else np.nan
        return table

    def verdict(self) -> str:
        if not self.amounts[MERGED].count:
            return "Nothing could be scored: no gauge under the maps reported beside another."
        rmse = {name: sums.scores()["rmse_mm"] for name, sums in self.amounts.items()}
        best, second, _ = sorted(rmse, key=rmse.__getitem__)
        names = {
            MERGED: "the merged maps",
            SATELLITE_ALONE: f"the {SATELLITE_ALONE}",
            GAUGES_ALONE: f"the {GAUGES_ALONE}",
        }
        result = f"{names[best]} won"
        if rmse[second] - rmse[best] <= _TIE * rmse[second]:
            result = f"{names[best]} and {names[second]} tied"
        verdict = (
            f"At gauges left out, {result}: the daily RMSE is {rmse[MERGED]:.1f} mm merged, "
            f"{rmse[SATELLITE_ALONE]:.1f} for the {SATELLITE_ALONE} and "
            f"{rmse[GAUGES_ALONE]:.1f} for the {GAUGES_ALONE}."
        )
        rainy = self.counts[MERGED].hits + self.counts[MERGED].misses
        if rainy < _FEW_RAINY:
            verdict += f" That rests on {counted(rainy, 'rainy reading')}, too few to be sure."
        return verdict


def place_scores(
    month: pd.Period, degrees: np.ndarray, amounts: np.ndarray, mm: np.ndarray
) -> list[PlaceScores]:
    """From (day, site) of one month, and each site's longitude and latitude."""
    scored = ~np.isnan(amounts + mm).all(axis=0)
    boxes = pd.DataFrame(np.floor(degrees).astype(int))[scored]
    return [
        PlaceScores(
            west=west,
            south=south,
            year=month.year,
            month=month.month,
            gauges=len(sites),
            counts=_counts(amounts[:, sites], mm[:, sites]),
            amounts=AmountSums.of(amounts[:, sites], mm[:, sites]),
        )
        for (west, south), own in boxes.groupby([0, 1]).groups.items()
        if len(sites := own.to_numpy())
    ]


def _counts(amounts: np.ndarray, mm: np.ndarray) -> Counts:
    return Counts.of(is_rain(amounts), is_rain(mm))
