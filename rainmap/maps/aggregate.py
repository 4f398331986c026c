"""From windows to days, dekads and months. A total is given only if all of it was observed."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.errors import RainmapError, Unreadable, UsageError
from rainmap.core.progress import progress_bar
from rainmap.core.scores import ratio
from rainmap.core.text import counted, format_time, listed, option
from rainmap.core.windows import (
    DAY,
    DayStart,
    Period,
    Unit,
    Windows,
    calendar_spans,
    check_day_start,
    format_duration,
    parse_time,
    split_windows,
    time_of_day,
)
from rainmap.core.workers import bounded_map, core_count
from rainmap.maps.bands import BANDS, Band
from rainmap.maps.dataset import Maps, maps_dataset
from rainmap.maps.merged import merged_series
from rainmap.maps.netcdf import band_attributes
from rainmap.maps.records import RunRecord
from rainmap.maps.store import Block

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Arrays = dict[str, np.ndarray]  # each with time as its first axis

TOTAL_BANDS = {
    band.name: band
    for band in (
        replace(
            BANDS["amount"],
            name="rain_mm",
            description="Rain total, where nothing is missing",
            ramp=(),
        ),
        Band("observed_mm", "Rain that was seen: at least this much fell", "mm"),
        Band("rain_days", "Days on which rain was seen", "day"),
        Band("dry_days", "Days known to be dry", "day"),
        Band("valid_fraction", "Share of the time that has a value"),
        Band("rainy_fraction", "Share of the time with a value that lay in rainy windows"),
    )
}
_COVERAGE = ("time_coverage_start", "time_coverage_end")
_OF_PART_DAYS = ("valid_fraction", "rainy_fraction", "observed_mm")

_LONGEST_GAP = 3 * 366 * DAY  # a shorter one is more likely a lost year than a stray date
_TASK_PIXELS = 2**20  # over all of a task's windows
_MOST_CHUNK_PIXELS = 2**25  # a longer dask chunk is read in parts, to fit in memory
_MOST_TASK_DAYS = 16


@dataclass(frozen=True, eq=False)
class Observed:
    """What was seen at each cell, a pixel or a station, in one step of time or as (step, cell).

    Shares are booleans where a step is seen whole or not at all.
    """

    valid: np.ndarray  # the share of the step that was observed
    rainy: np.ndarray  # the share of it that lay in rainy windows
    mm: np.ndarray | None = None  # the rain that was seen, if amounts are known

    @classmethod
    def of(cls, values: Mapping[str, np.ndarray]) -> Self:
        """From what `Maps.read` gives. A pixel counts where it has both its mask and amount."""
        mask = values["mask"].reshape(len(values["mask"]), -1)
        valid, mm = ~np.isnan(mask), None
        if (amount := values.get("amount", values.get("probability"))) is not None:
            amount = amount.reshape(mask.shape)
            valid &= ~np.isnan(amount)
            mm = np.where(valid, amount, np.float32(0))
        return cls(valid, valid & (mask == 1), mm)

    def __len__(self) -> int:
        return len(self.valid)

    def __getitem__(self, steps: int | slice | np.ndarray) -> "Observed":
        return Observed(**{name: values[steps] for name, values in self.arrays().items()})

    def arrays(self) -> Arrays:
        shares = {"valid": self.valid, "rainy": self.rainy}
        return shares if self.mm is None else shares | {"mm": self.mm}

    def added_up(self, count: int) -> "Observed":
        """As `count` longer steps, such as days."""
        shape = (count, len(self) // count, -1)
        valid, rainy = (
            share.reshape(shape).sum(axis=1, dtype=np.float32) / shape[1]
            for share in (self.valid, self.rainy)
        )
        return Observed(valid, rainy, None if self.mm is None else self.mm.reshape(shape).sum(1))

    def shared(self, own: Windows, wanted: Windows, threshold_mm: float) -> "Observed":
        """From its `own` steps to the `wanted` ones, which make up days, each by its overlap.

        A rainy window that two days share wets the one that has most of it. It wets the other
        only if that part is rain by itself, or days would be rainy more often than they are.
        """
        late = (wanted.offset - own.offset) % own.length
        firsts, share = own.starts.searchsorted(wanted.starts - late), np.float32(late / own.length)
        if not late:
            return self[firsts]
        before, after = self[firsts], self[firsts + 1]
        per_day = DAY // own.length
        lesser, edge = (before, 0) if share > 0.5 else (after, per_day - 1)
        at_edge = slice(edge, None, per_day)
        part_mm = 0 if lesser.mm is None else lesser.mm[at_edge] * min(share, 1 - share)
        lesser.rainy[at_edge] *= part_mm >= threshold_mm
        shared = {}
        for name, values in before.arrays().items():
            first = values.astype(np.float32)
            shared[name] = first + share * (after.arrays()[name] - first)
        return Observed(**shared)

    @cached_property
    def rained(self) -> np.ndarray:
        return self.rainy > 0

    @cached_property
    def dry(self) -> np.ndarray:
        return (self.valid == 1) & ~self.rained

    @property
    def mask(self) -> np.ndarray:
        """1 or 0 where the whole step was observed, and NaN elsewhere."""
        return np.where(self.valid == 1, self.rained, np.float32("nan"))

    @property
    def amount(self) -> np.ndarray | None:
        return None if self.mm is None else np.where(self.valid == 1, self.mm, np.float32("nan"))


class Totals:
    """The rain of a span of `length` days. Days that are never added are missing."""

    def __init__(self, cells: int, length: int) -> None:
        self._length = length
        self._mm, self._valid = np.zeros((2, cells))
        self._rain_days, self._dry_days = np.zeros((2, cells), np.int32)

    def add(self, day: Observed) -> None:
        if day.mm is not None:
            self._mm += day.mm
        self._valid += day.valid
        self._rain_days += day.rained
        self._dry_days += day.dry

    def values(self) -> dict[str, np.ndarray]:
        decided = self._rain_days + self._dry_days > 0
        return {
            "rain_mm": np.where(self._valid == self._length, self._mm, np.nan),
            "observed_mm": np.where(self._valid > 0, self._mm, np.nan),
            "rain_days": np.where(decided, self._rain_days, np.nan),
            "dry_days": np.where(decided, self._dry_days, np.nan),
            "valid_fraction": self._valid / self._length,
        }


@dataclass(frozen=True, eq=False)
class Days:
    """Days of maps, from the first to the last, but for any gap of over three years."""

    maps: Maps
    starts: pd.DatetimeIndex
    unreadable: Unreadable  # the damaged files met so far, which have become gaps

    @classmethod
    def of(cls, maps: Maps, period: Period, day_start: DayStart | None = None) -> Self:
        """Those that start in the period. See `day_offset` for `day_start`."""
        mapped = maps.mapped_days()
        breaks = np.flatnonzero(mapped[1:] - mapped[:-1] > _LONGEST_GAP)
        starts = Windows.touching(maps.period, DAY, day_offset(maps, day_start)).starts
        starts = starts[period.holds(starts)]
        for before, after in zip(mapped[breaks], mapped[breaks + 1], strict=True):
            starts = starts[(starts < before + DAY) | (starts + DAY > after)]
            if len(starts) and starts[0] < before + DAY and starts[-1] + DAY > after:
                logger.warning("%s", _gap_warning(maps, mapped, before, after))
        if starts.empty:
            raise RainmapError(
                f"{maps.label} has no day that starts in the period {period}. "
                f"It covers {maps.period}{', with a long gap' if len(breaks) else ''}."
            )
        days = cls(maps, starts, Unreadable())
        if days.sharing:
            logger.info("%s", days.sharing)
        return days

    @classmethod
    def holding(cls, maps: Maps, period: Period) -> Self:
        """Those that hold the windows that start in the period."""
        within = maps.windows_in(period).period
        return cls.of(maps, Windows.touching(within, DAY, day_offset(maps)).period)

    @property
    def covered(self) -> Period:
        """That of the maps or, if they are days from `aggregate`, of the windows behind them."""
        period, window = self.maps.period, self.maps.window
        start, end = (
            parse_time(self.maps.dataset.attrs.get(name, edge))
            for name, edge in zip(_COVERAGE, (period.start, period.end), strict=True)
        )
        return Period(
            start if period.start <= start < period.start + window else period.start,
            end if period.end - window < end <= period.end else period.end,
        )

    @property
    def sharing(self) -> str:
        return sharing_note(self.maps, [self.starts[0] - self.starts[0].floor(DAY)])

    @property
    def has_amounts(self) -> bool:
        return "amount" in self.maps.outputs

    def windows(self, starts: pd.DatetimeIndex) -> Windows:
        return split_windows(Windows(starts, DAY), self.maps.window)

    def map(
        self,
        work: Callable[[Windows, Observed], Result],
        doing: str,
        block: Block | None = None,
        result_size: int = 0,
        depth: str = "amount",
    ) -> Iterator[Result]:
        """Give `work` the windows of a few whole days at a time, on every core, in order.

        It may be sent to other processes, so it should be small, and change nothing.
        `result_size` is how many numbers it makes for a window, if that can exceed the pixels.
        `depth` is the output to give as `mm`, or "mask" for none.
        """
        shape = [part.stop - part.start for part in block] if block else self.maps.grid.shape.yx
        per_day = DAY // self.maps.window
        pixels = max(int(np.prod(shape)), result_size) * per_day
        most = min(_MOST_TASK_DAYS, -(-len(self.starts) // core_count()))
        step = int(np.clip(_TASK_PIXELS // pixels, 1, most))
        tasks = [
            self.windows(self.starts[at : at + step]) for at in range(0, len(self.starts), step)
        ]
        read = partial(read_observed, self.maps, block=block, depth=depth)
        run = partial(bounded_map, task_bytes=32 * pixels * step)
        if is_chunked(self.maps):
            loaded = read_chunks_once(self.maps, tasks, lambda w: read(w, self.unreadable).arrays())
            results = run(
                lambda task: (work(task[0], Observed(**task[1])), Unreadable()),
                zip(tasks, loaded, strict=True),
            )
        else:
            results = run(partial(_run_task, read, work), tasks, processes=self.maps.is_light)
        with progress_bar(doing, len(self.starts)) as advance:
            for task, (result, unreadable) in zip(tasks, results, strict=True):
                self.unreadable.update(unreadable)
                yield result
                advance(len(task) // per_day)


def day_offset(maps: Maps, day_start: DayStart | None = None) -> pd.Timedelta:
    """How long after midnight UTC days begin. By default, as soon as a step of the maps does."""
    first, own = maps.period.start, maps.windows.offset
    if day_start is None:
        return own
    offset = check_day_start(day_start)
    if offset != own and maps.window == DAY:
        raise UsageError(
            f"{maps.label} has steps that begin at {first:%H:%M} UTC, and they cannot be cut. "
            f"Leave out {option('day_start')}."
        )
    return offset


def sharing_note(maps: Maps, day_starts: Iterable[pd.Timedelta]) -> str:
    """A sentence, if days that begin at these times cut a window of the maps."""
    cutting = sorted({one for one in day_starts if (one - maps.windows.offset) % maps.window})
    if not cutting:
        return ""
    return (
        f"Days begin at {listed(map(time_of_day, cutting))} UTC, within a "
        f"{format_duration(maps.window)} window, whose rain is shared between the two days by "
        "its overlap."
    )


def _gap_warning(
    maps: Maps, mapped: pd.DatetimeIndex, before: pd.Timestamp, after: pd.Timestamp
) -> str:
    return (
        f"{maps.label} has maps for {counted(int((mapped <= before).sum()), 'day')} up to "
        f"{before:%Y-%m-%d}, and then none until {after:%Y-%m-%d}. The time between is left out. "
        f"If some images were wrongly dated, give {option('start')} or {option('end')}."
    )


def _run_task(
    read: Callable[[Windows, Unreadable], Observed],
    work: Callable[[Windows, Observed], Result],
    windows: Windows,
) -> tuple[Result, Unreadable]:
    unreadable = Unreadable()
    return work(windows, read(windows, unreadable)), unreadable


def read_chunks_once(
    maps: Maps, tasks: Sequence[Windows], read: Callable[[Windows], Arrays]
) -> Iterator[Arrays]:
    """As `map(read, tasks)`, but computing each dask chunk once, however the tasks fall.

    Otherwise a lazy prediction would run its model again for every task that a chunk touches.
    Tasks come in order of time, and may overlap.
    """
    starts = pd.DatetimeIndex(np.unique(np.concatenate([task.starts for task in tasks])))
    ends = starts.searchsorted([task.starts[-1] for task in tasks], "right")
    sizes = maps.dataset[_variables(maps)[0]].chunksizes.get("time", (1,))
    cuts = np.r_[starts.searchsorted(maps.windows.starts[np.cumsum([0, *sizes[:-1]])]), len(starts)]
    chunk_ends, pixels = cuts[cuts.searchsorted(ends)], int(np.prod(maps.grid.shape))
    fits = chunk_ends - ends <= max(2 * len(tasks[0]), _MOST_CHUNK_PIXELS // pixels)
    edges = np.unique([0, *np.where(fits, chunk_ends, ends)]).tolist()
    pieces = [Windows(starts[first:end], maps.window) for first, end in pairwise(edges)]
    loaded = bounded_map(read, pieces, task_bytes=32 * pixels * max(map(len, pieces)))

    held, held_to = next(loaded), edges[1]
    for task, end in zip(tasks, ends, strict=True):
        while held_to < end:
            needed, piece = held_to - (end - len(task)), next(loaded)
            held_to += len(next(iter(piece.values())))
            if needed > 0:
                piece = {name: np.concatenate([held[name][-needed:], piece[name]]) for name in held}
            held = piece
        yield {name: own[end - len(task) - held_to :][: len(task)] for name, own in held.items()}


def covering(maps: Maps, windows: Windows) -> Windows:
    """The maps' own windows that overlap some others of the same length."""
    if not (late := (windows.offset - maps.windows.offset) % maps.window):
        return windows
    return Windows((windows.starts - late).union(windows.ends - late), maps.window)


