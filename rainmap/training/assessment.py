"""Scores on held-out rows, beside a cold-cloud threshold fitted on the same training rows."""

import math
from collections import defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from rainmap.core.scores import Counts
from rainmap.models.model import Model
from rainmap.training.fit_cold_cloud import fit_temperature
from rainmap.training.recipe import Task

BASELINE = "fitted cold-cloud"
FEWEST_RAINY_WINDOWS = 50  # with fewer, CSI is uncertain by more than any two models differ
_FINE_TUNE = " With few labels, fine-tuning is safer: give --from west-africa-v1 and no --arch."


class Assessment:
    """Adds up over the folds of a cross-validation."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._counts: dict[tuple[str, str], Counts] = defaultdict(Counts)
        self._seen_before: set[str] = set()

    def add(self, split: str, model: Model, training: np.ndarray, held_out: np.ndarray) -> None:
        task, samples = self._task, self._task.samples
        calls = {
            model.card.arch: task.predict(model, held_out)["mask"],
            BASELINE: samples.kelvin[held_out].min(axis=1) < fit_temperature(task, training),
        }
        for product, mask in calls.items():
            self._counts[split, product] += Counts.of(mask.astype(float), samples.rain[held_out])
        if task.card.provenance.seen.overlaps(samples.windows(held_out)).any():
            self._seen_before.add(split)

    def rows(self) -> list[dict[str, Any]]:
        """For each split, the model and then the baseline. An undefined score is None."""
        return [
            {"split": split, "product": product, "seen_before": split in self._seen_before}
            | asdict(counts)
            | {
                name: None if math.isnan(score) else score
                for name, score in counts.scores().items()
            }
            for (split, product), counts in self._counts.items()
        ]


def verdict(scores: list[dict[str, Any]], *, from_gauges_alone: bool = False) -> str:
    """Plain words on the last split that has enough rain to judge by."""
    if not scores:
        return "No window was held out: daily gauges set the amounts, and leave the mask as it was."
    advice = _FINE_TUNE * from_gauges_alone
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
    if model["product"] == "cold-cloud":
        return f"This model is the cold-cloud threshold: {csi} in {split}."
    figures = f"a cold-cloud threshold: {csi} against {baseline['csi']:.3f} in {split}."
    if model["csi"] <= baseline["csi"]:
        return f"This model does NOT beat {figures} Prefer --arch cold-cloud.{advice}"
    flattered = " The model that it started from saw some of those times, which flatters it."
    return f"This model beats {figures}{flattered * model['seen_before']}"


def _rainy(row: dict[str, Any]) -> int:
    return row["hits"] + row["misses"]
