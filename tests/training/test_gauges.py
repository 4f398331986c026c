"""Daily gauges, and gauges that are not what they seem."""

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.training.splits import verdict
from tests.support.training import world

INNER = (-1.1, 8.9, 0.1, 10.1)
READ_AT_NINE = {"reading_hour": 9, "dated": "start"}


def daily_readings(hourly, catch):
    date = (hourly["time"] - pd.Timedelta("10h")).dt.floor("D").rename("date")
    days = hourly.groupby(["station", "lat", "lon", date])["rain_mm"].agg(["sum", "count"])
    whole = days[days["count"] == 24]["sum"] * catch
    return whole.rename("rain_mm").reset_index().assign(date=lambda t: t["date"].astype(str))


def test_daily_gauges_set_the_amounts_and_leave_the_mask():
    long, readings = world(12), daily_readings(world(12).gauges(3), catch=4)
    arguments = {"gauges": readings, "gauge_form": READ_AT_NINE, "from_model": "west-africa-v1"}
    result = api.train(long.imagery, **arguments)
    period = {"start": "2021-07-01T09:00", "end": "2021-07-12T09:00", "grid": "native"}
    before, after = (
        api.predict(long.imagery, INNER, model=model, **period).sel(
            lat=readings["lat"].unique(), lon=readings["lon"].unique(), method="nearest"
        )
        for model in ("west-africa-v1", result.model)
    )
    caught = readings["rain_mm"].sum()

    np.testing.assert_array_equal(before["rain_mask"], after["rain_mask"])
    error_before, error_after = (
        abs(maps["rain_amount"].sum() - caught) for maps in (before, after)
    )
    assert error_after < 0.3 * error_before
    assert result.model.card.provenance.gauge_amount_months == [7]
    assert len(result.model.card.provenance.stations) == 9
    assert "better than the model that it started from at amounts" in result.verdict


@pytest.mark.parametrize(
    ("start_from", "message"),
    [(None, "Add `imerg` or from_model="), ("cold-cloud", "cannot be used")],
)
def test_daily_gauges_alone_cannot_make_a_model(start_from, message):
    readings = daily_readings(world().gauges(2), catch=1)

    with pytest.raises(RainmapError, match=message):
        api.train(world().imagery, gauges=readings, gauge_form=READ_AT_NINE, from_model=start_from)


def test_a_clogged_gauge_and_a_shifted_one_are_named_and_no_others(caplog):
    gauges = world(20).gauges(3)
    gauges.loc[gauges["station"] == "S04", "rain_mm"] = 0
    gauges.loc[gauges["station"] == "S07", "time"] += pd.Timedelta("6h")
    api.train(world(20).imagery, gauges=gauges, arch="cold-cloud")

    clogged, network, shifted = (
        record.message for record in caplog.records if record.levelname == "WARNING"
    )
    assert "480 of 4,320 gauge readings, at 1 station: dead at S04" in clogged
    assert "No gauge is flagged for that" in network
    assert shifted.startswith("S07 looks shifted in time")
    assert any(f"{hours} h after" in shifted for hours in (5, 6))


@pytest.fixture(scope="module")
def tune_on(tmp_path_factory, rainmap):
    """Fine-tune through the command, giving its result and the model's path."""
    folder = tmp_path_factory.mktemp("tuning")
    imagery = world(4).write_imagery(folder / "imagery")
    (folder / "quick.toml").write_text("augment = false\nsplit.cross_validate = false\n")

    def train(name, gauges, *options):
        gauges.to_csv(folder / f"{name}.csv", index=False)
        model = folder / f"{name}.safetensors"
        files = ("--gauges", folder / f"{name}.csv", "--config", folder / "quick.toml", "-o", model)
        return rainmap("train", imagery, "--from", "west-africa-v1", *files, *options), model

    return train


def test_an_undeclared_fill_does_not_move_the_totals(tune_on):
    true = world(4).gauges()
    filled = true["rain_mm"].mask(np.random.default_rng(0).random(len(true)) < 0.02, 99.9)
    (_, good), (result, model) = tune_on("true", true), tune_on("fill", true.assign(rain_mm=filled))

    assert f"The checks left out {(filled == 99.9).sum()} of" in result.stderr
    expected, found = (
        api.predict(world(4).imagery, INNER, model=one, end="2021-07-02")["rain_amount"].sum()
        for one in (good, model)
    )
    assert float(found) == pytest.approx(float(expected), rel=0.1)


def test_a_network_in_tenths_trains_nothing(tune_on):
    gauges = world(4).gauges()
    result, model = tune_on("tenths", gauges.assign(rain_mm=(gauges["rain_mm"] * 10).round()))

    assert (result.exit_code, model.exists()) == (1, False)
    assert "The whole network disagrees with the satellite" in result.stderr
    assert "--gauge-units 0.1mm" in result.stderr


def test_fine_tuning_is_scored_beside_its_start():
    imagery, gauges = world(4).imagery, world(4).gauges(3)
    good = api.train(imagery, gauges=gauges, arch="cold-cloud")
    start = good.scores.query("product == 'cold-cloud'").iloc[0]
    tuned = api.train(imagery, gauges=gauges, from_model=good.model)
    rows = tuned.scores.set_index("product")
    counts = ["hits", "misses", "false_alarms", "correct_negatives"]

    assert rows.loc["starting model", counts].sum() == start[counts].sum() == 9 * 32
    assert not tuned.model.card.provenance.amount_scores  # its start was fitted to all of them
    scores = [
        row | {"csi": 0.9, "rmse_mm": 0.1} if row["product"] == "starting model" else row
        for row in tuned.model.card.scores
    ]
    assert (
        "WORSE than the model that it started from at telling rain from dry and amounts"
        in verdict(scores)
    )
