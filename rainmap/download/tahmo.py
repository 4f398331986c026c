"""Rain from TAHMO's stations: the API's own replies, one for each station and month."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import requests

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.regions import Region
from rainmap.core.text import listed, option
from rainmap.core.windows import DAY, MINUTE, Period
from rainmap.download.service import Service
from rainmap.download.transfer import (
    Item,
    Order,
    checking,
    is_saved,
    keep,
    now,
    transfer,
    writing_folder,
)
from rainmap.rain.gauges.reader import read_reply
from rainmap.rain.tables.table import write_csv

BASE_URL = "https://datahub.tahmo.org/services"
SETTLED_AFTER = 30 * DAY  # loggers upload late, and flags are revised

_WORKERS = 4
_CODE = re.compile(r"[A-Z]{2}\d{5}")
_BYTES_PER_READING = 80
_SECOND = pd.Timedelta(seconds=1)


def fetch_tahmo(
    order: Order, *, region: Region | None = None, stations: str | Sequence[str] = ()
) -> pd.DataFrame:
    text = stations if isinstance(stations, str) else ",".join(stations)
    codes = re.findall(r"[^\s,;]+", text.upper())
    if bool(codes) == bool(region):
        raise UsageError(
            f"Choose TAHMO's stations with either {option('region')} or {_stations_option()}."
        )
    service = Service(
        "TAHMO",
        "Ask for API access at https://tahmo.org, then set TAHMO_API_USERNAME and "
        f"TAHMO_API_PASSWORD, or add {urlsplit(BASE_URL).hostname} to ~/.netrc.",
    )
    with writing_folder(order), service.equip(requests.Session()) as session:
        session.auth = _credentials(service)
        places = _chosen(service.call(partial(_list_stations, session)), region, codes)

        def fetch_month(code: str, month: Period, scratch: Path) -> bool:
            settled, provisional = _paths(order.output, code, month)
            target = settled if now() > month.end + SETTLED_AFTER else provisional
            service.download(
                session,
                f"{BASE_URL}/measurements/v2/stations/{code}/measurements/controlled",
                path := scratch / provisional.name,
                start=f"{month.start + _SECOND:%Y-%m-%dT%H:%M:%SZ}",  # a stamp ends its interval
                end=f"{month.end:%Y-%m-%dT%H:%M:%SZ}",
                variable="pr",
            )
            with checking(path):
                has_readings = bool(read_reply(path))
                if not has_readings and is_saved(provisional) and read_reply(provisional):
                    raise RainmapError("it is empty, where an earlier one had readings")
            if not (place_file := target.with_name("station.csv")).exists():
                write_csv(places[places["station"] == code], place_file)
            keep(path, provisional.parent)  # first, so that the two never stand side by side
            provisional.replace(target)
            return has_readings

        items = [
            Item(
                f"{code} {month.start:%Y-%m}",
                month,
                _BYTES_PER_READING * ((month.end - month.start) / (5 * MINUTE)),
                is_saved(_paths(order.output, code, month)[0]),
                partial(fetch_month, code, month),
            )
            for month in _months(order.period)
            for code in places["station"]
        ]
        return transfer(order, service, items, _WORKERS)


def _stations_option() -> str:
    return option("stations").replace("--stations", "--station")


def _credentials(service: Service) -> tuple[str, str]:
    user, password = (os.environ.get(f"TAHMO_API_{part}") for part in ("USERNAME", "PASSWORD"))
    if found := (user, password) if user and password else requests.utils.get_netrc_auth(BASE_URL):
        return found
    raise service.no_credentials()


def _list_stations(session: requests.Session) -> pd.DataFrame:
    response = session.get(f"{BASE_URL}/assets/v2/stations", params={"sort": "code"})
    response.raise_for_status()
    rows = [
        (
            station["code"],
            *map((station.get("location") or {}).get, ("name", "latitude", "longitude")),
        )
        for station in response.json()["data"]
        if _CODE.fullmatch(station["code"])  # it names a folder
    ]
    places = pd.DataFrame(rows, columns=["station", "name", "lat", "lon"])
    return places.astype({"lat": float, "lon": float}).drop_duplicates("station")


def _chosen(places: pd.DataFrame, region: Region | None, codes: list[str]) -> pd.DataFrame:
    yours = f"This account has: {listed(places['station'], 10) or 'none'}."
    if region is None:
        if unknown := sorted(set(codes) - set(places["station"])):
            raise RainmapError(f"TAHMO lists no station {listed(unknown)}. {yours}")
        return places[places["station"].isin(codes)]
    inside = region.contains(places["lon"].to_numpy(), places["lat"].to_numpy())
    if not inside.any():
        raise RainmapError(f"TAHMO lists no station in {region.name}. {yours}")
    return places[inside]


def _months(period: Period) -> list[Period]:
    months = pd.period_range(period.start, period.end - _SECOND, freq="M")
    return [Period(month.start_time, (month + 1).start_time) for month in months]


def _paths(folder: Path, code: str, month: Period) -> tuple[Path, Path]:
    """Where a month is kept once it has settled, and until then."""
    stem = f"{code}_{month.start:%Y-%m}"
    return folder / code / f"{stem}.json", folder / code / f"{stem}_provisional.json"