def read_observed(
    maps: Maps,
    windows: Windows,
    unreadable: Unreadable,
    block: Block | None = None,
    depth: str = "amount",
) -> Observed:
    """As `Maps.read`. Days made by `aggregate` also tell what was seen of a day with a gap.

    Windows that are out of step with the maps' own, as those of days from 05:00 or 08:30 are,
    take a share of each of the two that they overlap.
    """
    if (own := covering(maps, windows)) is not windows:
        seen = read_observed(maps, own, unreadable, block, depth)
        return seen.shared(own, windows, maps.run.model.rain_threshold_mm)

    names = _variables(maps)
    outputs = [name for name in maps.outputs if name in ("mask", depth)]
    if not set(names) & set(_OF_PART_DAYS):
        return Observed.of(maps.read(windows, outputs, unreadable, block))

    steps = maps.steps_of(windows)
    where = (np.maximum(steps, 0), *(block or ()))
    parts = xr.Dataset({name: maps.dataset.variables[name][where] for name in names})
    parts = parts.compute(scheduler="synchronous")
    _, height, width = parts[names[0]].shape
    loaded, block = Maps(parts, maps.run, windows), (slice(0, height), slice(0, width))
    whole = Observed.of(loaded.read(windows, outputs, unreadable, block))
    valid, rainy, *mm = (
        np.nan_to_num(parts[name].to_numpy()).reshape(len(steps), -1)
        for name in _OF_PART_DAYS
        if name in parts
    )
    # The mask and the amount come first, since the user may have changed them.
    held = (steps >= 0)[:, None]
    is_whole, is_part = held & whole.valid, held & ~whole.valid & (valid < 1)
    cases = [is_whole, is_part]
    return Observed(
        np.select(cases, [np.float32(1), valid]),
        np.select(cases, [np.where(rainy > 0, rainy, 1) * whole.rainy, rainy * valid]),
        None if whole.mm is None else np.select(cases, [whole.mm, *mm]),
    )


