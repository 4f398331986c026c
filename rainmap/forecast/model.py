"""A forecaster: a generalized linear model, and networks that learn what it misses."""

import copy
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, Field, field_validator
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from rainmap.core.rain import RAIN_THRESHOLD_MM, is_rain
from rainmap.forecast.examples import LAGS, Examples, Scaler, features_of

_KERNEL = 3


class _Stages(NamedTuple):
    stages: tuple[str, ...]  # that read the sequence of days, in order
    dense: bool  # whether a hidden layer follows them


ARCHITECTURES = {
    "ANN": _Stages((), dense=True),
    "CNN": _Stages(("cnn",), dense=False),
    "RNN": _Stages(("rnn",), dense=False),
    "LSTM": _Stages(("lstm",), dense=False),
    "RNN+ANN": _Stages(("rnn",), dense=True),
    "LSTM+ANN": _Stages(("lstm",), dense=True),
    "LSTM+RNN": _Stages(("lstm", "rnn"), dense=False),
}


class CorrectionNetwork(nn.Module):
    """Its last layer starts at zero, so before any training it corrects nothing."""

    def __init__(
        self, architecture: str, channels: int, context: int, units: int, dropout: float
    ) -> None:
        super().__init__()
        layout = ARCHITECTURES[architecture]
        self.stages, days = nn.Sequential(), LAGS
        for stage in layout.stages:
            if stage == "cnn":
                self.stages.append(_Convolution(channels, units))
                days = (days - _KERNEL + 1) // 2
            else:
                self.stages.append(_Recurrence(stage, channels, units))
                days = 1
            channels = units
        self._days_read = days  # a recurrence has gathered everything in its last state
        width = days * channels + context
        self.head = nn.Sequential()
        if layout.dense:
            self.head.extend([nn.Linear(width, units), nn.ReLU()])
        last = nn.Linear(units if layout.dense else width, 2)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.head.extend([nn.Dropout(dropout), last])

    def forward(self, sequence: Tensor, context: Tensor) -> Tensor:
        read = self.stages(sequence)[:, -self._days_read :].flatten(1)
        return self.head(torch.cat([read, context], dim=1))


class _Recurrence(nn.Module):
    def __init__(self, kind: str, channels: int, units: int) -> None:
        super().__init__()
        self.cell = (nn.LSTM if kind == "lstm" else nn.RNN)(channels, units, batch_first=True)

    def forward(self, sequence: Tensor) -> Tensor:
        return self.cell(sequence)[0]


class _Convolution(nn.Module):
    """Filters three days wide, then the larger of each pair of days."""

    def __init__(self, channels: int, units: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(channels, units, _KERNEL), nn.MaxPool1d(2), nn.ReLU())

    def forward(self, sequence: Tensor) -> Tensor:
        return self.layers(sequence.transpose(1, 2)).transpose(1, 2)


_PRIOR_DAYS = (20, 10)  # the penalty on the linear weights for amount and for chance, in examples
_LEAST_MEAN_MM = 0.01


class Forecasts(NamedTuple):
    rain_mm: np.ndarray  # the expected amount
    probability: np.ndarray  # of at least 1 mm; NaN from a method that gives none


class Hyperparameters(BaseModel, frozen=True):
    """What the search chooses for one architecture."""

    architecture: str
    units: int = Field(ge=1, le=1024)
    dropout: float = Field(ge=0, lt=1)
    learning_rate: float
    weight_decay: float

    @field_validator("architecture")
    @classmethod
    def _known(cls, architecture: str) -> str:
        if architecture not in ARCHITECTURES:
            raise ValueError(f"there is no architecture {architecture!r}")
        return architecture


