"""The one fitting loop: Adam, mini-batches and early stopping."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from rainmap.core.errors import RainmapError

Loss = Callable[..., Tensor]  # the mean loss of a batch, given its tensors
_EVALUATION_BATCH = 256
_CPU = torch.device("cpu")


class Indexable(Protocol):
    """Examples that can be fetched by index, as from a `TensorDataset`."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor, /) -> Sequence[Tensor]: ...


class Schedule(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    batch_size: int = Field(default=32, ge=2)
    max_epochs: int = Field(default=400, ge=1, le=100_000)
    patience: int = Field(default=10, ge=1)  # epochs without a lower validation loss
    anneal: bool = False  # lower the learning rate in even steps, to nothing after `max_epochs`


@dataclass
class LossCurve:
    """The mean loss of each epoch. `best_epoch` counts from 1; its weights are the ones kept."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    best_epoch: int = 0


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make torch's random choices repeatable, and leave the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def fit(
    module: nn.Module,
    loss: Loss,
    training: Indexable,
    validation: Indexable | None,
    schedule: Schedule,
    *,
    device: torch.device = _CPU,
    advance: Callable[[int], None] = lambda epochs: None,
) -> LossCurve:
    """Fit `module` in place, leaving it on `device` in evaluation mode.

    It keeps the weights of the epoch with the lowest validation loss or, without validation
    rows, those of the last epoch.
    """
    module.to(device)
    optimiser = torch.optim.Adam(
        module.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    curve, best_loss, best_weights = LossCurve(), math.inf, None
    for epoch in range(1, schedule.max_epochs + 1):
        if schedule.anneal:
            remaining = 1 - (epoch - 1) / schedule.max_epochs
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * remaining
        module.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(training)).split(schedule.batch_size):
            optimiser.zero_grad()
            batch_loss = loss(*(tensor.to(device) for tensor in training[rows]))
            batch_loss.backward()
            optimiser.step()
            total += batch_loss.detach() * len(rows)
        module.eval()
        curve.training.append(total.item() / len(training))
        if validation is None:
            curve.best_epoch = epoch if math.isfinite(curve.training[-1]) else 0
        else:
            curve.validation.append(_mean_loss(loss, validation, schedule.batch_size, device))
            if curve.validation[-1] < best_loss:
                curve.best_epoch, best_loss = epoch, curve.validation[-1]
                best_weights = copy.deepcopy(module.state_dict())
        advance(1)
        if epoch - curve.best_epoch >= schedule.patience:
            break
    if not curve.best_epoch:
        raise RainmapError("Training diverged: the loss is not a number. Lower the learning rate.")
    if best_weights is not None:
        module.load_state_dict(best_weights)
    return curve


@torch.no_grad()
def _mean_loss(loss: Loss, rows: Indexable, batch_size: int, device: torch.device) -> float:
    total = 0.0
    for some in torch.arange(len(rows)).split(max(batch_size, _EVALUATION_BATCH)):
        total += loss(*(tensor.to(device) for tensor in rows[some])).item() * len(some)
    return total / len(rows)
