"""Fitting `cloud-stats`: every window at its natural frequency, under a penalty on the weights.

The penalty fades as labels grow. It takes the place of early stopping, which a few days of
labels cannot steer.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rainmap.models.cloud_stats import CloudStats
from rainmap.models.fitting import fit, seeded
from rainmap.models.model import Model
from rainmap.training.amounts import with_scaled_amounts
from rainmap.training.recipe import Task
from rainmap.training.samples import Samples

_DRAWS_IN_AN_EPOCH = (25_600, 204_800)  # fewest and most, however many rows there are
_AMOUNT_WEIGHT = 0.1  # of the amount's loss, in mm, beside the mask's
# The penalty is weight_decay + these / rows: the strength of a prior, which data outweighs.
_PRIOR_FROM_NOTHING = 8.0
_PRIOR_FROM_A_MODEL = 1600.0


def fit_cloud_stats(task: Task, training: np.ndarray, validation: np.ndarray | None) -> Model:
    schedule, threshold_mm = task.config.schedule.schedule(), task.card.rain_threshold_mm
    prior = _PRIOR_FROM_A_MODEL if task.base else _PRIOR_FROM_NOTHING
    penalty = (schedule.weight_decay + prior / len(training)) / 2
    with seeded(task.seed):
        model = task.new_model()
        network = model.network
        assert isinstance(network, CloudStats)
        if not task.base:
            _start(network, task.samples, training)
        network.to(task.device)
        # Weights are drawn to zero; a model that is being tuned is drawn to where it started.
        anchors = [
            (values, values.detach().clone() if task.base else 0.0)
            for values in network.parameters()
            if task.base or values.ndim > 1
        ]

        def loss(examples: Tensor, rain: Tensor, mm: Tensor) -> Tensor:
            answers = network.answer(examples)
            misfit = functional.poisson_nll_loss(
                answers["amount"], (mm - threshold_mm).relu(), log_input=False, reduction="none"
            )
            return (
                functional.binary_cross_entropy_with_logits(answers["logit"], rain)
                + _AMOUNT_WEIGHT * (misfit * rain).mean()
                + penalty * sum((values - anchor).square().sum() for values, anchor in anchors)
            )

        draws = _Draws(task.samples, training)
        fit(model, loss, draws, None, replace(schedule, weight_decay=0), device=task.device)
    model = task.with_threshold(model.cpu(), training)
    return with_scaled_amounts(task, model, training, task.samples.mm[training])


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
