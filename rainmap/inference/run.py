"""Mapping the windows of a plan, and streaming them to the folder."""

import datetime as dt
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import pandas as pd

from rainmap.core.progress import progress_bar
from rainmap.core.windows import Windows
from rainmap.imagery.prepare import by_grid, window_inputs
from rainmap.imagery.source import ImageSource
from rainmap.inference.graph import Graph, build_graph
from rainmap.inference.outcomes import OUTSIDE, window_map
from rainmap.inference.placement import Resampler
from rainmap.inference.plan import Plan
from rainmap.inference.schedulers import Scheduler
from rainmap.inference.sizes import Sizes
from rainmap.inference.target import Target
from rainmap.inference.worker import TileMapper
from rainmap.maps.records import WindowRecord
from rainmap.maps.writer import FolderWriter, WindowMap


@dataclass
class Outcome:
    records: dict[dt.datetime, WindowRecord] = field(default_factory=dict)  # of windows tried
    unreadable: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Run:
    source: ImageSource
    due: Plan
    target: Target
    mapper: TileMapper
    scheduler: Scheduler
    tile: int | None = None
    outcome: Outcome = field(default_factory=Outcome)

    def write_to(self, folder: FolderWriter) -> Outcome:
        with progress_bar("Mapping windows", len(self.due.windows)) as advance:
            for day, maps in groupby(self._maps(advance), lambda one: one.record.start.date()):
                self.outcome.records.update(folder.write_day(pd.Timestamp(day), maps))
        return self.outcome

    def _maps(self, advance: Callable[[int], None]) -> Iterator[WindowMap]:
        sizes = self._sizes()
        jobs = self.scheduler.stream(self._graphs(sizes, advance), sizes.job_bytes)
        for (windows, placement), mapped in jobs:
            for index, start in enumerate(windows.starts.to_pydatetime()):
                gaps, fingerprint = mapped.gaps[index], self.due.fingerprints[start]
                self.outcome.unreadable.update(gaps.unreadable)
                rasters = {name: values[index] for name, values in mapped.rasters.items()}
                yield window_map(start, rasters, gaps, placement, fingerprint, self.source)
                advance(1)

    def _sizes(self) -> Sizes:
        model, needs = self.mapper.model, self.mapper.model.card.needs
        images = needs.window // (needs.interval or self.source.interval) * len(needs.channels)
        threads = max(sum(self.scheduler.threads()), 1)
        share = -(-len(self.due.windows) // (2 * threads))  # so a short run uses every thread
        return Sizes.choose(model.network, images, self.target.box_pixels, share, self.tile)

    def _graphs(
        self, sizes: Sizes, advance: Callable[[int], None]
    ) -> Iterator[tuple[tuple[Windows, Resampler], Graph]]:
        length = self.due.windows.length.to_pytimedelta()
        interval = self.source.interval.to_pytimedelta()
        for grid, windows in by_grid(self.source, self.due.windows, sizes.windows_per_job):
            starts = windows.starts.to_pydatetime()
            if placement := self.target.placement(grid):
                slots = [slot for at in starts for slot in window_inputs(at, length, interval)]
                graph = build_graph(self.source.only(slots), windows, placement, self.mapper, sizes)
                yield (windows, placement), graph
            else:
                for start in starts:
                    self.outcome.records[start] = WindowRecord(start=start, problem=OUTSIDE)
                advance(len(starts))
