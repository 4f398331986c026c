"""One site from start to finish: choose a model, and only then score it on the test days."""

from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import huber
from torch import Tensor
from torch.utils.data import TensorDataset

from rainmap.core.errors import UsageError
from rainmap.core.rain import is_rain
from rainmap.core.scores import ProbabilitySums, ratio, rmse, rmse_gain
from rainmap.core.text import counted
from rainmap.core.workers import Workers, core_count
from rainmap.forecast.examples import (
    LAGS,
    Examples,
    ExampleSets,
    Scaler,
    calendar_of,
    weather_channels,
)
from rainmap.forecast.model import (
    ARCHITECTURES,
    CorrectionNetwork,
    Forecaster,
    Forecasts,
    Hyperparameters,
    forecast_loss,
)
from rainmap.forecast.site_model import SiteModel
from rainmap.models.devices import torch_threads
from rainmap.models.fitting import LossCurve, Schedule, fit, seeded
from rainmap.models.search import Trial, best_of, combinations
from rainmap.rain.daily import WEATHER, DailySeries

_HUBER_DELTA_MM = 1.0
_RIDGE_PENALTIES = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)  # for each example


def score(forecasts: Forecasts, observed: np.ndarray, reference: Forecasts) -> dict[str, float]:
    """The Brier skill is 1 - Brier / the reference's Brier, or NaN if the reference is perfect."""
    errors, error = forecasts.rain_mm - observed, rmse(forecasts.rain_mm, observed)
    brier, usual = (
        ProbabilitySums.of(each.probability, is_rain(observed)).scores()["brier"]
        for each in (forecasts, reference)
    )
    return {
        "mse": error**2,
        "rmse": error,
        "mae": float(np.mean(np.abs(errors))),
        "huber": float(np.mean(huber(_HUBER_DELTA_MM, errors))),
        "brier": brier,
        "brier_skill": float(1 - ratio(brier, usual)),
    }


def climatology(past: Examples, future: Examples) -> Forecasts:
    """The calendar month's mean rain, and its share of rainy days."""
    months = past.dates.month.to_numpy(), future.dates.month.to_numpy()
    return Forecasts(_mean_by(past.rain, *months), _mean_by(is_rain(past.rain), *months))


def persistence(past: Examples, future: Examples) -> Forecasts:
    """Yesterday's amount, and the share of rainy days after a day as wet or dry as that."""
    before, yesterday = past.history[:, -1, 0], future.history[:, -1, 0]
    return Forecasts(yesterday, _mean_by(is_rain(past.rain), is_rain(before), is_rain(yesterday)))


def ridge(past: Examples, future: Examples, penalty: float) -> Forecasts:
    """Regression on ten days of rain, the last day's weather, month and weekday."""
    known, unknown = _regressors(past), _regressors(future)
    scale = Scaler(known.shape[1]).fit(known)
    design, mean = scale(known).double().numpy(), past.rain.mean()
    gram = design.T @ design + penalty * len(past) * np.eye(design.shape[1])
    weights = np.linalg.solve(gram, design.T @ (past.rain - mean))
    amounts = scale(unknown).numpy() @ weights + mean
    return Forecasts(amounts.clip(min=0), np.full(len(future), np.nan))


def best_ridge_penalty(split: ExampleSets) -> float:
    def error(penalty: float) -> float:
        forecasts = ridge(split.fitting, split.validation, penalty)
        return float(np.mean((forecasts.rain_mm - split.validation.rain) ** 2))

    return min(_RIDGE_PENALTIES, key=error)


def _regressors(examples: Examples) -> np.ndarray:
    latest = weather_channels(examples)[:, -1]
    return np.hstack([examples.history[:, :, 0], latest, calendar_of(examples)])


