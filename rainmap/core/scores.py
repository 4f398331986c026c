"""Scores from counts and sums, which add up across days and workers. Ratios are taken last."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

OUTCOMES = ("hits", "misses", "false_alarms", "correct_negatives")
HIT, MISS, FALSE_ALARM, CORRECT_NEGATIVE = range(4)
NOT_SCORED = -1

_ROUNDING = 1e-10  # a variance this small, beside the mean square, is that of a constant

_BINS = 100
_RELIABILITY_BINS = 10
_NUDGE = 1e-4  # of a bin: 0.7 stored as float32 is a little less than 0.7

FEWEST_RAINY_DAYS = 10
_DRAWS = 2000
_PERCENTILES = (2.5, 97.5)
_BLOCK_DAYS = 30  # longer than a wet or dry spell's hold on the errors
_BLOCK_DRAWS = 1000


@dataclass(frozen=True)
class Counts:
    """Tables add up, with `+` or `sum(tables, Counts())`. Ratios are taken last."""

    hits: int = 0
    misses: int = 0
    false_alarms: int = 0
    correct_negatives: int = 0

    @classmethod
    def of(cls, predicted: ArrayLike, observed: ArrayLike) -> Self:
        """Count two arrays of 1 (rain) and 0 (dry). A pair that holds a NaN is not scored."""
        found = outcomes(predicted, observed)
        return cls(*np.bincount(found[found != NOT_SCORED], minlength=4).tolist())

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def scores(self) -> dict[str, float]:
        """Accuracy, pod, sr, far, fbias, f1, csi, ets and hss. An empty denominator gives NaN."""
        return {name: float(value) for name, value in table_scores(astuple(self)).items()}


def outcomes(predicted: ArrayLike, observed: ArrayLike) -> np.ndarray:
    """Give each pair's position in `OUTCOMES`, or `NOT_SCORED` if either side is NaN."""
    predicted, observed = np.asarray(predicted), np.asarray(observed)
    if predicted.shape != observed.shape:
        raise ValueError(f"cannot pair arrays of shape {predicted.shape} and {observed.shape}")
    for values in (predicted, observed):
        if ((values != 0) & (values != 1) & ~np.isnan(values)).any():
            raise ValueError("rain must be given as 1, dry as 0 and missing as NaN")
    found = (predicted == 0).astype(np.int8) + 2 * (observed == 0).astype(np.int8)
    return np.where(np.isnan(predicted) | np.isnan(observed), np.int8(NOT_SCORED), found)


