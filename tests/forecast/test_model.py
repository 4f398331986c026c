import numpy as np
import pytest
import torch
from torch.nn import functional

from rainmap.forecast.examples import examples_of, split_series
from rainmap.forecast.model import ARCHITECTURES, Forecaster, Hyperparameters, forecast_loss
from rainmap.models.fitting import seeded
from tests.support.daily_series import as_series, simulated_days

DAYS = simulated_days()
SPLIT = split_series(as_series(DAYS))


@pytest.fixture(scope="module")
def linear():
    return Forecaster.linear_model(SPLIT.training)


def new_network(linear, architecture):
    return linear.new_network(
        Hyperparameters(
            architecture=architecture, units=16, dropout=0.5, learning_rate=1, weight_decay=0
        )
    )


@pytest.fixture(params=ARCHITECTURES)
def scrambled(request, linear):
    """A model whose network has large random weights, so that it reacts to all that it sees."""
    with seeded(0):
        network = new_network(linear, request.param)
        for weights in network.parameters():
            torch.nn.init.normal_(weights, std=0.3)
    return linear.with_networks([network])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_untrained_network_gives_the_linear_forecast(linear, architecture):
    model = linear.with_networks([new_network(linear, architecture)])
    np.testing.assert_array_equal(model.forecast(SPLIT.test), linear.forecast(SPLIT.test))


@pytest.mark.parametrize("target", [10, 333, 699])
def test_no_value_on_or_after_the_target_day_changes_its_forecast(scrambled, target):
    def forecast(days):
        return np.array(scrambled.forecast(examples_of(days, ("RH2M", "PS"))))[:, target - 10]

    later, earlier = DAYS.copy(), DAYS.copy()
    later.iloc[target:] = np.random.default_rng(0).uniform(0, 500, later.iloc[target:].shape)
    earlier.iloc[target - 1, 0] += 5
    np.testing.assert_array_equal(forecast(later), forecast(DAYS))
    assert (forecast(earlier) != forecast(DAYS)).all()


def test_forecasts_stay_possible_on_wild_inputs(scrambled):
    wild = DAYS * np.random.default_rng(0).choice([0, 1, 1000], DAYS.shape)
    amount, chance = scrambled.forecast(examples_of(wild, ("RH2M", "PS")))
    assert np.isfinite(amount).all()
    assert ((chance >= 0) & (chance <= 1) & (amount >= chance)).all()


def test_the_linear_model_finds_the_simulated_law(linear):
    amount, chance = linear.forecast(SPLIT.test)
    humidity = SPLIT.test.history[:, -1, 1]
    assert chance[humidity > 85].mean() == pytest.approx(0.9, abs=0.1)
    assert chance[humidity < 50].mean() == pytest.approx(0.05, abs=0.05)
    assert amount[humidity > 85].mean() == pytest.approx(0.9 * 9, rel=0.2)


def test_a_site_where_it_never_rains():
    split = split_series(as_series(DAYS.assign(rain_mm=0.0)))
    assert np.max(Forecaster.linear_model(split.training).forecast(split.test)) < 0.01


def test_the_loss_agrees_with_torchs_likelihoods():
    outputs = torch.tensor([[0.3, -1.0], [2.0, 0.5]])
    targets = torch.tensor([[0.0, 0.0], [3.0, 1.0]])

    def poisson(mean):
        return functional.poisson_nll_loss(mean, targets[:, 0], log_input=False)

    deviance = poisson(functional.softplus(outputs[:, 0])) - poisson(targets[:, 0])
    entropy = functional.binary_cross_entropy(outputs[:, 1].sigmoid(), targets[:, 1])
    assert forecast_loss(outputs, targets).item() == pytest.approx(float(deviance + entropy), 1e-5)
