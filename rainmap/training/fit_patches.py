"""Fitting a patch network as the paper does: fewer dry windows, a weighted loss, early stopping."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rainmap.core.progress import progress_bar
from rainmap.models.fitting import fit, seeded
from rainmap.models.model import Model
from rainmap.training.distortions import turned
from rainmap.training.recipe import Task, with_card
from rainmap.training.samples import LabelledRows


def fit_patch_network(task: Task, training: np.ndarray, validation: np.ndarray | None) -> Model:
    samples, balance = task.samples, task.config.balance
    kept, dry_share = _thin_dry(task, training)
    if validation is not None and not samples.rain[validation].any():
        validation = None  # it would reward a network that never says rain
    # Thinning and weighting each multiply the odds of rain by a known factor.
    inflation = math.log(balance.rain_weight / (1 - balance.rain_weight) / dry_share)
    watched = validation
    if validation is not None and task.config.split.method != "paper":
        watched = _thin_dry(task, validation)[0]  # so that its loss is the one being lowered

    with seeded(task.seed), progress_bar("Epochs", task.config.schedule.max_epochs) as advance:
        model = task.new_model()
        # A model that is being tuned starts from its own calibrated answers.
        shift = inflation + task.base.card.calibration_offset if task.base else 0.0

        def loss(examples: Tensor, rain: Tensor) -> Tensor:
            if model.training and task.config.augment:
                examples = turned(examples)
            weight = torch.where(rain > 0, balance.rain_weight, 1 - balance.rain_weight)
            logit = model.network.answer(examples)["logit"] + shift
            return functional.binary_cross_entropy_with_logits(logit, rain, weight)

        history = fit(
            model,
            loss,
            LabelledRows(samples, kept),
            None if watched is None else LabelledRows(samples, watched),
            task.config.schedule.schedule(),
            device=task.device,
            after_epoch=lambda _: advance(1),
        )
    settings = model.card.settings | {
        "epochs": len(history.training),
        "best_epoch": history.best_epoch,
    }
    model = with_card(model.cpu(), calibration_offset=shift - inflation, settings=settings)
    if task.config.threshold == "paper":
        return with_card(model, decision_threshold=1 / (1 + math.exp(inflation)))
    return task.with_threshold(model, training if validation is None else validation)


def _thin_dry(task: Task, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Keep every rainy row and some dry ones. Also gives the share of dry rows kept."""
    rainy, dry = (rows[task.samples.rain[rows] == label] for label in (1, 0))
    ratio = task.config.balance.dry_per_rain
    if ratio is None or not len(rainy) or ratio * len(rainy) >= len(dry):
        return rows, 1.0
    kept = np.random.default_rng(task.seed).choice(
        dry, math.ceil(ratio * len(rainy)), replace=False
    )
    return np.sort(np.r_[rainy, kept]), len(kept) / len(dry)
