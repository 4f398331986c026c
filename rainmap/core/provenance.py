"""What a model was trained on. Its maps carry a copy in which no gauge is named or placed."""

import datetime as dt
import hashlib
import hmac
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from rainmap.core.evidence import PlaceScores
from rainmap.core.rain import Places
from rainmap.core.windows import Windows, merge_windows

Spans = list[tuple[dt.datetime, dt.datetime]]

SAME_PLACE_DEGREES = 0.01

# Saved marks rest on these, so they can never change.
_CELL_DEGREES = 0.005
_CELLS_IN_A_BLOCK = 4  # along each side; they share one slow hash
_SCRYPT_COST = 128
_MARKED = "mark:"


class Station(BaseModel, frozen=True):
    name: str
    lat: float
    lon: float


class Split(BaseModel, frozen=True):
    """A set of labelled windows: some at every place, some at one station only."""

    everywhere: Spans = []
    by_station: dict[str, Spans] = {}  # by name, or by the name's mark

    @classmethod
    def of(cls, windows: Windows) -> Self:
        return cls(everywhere=as_spans(windows))

    def joined(self, other: "Split") -> "Split":
        names = dict.fromkeys([*self.by_station, *other.by_station])
        return Split(
            everywhere=sorted({*self.everywhere, *other.everywhere}),
            by_station={
                name: sorted({*self.by_station.get(name, []), *other.by_station.get(name, [])})
                for name in names
            },
        )

    def renamed(self, names: dict[str, str]) -> "Split":
        """Stations that come to share a name are joined. Their order tells nothing."""
        spans: dict[str, Spans] = {}
        for old, own in self.by_station.items():
            name = names.get(old, old)
            spans[name] = sorted({*spans[name], *own}) if name in spans else own
        return self.model_copy(update={"by_station": dict(sorted(spans.items()))})

    def __bool__(self) -> bool:
        return bool(self.everywhere or self.by_station)

    def overlaps(self, windows: Windows, station: str | None = None) -> np.ndarray:
        """Say which windows overlap the set at one station or, given none, at any place."""
        own = self.by_station.values() if station is None else [self.by_station.get(station, [])]
        found = np.zeros(len(windows), bool)
        for spans in filter(None, (self.everywhere, *own)):
            starts, ends = (pd.DatetimeIndex(edge).to_numpy() for edge in zip(*spans, strict=True))
            begun = np.searchsorted(np.sort(starts), windows.ends.to_numpy(), "left")
            over = np.searchsorted(np.sort(ends), windows.starts.to_numpy(), "right")
            found |= begun > over
        return found


