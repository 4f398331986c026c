"""Dates are given only where held-out gauges bear the amounts out."""

import json

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.evidence import Evidence, scores_by_place
from tests.support.map_folders import in_windows, write_maps
from tests.support.training import world
from tests.support.verifying import gauge_rows, set_provenance

WITHHELD = api.SeasonState.WITHHELD
JULY = {"onset_start": "07-01", "onset_end": "07-20"}
INNER = (-0.9, 9.1, -0.1, 9.9)


def readings(gauges=4, days=30, month=7, mm=None):
    dates = pd.date_range(f"2020-{month:02}-01", periods=days)
    table = pd.DataFrame({"start": np.tile(dates, gauges), "lat": 9.5})
    table["lon"] = np.repeat(-0.9 + 0.1 * np.arange(gauges), days)
    rain = np.resize([0, 0, 0, 20, 0, 5, 0.0], len(table)) if mm is None else mm
    return table.assign(observed=rain, predicted=rain)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (readings(), ""),
        (readings(gauges=2), "only 2 gauges"),
        (readings().assign(lon=-0.5), "only 1 gauge"),
        (readings(gauges=8, days=3), "only 24 gauge-days"),
        (
            readings().eval("predicted = observed * 1.91"),
            "6.8 mm a day where held-out gauges caught 3.5",
        ),
        (readings().eval("predicted = observed * 0.5"), "1.8 mm a day"),
        (readings().assign(predicted=3.5), "no better than the month's mean"),
        (readings().assign(predicted=np.roll(readings()["observed"], 1)), "no better"),
        (readings(mm=0.0), "too little rain"),
        (readings(month=8), "no gauge was scored"),
        (readings().eval("lon = lon + 2"), "no gauge was scored"),
    ],
)
def test_the_rule(table, reason):
    evidence, point = Evidence(scores_by_place(table)), (np.array([-0.5]), np.array([9.5]))

    assert evidence.validated(*point)[6, 0] == (not reason)
    assert reason in evidence.reason(*point, [7])


def test_a_dry_month_counts_beside_a_rainy_one_if_the_maps_are_dry_too():
    months = [readings(), readings(month=3, mm=0.0), readings(month=4, mm=0.0).assign(predicted=1)]

    assert list(Evidence(scores_by_place(pd.concat(months))).areas()) == [3, 7]


def test_each_pixel_and_each_place_answers_for_itself(tmp_path, rainmap):
    """The maps cross 1°E, which is where the reach of gauges at 0.6°W to 0.9°W ends."""
    mm = in_windows(np.full((12, 1, 4), 12.0))
    maps = write_maps(tmp_path / "maps", mm, "2020-07-01", corner=(0.95, 10.0))
    set_provenance(maps, amount_scores=scores_by_place(readings()))
    farms = pd.DataFrame({"name": ["near", "far"], "lat": 9.99, "lon": [0.96, 1.04]})

    found = api.season(maps, **JULY)
    table = api.extract(maps, farms, tmp_path / "farms.csv", by="day")
    at_farms = api.season(tmp_path / "farms.csv", **JULY)["seasonal"]["onset_state"].squeeze()

    assert (found["seasonal"]["onset_state"] == WITHHELD).values.ravel().tolist() == [0, 0, 1, 1]
    assert "at 2 of the 4 places in July (no gauge was scored" in found.attrs["withheld"][0]
    assert table["amounts_validated"].tolist() == [True, False] * 12
    assert (at_farms == WITHHELD).values.tolist() == [False, True]
    facts = json.loads(rainmap("info", maps, "--json").stdout)
    assert facts["validated_squares"] == {"July": [[0, 9, 1, 10]]}


def test_an_older_folder_recorded_no_scores_so_it_gives_no_dates(tmp_path, rainmap):
    maps = write_maps(tmp_path / "maps", in_windows(np.full((12, 1, 1), 12.0)), "2020-07-01")
    set_provenance(maps, gauge_amount_months=list(range(1, 13)))
    result = rainmap("season", maps, "-o", tmp_path / "out")

    assert "onset: withheld" in result.stdout
    assert "no held-out scores of amounts" in result.stdout + result.stderr


def onset_states(imagery, region, model):
    maps = api.predict(imagery, region, model=model, end="2021-07-02")
    return api.season(maps, **JULY)["seasonal"]["onset_state"]


def test_a_model_earns_dates_near_its_gauges_and_nowhere_else():
    imagery = world(12).imagery
    trained = api.train(imagery, gauges=world(12).gauges(3), config={"augment": False})
    elsewhere = imagery.assign_coords(lon=imagery["lon"].copy(data=imagery["lon"] - 70))

    assert "amounts are validated" in trained.verdict
    assert (onset_states(imagery, INNER, trained.model.shareable()) != WITHHELD).all()
    assert (onset_states(elsewhere, (-70.9, 9.1, -70.1, 9.9), trained.model) == WITHHELD).all()


@pytest.mark.parametrize("across", [1, 3])
def test_gauges_with_shuffled_days_earn_nothing(across):
    gauges = world(12).gauges(across)
    day = (gauges["time"] - pd.Timedelta("1h")).dt.day - 1
    moved = np.random.default_rng(0).permutation(12)[day] - day
    gauges["time"] += pd.to_timedelta(moved, "D")
    trained = api.train(world(12).imagery, gauges=gauges, arch="cold-cloud")

    assert "amounts are not validated" in trained.verdict
    assert (onset_states(world(12).imagery, INNER, trained.model) == WITHHELD).all()


@pytest.mark.parametrize("shuffled", [False, True])
def test_merged_maps_stand_on_their_own_scores(tmp_path, shuffled):
    generator = np.random.default_rng(1)
    truth = generator.gamma(2, 6, (25, 1)) * (generator.random((25, 1)) < 0.5)
    caught = (truth * generator.uniform(0.8, 1.2, (25, 5))).round(1)
    mm = in_windows(np.broadcast_to(2 * truth[..., None], (25, 8, 8)))
    maps = write_maps(tmp_path / "maps", mm, "2020-07-01", gauge_months=[7] if shuffled else [])
    places = {f"G{n}": (-0.99 + 0.04 * n, 9.99 - 0.04 * n) for n in range(5)}
    gauges = gauge_rows(
        generator.permuted(caught, axis=0) if shuffled else caught, places, "2020-07-01", "1D"
    )
    api.merge(maps, gauges, tmp_path / "merged")

    states = api.season(tmp_path / "merged", **JULY)["seasonal"]["onset_state"]
    assert ((states == WITHHELD) == shuffled).all()
