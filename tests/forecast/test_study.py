from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from rainmap.forecast.examples import split_series
from rainmap.forecast.model import ARCHITECTURES
from rainmap.forecast.report import correlations, rain_statistics
from rainmap.forecast.study import SearchBudget, finding, study_site
from tests.support.daily_series import as_series, simulated_days

BRIEF = SearchBudget(trials=2, epochs=2)


def study_of(days, effort=BRIEF):
    series = as_series(days)
    return study_site(series, split_series(series), effort, lambda _: None)


@pytest.fixture(scope="module")
def study():
    return study_of(simulated_days())


def test_the_test_days_shape_nothing(study):
    days, first = simulated_days(), study.split.test.dates[0]
    days.loc[first:] = simulated_days(seed=1).loc[first:] * 7
    other = study_of(days)
    torch.testing.assert_close(other.model.state_dict(), study.model.state_dict(), rtol=0, atol=0)
    chosen = ["selected", "validation_rmse", "validation_loss", "units", "epochs"]
    pd.testing.assert_frame_equal(other.scores[chosen], study.scores[chosen], check_exact=True)
    assert other.test_forecasts.rain_mm[0] == study.test_forecasts.rain_mm[0]
    assert other.split.test.rain.max() == days["rain_mm"].max()


def test_several_processes_give_the_same_models_as_one(study, monkeypatch):
    monkeypatch.setattr("rainmap.forecast.study._BRIEF_SEARCH_EPOCHS", 0)
    monkeypatch.setattr("rainmap.forecast.study.core_count", lambda: 2)
    pd.testing.assert_frame_equal(study_of(simulated_days()).scores, study.scores, check_exact=True)


def test_the_winner_has_the_lowest_validation_loss(study):
    networks = study.scores.loc[list(ARCHITECTURES)]
    assert list(study.scores.index[study.scores["selected"]]) == [study.winner]
    assert networks["validation_loss"][study.winner] == networks["validation_loss"].min()


def test_importance_finds_the_one_cause(study):
    importance = study.importance["mean"]
    assert importance.index[0] == "relative humidity"
    assert importance.iloc[1:].abs().max() < importance.iloc[0] / 10
    assert len(importance) == 10 + 2 + 2


def test_a_network_learns_what_no_linear_model_can():
    days = simulated_days(1000)[["rain_mm", "RH2M"]]
    days["rain_mm"] = 10.0 * ((days["RH2M"].shift() - 65).abs() > 20)
    study = study_of(days, SearchBudget(trials=1, epochs=25))
    assert study.scores["rmse"][study.winner] < 0.7 * study.scores["rmse"]["linear start"]
    assert "beats all three baselines, and the linear model" in finding(study)


def test_on_noise_the_finding_is_that_the_network_adds_nothing():
    days = simulated_days()
    days["rain_mm"] = np.random.default_rng(0).permutation(days["rain_mm"])
    assert "adds nothing measurable to climatology" in finding(study_of(days))


def test_statistics_and_correlations_by_hand(study):
    def with_rain(name, rain):
        days = pd.DataFrame({"rain_mm": rain}, pd.date_range("2020", periods=len(rain)))
        return replace(study, series=as_series(days, name))

    (row,) = rain_statistics([with_rain("a", [0, 0, 0, 4, np.nan])]).to_dict("records")
    assert list(row.values()) == pytest.approx(["a", 4, 1, 0.25, 1, 0, 2, 4, 2, 4])
    sites = [with_rain("a", [0, 4] * 20), with_rain("b", [9, 1] * 30), with_rain("c", [0, 1])]
    np.testing.assert_allclose(correlations(sites)["a"], [1, -1, np.nan])