class Provenance(BaseModel, frozen=True):
    """Labels, places and times that shaped a model, and any model that it was tuned from."""

    label_sources: list[str] = []
    sensor: str | None = None
    stations: list[Station] = []
    training: Split = Split()
    validation: Split = Split()
    test: Split = Split()
    gauge_amount_months: list[int] = []  # 1 to 12: where gauges fitted the amounts
    amount_scores: list[PlaceScores] = []  # on days or at gauges that were held out
    simulated: bool = False
    station_marks: list[str] = []  # one-way marks of where further stations stand
    salt: str = ""  # of every mark

    @property
    def seen(self) -> Split:
        """The windows that shaped the model. Validation sets its threshold."""
        return self.training.joined(self.validation)

    def anonymised(self) -> "Provenance":
        """With one-way marks in place of each station's name and position."""
        names = [name for name in self._split_keys() if not name.startswith(_MARKED)]
        if not names and not self.stations:
            return self
        # A salt made of every station is no easier to guess than they are, and never varies.
        salt = self.salt or _slow_hash("", repr((names, self.stations))).hex()
        marks = {_cell_mark(salt, *_cell(one.lon, one.lat)) for one in self.stations}
        marked = self._renamed({name: _name_mark(salt, name) for name in names})
        places = sorted({*self.station_marks, *marks})
        return marked.model_copy(update={"stations": [], "station_marks": places, "salt": salt})

    def named(self, names: Iterable[str]) -> "Provenance":
        """With these names on their stations' splits, whether marked or spelled otherwise."""
        if not (keys := self._split_keys()):
            return self
        known = {_plain(name): name for name in names}
        if self.salt:
            known |= {_name_mark(self.salt, name): name for name in known.values()}
        return self._renamed({key: known.get(_plain(key), key) for key in keys})

    def trained_at(self, places: Places) -> np.ndarray:
        """Whether the model was trained at each place, under whatever name."""
        found = np.zeros(len(places), bool)
        for one in self.stations:
            found |= np.hypot(places.lon - one.lon, places.lat - one.lat) < SAME_PLACE_DEGREES
        if marks := set(self.station_marks):
            for index in np.flatnonzero(~found & np.isfinite(places.lon + places.lat)):
                cells = _cells_near(places.lon[index], places.lat[index])
                found[index] = any(_cell_mark(self.salt, *cell) in marks for cell in cells)
        return found

    def _splits(self) -> dict[str, Split]:
        return {"training": self.training, "validation": self.validation, "test": self.test}

    def _split_keys(self) -> list[str]:
        return sorted({name for split in self._splits().values() for name in split.by_station})

    def _renamed(self, names: dict[str, str]) -> "Provenance":
        return self.model_copy(
            update={role: split.renamed(names) for role, split in self._splits().items()}
        )


def place_marks(salt: str, places: Places) -> list[str]:
    """A one-way mark of where each place is."""
    return [_cell_mark(salt, *_cell(*at)) for at in zip(places.lon, places.lat, strict=True)]


def find_marks(salt: str, marks: Iterable[str], places: Places) -> list[str | None]:
    """For each place, the mark that was made at it or within about 1 km, if there is one."""
    known = set(marks)

    def find(lon: float, lat: float) -> str | None:
        cells = (_cell(lon, lat), *_cells_near(lon, lat)) if math.isfinite(lon + lat) else ()
        return next((mark for cell in cells if (mark := _cell_mark(salt, *cell)) in known), None)

    return list(map(find, places.lon, places.lat))


def as_spans(windows: Windows) -> Spans:
    return [(p.start.to_pydatetime(), p.end.to_pydatetime()) for p in merge_windows(windows)]


def _plain(name: str) -> str:
    return " ".join(name.casefold().split()).removesuffix(".")


def _name_mark(salt: str, name: str) -> str:
    return _MARKED + _slow_hash(salt, f"name {_plain(name)}").hex()[:16]


def _cell(lon: float, lat: float) -> tuple[int, int]:
    return math.floor(lon / _CELL_DEGREES), math.floor(lat / _CELL_DEGREES)


def _cells_near(lon: float, lat: float) -> Iterator[tuple[int, int]]:
    """Every cell with a point that counts as the same place."""
    (own_x, own_y), reach = _cell(lon, lat), SAME_PLACE_DEGREES / _CELL_DEGREES
    for right, up in product(range(-math.ceil(reach), math.ceil(reach) + 1), repeat=2):
        x, y = own_x + right, own_y + up
        across = max(abs(lon / _CELL_DEGREES - x - 0.5) - 0.5, 0)
        along = max(abs(lat / _CELL_DEGREES - y - 0.5) - 0.5, 0)
        if math.hypot(across, along) <= reach:
            yield x, y


def _cell_mark(salt: str, x: int, y: int) -> str:
    key = _slow_hash(salt, f"block {x // _CELLS_IN_A_BLOCK} {y // _CELLS_IN_A_BLOCK}")
    return hmac.digest(key, f"{x} {y}".encode(), "sha256").hex()[:16]


@lru_cache(maxsize=2**15)
def _slow_hash(salt: str, text: str) -> bytes:
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=_SCRYPT_COST, r=8, p=1, dklen=16)
