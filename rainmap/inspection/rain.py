"""Observed rain: gauges and IMERG."""

import json

from rainmap.core.files import Paths
from rainmap.inspection.facts import Facts, extent, span
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.imerg import open_imerg
from rainmap.rain.tables.reader import TableLike


def describe_gauges(paths: Paths, stations: TableLike | None, form: FormLike) -> Facts:
    gauges = read_gauges(paths, stations, form)
    table = gauges.station_table()
    return {
        "kind": "gauges",
        "simulated": gauges.simulated,
        "period": span(gauges.period),
        "stations": gauges.stations.names.tolist(),
        "without_coordinates": gauges.unplaced,
        "read_daily": list(gauges.daily),
        "windows": int(table["windows"].sum()),
        "rainy_windows": int(table["rainy_windows"].sum()),
        "station_table": json.loads(table.to_json(orient="records")),
        "unreadable": gauges.unreadable,
    }


def describe_imerg(paths: Paths) -> Facts:
    products = open_imerg(paths)
    return {
        "kind": "imerg",
        "products": [
            {"name": one.name, **span(one.period), "extent": extent(one.grid)} for one in products
        ],
        "unreadable": sorted({note for one in products for note in one.unreadable}),
    }
