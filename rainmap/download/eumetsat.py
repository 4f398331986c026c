"""SEVIRI from EUMETSAT's Data Store and Data Tailor, through eumdac, cropped into a cube."""

import builtins
import importlib.util
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import requests
from eumdac.auth import AuthError
from eumdac.cli_helpers import get_auth_credentials_from_env, load_credentials
from eumdac.customisation import Customisation
from eumdac.errors import EumdacError
from eumdac.product import Product
from eumdac.token import BaseToken

from rainmap.core.errors import RainmapError
from rainmap.core.grid import Bounds, geographic_bounds
from rainmap.core.regions import Region
from rainmap.core.text import option
from rainmap.core.windows import DAY, Period
from rainmap.download.service import CHUNK_BYTES, FetchError, Service
from rainmap.download.transfer import Destination, Item, Order, destination, pieces, transfer
from rainmap.imagery.seviri import level15, names
from rainmap.imagery.seviri.level15 import CHANNEL_ORDER
from rainmap.imagery.source import CHANNELS, SensorInfo

logger = logging.getLogger(__name__)

COLLECTION = "EO:EUM:DAT:MSG:HRSEVIRI"
JOBS_AT_ONCE = 3  # Data Tailor's limit for one user
POLL_S = 5.0
LONGEST_JOB_S = 3600.0

_ONLINE_MODULES = (
    *("request", "auth", "token", "datastore", "collection", "product"),
    *("datatailor", "tailor_models", "customisation"),
)
_UNFINISHED = ("QUEUED", "RUNNING")
_SEARCH_LENGTH = 30 * DAY  # a search gives at most 10,000 products


class _OwnEumdac:
    """A private copy of eumdac's clients, whose requests go through `session`.

    eumdac sets no time-out and waits out status 429 for ever, with no setting for either. The
    eumdac that the rest of the process imports is left as it is.
    """

    def __init__(self, session: requests.Session) -> None:
        verbs = {verb: getattr(session, verb) for verb in ("get", "post", "put", "patch", "delete")}
        self._copies: dict[str, Any] = {
            "request": SimpleNamespace(_request=session.request, **verbs)
        }

    def module(self, name: str) -> Any:
        if name not in self._copies:
            spec = importlib.util.find_spec(f"eumdac.{name}")
            assert spec is not None
            assert spec.loader is not None
            self._copies[name] = copy = importlib.util.module_from_spec(spec)
            vars(copy)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            spec.loader.exec_module(copy)
        return self._copies[name]

    def _import(self, name: str, *arguments: Any, **options: Any) -> Any:
        package, _, module = name.partition(".")
        if package == "eumdac" and module in _ONLINE_MODULES:
            return self.module(module)
        return __import__(name, *arguments, **options)


class Eumetsat:
    def __init__(self, service: Service, eumdac: _OwnEumdac, token: BaseToken) -> None:
        self.service = service
        self._store = eumdac.module("datastore").DataStore(token)
        self._tailor = eumdac.module("datatailor").DataTailor(token)
        self._chain = eumdac.module("tailor_models").Chain

    def search(self, period: Period) -> set[str]:
        """The names of the products whose scans overlap the period."""
        collection = self._store.get_collection(COLLECTION)

        def names(piece: Period) -> list[str]:
            found = collection.search(dtstart=piece.start, dtend=piece.end, set="brief")
            return [str(product) for product in found]

        searches = (partial(names, piece) for piece in pieces(period, _SEARCH_LENGTH))
        return {name for search in searches for name in self.service.call(search)}

    def save_whole(self, name: str, path: Path) -> None:
        """Save the product's zip. Reading it tests its checksum."""
        with self._product(name).open() as stream:
            self.service.save(iter(partial(stream.read, CHUNK_BYTES), b""), path)

    def save_subset(self, name: str, bounds: Bounds, bands: Sequence[int], path: Path) -> None:
        """Save a native file of some bands over a box: the sensor's own pixels and counts."""
        west, south, east, north = bounds
        chain = self._chain(
            product="HRSEVIRI",
            format="msgnative",
            roi={"NSWE": [north, south, west, east]},
            filter={"bands": [f"channel_{band}" for band in bands]},
        )
        job = self._tailor.new_customisation(self._product(name), chain)
        job.update_margin = 0
        try:
            self._wait_for(job)
            output = max(job.outputs, key=lambda output: output.endswith(".nat"))
            with job.stream_output_iter_content(output, CHUNK_BYTES) as chunks:
                self.service.save(chunks, path)
        finally:
            self._remove(job)

    def _product(self, name: str) -> Product:
        return self._store.get_product(COLLECTION, name)

    def _wait_for(self, job: Customisation) -> None:
        deadline = time.monotonic() + LONGEST_JOB_S
        while (status := job.status) in _UNFINISHED and time.monotonic() < deadline:
            self.service.pause(POLL_S)
        if status != "DONE":
            what = "took too long" if status in _UNFINISHED else "failed"
            no_subset = option("subset", False)
            raise FetchError(
                f"its Data Tailor job {what}. Free your quota with `eumdac tailor clean`, or do "
                f"without Data Tailor by adding {no_subset}"
            )

    def _remove(self, job: Customisation) -> None:
        """A job counts against the user's quota until it is deleted."""
        try:
            if job.status in _UNFINISHED:
                job.kill()
            job.delete()
        except (EumdacError, requests.RequestException, ValueError, KeyError):
            logger.warning("A Data Tailor job is left over. Run `eumdac tailor clean` afterwards")


