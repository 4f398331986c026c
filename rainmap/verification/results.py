"""Turning tallies into tables. Ratios are taken here, last."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from rainmap.core.grid import nominal_pixel_km
from rainmap.core.scores import (
    OUTCOMES,
    AmountSums,
    ProbabilitySums,
    fractions_skill,
    interval,
    ratio,
    table_scores,
)
from rainmap.verification.exposure import trained_stations, trained_windows
from rainmap.verification.run import Verification
from rainmap.verification.tally import DAYLIGHT, RAIN_CLASSES, Tally

_NO_INTERVAL = (np.nan, np.nan)


def scores(tally: Tally) -> pd.DataFrame:
    """A row for each product."""
    comparison, totals = tally.comparison, tally.by_time.sum(axis=1)
    names, draws = comparison.names, tally.draws
    sums = [
        tally.amounts.get(name, AmountSums()).scores()
        | tally.probabilities.get(name, ProbabilitySums()).scores()
        for name in names
    ]
    limits = {}
    for score in table_scores(totals):
        pairs = [interval(draws[score][at]) if draws else _NO_INTERVAL for at in range(len(names))]
        limits[f"{score}_low"], limits[f"{score}_high"] = np.transpose(pairs)
    about = {
        "samples": tally.scored,
        "dropped": sum(tally.dropped().values()),
        "days": int(tally.by_day()[0].any(axis=1).sum()),
        "start": tally.scored_period.start,
        "end": tally.scored_period.end,
    }
    return pd.DataFrame(
        _labels(tally, names)
        | _counted(totals)
        | pd.DataFrame(sums).to_dict("list")
        | limits
        | about
    )


def differences(tally: Tally) -> pd.DataFrame:
    """Each score of each folder of maps, minus that of each later product."""
    names, draws = tally.comparison.names, tally.draws
    rows = [
        (
            names[one],
            names[other],
            score,
            values[one] - values[other],
            *(interval(draws[score][one] - draws[score][other]) if draws else _NO_INTERVAL),
        )
        for one, other in combinations(range(len(names)), 2)
        if one < len(tally.comparison.maps)
        for score, values in table_scores(tally.by_time.sum(axis=1)).items()
    ]
    table = pd.DataFrame(rows, columns=["product", "other", "score", "difference", "low", "high"])
    return pd.DataFrame(_labels(tally, table.pop("product").tolist()) | dict(table.items()))


def breakdown(tally: Tally) -> pd.DataFrame:
    """A row for each product and each `group` of samples, `by` month, station and so on."""
    comparison = tally.comparison
    starts, stations = comparison.times.starts, comparison.sites.stations
    groupings = {"month": _grouped(tally.by_time, starts.strftime("%m"))}
    if not comparison.is_daily:
        groupings["hour"] = _grouped(tally.by_time, starts.strftime("%H:%M"))
        groupings["day_or_night"] = np.array(DAYLIGHT), tally.by_daylight
        groupings["rain_class"] = np.array(RAIN_CLASSES), tally.by_class
    if (trained := times_trained_on(tally).any(axis=0)).any():
        groupings["training"] = _grouped(tally.by_time, np.where(trained, "trained on", "unseen"))
    if stations:
        groupings["station"] = stations.names, tally.by_site
    parts = []
    for by, (groups, tables) in groupings.items():
        labels = _labels(tally, np.repeat(comparison.names, len(groups)).tolist())
        labels |= {"by": by, "group": np.tile(groups, len(tables))}
        tables = tables.reshape(-1, 4)
        samples = tables.sum(axis=1)
        wrong = {"samples": samples, "misclassified": ratio(tables[:, 1:3].sum(axis=1), samples)}
        parts.append(pd.DataFrame(labels | _counted(tables) | wrong)[samples > 0])
    return pd.concat(parts, ignore_index=True)


def fractions(tally: Tally) -> pd.DataFrame:
    """The fractions skill score by scale. It has no rows at gauges."""
    names, cells = tally.comparison.names, tally.comparison.sites.cells
    widths = np.tile(np.array(tally.fss_widths, int), len(names))
    return pd.DataFrame(
        _labels(tally, np.repeat(names, len(tally.fss_widths)).tolist())
        | {
            "width_cells": widths,
            "width_km": (widths * (nominal_pixel_km(cells) if cells else np.nan)).round(1),
            "fss": fractions_skill(tally.fractions).ravel(),
        }
    )


def dropped(tally: Tally) -> pd.DataFrame:
    reasons = tally.dropped()
    table = pd.DataFrame({"reason": list(reasons), "samples": np.array([*reasons.values()], int)})
    table.insert(0, "reference", tally.comparison.reference.name)
    table.insert(1, "period", tally.comparison.period_label)
    return table


# By the name of the CSV file.
TABLES = {
    "scores": scores,
    "differences": differences,
    "breakdown": breakdown,
    "fss": fractions,
    "dropped": dropped,
}


def below(min_csi: float, verification: Verification) -> list[str]:
    """Say which maps fall short, over each reference's shortest period. A blank CSI does."""
    failures = []
    for tally in verification.leading:
        comparison = tally.comparison
        each = table_scores(tally.by_time.sum(axis=1))["csi"]
        for product, csi in zip(comparison.maps, each, strict=False):
            pair = f"{product.name} against {comparison.reference.name}"
            if np.isnan(csi):
                failures.append(f"{pair} has no CSI, because neither has any rain.")
            elif csi < min_csi:
                failures.append(f"{pair} has a CSI of {csi:.4f}, which is below {min_csi:g}.")
    return failures


def times_trained_on(tally: Tally) -> np.ndarray:
    """Say which scored times each folder's model was trained on, as (folder, time)."""
    times, maps = tally.comparison.times, tally.comparison.maps
    each = [trained_windows(product.store.run.provenance, times) for product in maps]
    return np.array(each) & tally.scored_times


def stations_trained_on(tally: Tally) -> np.ndarray:
    """Say which scored stations each folder's model was trained at, as (folder, station)."""
    stations, maps = tally.comparison.sites.stations, tally.comparison.maps
    if stations is None:
        return np.zeros((len(maps), 0), bool)
    each = [trained_stations(product.store.run.provenance, stations) for product in maps]
    return np.array(each) & tally.by_site[0].any(axis=1)


def for_all(table: Callable[[Tally], pd.DataFrame], verification: Verification) -> pd.DataFrame:
    """One of the tables above for every reference and period, marked if it is simulated."""
    parts = [table(tally) for tally in verification.tallies]
    joined = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    return joined.assign(simulated=verification.inputs.simulated)


def _labels(tally: Tally, products: Sequence[str]) -> dict[str, object]:
    comparison = tally.comparison
    return {
        "product": products,
        "reference": comparison.reference.name,
        "period": comparison.period_label,
    }


def _counted(tables: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(OUTCOMES, tables.T, strict=True)) | table_scores(tables)


def _grouped(by_time: np.ndarray, labels: pd.Index | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    groups, which = np.unique(np.asarray(labels), return_inverse=True)
    sums = [by_time[:, which == number].sum(axis=1) for number in range(len(groups))]
    return groups, np.stack(sums, axis=1)
