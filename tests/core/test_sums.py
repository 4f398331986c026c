"""Amounts, probabilities, fractions and resampling, each against an independent calculation."""

import numpy as np
import pytest
import xarray as xr
from scipy.stats import bootstrap
from scores import continuous, probability, spatial
from scores.continuous.correlation import pearsonr

from rainmap.core.scores import (
    AmountSums,
    ProbabilitySums,
    fraction_sums,
    fractions_skill,
    interval,
    resampled_scores,
)


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def test_amounts_in_two_parts_equal_the_scores_library(generator):
    observed = generator.gamma(0.3, 5, 900)
    predicted = observed * generator.gamma(2, 0.7, 900)
    observed[::11], predicted[::13] = np.nan, np.nan
    ours = AmountSums.of(predicted[:200], observed[:200])
    ours = (ours + AmountSums.of(predicted[200:], observed[200:])).scores()
    pair = xr.DataArray(predicted), xr.DataArray(observed)
    assert ours["bias_mm"] == pytest.approx(continuous.additive_bias(*pair).item())
    assert ours["rmse_mm"] == pytest.approx(continuous.rmse(*pair).item())
    assert ours["correlation"] == pytest.approx(pearsonr(*pair).item())


def test_a_constant_has_no_correlation_and_nothing_has_no_score(generator):
    assert np.isnan(AmountSums.of(np.full(999, 0.1), generator.random(999)).scores()["correlation"])
    assert np.isnan([*AmountSums().scores().values(), *ProbabilitySums().scores().values()]).all()


def test_brier_score_in_two_parts_equals_the_scores_library(generator):
    chance = generator.random(2000)
    observed = (generator.random(2000) < chance**2).astype(float)
    observed[::9] = np.nan
    sums = ProbabilitySums.of(chance[:50], observed[:50])
    sums += ProbabilitySums.of(chance[50:], observed[50:])
    brier = probability.brier_score(xr.DataArray(chance), xr.DataArray(observed)).item()
    skill = 1 - brier / np.nanvar(observed)
    assert sums.scores() == pytest.approx({"brier": brier, "brier_skill": skill})


def test_reliability_and_precision_recall():
    sums = ProbabilitySums.of(np.float32([0, 0, 0.7, 0.7, 0.7, 0.7, 1]), [0, 1, 1, 1, 1, 0, 1])
    assert sums.reliability().to_numpy() == pytest.approx(
        np.array([[0, 1 / 2, 2], [0.7, 3 / 4, 4], [1, 1, 1]])
    )
    curve = sums.precision_recall().set_index("threshold").loc[[0, 0.7, 0.71]]
    assert curve.to_numpy() == pytest.approx(np.array([[5 / 7, 1], [4 / 5, 4 / 5], [1, 1 / 5]]))


@pytest.mark.parametrize("width", [1, 3, 9])
def test_fss_of_whole_fields_equals_the_scores_library(generator, width):
    predicted, observed = (generator.random((2, 4, 14, 19)) < 0.2).astype(float)
    predicted[1] = observed[1] = 0
    theirs = spatial.fss_2d(
        *(xr.DataArray(field, dims=("time", "y", "x")) for field in (predicted, observed)),
        event_threshold=0.5,
        window_size=(width, width),
        spatial_dims=("y", "x"),
    )
    assert fractions_skill(fraction_sums(predicted, observed, [width])) == pytest.approx(
        [theirs.item()]
    )


def test_fss_does_not_take_a_gap_as_dry():
    predicted, observed = np.ones((2, 1, 9, 9))
    observed[0, :4] = np.nan
    assert fractions_skill(fraction_sums(predicted, observed, [1, 3, 9])).tolist() == [1, 1, 1]


def test_fss_with_gaps_equals_a_loop_over_squares(generator):
    predicted, observed = (generator.random((2, 8, 11)) < 0.3).astype(float)
    predicted[generator.random((8, 11)) < 0.2] = observed[:2, :3] = np.nan
    both = np.where(np.isnan(predicted + observed), np.nan, [predicted, observed])
    one, other = np.transpose(
        [
            np.nanmean(both[:, y - 1 : y + 2, x - 1 : x + 2], axis=(1, 2))
            for y in range(1, 7)
            for x in range(1, 10)
            if not np.isnan(both[0, y, x])
        ]
    )
    expected = 1 - ((one - other) ** 2).sum() / (one**2 + other**2).sum()
    ours = fractions_skill(fraction_sums(predicted[None], observed[None], [3]))
    assert ours == pytest.approx([expected])


def test_fss_of_no_rain_is_blank():
    assert np.isnan(fractions_skill(fraction_sums(*np.zeros((2, 3, 5, 5)), [1, 3]))).all()


def test_intervals_agree_with_scipys_bootstrap_of_days(generator):
    days = generator.integers(1, 400, (60, 4))
    theirs = bootstrap(
        (days[:, 0], days[:, :3].sum(axis=1)),
        lambda hits, events, axis: hits.sum(axis) / events.sum(axis),
        paired=True,
        method="percentile",
        random_state=1,
    ).confidence_interval
    assert interval(resampled_scores(days[None])["csi"][0]) == pytest.approx(theirs, abs=0.004)


def test_a_small_steady_lead_is_clear_because_days_are_paired(generator):
    days = generator.integers(5, 400, (30, 4))
    better, worse = resampled_scores(np.stack([days + np.array([2, -2, 0, 0]), days]))["csi"]
    assert interval(better)[0] < interval(worse)[1]
    assert interval(better - worse)[0] > 0


def test_dry_days_do_not_make_up_for_too_few_rainy_ones():
    days = np.array([[3, 1, 1, 50]] * 9 + [[0, 0, 1, 50]] * 100)
    assert resampled_scores(days[None]) is None
    assert resampled_scores(np.r_[days, days[:1]][None]) is not None
