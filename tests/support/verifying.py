"""Small pieces that the verification tests share."""

import numpy as np
import pandas as pd

from rainmap.core.provenance import Provenance
from rainmap.core.scores import OUTCOMES
from rainmap.maps.store import MapStore


def in_pixels(cells):
    """Spread (..., y, x) of IMERG cells over the 4 × 4 map pixels of each."""
    return np.asarray(cells, float).repeat(4, axis=-1).repeat(4, axis=-2)


def gauge_rows(depths, places, start="2020-01-01", step="3h"):
    """The plain form for (time, station) mm. `places` is {name: (lon, lat)}."""
    ends = pd.date_range(start, periods=len(depths) + 1, freq=step, tz="UTC")[1:]
    return pd.concat(
        pd.DataFrame({"station": name, "time": ends, "rain_mm": mm, "lat": lat, "lon": lon})
        for (name, (lon, lat)), mm in zip(places.items(), np.transpose(depths), strict=True)
    )


def set_provenance(folder, **fields):
    store = MapStore(folder)
    run = store.run.model_copy(update={"provenance": Provenance(**fields)})
    store.paths.run.write_text(run.model_dump_json())
    return folder


def row_of(table, **labels):
    """The one row that has these labels."""
    ((_, row),) = table[(table[list(labels)] == pd.Series(labels)).all(axis=1)].iterrows()
    return row


def counts_of(table, period="3h", **labels):
    return tuple(row_of(table, period=period, **labels)[list(OUTCOMES)])


def plain_counts(predicted, observed):
    """Of two boolean arrays."""
    return tuple(
        int((one & other).sum())
        for other in (observed, ~observed)
        for one in (predicted, ~predicted)
    )
