import numpy as np
import pandas as pd
import pytest

from rainmap.core.windows import DAY, Windows
from rainmap.rain.gauges.reader import read_gauges
from tests.support import gauge_faults as faults


@pytest.fixture(scope="module")
def networks(real_data):
    return faults.real_networks(real_data)


def test_nine_in_ten_planted_faults_are_found(networks):
    trials = [
        trial
        for network in networks.values()
        for trial in faults.trials(network, network.held_out(), rounds=2, seed=5000)
    ]

    assert np.mean([trial.found for trial in trials]) >= 0.9
    assert np.mean([trial.sound_share for trial in trials]) < 0.01


@pytest.mark.parametrize("name", ["Niger", "Zinder", "Kumasi", "Senegal", "Antioquia"])
def test_under_one_sound_day_in_a_hundred_is_flagged(networks, name):
    network = networks[name]

    assert network.flagged()[network.sound()].mean() < 0.01


def test_nigers_dry_season_is_never_flagged(networks):
    niger = networks["Niger"]
    dry = np.isin(niger.dates.month, (11, 12, 1, 2, 3, 4))

    for some in ([0, 1, 2, 3], [0], [1], [2], [3]):
        assert not niger[some].flagged()[:, dry].any()


def test_the_dead_gauges_of_december_2019_are_found(real_data):
    network = faults.antioquia(real_data)
    december = (network.dates >= "2019-12-01") & (network.dates <= "2019-12-31")
    last_week = december & (network.dates >= "2019-12-25")
    mm, flagged = network.mm, network.flagged()
    reported = (mm[:, last_week] >= 0).all(axis=1)
    dead = reported & (np.nansum(mm[:, december], axis=1) < 5) & (mm[:, last_week].max(axis=1) == 0)
    working = reported & (np.nansum(mm[:, last_week], axis=1) > 1) & ~(mm > 200).any(axis=1)

    assert dead.sum() == 7
    assert flagged[dead][:, last_week].all()
    assert flagged[working][:, last_week].mean() < 0.03
    assert flagged[:, december][mm[:, december] > 200].all()


def test_three_days_of_stand_ins_lose_their_dead_and_tenths(west_africa):
    points = west_africa / "points"
    gauges = read_gauges([points / "train.csv", points / "test.csv"], points / "stations.csv")
    days = Windows(pd.date_range("2016-08-01", periods=3), DAY)
    places = gauges.places
    everyone = faults.Network(
        places.names, places.lon, places.lat, days.starts, gauges.depth_at(days).T
    )
    errors, flagged = [], []
    for seed in range(100, 110):
        true = everyone[np.random.default_rng(seed).choice(1000, 400, replace=False)]
        spoilt = true.copy()
        spoilt.mm[:8] *= 10
        spoilt.mm[8:28] = 0
        errors.append((spoilt.mm - true.mm) ** 2)
        flagged.append(spoilt.flagged())
    errors, flagged = np.array(errors), np.array(flagged)

    for planted in (slice(8), slice(8, 28)):
        assert (errors * flagged)[:, planted].sum() > 0.8 * errors[:, planted].sum()
    assert flagged[:, 28:].mean() < 0.01
