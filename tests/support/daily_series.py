"""Simulated daily weather, in which yesterday's humidity drives today's rain."""

import numpy as np
import pandas as pd

from rainmap.rain.daily import DailySeries


def simulated_days(count=700, seed=0, start="2018-01-01"):
    """A frame indexed by date, with `rain_mm`, `RH2M` and `PS`. Pressure is mere noise."""
    random = np.random.default_rng(seed)
    dates = pd.date_range(start, periods=count, name="date")
    humidity = random.uniform(30, 100, count)
    wet = random.random(count) < np.where(np.roll(humidity, 1) > 70, 0.9, 0.05)
    columns = {
        "rain_mm": wet * random.gamma(6, 1.5, count),
        "RH2M": humidity,
        "PS": random.normal(95, 0.2, count),
    }
    return pd.DataFrame(columns, dates).round(2)


def as_series(days, name="Wa", **about):
    return DailySeries(name, f"{name}.csv", days, **about)
