"""The folder of results: the flags, the clean table and the report."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rainmap.core.folders import ResultsFolder
from rainmap.products.check.page import check_page
from rainmap.rain.checks import Checked
from rainmap.rain.tables.table import write_csv

_FLAGS, _CLEAN, _PAGE = "flags.csv", "clean.csv", "report.html"
_ROWS_AT_ONCE = 200_000


def check_folder(path: Path, overwrite: bool) -> ResultsFolder:
    return ResultsFolder(path, "check.json", _PAGE, (_FLAGS, _CLEAN), overwrite)


def write_results(
    folder: Path, checked: Checked, mapped: pd.DataFrame | None, simulated: bool, *, by_date: bool
) -> None:
    write_csv(checked.flags, folder / _FLAGS)
    write_csv(_clean_rows(checked, by_date), folder / _CLEAN)
    check_page(checked, mapped, simulated).write(folder / _PAGE)


def _clean_rows(checked: Checked, by_date: bool) -> Iterator[pd.DataFrame]:
    """Each row states its interval, or only its date if no more was known."""
    gauges, stations = checked.gauges, checked.gauges.stations
    for first in range(0, len(gauges.readings), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        own = gauges.readings[some]
        rows = pd.DataFrame(
            {
                "station": stations.names[own.station],
                "lat": stations.lat[own.station],
                "lon": stations.lon[own.station],
                "start": own.start.astype("M8[s]"),
                "end": own.end.astype("M8[s]"),
                "rain_mm": np.where(checked.left_out[some], np.nan, own.mm.round(6)),
            }
        )
        if by_date:  # `days` keeps the rain that follows a flagged day
            rows = rows.rename(columns={"start": "date", "end": "days"})
            rows = rows.assign(date=rows["date"].dt.strftime("%Y-%m-%d"), days=1)
        if not len(gauges.places):
            rows = rows.drop(columns=["lat", "lon"])
        yield rows.assign(simulated=True) if gauges.simulated else rows