@contextmanager
def connected(*, signed_in: bool) -> Iterator[Eumetsat]:
    service = Service(
        "EUMETSAT",
        "Register at https://user.eumetsat.int, then run `eumdac auth --interactive` or set "
        "EUMDAC_USER and EUMDAC_PW.",
        "Accept the Meteosat licences in your profile at https://user.eumetsat.int.",
    )
    with service.equip(requests.Session()) as session:
        eumdac = _OwnEumdac(session)
        token = service.call(partial(_sign_in, service, eumdac)) if signed_in else None
        yield Eumetsat(service, eumdac, token or eumdac.module("token").AnonymousAccessToken())


def _sign_in(service: Service, eumdac: _OwnEumdac) -> BaseToken:
    """Look where eumdac does: the environment, a saved login, then a key and secret."""
    tokens, lock = eumdac.module("token"), threading.Lock()

    class SharedToken(tokens.OAuth2Token):  # type: ignore[name-defined]
        """Renewed by one thread at a time, so that none presents a spent refresh token."""

        @property
        def auth(self) -> requests.auth.AuthBase:
            with lock:
                return super().auth

    login = SharedToken()
    with suppress(AuthError):
        login.set_credentials(get_auth_credentials_from_env())
    try:
        has_login = login.manager.creds or login.manager.tokens_file.exists()
        token = login if has_login else tokens.AccessToken(load_credentials())
    except EumdacError:
        raise service.no_credentials() from None
    try:
        token.auth  # noqa: B018
    except eumdac.module("auth").AuthError:
        raise RainmapError(
            "Could not sign in to EUMETSAT. Check the network and the password. "
            + service.credentials
        ) from None
    return token


_WHOLE_BYTES = 271_175_723  # unzipped
_HEADER_AND_TRAILER_BYTES = 830_763
_SPARE_DEGREES = 0.1  # for the rounding of a box to pixels, and the grid's shift in 2017


def fetch_seviri(
    order: Order,
    *,
    region: Region,
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
    subset: bool = True,
) -> pd.DataFrame:
    imagery = SensorInfo(names.SENSOR, level15.full_disk(), tuple(CHANNELS), names.INTERVAL)
    period = order.period.padded(pd.Timedelta(names.INTERVAL))  # windows need the slot either side
    with (
        destination(order, imagery, region, channels, margin_km) as cube,
        connected(signed_in=not order.dry_run) as client,
    ):
        bounds = _bounds(cube)
        bands = [CHANNEL_ORDER.index(channel) + 1 for channel in cube.channels]

        def fetch_one(name: str, folder: Path) -> bool:
            path = folder / f"{name}{'.nat' if subset else '.zip'}"
            if subset:
                client.save_subset(name, bounds, bands, path)
            else:
                client.save_whole(name, path)
            return cube.add(path)

        pixels = cube.part.box.width * cube.part.box.height * len(bands)
        size = _HEADER_AND_TRAILER_BYTES + pixels * 10 / 8 if subset else _WHOLE_BYTES
        items = [
            Item(
                name,
                Period(slot, slot + names.INTERVAL),
                size,
                cube.holds(slot),
                partial(fetch_one, name),
            )
            for slot, name in _by_slot(client.search(period))
            if period.start <= slot < period.end
        ]
        return transfer(order, client.service, items, JOBS_AT_ONCE)


def _by_slot(products: set[str]) -> list[tuple[pd.Timestamp, str]]:
    """Where two satellites ran side by side, take the newer one's product."""
    found = {
        pd.Timestamp(names.named_slot(match["time"])): name
        for name in sorted(products)
        if (match := names.NATIVE.match(name)) and Path(name).name == name
    }
    return sorted(found.items())


def _bounds(cube: Destination) -> Bounds:
    west, south, east, north = geographic_bounds(cube.part.box)
    west, south = (round(edge - _SPARE_DEGREES, 2) for edge in (west, south))
    east, north = (round(edge + _SPARE_DEGREES, 2) for edge in (east, north))
    return west, south, east, north
