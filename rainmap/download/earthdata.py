"""IMERG and MERGIR from NASA's Earthdata: search and login by earthaccess, subsets by OPeNDAP."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote, urlsplit

import earthaccess
import pandas as pd
import requests
import xarray as xr
from affine import Affine
from earthaccess.exceptions import LoginAttemptFailure, LoginStrategyUnavailable
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import lattice_box, locate
from rainmap.core.hdf5 import HDF5_LOCK, save_netcdf
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.regions import Region
from rainmap.core.windows import DAY, HOUR, Period, Windows, parse_time
from rainmap.download.service import DamagedError, Service
from rainmap.download.transfer import (
    Item,
    Order,
    checking,
    destination,
    is_saved,
    keep,
    pieces,
    transfer,
    writing_folder,
)
from rainmap.imagery.cf import MERGIR, MERGIR_INTERVAL
from rainmap.imagery.source import SensorInfo
from rainmap.rain.imerg import FIELDS, HALF_HOUR, open_imerg

WORKERS = 4
_HEADER_BYTES = 30_000  # of a subset, about

_SEARCH_LENGTH = 90 * DAY  # the records of one search are all in memory at once
_ALL = 10**6


@dataclass(frozen=True, slots=True)
class CatalogueEntry:
    name: str
    start: pd.Timestamp
    size_bytes: float
    url: str
    opendap_url: str | None


@dataclass(frozen=True)
class Subset:
    """One field, and the indices wanted along each of its axes, in their stored order."""

    field: str
    axes: Mapping[str, range]
    group: str = ""

    def url(self, opendap_url: str) -> str:
        spans = {axis: f"[{indices[0]}:{indices[-1]}]" for axis, indices in self.axes.items()}
        wanted = [self.field + "".join(spans.values()), *map("".join, spans.items())]
        if "/granules/" not in opendap_url:  # an archive's own server, which flattens groups
            return f"{opendap_url}.nc4?{quote(','.join(wanted), safe=',:')}"
        paths = ";".join(f"{self.group}/{variable}" for variable in wanted)
        return f"{opendap_url}.dap.nc4?dap4.ce={quote(paths, safe='')}"

    @property
    def size_bytes(self) -> int:
        return _HEADER_BYTES + 4 * math.prod(map(len, self.axes.values()))


class Earthdata:
    def __init__(self, service: Service, session: requests.Session) -> None:
        self.service = service
        self._session = session

    def search(self, short_name: str, version: str, period: Period) -> list[CatalogueEntry]:
        """The granules that overlap the period, in order of time."""
        found = [
            granule
            for piece in pieces(period, _SEARCH_LENGTH)
            for granule in self.service.call(partial(self._search, short_name, version, piece))
        ]
        # A file can be listed twice, while its collection moves to the cloud.
        found.sort(key=lambda granule: "/granules/" in (granule.opendap_url or ""))
        once_each = {granule.name: granule for granule in found}
        return sorted(once_each.values(), key=lambda granule: (granule.start, granule.name))

    def save(self, granule: CatalogueEntry, subset: Subset | None, path: Path) -> None:
        url = subset.url(granule.opendap_url) if subset and granule.opendap_url else granule.url
        self.service.download(self._session, url, path)

    def _search(self, short_name: str, version: str, period: Period) -> list[CatalogueEntry]:
        query = earthaccess.DataGranules(earthaccess.Auth())  # the catalogue needs no login
        query.short_name(short_name).version(version)
        query.temporal(period.start.to_pydatetime(), period.end.to_pydatetime())
        with self.service.equip(query.session), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about `size`, which it calls itself
            scheme = urlsplit(earthaccess.Auth().system.cmr_base_url).scheme
            return list(filter(None, (_granule(record, scheme) for record in query.get(_ALL))))


@contextmanager
def connected(*, signed_in: bool) -> Iterator[Earthdata]:
    service = Service(
        "NASA Earthdata",
        "Register at https://urs.earthdata.nasa.gov, then set EARTHDATA_TOKEN, or "
        "EARTHDATA_USERNAME and EARTHDATA_PASSWORD, or add urs.earthdata.nasa.gov to ~/.netrc.",
        "At https://urs.earthdata.nasa.gov, authorise the application NASA GESDISC DATA ARCHIVE "
        "and accept its terms.",
    )
    login = _Login(service)
    if signed_in:
        service.call(login.from_usual_places)
    with login.get_session() as session:
        yield Earthdata(service, session)


class _Login(earthaccess.Auth):
    def __init__(self, service: Service) -> None:
        super().__init__()
        self._service = service

    def get_session(self) -> requests.Session:
        return self._service.equip(super().get_session())

    def from_usual_places(self) -> None:
        """Never prompt: a download may be running unattended."""
        for strategy in ("environment", "netrc"):
            try:
                self.login(strategy)
            except LoginStrategyUnavailable:
                continue
            except LoginAttemptFailure:
                raise self._service.not_signed_in() from None
            return
        raise self._service.no_credentials()


def _granule(record: earthaccess.DataGranule, scheme: str) -> CatalogueEntry | None:
    """A link that is less secure than the catalogue is passed over, since it gets the token."""
    links = [
        link for link in record["umm"]["RelatedUrls"] if urlsplit(link["URL"]).scheme == scheme
    ]
    opendap = [link["URL"] for link in links if link.get("Subtype") == "OPENDAP DATA"]
    files = [
        link["URL"] for link in links if link["Type"] == "GET DATA" and link["URL"] not in opendap
    ]
    if not files:
        return None
    return CatalogueEntry(
        Path(urlsplit(files[0]).path).name,
        parse_time(record["umm"]["TemporalExtent"]["RangeDateTime"]["BeginningDateTime"]),
        record["size"] * 2**20,
        files[0],
        opendap[0].removesuffix(".html") if opendap else None,
    )


def expected_bytes(granule: CatalogueEntry, subset: Subset | None) -> float:
    return subset.size_bytes if subset and granule.opendap_url else granule.size_bytes


SHORT_NAMES = {"final": "GPM_3IMERGHH", "late": "GPM_3IMERGHHL", "early": "GPM_3IMERGHHE"}
_STEP = 0.1


def fetch_imerg(
    order: Order,
    *,
    region: Region,
    run: str = "final",
    version: str | int = "07",
    subset: bool = True,
) -> pd.DataFrame:
    run, version = _parse_product(run, version)
    box = _box_around(region)
    west, south = (
        round((box.boundingbox.left + 180) / _STEP),
        round((box.boundingbox.bottom + 90) / _STEP),
    )
    axes = {
        "time": range(1),
        "lon": range(west, west + box.width),
        "lat": range(south, south + box.height),
    }
    cut = Subset(FIELDS[int(version) < 7], axes, "/Grid")
    wanted = cut if subset else None
    # Files of one name differ by area, so each area has its own folder.
    folder = order.output / f"{run}-v{version}_{_area_name(box)}"
    with writing_folder(order), connected(signed_in=not order.dry_run) as client:

        def target(granule: CatalogueEntry) -> Path:
            return folder / f"{granule.start:%Y/%m}" / f"{granule.name}.nc4"

        def fetch_one(granule: CatalogueEntry, scratch: Path) -> bool:
            path = scratch / target(granule).name
            if subset and granule.opendap_url:
                client.save(granule, cut, path)
            else:
                client.save(granule, None, scratch / "whole")
                _crop(scratch / "whole", cut, path)
            _check(path, granule.start, box)
            keep(path, target(granule).parent)
            return True

        items = [
            Item(
                granule.name,
                half_hour,
                expected_bytes(granule, wanted),
                is_saved(target(granule)),
                partial(fetch_one, granule),
            )
            for granule in client.search(SHORT_NAMES[run], version, order.period)
            if not order.period.overlap(
                half_hour := Period(granule.start, granule.start + HALF_HOUR)
            ).is_empty
        ]
        return transfer(order, client.service, items, WORKERS)


def _parse_product(run: str, version: str | int) -> tuple[str, str]:
    if (name := run.strip().lower()) not in SHORT_NAMES:
        raise UsageError(f"IMERG has no run {run!r}. Use one of: {', '.join(SHORT_NAMES)}.")
    if not (match := re.fullmatch(r"v?(\d\d?)[a-z]?", str(version).strip().lower())):
        raise UsageError(f"Cannot read {version!r} as a version of IMERG. Write it as 07.")
    return name, match[1].zfill(2)


def _box_around(region: Region) -> GeoBox:
    """With a cell to spare, for gauges on the edge, and because one cell alone is no grid."""
    west, south, east, north = region.bounds
    lower = max(west - _STEP, -180), max(south - _STEP, -90)
    return lattice_box((*lower, min(east + _STEP, 180), min(north + _STEP, 90)), _STEP)


def _area_name(box: GeoBox) -> str:
    edges = zip(box.boundingbox, ("EW", "NS") * 2, strict=True)
    return "_".join(f"{abs(edge):.1f}{sides[edge < -_STEP / 2]}" for edge, sides in edges)


def _crop(whole: Path, cut: Subset, path: Path) -> None:
    block = {axis: slice(indices.start, indices.stop) for axis, indices in cut.axes.items()}
    with HDF5_LOCK:
        try:
            with xr.open_dataset(
                whole, engine="netcdf4", group=cut.group, decode_cf=False, lock=False
            ) as file:
                part = file[[cut.field]].isel(block).load().drop_encoding()
        except (OSError, RuntimeError, KeyError, ValueError):
            raise DamagedError("the reply was not a whole IMERG file") from None
        save_netcdf(part, path, encoding={cut.field: {"zlib": True}})


def _check(path: Path, start: pd.Timestamp, box: GeoBox) -> None:
    with checking(path):
        source = open_imerg(path)[0]
        if locate(source.grid, box) != (slice(0, box.height), slice(0, box.width)):
            raise RainmapError("it covers another area than was asked for")
        source.read(Windows(pd.DatetimeIndex([start]), HALF_HOUR), box)
        if source.unreadable:
            raise RainmapError(source.unreadable.summary())


_ROWS, _COLUMNS = 3298, 9896
_GRID = GeoBox((_ROWS, _COLUMNS), Affine(360 / _COLUMNS, 0, -180, 0, -120 / _ROWS, 60), "EPSG:4326")
_SPARE_PIXELS = 2  # the file's float32 coordinates may round the cube's edges another way


def fetch_mergir(
    order: Order, *, region: Region, margin_km: float | None = None, subset: bool = True
) -> pd.DataFrame:
    imagery = SensorInfo(MERGIR, _GRID, (WINDOW_CHANNEL,), MERGIR_INTERVAL)
    period = order.period.padded(pd.Timedelta(MERGIR_INTERVAL))  # windows need the slot either side
    with (
        destination(order, imagery, region, WINDOW_CHANNEL, margin_km) as cube,
        connected(signed_in=not order.dry_run) as client,
    ):
        (top, bottom), (left, right) = cube.part.rows, cube.part.columns
        axes = {
            "time": range(2),
            "lat": _widened(_ROWS - bottom, _ROWS - top, _ROWS),  # files start in the south
            "lon": _widened(left, right, _COLUMNS),
        }
        wanted = Subset("Tb", axes) if subset else None

        def fetch_one(granule: CatalogueEntry, folder: Path) -> bool:
            client.save(granule, wanted, folder / granule.name)
            return cube.add(folder / granule.name)

        items = [
            Item(
                granule.name,
                hour,
                expected_bytes(granule, wanted),
                cube.holds(granule.start, granule.start + MERGIR_INTERVAL),
                partial(fetch_one, granule),
            )
            for granule in client.search("GPM_MERGIR", "1", period)
            if not period.overlap(hour := Period(granule.start, granule.start + HOUR)).is_empty
        ]
        return transfer(order, client.service, items, WORKERS)


def _widened(start: int, stop: int, size: int) -> range:
    return range(max(start - _SPARE_PIXELS, 0), min(stop + _SPARE_PIXELS, size))