def is_chunked(maps: Maps) -> bool:
    return any(maps.dataset.variables[name].chunks for name in _variables(maps))


def _variables(maps: Maps) -> list[str]:
    """Those that adding up reads."""
    held = {name for name, values in maps.dataset.data_vars.items() if values.ndim == 3}
    names = [BANDS[name].name for name in ("mask", "amount") if BANDS[name].name in held]
    of_parts = _OF_PART_DAYS if "amount" in maps.outputs else _OF_PART_DAYS[:2]
    return [*names, *of_parts] if held.issuperset(of_parts) else names


def totals_dataset(days: Days, unit: Unit) -> xr.Dataset:
    """A lazy Dataset, in which each step is one chunk and each window is read once."""
    import dask.array
    from dask.highlevelgraph import HighLevelGraph

    maps, name = days.maps, f"aggregate-{uuid.uuid4().hex}"
    names = ["mask", *TOTAL_BANDS]
    if not days.has_amounts:
        names = [one for one in names if not one.endswith("_mm")]
    spans, shape = calendar_spans(days.starts, unit), maps.grid.shape.yx
    tasks, sources = _day_tasks(days, f"day-{name}")
    firsts, ends = (days.starts.searchsorted(edge) for edge in (spans.left, spans.right))
    for index, (first, end, length) in enumerate(zip(firsts, ends, spans.length.days, strict=True)):
        own = [key for day in range(first, end) if (key := (f"day-{name}", day)) in tasks]
        tasks[name, index, 0, 0, 0] = (partial(_span_totals, names, shape, length), *own)
    stack = dask.array.Array(
        HighLevelGraph.from_collections(name, tasks, sources),
        name,
        ((1,) * len(spans), (len(names),), *((size,) for size in shape)),
        meta=np.empty((0, 0, 0, 0), np.float32),
    )
    values = {one: stack[:, index] for index, one in enumerate(names)}
    outputs = {"mask": values.pop("mask")}
    if days.has_amounts:
        outputs["amount"] = values.pop("rain_mm")

    model = maps.run.model.model_copy(update={"outputs": tuple(outputs)})
    offset = Windows(days.starts, DAY).offset.to_pytimedelta()
    changes = {"window": DAY.to_pytimedelta(), "offset": offset, "model": model}
    run = maps.run.model_copy(update=changes)
    steps = Windows(spans.left, DAY)
    series = merged_series(maps, steps) if run.merge and unit == "day" else {}
    dataset = maps_dataset(run, steps, outputs | series)
    dataset["time_bounds"].values[:, 1] = spans.right
    mask = dataset[BANDS["mask"].name].variable
    mask.attrs["long_name"] = f"Rain in any window of the {unit}, where nothing is missing"
    if days.has_amounts:
        dataset[BANDS["amount"].name].attrs["long_name"] = TOTAL_BANDS["rain_mm"].description
    for one, array in values.items():
        dataset[one] = xr.Variable(
            mask.dims, array, band_attributes(TOTAL_BANDS[one]), mask.encoding
        )
    carried = {key: value for key, value in maps.dataset.attrs.items() if key != "folder"}
    dataset.attrs = carried | dataset.attrs | ({} if unit == "day" else {"window": unit})
    if days.sharing:
        dataset.attrs["comment"] = days.sharing
    for attribute, edge in zip(_COVERAGE, (days.covered.start, days.covered.end), strict=True):
        dataset.attrs[attribute] = format_time(edge)
    return dataset