class Forecaster(nn.Module):
    """Two outputs: the amount through a softplus, so never negative, and the chance of rain.

    With no networks it is the linear model. With several, their corrections are averaged.
    """

    mean_mm: Tensor  # the unit of amounts, so that one search space suits wet and dry sites

    def __init__(self, weather: tuple[str, ...]) -> None:
        super().__init__()
        blank = np.zeros((1, LAGS, 1 + len(weather)))
        sample = features_of(Examples(pd.DatetimeIndex([0]), blank, np.zeros(1), weather))
        self._channels, summary, calendar = (part.shape[-1] for part in sample)
        self._context = summary + calendar
        self.sequence_scaler, self.summary_scaler = Scaler(self._channels), Scaler(summary)
        self.register_buffer("mean_mm", torch.ones(()))
        self.linear = nn.Linear(summary, 2).requires_grad_(False)
        self.networks = nn.ModuleList()

    @classmethod
    def linear_model(cls, examples: Examples) -> Self:
        """Fit the winsorizing, the scaling and the linear model, on these examples alone."""
        model, features = cls(examples.weather), features_of(examples)
        model.sequence_scaler.fit(features.sequence)
        model.summary_scaler.fit(features.summary)
        model.mean_mm.fill_(max(examples.rain.mean(), _LEAST_MEAN_MM))
        weights = _fit_linear(model.summary_scaler(features.summary), model._targets(examples))
        model.linear.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
        return model.eval()

    def new_network(self, settings: Hyperparameters) -> CorrectionNetwork:
        return CorrectionNetwork(
            settings.architecture, self._channels, self._context, settings.units, settings.dropout
        )

    def with_networks(self, networks: list[CorrectionNetwork]) -> Self:
        model = copy.deepcopy(self)
        model.networks.extend(networks)
        return model.eval()

    def rows(self, examples: Examples) -> TensorDataset:
        """A network's two inputs, the linear outputs that it corrects, and the targets."""
        return TensorDataset(*self._inputs(examples), self._targets(examples))

    @torch.no_grad()
    def forecast(self, examples: Examples) -> Forecasts:
        sequence, context, outputs = self._inputs(examples)
        for network in self.networks:
            outputs += network(sequence, context) / len(self.networks)
        amount = functional.softplus(outputs[:, 0]) * self.mean_mm
        chance = outputs[:, 1].sigmoid()
        # A chance p of at least 1 mm makes the expected amount at least p mm.
        amount = amount.maximum(chance * RAIN_THRESHOLD_MM)
        return Forecasts(amount.double().numpy(), chance.double().numpy())

    def _inputs(self, examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
        features = features_of(examples)
        summary = self.summary_scaler(features.summary)
        context = torch.cat([summary, torch.from_numpy(features.calendar).float()], dim=1)
        return self.sequence_scaler(features.sequence), context, self.linear(summary)

    def _targets(self, examples: Examples) -> Tensor:
        amounts = examples.rain / self.mean_mm.item()
        return torch.from_numpy(np.column_stack([amounts, is_rain(examples.rain)])).float()


def forecast_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Half the Poisson deviance of the amount, plus the cross-entropy of rain.

    Like squared error, the deviance is least for the mean, but a few storms do not rule it.
    """
    expected, observed = functional.softplus(outputs[:, 0]) + 1e-6, targets[:, 0]
    deviance = expected - observed + observed.xlogy(observed) - observed * expected.log()
    rain = functional.binary_cross_entropy_with_logits(outputs[:, 1], targets[:, 1])
    return deviance.mean() + rain


def _fit_linear(summary: Tensor, targets: Tensor) -> Tensor:
    """Solve the convex problem. The last row of the weights is the intercept."""
    design, targets = functional.pad(summary, (0, 1), value=1).double(), targets.double()
    penalty = torch.tensor(_PRIOR_DAYS).repeat(design.shape[1], 1) / len(design) / 2
    penalty[-1] /= 100  # only enough to keep it finite where it never rains

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(flat.reshape(-1, 2), requires_grad=True)
        loss = forecast_loss(design @ weights, targets) + (penalty * weights**2).sum()
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy().ravel()

    best = minimize(loss_and_gradient, np.zeros(penalty.numel()), jac=True, method="L-BFGS-B")
    return torch.from_numpy(best.x.reshape(-1, 2))