def count_by(found: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """Give a table for each group, (group, outcome). `group` numbers the `outcomes`, from 0."""
    scored = found != NOT_SCORED
    cells = np.broadcast_to(group, found.shape)[scored].astype(np.intp) * 4 + found[scored]
    return np.bincount(cells, minlength=groups * 4).reshape(groups, 4)


def table_scores(tables: ArrayLike) -> dict[str, np.ndarray]:
    """The scores of many tables at once. The last axis follows `OUTCOMES`."""
    hits, misses, false_alarms, negatives = np.moveaxis(np.asarray(tables, float), -1, 0)
    observed, predicted = hits + misses, hits + false_alarms
    wrong, total = misses + false_alarms, observed + false_alarms + negatives
    # The total times the hits beyond chance. Kept whole, so that an empty denominator is 0.
    excess = hits * negatives - misses * false_alarms
    return {
        "accuracy": ratio(hits + negatives, total),
        "pod": ratio(hits, observed),
        "sr": ratio(hits, predicted),
        "far": ratio(false_alarms, predicted),
        "fbias": ratio(predicted, observed),
        "f1": ratio(2 * hits, 2 * hits + wrong),
        "csi": ratio(hits, hits + wrong),
        "ets": ratio(excess, excess + wrong * total),
        "hss": ratio(2 * excess, 2 * excess + wrong * total),
    }


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Divide, giving NaN for an empty denominator."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))


@dataclass(frozen=True)
class AmountSums:
    """Sums that add up with `+`, so that no depth need be kept."""

    count: int = 0
    predicted: float = 0.0
    observed: float = 0.0
    predicted_squared: float = 0.0
    observed_squared: float = 0.0
    product: float = 0.0
    error_squared: float = 0.0

    @classmethod
    def of(cls, predicted: ArrayLike, observed: ArrayLike) -> Self:
        """Sum two arrays of mm. A pair that holds a NaN is not scored."""
        p, o = np.asarray(predicted, float), np.asarray(observed, float)
        scored = ~np.isnan(p + o)
        p, o = p[scored], o[scored]
        return cls(len(p), p.sum(), o.sum(), p @ p, o @ o, p @ o, (p - o) @ (p - o))

    def __add__(self, other: "AmountSums") -> "AmountSums":
        return AmountSums(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def scores(self) -> dict[str, float]:
        """Mean depths, bias (predicted minus observed) and RMSE in mm, and Pearson's r."""
        p, o, pp, oo, po, error_squared = ratio(astuple(self)[1:], self.count).tolist()
        variances = pp - p * p, oo - o * o
        both_vary = variances[0] > _ROUNDING * pp and variances[1] > _ROUNDING * oo
        return {
            "mean_predicted_mm": p,
            "mean_observed_mm": o,
            "bias_mm": p - o,
            "rmse_mm": error_squared**0.5,
            "correlation": (po - p * o) / np.sqrt(np.prod(variances)) if both_vary else np.nan,
        }


def rmse(predicted: np.ndarray, observed: np.ndarray) -> float:
    """Over every pair, so that one missing prediction makes it NaN."""
    sums = AmountSums.of(predicted, observed)
    return sums.scores()["rmse_mm"] if sums.count == observed.size else np.nan


@dataclass(frozen=True, eq=False)
class ProbabilitySums:
    """Sums in bins one percent wide. They add up with `+`, so that no sample need be kept."""

    # Rows: samples, rainy samples, probability and squared error.
    binned: np.ndarray = field(default_factory=lambda: np.zeros((4, _BINS)))

    @classmethod
    def of(cls, probability: ArrayLike, observed: ArrayLike) -> Self:
        """`observed` is 1 for rain and 0 for dry. A pair that holds a NaN is not scored."""
        p, o = np.asarray(probability, float), np.asarray(observed, float)
        scored = ~np.isnan(p + o)
        p, o = p[scored], o[scored]
        bins = (p * _BINS + _NUDGE).astype(int).clip(0, _BINS - 1)
        sums = [np.bincount(bins, weights, _BINS) for weights in (None, o, p, (p - o) ** 2)]
        return cls(np.array(sums, float))

    def __add__(self, other: "ProbabilitySums") -> "ProbabilitySums":
        return ProbabilitySums(self.binned + other.binned)

    def scores(self) -> dict[str, float]:
        """The Brier score, and its skill over always giving the samples' own rain frequency."""
        samples, rainy, _, error_squared = self.binned.sum(axis=1)
        brier, frequency = ratio(error_squared, samples), ratio(rainy, samples)
        skill = 1 - ratio(brier, frequency * (1 - frequency))
        return {"brier": float(brier), "brier_skill": float(skill)}

    def reliability(self) -> pd.DataFrame:
        """Give `probability`, `frequency` and `samples` for each tenth that has samples."""
        samples, rainy, probability, _ = self.binned.reshape(4, _RELIABILITY_BINS, -1).sum(axis=2)
        table = {"probability": ratio(probability, samples), "frequency": ratio(rainy, samples)}
        return pd.DataFrame(table | {"samples": samples.astype(int)})[samples > 0]

    def precision_recall(self) -> pd.DataFrame:
        """Give `precision` and `recall` when rain is called at or above each `threshold`."""
        called, hits = np.cumsum(self.binned[:2, ::-1], axis=1)[:, ::-1]
        table = {"precision": ratio(hits, called), "recall": ratio(hits, hits[0])}
        return pd.DataFrame({"threshold": np.arange(_BINS) / _BINS} | table)[called > 0]


def fraction_sums(predicted: np.ndarray, observed: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """Give sums, (width, 2), that add up over time and that `fractions_skill` turns into scores.

    Both arrays are (time, y, x) of 1, 0 and NaN. Squares of each odd width lie wholly on the
    grid. A fraction is taken over the cells that both sides have, and a square whose centre is
    missing is left out.
    """
    valid = ~np.isnan(predicted + observed)
    fields = np.stack([valid, valid & (predicted == 1), valid & (observed == 1)])
    fields = fields[:, fields[1:].any(axis=(0, 2, 3))]  # a time with no rain adds nothing
    _, times, height, across = fields.shape
    corner_sums = np.zeros((3, times, height + 1, across + 1), np.int32)
    corner_sums[..., 1:, 1:] = fields.cumsum(axis=2, dtype=np.int32).cumsum(axis=3, dtype=np.int32)
    sums = np.zeros((len(widths), 2))
    for index, width in enumerate(widths):
        strips = corner_sums[..., width:, :] - corner_sums[..., :-width, :]
        cells, one, other = strips[..., width:] - strips[..., :-width]
        half = width // 2
        used = fields[0, :, half : height - half, half : across - half] & (one + other > 0)
        one, other = one[used] / cells[used], other[used] / cells[used]
        sums[index] = (one - other) @ (one - other), one @ one + other @ other
    return sums


def fractions_skill(sums: np.ndarray) -> np.ndarray:
    """A score for each width: NaN if neither side had rain."""
    return 1 - ratio(sums[..., 0], sums[..., 1])


def rainy_days(daily_tables: np.ndarray) -> int:
    """How many days had observed rain, in tables of (product, day, outcome)."""
    return int(daily_tables[0][:, [HIT, MISS]].any(axis=1).sum())


def resampled_scores(daily_tables: np.ndarray) -> dict[str, np.ndarray] | None:
    """Give each score as (product, draw), or None if too few days had rain.

    Every product gets the same days in a draw, so differences between products are paired.
    The draws are the same in every run.
    """
    if rainy_days(daily_tables) < FEWEST_RAINY_DAYS:
        return None
    tables = daily_tables[:, daily_tables[0].any(axis=1)].astype(float)
    days, generator = tables.shape[1], np.random.default_rng(0)
    draws = [
        np.bincount(generator.integers(days, size=days), minlength=days) @ tables
        for _ in range(_DRAWS)
    ]
    return table_scores(np.stack(draws, axis=1))


def rmse_gain(
    predicted: np.ndarray, rival: np.ndarray, observed: np.ndarray, seed: int
) -> tuple[float, float, float]:
    """By how many mm the prediction's RMSE is below the rival's, and a 95% interval for that.

    The interval comes from a circular block bootstrap of the days, the same ones for both.
    """
    count = len(observed)
    block = min(_BLOCK_DAYS, max(count // 10, 1))
    starts = np.random.default_rng(seed).integers(count, size=(_BLOCK_DRAWS, count // block))

    def resampled(values: np.ndarray) -> np.ndarray:
        squares = np.pad((values - observed) ** 2, (0, block - 1), "wrap")
        return np.sqrt(np.convolve(squares, np.ones(block) / block, "valid")[starts].mean(axis=1))

    low, high = interval(resampled(rival) - resampled(predicted))
    return rmse(rival, observed) - rmse(predicted, observed), low, high


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The middle 95% of the draws. NaN if so many have no score that it could lie anywhere."""
    if np.isnan(draws).mean() * 100 > _PERCENTILES[0]:
        return np.nan, np.nan
    low, high = np.nanpercentile(draws, _PERCENTILES)
    return float(low), float(high)
