"""Holding rows out, and scoring on them beside a cold-cloud threshold fitted on the rest."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.scores import AmountSums, Counts
from rainmap.core.text import counted, joined, option
from rainmap.core.windows import DAY, HOUR
from rainmap.models.model import COLD_CLOUD, DEFAULT_MODEL, Model
from rainmap.training.config import SplitConfig
from rainmap.training.job import Job
from rainmap.training.recipes import fit_temperature
from rainmap.training.samples import Samples

# A storm lasts hours and a wet spell days, so blocks are as long as the record can afford.
_BLOCKS = ((7 * DAY, 20), (DAY, 8), (12 * HOUR, 4), (6 * HOUR, 4))  # length, fewest needed
_DAYS_FOR_A_TEST_SET = 30
_DEFAULT_TEST_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Folds:
    """Arrays of rows. `pool` is all but the test set, and each fold is a part of it."""

    pool: np.ndarray
    folds: list[np.ndarray]
    test: np.ndarray
    method: str  # in words

    def without(self, fold: np.ndarray) -> np.ndarray:
        return np.setdiff1d(self.pool, fold)


def split_rows(samples: Samples, rows: np.ndarray, config: SplitConfig, seed: int) -> Folds:
    generator = np.random.default_rng(seed)
    if config.method == "paper":
        return _as_in_the_paper(samples, rows, config.rainy_windows, generator)
    starts = pd.DatetimeIndex(samples.start[rows])
    if config.method == "stations":
        groups, method = samples.place[rows], "whole stations"
    else:
        length = next(
            (size for size, fewest in _BLOCKS if starts.floor(size).nunique() >= fewest),
            samples.window,
        )
        length = max(length, samples.window)
        groups = starts.floor(length).to_numpy()
        method = "blocks of a week" if length == 7 * DAY else f"blocks of {length / HOUR:g} hours"
    _, groups = np.unique(groups, return_inverse=True)
    if groups.max() < 1:
        unit = "station" if config.method == "stations" else "window of time"
        raise RainmapError(f"All labels are from one {unit}, so none can be held out. Add more.")

    share = config.test_share
    if share is None and starts.floor("D").nunique() >= _DAYS_FOR_A_TEST_SET:
        share = _DEFAULT_TEST_SHARE
    test = np.zeros(len(rows), bool)
    if share and groups.max() >= 2:
        test = _assign_folds(groups, samples.rain[rows], max(round(1 / share), 3), generator) == 0
    pool = rows[~test]
    fold = _assign_folds(groups[~test], samples.rain[pool], config.folds, generator)
    return Folds(pool, [pool[fold == number] for number in np.unique(fold)], rows[test], method)


def _assign_folds(
    groups: np.ndarray, rain: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Assign whole groups to folds, stratified by their rain."""
    _, groups = np.unique(groups, return_inverse=True)
    rainy = np.bincount(groups, rain)
    count = min(count, len(rainy))
    wettest_first = np.lexsort((generator.random(len(rainy)), -rainy))
    rounds = [generator.permutation(count) for _ in range(0, len(rainy), count)]
    fold = np.empty(len(rainy), int)
    fold[wettest_first] = np.concatenate(rounds)[: len(rainy)]
    return fold[groups]


def _as_in_the_paper(
    samples: Samples, rows: np.ndarray, rainy_each: int, generator: np.random.Generator
) -> Folds:
    """Random windows of the last year, at its own ratio of dry to rain. Storms leak across."""
    years = pd.DatetimeIndex(samples.start[rows]).year
    last = rows[years == years.max()]
    rainy, dry = (generator.permutation(last[samples.rain[last] == label]) for label in (1, 0))
    if len(rainy) < 2 * rainy_each + (len(last) == len(rows)):
        raise RainmapError(
            f"The paper's split takes {2 * rainy_each:,} rainy windows from the last year, and "
            f"{years.max()} has {counted(len(rainy), 'rainy window')}. Lower split.rainy_windows, "
            'or set split.method = "time".'
        )
    dry_each = len(dry) * rainy_each // len(rainy)
    validation, test = (
        np.sort(np.r_[rainy[n * rainy_each :][:rainy_each], dry[n * dry_each :][:dry_each]])
        for n in (0, 1)
    )
    method = f"random windows of {years.max()}, as in the paper: one storm can be on both sides"
    return Folds(np.setdiff1d(rows, test), [validation], test, method)


BASELINE, START = "fitted cold-cloud", "starting model"
DAILY = "daily gauges"  # the split whose samples are their days
_TIE = 0.01  # of a CSI, or as a share of an RMSE
FEWEST_RAINY_WINDOWS = 50  # with fewer, CSI is uncertain by more than any two models differ


