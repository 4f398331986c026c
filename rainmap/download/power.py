"""Daily rain and weather from NASA POWER: one file for each site."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.core.text import listed
from rainmap.core.windows import DAY, Period
from rainmap.download.service import Service
from rainmap.download.transfer import (
    Item,
    Order,
    checking,
    is_saved,
    keep,
    transfer,
    writing_folder,
)
from rainmap.rain.daily import DailySeries, read_daily
from rainmap.rain.gauges.stations import read_places
from rainmap.rain.tables.reader import TableLike, read_table

URL = "https://power.larc.nasa.gov/api/temporal/daily/point"
FIRST_DAY = pd.Timestamp("1981-01-01")
PARAMETERS = (
    *("PRECTOTCORR", "RH2M", "QV2M", "T2MDEW", "T2M", "T2M_MAX", "T2M_MIN"),
    *("PS", "WS2M", "WS2M_MAX", "WD2M"),
)
MOST_SITES = 10_000

_SITE_LISTS = Path(__file__).parents[1] / "configs" / "sites"
_WORKERS = 2
_BYTES_PER_DAY = 75
_SAME_PLACE_DEGREES = 0.006  # the header may round to two decimals


def fetch_power(order: Order, *, at: TableLike) -> pd.DataFrame:
    places = _sites(at)
    days = Period(max(order.period.start.floor("D"), FIRST_DAY), order.period.end.ceil("D"))
    if days.is_empty:
        raise RainmapError(f"NASA POWER's record starts on {FIRST_DAY:%Y-%m-%d}. Give a later end.")
    service = Service("NASA POWER")
    with writing_folder(order), service.equip(requests.Session()) as session:

        def fetch_site(site: _Site, span: Period, scratch: Path) -> bool:
            service.download(
                session,
                URL,
                path := scratch / site.path.name,
                parameters=",".join(PARAMETERS),
                community="AG",
                latitude=f"{site.lat:.4f}",
                longitude=f"{site.lon:.4f}",
                start=f"{span.start:%Y%m%d}",
                end=f"{span.end - DAY:%Y%m%d}",
                format="CSV",
                **{"time-standard": "UTC"},
            )
            with checking(path):
                site.check(path, span)
            keep(path, site.path.parent)
            return True

        items = []
        for path, lat, lon in zip(
            _paths(order.output, places), places.lat, places.lon, strict=True
        ):
            site = _Site(path, lat, lon)
            span = site.span_with(days)
            size = _BYTES_PER_DAY * (span.end - span.start).days
            items.append(
                Item(path.name, span, size, site.holds(days), partial(fetch_site, site, span))
            )
        return transfer(order, service, items, _WORKERS)


class _Site:
    """A site's file. It is only ever replaced by one that has all its days."""

    def __init__(self, path: Path, lat: float, lon: float) -> None:
        self.path, self.lat, self.lon = path, lat, lon
        self._held: Period | None = None
        if is_saved(path):
            if (series := self._as_asked_for(path)) is None:
                raise RainmapError(
                    f"{path} exists, and is not what this command saves for lat {lat:g}, lon "
                    f"{lon:g}. Rename it, or choose another folder."
                )
            self._held = _observed(series)

    def holds(self, days: Period) -> bool:
        return self._held is not None and self._held.overlap(days) == days

    def span_with(self, days: Period) -> Period:
        held = self._held or days
        return Period(min(days.start, held.start), max(days.end, held.end))

    def check(self, path: Path, span: Period) -> None:
        if not path.read_bytes().endswith(b"\n") or (series := self._as_asked_for(path)) is None:
            raise RainmapError("it is not a whole POWER table for this site, or has no rain yet")
        if series.days.index[0] != span.start:
            raise RainmapError("it starts on another day than was asked for")
        if self._held and _observed(series).end < self._held.end:
            raise RainmapError("it ends before the file that it would replace")

    def _as_asked_for(self, path: Path) -> DailySeries | None:
        try:
            table, series = read_table(path, ["year"]), read_daily(path)[0]
        except RainmapError:
            return None
        place = np.array([series.lat, series.lon], float)
        is_ours = (
            set(table.columns[-len(PARAMETERS) :]) == set(PARAMETERS)
            and " in LST" not in " ".join(table.preamble)
            and abs(place - (self.lat, self.lon)).max() < _SAME_PLACE_DEGREES
        )
        return series if is_ours else None


def _observed(series: DailySeries) -> Period:
    """The last few days are filled with -999 until NASA has them."""
    return Period(series.days.index[0], series.rain.last_valid_index() + DAY)


def _sites(at: TableLike) -> Places:
    named = {path.stem: path for path in _SITE_LISTS.glob("*.csv")}
    if not isinstance(at, pd.DataFrame):
        at = named.get(re.sub(r"[\s_]+", "-", str(at).strip().lower()), Path(at).expanduser())
        if not Path(at).exists():
            raise RainmapError(
                f"{at}: no such file. Give a table of name,lat,lon, or {listed(named)}."
            )
    if len(places := read_places(at)) > MOST_SITES:
        raise RainmapError(
            f"There are {len(places):,} sites. Give at most {MOST_SITES:,} at a time."
        )
    return places


def _paths(folder: Path, places: Places) -> list[Path]:
    """A site's name is its file's, which is how `forecast` and `season` know it."""
    stems = pd.Series(
        [re.sub(r"[^\w-]+", "_", name).strip("_")[:60] or "site" for name in places.names]
    )
    if (clash := stems.str.casefold().duplicated(keep=False)).any():
        raise RainmapError(
            f"The sites {listed(places.names[clash])} would share a file. Rename one."
        )
    return [folder / f"{stem}.csv" for stem in stems]
