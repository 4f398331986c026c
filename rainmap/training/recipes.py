"""The ways of fitting a model, and of setting its threshold and its amounts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rainmap.core.progress import progress_bar
from rainmap.core.windows import HOUR
from rainmap.models.architectures import Recipe
from rainmap.models.cloud_stats import CloudStats
from rainmap.models.devices import torch_threads
from rainmap.models.fitting import fit, seeded
from rainmap.models.model import Model
from rainmap.models.network import ColdCloudLayout
from rainmap.training.config import ThresholdRule
from rainmap.training.job import Job
from rainmap.training.samples import LabelledRows, Samples, turned

_PRIOR_RAINY_WINDOWS = 400  # this many count for as much as the threshold that a model had


def choose_threshold(score: np.ndarray, rain: np.ndarray, rule: ThresholdRule) -> float:
    """Give a value between two scores: as many rain calls as rainy windows, or the best F1."""
    order = np.argsort(-score, kind="stable")
    score, hits = score[order].astype(float), np.cumsum(rain[order])
    cuts = np.flatnonzero(score[:-1] > score[1:])  # equal scores cannot be told apart
    if not len(cuts):
        return float(np.nextafter(np.float32(score[0]), np.float32(np.inf)))
    calls, rainy = cuts + 1, hits[-1]
    merit = 2 * hits[cuts] / (calls + rainy) if rule == "f1" else -np.abs(calls - rainy)
    best = cuts[np.argmax(merit)]
    return float(score[best] + score[best + 1]) / 2


def _with_threshold(job: Job, model: Model, rows: np.ndarray) -> Model:
    probability = job.predict(model, rows)["probability"]
    threshold = choose_threshold(probability, job.samples.rain[rows], job.config.threshold)
    if job.base:
        rainy = float(job.samples.rain[rows].sum())
        trust = rainy / (rainy + _PRIOR_RAINY_WINDOWS)
        threshold = trust * threshold + (1 - trust) * job.base.card.decision_threshold
    return model.with_card(decision_threshold=min(threshold, 1.0))


_PRIOR_FALLS = 30  # this many count for as much as the scale that the model had


def with_scaled_amounts(
    job: Job, model: Model, rows: np.ndarray, observed: np.ndarray, shares: np.ndarray | float = 1.0
) -> Model:
    """Make the amounts add up to `observed`: the mm of the windows or days that the rows make up.

    `shares` says how much of each row lies within those days.

    An expected value would spread each storm over its surroundings, and leave neither dry days nor
    heavy ones. So all of the rain is put where the mask is not dry.
    """
    plain = job.predict(model.with_card(amount_scale=1.0), rows)
    calls = float((plain["mask"] * shares).sum(dtype=float))
    floor = calls * model.card.rain_threshold_mm
    excess = (plain["amount"] * shares).sum(dtype=float) - floor
    if excess <= 0:
        return model
    fitted = max(observed.sum(dtype=float) - floor, 0.0) / excess
    trust = calls / (calls + _PRIOR_FALLS)
    scale = trust * fitted + (1 - trust) * model.card.amount_scale
    return model.with_card(amount_scale=float(scale))


def fit_cold_cloud(job: Job, training: np.ndarray, validation: np.ndarray | None) -> Model:
    """Its temperature, and the rain that a cold hour brings."""
    kelvin = job.samples.kelvin[training]
    threshold_k = fit_temperature(job, training)
    cold_hours = float((kelvin < threshold_k).mean(axis=1).sum() * (job.samples.window / HOUR))
    total_mm = float(job.samples.mm[training].sum())
    rate = total_mm / cold_hours if cold_hours else ColdCloudLayout.mm_per_cold_hour
    layout = {"threshold_k": threshold_k, "mm_per_cold_hour": rate}
    return Model(job.card.model_copy(update={"layout": layout}))


def fit_temperature(job: Job, rows: np.ndarray) -> float:
    coldest = job.samples.kelvin[rows].min(axis=1)
    return -choose_threshold(-coldest, job.samples.rain[rows], job.config.threshold)


_DRAWS_IN_AN_EPOCH = (25_600, 204_800)  # fewest and most, however many rows there are
_AMOUNT_WEIGHT = 0.1  # of the amount's loss, in mm, beside the mask's
# The penalty is weight_decay + these / rows: the strength of a prior, which data outweighs.
_PRIOR_FROM_NOTHING = 8.0
_PRIOR_FROM_A_MODEL = 1600.0


def fit_cloud_stats(job: Job, training: np.ndarray, validation: np.ndarray | None) -> Model:
    """Every window at its natural frequency, under a penalty that fades as labels grow.

    The penalty takes the place of early stopping, which a few days of labels cannot steer.
    """
    schedule, threshold_mm = job.config.schedule, job.card.rain_threshold_mm
    prior = _PRIOR_FROM_A_MODEL if job.base else _PRIOR_FROM_NOTHING
    penalty = (schedule.weight_decay + prior / len(training)) / 2
    with seeded(job.seed):
        model = job.new_model()
        network = model.network
        assert isinstance(network, CloudStats)
        if not job.base:
            _start(network, job.samples, training)
        network.to(job.device)
        # Weights are drawn to zero; a model that is being tuned is drawn to where it started.
        anchors = [
            (values, values.detach().clone() if job.base else 0.0)
            for values in network.parameters()
            if job.base or values.ndim > 1
        ]

        def loss(examples: Tensor, rain: Tensor, mm: Tensor) -> Tensor:
            answers = network.head(examples)
            misfit = functional.poisson_nll_loss(
                answers["amount"], (mm - threshold_mm).relu(), log_input=False, reduction="none"
            )
            return (
                functional.binary_cross_entropy_with_logits(answers["logit"], rain)
                + _AMOUNT_WEIGHT * (misfit * rain).mean()
                + penalty * sum((values - anchor).square().sum() for values, anchor in anchors)
            )

        draws = _Draws(job.samples, training)
        undecayed = schedule.model_copy(update={"weight_decay": 0})
        fit(model, loss, draws, None, undecayed, device=job.device)
    model = _with_threshold(job, model.cpu(), training)
    return with_scaled_amounts(job, model, training, job.samples.mm[training])


@torch.no_grad()
def _start(network: CloudStats, samples: Samples, rows: np.ndarray) -> None:
    network.standardise_to(samples.observed(rows[:: len(rows) // 50_000 + 1]))
    network.heads.bias[0] = torch.tensor(samples.rain[rows].mean()).logit(1e-3)


@dataclass(frozen=True, eq=False)
class _Draws:
    """Rows drawn at random, each as observed or in one of its distorted versions."""

    samples: Samples
    rows: np.ndarray

    def __len__(self) -> int:
        return int(np.clip(len(self.rows), *_DRAWS_IN_AN_EPOCH))

    def __getitem__(self, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows = self.rows[torch.randint(len(self.rows), batch.shape).numpy()]
        versions = self.samples.examples[rows]
        chosen = versions[np.arange(len(rows)), torch.randint(versions.shape[1], batch.shape)]
        return (
            torch.from_numpy(chosen),
            torch.from_numpy(self.samples.rain[rows]),
            torch.from_numpy(self.samples.mm[rows]),
        )


def fit_patch_network(job: Job, training: np.ndarray, validation: np.ndarray | None) -> Model:
    """As the paper does: fewer dry windows, a weighted loss, and early stopping."""
    samples, balance = job.samples, job.config.balance
    kept, dry_share = _thin_dry(job, training)
    if validation is not None and not samples.rain[validation].any():
        validation = None  # it would reward a network that never says rain
    # Thinning and weighting each multiply the odds of rain by a known factor.
    inflation = math.log(balance.rain_weight / (1 - balance.rain_weight) / dry_share)
    watched = validation
    if validation is not None and job.config.split.method != "paper":
        watched = _thin_dry(job, validation)[0]  # so that its loss is the one being lowered

    with seeded(job.seed), progress_bar("Epochs", job.config.schedule.max_epochs) as advance:
        model = job.new_model()
        # A model that is being tuned starts from its own calibrated answers.
        shift = inflation + job.base.card.calibration_offset if job.base else 0.0

        def loss(examples: Tensor, rain: Tensor) -> Tensor:
            if model.training and job.config.augment:
                examples = turned(examples)
            weight = torch.where(rain > 0, balance.rain_weight, 1 - balance.rain_weight)
            logit = model.network.head(examples)["logit"] + shift
            return functional.binary_cross_entropy_with_logits(logit, rain, weight)

        curve = fit(
            model,
            loss,
            LabelledRows(samples, kept),
            None if watched is None else LabelledRows(samples, watched),
            job.config.schedule,
            device=job.device,
            advance=advance,
        )
    settings = model.card.settings | {
        "epochs": len(curve.training),
        "best_epoch": curve.best_epoch,
    }
    model = model.cpu().with_card(calibration_offset=shift - inflation, settings=settings)
    if job.config.threshold == "paper":
        return model.with_card(decision_threshold=1 / (1 + math.exp(inflation)))
    return _with_threshold(job, model, training if validation is None else validation)


def _thin_dry(job: Job, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """Keep every rainy row and some dry ones. Also gives the share of dry rows kept."""
    rainy, dry = (rows[job.samples.rain[rows] == label] for label in (1, 0))
    ratio = job.config.balance.dry_per_rain
    if ratio is None or not len(rainy) or ratio * len(rainy) >= len(dry):
        return rows, 1.0
    kept = np.random.default_rng(job.seed).choice(dry, math.ceil(ratio * len(rainy)), replace=False)
    return np.sort(np.r_[rainy, kept]), len(kept) / len(dry)


# Each fits a model to training rows. Validation rows, if there are any, may steer it.
RECIPES: dict[Recipe, Callable[[Job, np.ndarray, np.ndarray | None], Model]] = {
    # Its products are too small to share out, and one thread gives one result on any machine.
    "statistics": torch_threads(1)(fit_cloud_stats),
    "rule": fit_cold_cloud,
    "patches": fit_patch_network,
}