class Assessment:
    """Adds up over the folds of a cross-validation.

    Attributes:
        amounts: for each sample, the mm given by a model that was not fitted to it, or NaN.
    """

    def __init__(self, job: Job, start: Model | None) -> None:
        self._job, self._start = job, start
        self._counts: dict[tuple[str, str], Counts] = defaultdict(Counts)
        self._sums: dict[tuple[str, str], AmountSums] = defaultdict(AmountSums)
        self._seen_before: set[str] = set()
        self.amounts = np.full(len(job.samples.mm), np.nan)

    def add(self, split: str, model: Model, training: np.ndarray, held_out: np.ndarray) -> None:
        job, samples = self._job, self._job.samples
        cold = samples.kelvin[held_out].min(axis=1) < fit_temperature(job, training)
        outputs = {model.card.arch: job.predict(model, held_out), BASELINE: {"mask": cold}}
        if self._start:
            outputs[START] = job.predict(self._start, held_out)
        for product, own in outputs.items():
            self._counts[split, product] += Counts.of(own["mask"] * 1.0, samples.rain[held_out])
            if "amount" in own:
                self._sums[split, product] += AmountSums.of(own["amount"], samples.mm[held_out])
        self.amounts[held_out] = outputs[model.card.arch].get("amount", np.nan)
        if job.card.provenance.seen.overlaps(samples.windows(held_out)).any():
            self._seen_before.add(split)

    def rows(self) -> list[dict[str, Any]]:
        """For each split, the model, the baseline and any starting model."""
        return [
            score_row(*key, counts, self._sums[key], seen_before=key[0] in self._seen_before)
            for key, counts in self._counts.items()
        ]


def score_row(
    split: str, product: str, counts: Counts, sums: AmountSums, *, seen_before: bool
) -> dict[str, Any]:
    """An undefined score is None."""
    scores = counts.scores() | {name: sums.scores()[name] for name in ("bias_mm", "rmse_mm")}
    return (
        {"split": split, "product": product, "seen_before": seen_before}
        | asdict(counts)
        | {name: None if math.isnan(score) else score for name, score in scores.items()}
    )


def verdict(scores: list[dict[str, Any]], *, from_gauges_alone: bool = False) -> str:
    """Plain words on the last split that has enough rain to judge by."""
    windows = [row for row in scores if row["split"] != DAILY]
    days = [row for row in scores if row["split"] == DAILY]
    pairs = [row for row in windows if row.get("product") != START]
    first = _against_cold_cloud(pairs, from_gauges_alone=from_gauges_alone)
    return " ".join(filter(None, [first, _against_start(windows), _against_start(days)]))


def _against_start(scores: list[dict[str, Any]]) -> str:
    starts = [row for row in scores if row.get("product") == START]
    if not starts:
        return ""
    enough = [row for row in starts if _rainy(row) >= FEWEST_RAINY_WINDOWS]
    start = enough[-1] if enough else max(starts, key=_rainy)
    model = next(row for row in scores if row["split"] == start["split"])
    gains, figures = {}, []
    if model["csi"] is not None and start["csi"] is not None and start["split"] != DAILY:
        gains["telling rain from dry"] = model["csi"] - start["csi"]
        figures.append(f"CSI {model['csi']:.3f} against {start['csi']:.3f}")
    if model["rmse_mm"] is not None and start["rmse_mm"]:
        gains["amounts"] = 1 - model["rmse_mm"] / start["rmse_mm"]
        figures.append(f"RMSE {model['rmse_mm']:.2f} mm against {start['rmse_mm']:.2f}")
        figures.append(f"bias {model['bias_mm']:+.2f} mm against {start['bias_mm']:+.2f}")
    if not gains:
        return ""
    worse = [what for what, gain in gains.items() if gain < -_TIE]
    better = [what for what, gain in gains.items() if gain > _TIE]
    standing = "about as good as the model that it started from"
    if worse:
        standing = f"WORSE than the model that it started from at {joined(worse)}"
        standing += f", though better at {better[0]}" if better else ""
    elif better:
        standing = f"better than the model that it started from at {joined(better)}"
    where = "on held-out days" if start["split"] == DAILY else f"in {start['split']}"
    words = f"It is {standing}: {joined(figures)} {where}."
    if not enough:
        return f"{words} With {counted(_rainy(start), 'rainy sample')}, that may be chance."
    if start["seen_before"]:
        return f"{words} The starting model saw some of those times."
    return f"{words} Keep the starting model." if worse and not better else words


def _against_cold_cloud(scores: list[dict[str, Any]], *, from_gauges_alone: bool) -> str:
    if not scores:
        return "No window was held out: daily gauges set the amounts, and leave the mask as it was."
    advice = ""
    if from_gauges_alone:
        advice = (
            f" With few labels, fine-tuning is safer: give {fine_tuning()} and no {option('arch')}."
        )
    pairs = list(zip(scores[::2], scores[1::2], strict=True))
    enough = [pair for pair in pairs if _rainy(pair[0]) >= FEWEST_RAINY_WINDOWS]
    if not enough:
        return (
            f"Too few rainy windows were held out ({max(map(_rainy, scores))}; "
            f"{FEWEST_RAINY_WINDOWS} are needed) to tell whether this model beats a cold-cloud "
            f"threshold.{advice}"
        )
    model, baseline = enough[-1]
    csi, split = f"CSI {model['csi']:.3f}", model["split"]
    if model["product"] == COLD_CLOUD:
        return f"This model is the cold-cloud threshold: {csi} in {split}."
    figures = f"a cold-cloud threshold: {csi} against {baseline['csi']:.3f} in {split}."
    if model["csi"] <= baseline["csi"]:
        return f"This model does NOT beat {figures} Prefer {option('arch', COLD_CLOUD)}.{advice}"
    if model["seen_before"]:
        figures += " The model that it started from saw some of those times, which flatters it."
    return f"This model beats {figures}"


def fine_tuning() -> str:
    return option("from_model", DEFAULT_MODEL)


def _rainy(row: dict[str, Any]) -> int:
    return row["hits"] + row["misses"]