def _mean_by(values: np.ndarray, groups: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The mean of each wanted group, or of all values for a group that has none."""
    means = pd.Series(values, dtype=float).groupby(groups).mean()
    return means.reindex(wanted, fill_value=float(values.mean())).to_numpy()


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
_MOST_PROCESSES = 4  # each holds its own torch, of about 400 MB
_BRIEF_SEARCH_EPOCHS = 50  # over all trials: done before other processes could start


@dataclass(frozen=True)
class SearchBudget:
    trials: int = 10
    epochs: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        if self.trials < 1 or not 1 <= self.epochs <= _MOST_EPOCHS:
            raise UsageError(f"Give at least 1 trial, and from 1 to {_MOST_EPOCHS:,} epochs.")


@dataclass(frozen=True, eq=False)
class Candidate:
    """An architecture's best trial, and the model made with its settings from all training days."""

    settings: Hyperparameters
    epochs: int
    validation_loss: float
    validation_rmse: float
    model: Forecaster


class Selection:
    """Trials fit on `fitting` and are judged on `validation`. `training` is both together."""

    def __init__(
        self, training: Examples, fitting: Examples, validation: Examples, budget: SearchBudget
    ) -> None:
        self.trial_start = Forecaster.linear_model(fitting)
        self.final_start = Forecaster.linear_model(training)
        self._fitting_rows = self.trial_start.rows(fitting)
        self._validation_rows = self.trial_start.rows(validation)
        self._training_rows = self.final_start.rows(training)
        self._validation, self._budget = validation, budget

    def candidates(self, advance: Callable[[int], None]) -> dict[str, Candidate]:
        """`advance` is told of each architecture that is done."""
        found = {}
        for candidate in self._each_candidate():
            found[candidate.settings.architecture] = candidate
            advance(1)
        return {architecture: found[architecture] for architecture in ARCHITECTURES}

    def _each_candidate(self) -> Iterator[Candidate]:
        names = reversed(ARCHITECTURES)  # the slowest first, so that processes finish together
        count = min(core_count(), _MOST_PROCESSES)
        if count == 1 or self._budget.trials * self._budget.epochs < _BRIEF_SEARCH_EPOCHS:
            yield from map(self._candidate, names)
            return
        with Workers(self._candidate, count) as workers:
            workers.use_processes()  # threads would share torch's one random generator
            for future in as_completed(map(workers.submit, names)):
                yield future.result()

    @torch_threads(1)
    def _candidate(self, architecture: str) -> Candidate:
        budget = self._budget
        grid = combinations({"architecture": [architecture], **SPACE}, budget.seed)
        trials = [
            Trial(choices, budget.seed, *self._trial(choices, budget.seed))
            for choices in grid[: budget.trials]
        ]
        best = best_of(trials)
        settings, epochs = Hyperparameters(**best.settings), best.facts["epochs"]
        networks = [
            self._fit(settings, epochs, budget.seed + member, self._training_rows)[0]
            for member in range(_MEMBERS)
        ]
        model = self.final_start.with_networks(networks)
        return Candidate(settings, epochs, -best.score, best.facts["rmse"], model)

    def _trial(self, choices: dict[str, Any], seed: int) -> tuple[float, dict[str, Any]]:
        network, curve = self._fit(
            Hyperparameters(**choices),
            self._budget.epochs,
            seed,
            self._fitting_rows,
            self._validation_rows,
        )
        forecasts = self.trial_start.with_networks([network]).forecast(self._validation)
        error = rmse(forecasts.rain_mm, self._validation.rain)
        return -min(curve.validation), {"epochs": curve.best_epoch, "rmse": error}

    def _fit(
        self,
        settings: Hyperparameters,
        epochs: int,
        seed: int,
        rows: TensorDataset,
        validation: TensorDataset | None = None,
    ) -> tuple[CorrectionNetwork, LossCurve]:
        # With a fixed number of steps, an epoch means the same in a trial and in the final fit.
        batch_size = int(np.ceil(len(rows) / _STEPS_PER_EPOCH))
        schedule = Schedule(
            learning_rate=settings.learning_rate,
            weight_decay=settings.weight_decay,
            batch_size=batch_size,
            max_epochs=epochs,
            patience=PATIENCE,
        )

        def loss(sequence: Tensor, context: Tensor, linear: Tensor, targets: Tensor) -> Tensor:
            return forecast_loss(linear + network(sequence, context), targets)

        with seeded(seed):
            network = self.final_start.new_network(settings)
            return network, fit(network, loss, rows, validation, schedule)


_SHUFFLES = 5


def permutation_importance(model: Forecaster, examples: Examples, seed: int) -> pd.DataFrame:
    """Give the `mean` and `std` of the rise in RMSE, in mm, with the largest first.

    Inputs are shuffled before features are made of them, so none gets through by another route.
    """
    shufflers: dict[str, Callable[[Examples, np.ndarray], Examples]] = {
        f"rain {counted(lag, 'day')} before": partial(_shuffle_history, day=-lag, variable=0)
        for lag in range(1, LAGS + 1)
    }
    for variable, code in enumerate(examples.weather, 1):
        shuffle = partial(_shuffle_history, day=slice(None), variable=variable)
        shufflers[WEATHER[code].description] = shuffle
    shufflers |= {"month": _shuffle_season, "weekday": _shuffle_weekday}

    def error(some: Examples) -> float:
        return rmse(model.forecast(some).rain_mm, examples.rain)

    random = np.random.default_rng(seed)
    orders = [random.permutation(len(examples)) for _ in range(_SHUFFLES)]
    errors = pd.DataFrame(
        {
            name: [error(each(examples, order)) for order in orders]
            for name, each in shufflers.items()
        }
    )
    return (errors - error(examples)).agg(["mean", "std"]).T.sort_values("mean", ascending=False)


def _shuffle_history(
    examples: Examples, order: np.ndarray, *, day: int | slice, variable: int
) -> Examples:
    history = examples.history.copy()
    history[:, day, variable] = examples.history[order, day, variable]
    return replace(examples, history=history)


def _shuffle_season(examples: Examples, order: np.ndarray) -> Examples:
    return replace(examples, dates=_nearest(examples.dates[order], examples.dates.day_of_week))


def _shuffle_weekday(examples: Examples, order: np.ndarray) -> Examples:
    return replace(examples, dates=_nearest(examples.dates, examples.dates.day_of_week[order]))


def _nearest(dates: pd.DatetimeIndex, weekdays: pd.Index) -> pd.DatetimeIndex:
    """The dates within three days of these that fall on the given weekdays."""
    shift = (weekdays.to_numpy() - dates.day_of_week.to_numpy() + 3) % 7 - 3
    return dates + pd.to_timedelta(shift, unit="D")


BASELINES = ("climatology", "persistence", "ridge")
LINEAR = "linear start"


@dataclass(frozen=True, eq=False)
class SiteResult:
    series: DailySeries
    split: ExampleSets
    model: SiteModel
    scores: pd.DataFrame  # indexed by model: baselines, the linear start, then the networks
    gains: pd.DataFrame  # indexed by rival: the winner's `gain` in RMSE, from `low` to `high`
    importance: pd.DataFrame
    test_forecasts: Forecasts  # the winner's

    @property
    def winner(self) -> str:
        return self.model.card.settings.architecture

    @property
    def unbeaten(self) -> list[str]:
        """The simpler methods that the winner does not clearly beat on the test days."""
        return list(self.gains.index[self.gains["low"] <= 0])


def study_site(
    series: DailySeries, split: ExampleSets, budget: SearchBudget, advance: Callable[[int], None]
) -> SiteResult:
    # Networks this small gain nothing from threads, and one thread gives repeatable sums.
    with torch_threads(1):
        selection = Selection(split.training, split.fitting, split.validation, budget)
        candidates = selection.candidates(advance)
        winner = min(candidates, key=lambda name: candidates[name].validation_loss)
        chosen, penalty = candidates[winner], best_ridge_penalty(split)

        test = split.test
        checked = _simple(split.fitting, split.validation, penalty, selection.trial_start)
        simple = _simple(split.training, test, penalty, selection.final_start)
        forecasts = simple | {name: each.model.forecast(test) for name, each in candidates.items()}
        importance = permutation_importance(chosen.model, test, budget.seed)

    rows = {
        name: {**score(each, test.rain, simple["climatology"]), "selected": name == winner}
        for name, each in forecasts.items()
    }
    for name, each in checked.items():
        rows[name]["validation_rmse"] = rmse(each.rain_mm, split.validation.rain)
    for name, candidate in candidates.items():
        rows[name] |= {
            "validation_rmse": candidate.validation_rmse,
            "validation_loss": candidate.validation_loss,
            **candidate.settings.model_dump(exclude={"architecture"}),
            "epochs": candidate.epochs,
        }
    scores = pd.DataFrame(rows.values(), pd.Index(rows, name="model"))
    gains = pd.DataFrame(
        [
            rmse_gain(forecasts[winner].rain_mm, each.rain_mm, test.rain, budget.seed)
            for each in simple.values()
        ],
        index=list(simple),
        columns=["gain", "low", "high"],
    )
    test_rmse = scores.loc[[winner, *BASELINES], "rmse"].to_dict()
    model = SiteModel.of(series, split, chosen.model, chosen.settings, test_rmse)
    return SiteResult(series, split, model, scores, gains, importance, forecasts[winner])


def _simple(
    past: Examples, future: Examples, penalty: float, linear: Forecaster
) -> dict[str, Forecasts]:
    return {
        "climatology": climatology(past, future),
        "persistence": persistence(past, future),
        "ridge": ridge(past, future, penalty),
        LINEAR: linear.forecast(future),
    }


def finding(result: SiteResult) -> str:
    """Say how the winner did, and plainly so where it adds nothing."""
    error, winner = result.scores["rmse"], result.winner
    figures = ", ".join(f"{name} {error[name]:.2f}" for name in (*BASELINES, LINEAR))
    unbeaten = [name for name in result.unbeaten if name != LINEAR]
    if unbeaten:
        verdict = f"For amounts, the network adds nothing measurable to {' or '.join(unbeaten)}."
    elif LINEAR in result.unbeaten:
        verdict = (
            "It beats all three baselines, but so far as can be measured the gain comes from the "
            "linear model that it starts from: the network adds nothing to that."
        )
    else:
        verdict = "It beats all three baselines, and the linear model that it starts from."
    mark = "SIMULATED DATA. " if result.series.simulated else ""
    return (
        f"{mark}{winner} was selected. Its test RMSE is {error[winner]:.2f} mm ({figures}). "
        f"{verdict}"
    )
