"""Fetching what is missing, a few files at a time, into a folder or a cube."""

import logging
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from rainmap.core.errors import RainmapError
from rainmap.core.files import scratch_folder
from rainmap.core.folders import claim, move_in
from rainmap.core.grid import geographic_bounds
from rainmap.core.progress import progress_bar
from rainmap.core.regions import Region
from rainmap.core.text import format_bounds
from rainmap.core.windows import Period
from rainmap.core.workers import Workers
from rainmap.download.service import DamagedError, FetchError, Service
from rainmap.imagery.cube.contents import Request, new_part
from rainmap.imagery.cube.writer import CubeWriter, writing_cube
from rainmap.imagery.source import SensorInfo

logger = logging.getLogger(__name__)

HELD, FETCHED, EMPTY, FAILED, DUE = "held", "fetched", "empty", "failed", "due"
MOST_FAILURES_IN_A_ROW = 10
_STAGING = ".downloading"  # hidden, so that readers pass over it


@dataclass(frozen=True)
class Order:
    output: Path
    period: Period
    dry_run: bool


@dataclass(frozen=True, slots=True)
class Item:
    """One file. `fetch` gets a scratch folder, and says whether what it kept has any data."""

    name: str
    period: Period
    size_bytes: float  # expected, before any compression in transit
    held: bool
    fetch: Callable[[Path], bool]


def transfer(order: Order, service: Service, items: Sequence[Item], workers: int) -> pd.DataFrame:
    """Fetch the items that are not held. The caller must be the output's only writer."""
    if not items:
        raise RainmapError(
            f"{service.name} lists nothing for {order.period}. Check the period and the product: "
            "recent data may not be out yet."
        )
    table = pd.DataFrame(
        [
            (i.name, i.period.start, i.period.end, i.size_bytes / 1e6, HELD if i.held else DUE)
            for i in items
        ],
        columns=["name", "start", "end", "size_mb", "status"],
    )
    problems: dict[int, str] = {}
    if not order.dry_run:
        statuses = table["status"].tolist()
        for number, outcome in _outcomes(order.output / _STAGING, service, items, workers):
            if isinstance(outcome, FetchError):
                statuses[number], problems[number] = FAILED, f"{items[number].name}: {outcome}."
            else:
                statuses[number] = FETCHED if outcome else EMPTY
        table["status"] = statuses
    unreadable = [problems[number] for number in sorted(problems)]
    if unreadable and not table["status"].isin([HELD, FETCHED]).any():
        raise RainmapError(f"Nothing could be downloaded. {unreadable[0]} Try again later.")
    table.attrs = {"output": str(order.output), "dry_run": order.dry_run, "unreadable": unreadable}
    return table


@contextmanager
def writing_folder(order: Order) -> Iterator[None]:
    with nullcontext() if order.dry_run else claim(order.output, ".download.lock"):
        yield


@contextmanager
def checking(path: Path) -> Iterator[None]:
    """Take a reader's refusal of a new file as a damaged reply."""
    try:
        yield
    except RainmapError as error:
        problem = str(error).rpartition(f"{path}: ")[2].replace(str(path), path.name)
        raise DamagedError(f"the reply was unusable ({problem.rstrip('.')})") from None


def now() -> pd.Timestamp:
    return pd.Timestamp.now("UTC").tz_localize(None).floor("min")


def is_saved(path: Path) -> bool:
    """A power cut may have emptied a file."""
    return path.exists() and path.stat().st_size > 0


def keep(path: Path, folder: Path) -> None:
    """A later run trusts whatever it finds, so the file goes to the disk first."""
    move_in(path.parent, folder, [path.name])


def pieces(period: Period, length: pd.Timedelta) -> Iterator[Period]:
    """Cut a long search, so that no service's limit on results is reached."""
    for start in pd.date_range(period.start, period.end, freq=length, inclusive="left"):
        yield Period(start, min(start + length, period.end))


def _outcomes(
    staging: Path, service: Service, items: Sequence[Item], workers: int
) -> Iterator[tuple[int, bool | FetchError]]:
    def attempt(item: Item) -> bool:
        with tempfile.TemporaryDirectory(dir=staging) as folder:
            return item.fetch(Path(folder))

    def fetch(item: Item) -> bool:
        return service.call(partial(attempt, item))

    due = _in_turn(items)
    waiting, running = iter(due), dict[Future[bool], int]()
    failures = 0
    with (
        scratch_folder(staging),
        Workers(fetch, workers) as pool,
        progress_bar("Downloading", len(due)) as advance,
    ):
        try:
            while True:
                room = workers - len(running) if failures < MOST_FAILURES_IN_A_ROW else 0
                for number in islice(waiting, room):
                    running[pool.submit(items[number])] = number
                if not running:
                    break
                done = wait(running, return_when=FIRST_COMPLETED).done.pop()
                if isinstance(error := done.exception(), FetchError):
                    failures += error.status != 403  # one station may be closed to a user
                    yield running.pop(done), error
                else:
                    failures = 0
                    yield running.pop(done), done.result()
                advance(1)
        finally:
            service.stopping.set()  # on an error or an interrupt, so that the pool can close
    if next(waiting, None) is not None:
        logger.warning("Stopped after %d failures in a row", failures)


def _in_turn(items: Sequence[Item]) -> list[int]:
    """What an earlier run passed over comes last: it may fail again, and stop this one."""
    last_held = max((number for number, item in enumerate(items) if item.held), default=0)
    order = [*range(last_held, len(items)), *range(last_held)]
    return [number for number in order if not items[number].held]


class Destination:
    """Many threads may add to it. `part` gives the pixels that it keeps of the sensor's grid."""

    def __init__(self, writer: CubeWriter, imagery: SensorInfo) -> None:
        request = writer.request
        cube = writer.record or request.new_cube(imagery)
        request.check_imagery(cube, imagery)
        if (part := new_part(cube, imagery)) is None:
            raise RainmapError(
                f"The region {request.region.name} is outside the imagery, which lies within "
                f"{format_bounds(geographic_bounds(imagery.grid))}. Check the region: the order "
                "is west,south,east,north."
            )
        self.part = part
        self.channels = writer.channels
        self._slots = set(writer.slots())
        self._writer = writer
        self._lock = threading.Lock()

    def holds(self, *slots: pd.Timestamp) -> bool:
        return self._slots.issuperset(slots)

    def add(self, path: Path) -> bool:
        """Crop a file, and say whether it had any valid pixel in the region."""
        with self._lock, checking(path):
            receipt = self._writer.add(path)
            if receipt.unreadable:
                raise RainmapError(min(receipt.unreadable))
        return bool(receipt.held.any(axis=None))


@contextmanager
def destination(
    order: Order,
    imagery: SensorInfo,
    region: Region,
    channels: str | Sequence[str] | None,
    margin_km: float | None,
) -> Iterator[Destination]:
    if order.dry_run:  # takes no lock, so it can show how far another run has come
        yield Destination(
            CubeWriter(Request.parse(order.output, region, channels, margin_km)), imagery
        )
    else:
        with writing_cube(order.output, region, channels, margin_km) as writer:
            yield Destination(writer, imagery)