def _day_tasks(days: Days, name: str) -> tuple[dict[Any, Any], list[Any]]:
    """A dask task for each day, and the dask arrays that they depend on."""
    maps = days.maps
    if not is_chunked(maps) or days.windows(days.starts[:1]).offset != maps.windows.offset:
        return {
            (name, i): (partial(_read_day, maps, day),) for i, day in enumerate(days.starts)
        }, []
    starts = maps.windows.starts
    firsts, ends = starts.searchsorted(days.starts), starts.searchsorted(days.starts + DAY)
    edges = np.unique([0, *firsts, *ends, len(starts)])
    variables = {one: maps.dataset.variables[one] for one in _variables(maps)}
    chunks = (tuple(np.diff(edges).tolist()), -1, -1)
    arrays = [one.chunk().data.rechunk(chunks, method="tasks") for one in variables.values()]
    tasks = {}
    for index in np.flatnonzero(ends > firsts).tolist():
        held, day = maps.windows[firsts[index] : ends[index]], days.starts[index]
        keys = [(array.name, int(edges.searchsorted(firsts[index])), 0, 0) for array in arrays]
        tasks[name, index] = (partial(_day_of_chunks, maps.run, held, list(variables), day), *keys)
    return tasks, arrays


def _day_of_chunks(
    run: RunRecord, held: Windows, names: list[str], day: pd.Timestamp, *chunks: np.ndarray
) -> Observed:
    dataset = xr.Dataset(
        {name: (("time", "y", "x"), chunk) for name, chunk in zip(names, chunks, strict=True)}
    )
    return _read_day(Maps(dataset, run, held), day)


def _read_day(maps: Maps, day: pd.Timestamp) -> Observed:
    unreadable = Unreadable()
    windows = split_windows(Windows(pd.DatetimeIndex([day]), DAY), maps.window)
    seen = read_observed(maps, windows, unreadable)
    if unreadable:
        logger.warning("%s", unreadable.summary())
    return seen.added_up(1)[0]


def _span_totals(
    names: list[str], shape: tuple[int, int], length: int, *days: Observed
) -> np.ndarray:
    totals = Totals(shape[0] * shape[1], length)
    for day in days:
        totals.add(day)
    values = totals.values()
    valid, rainy = values["valid_fraction"], np.sum([day.rainy for day in days], 0) / length
    values["mask"] = np.where(valid == 1, rainy > 0, np.nan)
    values["rainy_fraction"] = ratio(rainy, valid)
    return np.array([values[name] for name in names], np.float32).reshape(1, -1, *shape)
