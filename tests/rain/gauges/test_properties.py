"""However a record is cut, shuffled and spelled, its windows have the totals it was made from."""

import random

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from rainmap.core.windows import Windows
from rainmap.rain.gauges.reader import read_gauges
from tests.support.gauge_files import save

WINDOWS = Windows(pd.date_range("2019-12-31 06:00", periods=12, freq="3h"))
SPELLINGS = {
    "%Y-%m-%d %H:%M:%S": None,
    "%Y%m%d%H%M%S": None,
    "%d/%m/%Y %H:%M:%S": "dmy",
    "%m/%d/%y %I:%M:%S %p": "mdy",
    "%d-%b-%Y %H:%M:%S": None,
}


@settings(derandomize=True, deadline=None, max_examples=120, database=None)
@given(
    seed=st.integers(0, 2**32 - 1),
    minutes=st.sampled_from([5, 10, 15, 30, 60]),
    lost=st.sampled_from([0, 0.02, 0.1]),
    stamp=st.sampled_from(["start", "end"]),
    hours_ahead=st.integers(-3, 3),
    spelled=st.sampled_from(list(SPELLINGS)),
    separator=st.sampled_from(",;\t"),
    drift_s=st.sampled_from([0, 20]),
)
def test_totals_survive(
    tmp_path_factory, seed, minutes, lost, stamp, hours_ahead, spelled, separator, drift_s
):
    draw = np.random.default_rng(seed)
    count = 180 // minutes
    shape = 2, len(WINDOWS) * count
    mm = draw.integers(1, 90, shape) * (draw.random(shape) < 0.3) / 10
    missing = draw.random(shape) < lost
    missing[:, :count] = False
    first = WINDOWS.starts[0] + pd.Timedelta(hours=hours_ahead, minutes=minutes * (stamp == "end"))
    regular = pd.date_range(first, periods=shape[1], freq=f"{minutes}min")

    lines = []
    for station, name in enumerate("AB"):
        drift = pd.to_timedelta(draw.integers(-drift_s, drift_s + 1, shape[1]), unit="s")
        for row, time in enumerate((regular + drift).strftime(spelled)):
            value = str(mm[station, row]).replace(".", "," if separator == ";" else ".")
            if missing[station, row]:
                value = draw.choice(["", "-9999", "NaN", "no row"])
            if value != "no row":
                lines += [separator.join([name, time, value])] * draw.integers(1, 3)
    random.Random(seed).shuffle(lines)
    header = separator.join(["Site", "Date", "Rainfall (mm)"])
    path = save(tmp_path_factory.mktemp("gauges"), [header, *lines])

    form = {"stamp": stamp, "zone": f"{hours_ahead:+}", "date_order": SPELLINGS[spelled]}
    expected = np.where(missing, np.nan, mm).reshape(2, -1, count).sum(axis=2).T
    np.testing.assert_allclose(read_gauges(path, form=form).depth_at(WINDOWS), expected, atol=1e-6)
