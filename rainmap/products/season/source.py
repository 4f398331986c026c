"""Daily rain at some cells, which are the pixels of a map or a few stations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rainmap.core.errors import UsageError
from rainmap.core.grid import positions
from rainmap.core.rain import is_rain
from rainmap.core.windows import DAY
from rainmap.maps.days import DayReader
from rainmap.products.season.rule import MONTHS


@dataclass(frozen=True, eq=False)
class Day:
    """One value for each cell."""

    valid: np.ndarray  # the share of the day that was observed
    rainy: np.ndarray  # whether rain was seen
    mm: np.ndarray | None  # the rain that was seen: the day's total only where `valid` is 1

    @property
    def dry(self) -> np.ndarray:
        return (self.valid == 1) & ~self.rainy


@dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    title: str  # as in "Rain season of ..."
    origin: str  # where the values come from, as the subject of a sentence
    starts: pd.DatetimeIndex  # of every day from the first to the last
    whole_days: slice  # of `starts`: without a first or last day that the record only touches
    read: Callable[[], Iterator[Day]]
    lat: np.ndarray  # of each cell, NaN if unknown
    has_amounts: bool = True
    unvalidated_months: frozenset[int] = frozenset()  # in which no gauge bore out the amounts
    simulated: bool = False
    facts: dict[str, str] = field(default_factory=dict)  # for the page


def from_maps(reader: DayReader, rain_day_mm: float | None = None) -> Source:
    """Rain days come from the masks, unless a depth is given for them."""
    run, starts = reader.store.run, reader.days
    if rain_day_mm and not reader.has_amounts:
        raise UsageError(f"{run.model.name} gives no amounts. Leave out --rain-day-mm.")

    def read() -> Iterator[Day]:
        for day in reader.read():
            valid = day.valid.sum(axis=0, dtype=np.float32) / len(day.valid)
            mm = None if day.mm is None else day.mm.sum(axis=0)
            if rain_day_mm and mm is not None:
                yield Day(valid, is_rain(mm, rain_day_mm) == 1, mm)
            else:
                yield Day(valid, day.rain.max(axis=0), mm)

    checked = run.provenance.gauge_amount_months
    rainy = f"{rain_day_mm:g}" if rain_day_mm else f"a window of {run.model.rain_threshold_mm:g}"
    facts = {
        "Maps": reader.store.paths.root.resolve().name,
        "Model": run.model.name,
        "Rain day": f"A day with {rainy} mm or more.",
    }
    if reader.has_amounts:
        facts["Amounts checked on gauges"] = ", ".join(MONTHS[m - 1] for m in checked) or "Never"
    return Source(
        title=run.region.name,
        origin=f"the model {run.model.name}",
        starts=starts,
        whole_days=slice(
            int(starts[0] < reader.mapped.start),
            len(starts) - int(starts[-1] + DAY > reader.mapped.end),
        ),
        read=read,
        lat=positions(reader.store.grid)[1].ravel(),
        has_amounts=reader.has_amounts,
        unvalidated_months=frozenset(range(1, 13)) - set(checked),
        simulated=run.simulated,
        facts=facts,
    )
