"""Results as Python users get them: real dates, and seasons by name."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from rainmap.products.season.analysis import Analysis
from rainmap.products.season.bands import DATE_NAMES


def as_tree(
    analysis: Analysis, datasets: Mapping[str, xr.Dataset], about: Mapping[str, object]
) -> xr.DataTree:
    nodes = {**datasets, "overall": datasets["overall"].isel(time=0)}
    if analysis.seasons:
        nodes["seasonal"] = with_dates(analysis, datasets["seasonal"])
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=dict(about)), **nodes})


def with_dates(analysis: Analysis, seasonal: xr.Dataset) -> xr.Dataset:
    """Turn days of the year into dates, and index by the seasons' names."""
    seasons = analysis.seasons
    named = seasonal.assign_coords(season=("time", [season.name for season in seasons]))
    named = named.swap_dims(time="season")
    day_zero = np.array([f"{season.year - 1}-12-31" for season in seasons], "M8[s]")
    for name in DATE_NAMES:
        days = named[name]
        dates = xr.DataArray(day_zero, dims="season") + (days.astype(float) * 86400).astype("m8[s]")
        named[name] = dates.drop_attrs().assign_attrs(
            long_name=days.long_name.partition(", as day")[0]
        )
    return named
