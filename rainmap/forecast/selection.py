"""The search for each architecture's settings. Nothing here is given a test day."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import TensorDataset

from rainmap.core.errors import UsageError
from rainmap.forecast.examples import Examples
from rainmap.forecast.model import Forecaster, Settings, forecast_loss
from rainmap.forecast.networks import ARCHITECTURES, Network
from rainmap.forecast.scores import rmse
from rainmap.forecast.workers import in_processes
from rainmap.models.devices import torch_threads
from rainmap.models.fitting import History, Schedule, fit, seeded
from rainmap.models.search import Search, best_of

SPACE: dict[str, list[float]] = {
    "units": [8, 16, 32],
    "dropout": [0.25, 0.5],
    "learning_rate": [0.002, 0.005, 0.01],
    "weight_decay": [0.001, 0.003, 0.01],
}
PATIENCE = 5
_MEMBERS = 3  # networks from different seeds, whose mean is steadier than any one
_STEPS_PER_EPOCH = 16
_MOST_EPOCHS = 1000
_BRIEF_SEARCH_EPOCHS = 50  # over all trials: done before other processes could start


@dataclass(frozen=True)
class Effort:
    trials: int = 10
    epochs: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        if self.trials < 1 or not 1 <= self.epochs <= _MOST_EPOCHS:
            raise UsageError(f"Give at least 1 trial, and from 1 to {_MOST_EPOCHS:,} epochs.")


@dataclass(frozen=True, eq=False)
class Candidate:
    """An architecture's best trial, and the model made with its settings from all training days."""

    settings: Settings
    epochs: int
    validation_loss: float
    validation_rmse: float
    model: Forecaster


class Selection:
    """Trials fit on `fitting` and are judged on `validation`. `training` is both together."""

    def __init__(
        self, training: Examples, fitting: Examples, validation: Examples, effort: Effort
    ) -> None:
        self.trial_start = Forecaster.linear_model(fitting)
        self.final_start = Forecaster.linear_model(training)
        self._fitting_rows = self.trial_start.rows(fitting)
        self._validation_rows = self.trial_start.rows(validation)
        self._training_rows = self.final_start.rows(training)
        self._validation, self._effort = validation, effort

    def candidates(self, advance: Callable[[int], None]) -> dict[str, Candidate]:
        """`advance` is told of each architecture that is done."""
        is_brief = self._effort.trials * self._effort.epochs < _BRIEF_SEARCH_EPOCHS
        run, found = map if is_brief else in_processes, {}
        # The slowest go first, so that the processes finish together.
        for candidate in run(self._candidate, reversed(ARCHITECTURES)):
            found[candidate.settings.architecture] = candidate
            advance(1)
        return {architecture: found[architecture] for architecture in ARCHITECTURES}

    @torch_threads(1)
    def _candidate(self, architecture: str) -> Candidate:
        effort = self._effort
        search = Search({"architecture": [architecture], **SPACE}, self._trial, seed=effort.seed)
        search.explore("random", effort.trials)
        best = best_of(search.trials)
        settings, epochs = Settings(**best.settings), best.facts["epochs"]
        networks = [
            self._fit(settings, epochs, effort.seed + member, self._training_rows)[0]
            for member in range(_MEMBERS)
        ]
        model = self.final_start.with_networks(networks)
        return Candidate(settings, epochs, -best.score, best.facts["rmse"], model)

    def _trial(self, choices: dict[str, Any], seed: int) -> tuple[float, dict[str, Any]]:
        network, history = self._fit(
            Settings(**choices),
            self._effort.epochs,
            seed,
            self._fitting_rows,
            self._validation_rows,
        )
        forecasts = self.trial_start.with_networks([network]).forecast(self._validation)
        error = rmse(forecasts.rain_mm, self._validation.rain)
        return -min(history.validation), {"epochs": history.best_epoch, "rmse": error}

    def _fit(
        self,
        settings: Settings,
        epochs: int,
        seed: int,
        rows: TensorDataset,
        validation: TensorDataset | None = None,
    ) -> tuple[Network, History]:
        # With a fixed number of steps, an epoch means the same in a trial and in the final fit.
        batch_size = int(np.ceil(len(rows) / _STEPS_PER_EPOCH))
        schedule = Schedule(
            settings.learning_rate, settings.weight_decay, batch_size, epochs, PATIENCE
        )

        def loss(sequence: Tensor, context: Tensor, linear: Tensor, targets: Tensor) -> Tensor:
            return forecast_loss(linear + network(sequence, context), targets)

        with seeded(seed):
            network = self.final_start.new_network(settings)
            return network, fit(network, loss, rows, validation, schedule)
