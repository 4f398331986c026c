"""From samples to a finished model: dividing, fitting and scoring."""

from collections.abc import Callable

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.text import counted
from rainmap.models.devices import torch_threads
from rainmap.models.model import Model
from rainmap.training.assessment import Assessment
from rainmap.training.config import SplitConfig
from rainmap.training.fit_cloud_stats import fit_cloud_stats
from rainmap.training.fit_cold_cloud import fit_cold_cloud
from rainmap.training.fit_patches import fit_patch_network
from rainmap.training.history import provenance_of
from rainmap.training.labels import Labels
from rainmap.training.recipe import Task, with_card
from rainmap.training.samples import Samples
from rainmap.training.splits import Division, divide

# Fits a model to training rows. Validation rows, if there are any, may steer it.
Recipe = Callable[[Task, np.ndarray, np.ndarray | None], Model]

_RECIPES: dict[str, Recipe] = {
    # Its products are too small to share out, and one thread gives one result on any machine.
    "cloud-stats": torch_threads(1)(fit_cloud_stats),
    "cold-cloud": fit_cold_cloud,
}


def divide_rows(
    samples: Samples, rows: np.ndarray, split: SplitConfig, seed: int, *, needs_both_kinds: bool
) -> Division:
    division = divide(samples, rows, split, seed)
    rain = samples.rain[division.pool]
    if needs_both_kinds and rain.min() == rain.max():
        raise RainmapError(
            f"All {counted(len(rain), 'labelled window')} are {'rainy' if rain[0] else 'dry'}, and "
            "a model must see both kinds. Train on a longer period, or check the units of the rain."
        )
    return division


def train_on(task: Task, division: Division, labels: Labels) -> Model:
    recipe = _RECIPES.get(task.card.arch, fit_patch_network)
    assessment = Assessment(task)
    if task.config.split.cross_validate and len(division.folds) > 1:
        for fold in division.folds:
            others = division.without(fold)
            assessment.add("cross-validation", recipe(task, others, None), others, fold)
        training, validation = division.pool, division.pool[:0]
        model = recipe(task, training, None)
    else:
        validation = _typical_fold(task.samples, division)
        training = division.without(validation)
        model = recipe(task, training, validation)
        assessment.add("validation", model, training, validation)
    if len(division.test):
        assessment.add("test", model, training, division.test)

    sets = {"training": training, "validation": validation, "test": division.test}
    return with_card(
        model,
        provenance=provenance_of(task, labels, sets),
        scores=assessment.rows(),
        settings=model.card.settings | {"held_out": division.method},
    )


def _typical_fold(samples: Samples, division: Division) -> np.ndarray:
    """The fold with the middle amount of rain, which leaves some on both sides if any does."""
    by_rain = sorted(division.folds, key=lambda fold: samples.rain[fold].sum())
    rainy = [fold for fold in by_rain if samples.rain[fold].any()]
    return rainy[(len(rainy) - 1) // 2] if len(rainy) > 1 else by_rain[0]
