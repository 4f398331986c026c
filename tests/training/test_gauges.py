"""Daily gauges, and gauges that are not what they seem."""

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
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

    clogged, shifted = (
        record.message for record in caplog.records if record.levelname == "WARNING"
    )
    assert clogged.startswith("S04 looks clogged")
    assert shifted.startswith("S07 looks shifted in time")
    assert any(f"{hours} h after" in shifted for hours in (5, 6))
