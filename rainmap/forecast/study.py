"""One site from start to finish: choose a model, and only then score it on the test days."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from rainmap.forecast import baselines
from rainmap.forecast.examples import Examples, Split
from rainmap.forecast.importance import permutation_importance
from rainmap.forecast.model import Forecaster, Forecasts
from rainmap.forecast.scores import rmse, rmse_gain, score
from rainmap.forecast.selection import Effort, Selection
from rainmap.forecast.site_model import SiteModel
from rainmap.models.devices import torch_threads
from rainmap.rain.daily import DailySeries

BASELINES = ("climatology", "persistence", "ridge")
LINEAR = "linear start"


@dataclass(frozen=True, eq=False)
class Study:
    series: DailySeries
    split: Split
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
    series: DailySeries, split: Split, effort: Effort, advance: Callable[[int], None]
) -> Study:
    # Networks this small gain nothing from threads, and one thread gives repeatable sums.
    with torch_threads(1):
        selection = Selection(split.training, split.fitting, split.validation, effort)
        candidates = selection.candidates(advance)
        winner = min(candidates, key=lambda name: candidates[name].validation_loss)
        chosen, penalty = candidates[winner], baselines.best_ridge_penalty(split)

        test = split.test
        checked = _simple(split.fitting, split.validation, penalty, selection.trial_start)
        simple = _simple(split.training, test, penalty, selection.final_start)
        forecasts = simple | {name: each.model.forecast(test) for name, each in candidates.items()}
        importance = permutation_importance(chosen.model, test, effort.seed)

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
            rmse_gain(forecasts[winner].rain_mm, each.rain_mm, test.rain, effort.seed)
            for each in simple.values()
        ],
        index=list(simple),
        columns=["gain", "low", "high"],
    )
    test_rmse = scores.loc[[winner, *BASELINES], "rmse"].to_dict()
    model = SiteModel.of(series, split, chosen.model, chosen.settings, test_rmse)
    return Study(series, split, model, scores, gains, importance, forecasts[winner])


def _simple(
    past: Examples, future: Examples, penalty: float, linear: Forecaster
) -> dict[str, Forecasts]:
    return {
        "climatology": baselines.climatology(past, future),
        "persistence": baselines.persistence(past, future),
        "ridge": baselines.ridge(past, future, penalty),
        LINEAR: linear.forecast(future),
    }
