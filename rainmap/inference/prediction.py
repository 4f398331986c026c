"""A prediction: what is to be mapped, and how the work is cut up. Nothing of that changes a map."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.regions import Region
from rainmap.core.text import counted, format_time, listed, option
from rainmap.core.windows import Period, Windows, format_duration, parse_window, split_windows
from rainmap.core.workers import Pool, Workers, workers_for
from rainmap.imagery import screening
from rainmap.imagery.archive import Archive
from rainmap.imagery.prepare import (
    MOST_FILLS_PER_WINDOW,
    check_fit,
    window_inputs,
    windows_with_imagery,
)
from rainmap.inference import mapper as problems
from rainmap.inference.mapper import Job, Mapper, has_inputs, images_per_window
from rainmap.inference.resampling import choose_grid, outside_imagery
from rainmap.maps.records import (
    Format,
    GridKind,
    GridRecord,
    ModelRecord,
    RegionRecord,
    RunRecord,
)
from rainmap.maps.writer import FolderWriter, Outcome, writing
from rainmap.models.architectures import ARCHITECTURES
from rainmap.models.devices import torch_threads
from rainmap.models.model import COLD_CLOUD, Model

if TYPE_CHECKING:
    from rainmap.inference.cluster import Scheduler

_FORK_WINDOWS = 6  # for each worker
_DENSE_TILE = 384  # the margin adds little to this, and a tile still suits the cache
_SLIDING_TILE = 32  # patches share no work, so small tiles are free, and keep every thread busy
# The most windows in a job, and the most bytes of imagery unless one window alone is more.
_CPU_JOB, _GPU_JOB = (8, 2**25), (256, 2**27)


@dataclass(frozen=True, eq=False)
class Prediction:
    imagery: Archive
    windows: Windows  # those of the period that have any image
    mapper: Mapper
    run: RunRecord
    area: GeoBox  # of the imagery: under the region and the model's margin

    @classmethod
    def plan(
        cls,
        imagery: Archive,
        period: Period,
        model: Model,
        region: Region,
        kind: GridKind,
        *,
        device: str,
        tile: int | None = None,
        earlier: RunRecord | None = None,
    ) -> Self:
        """Check all that can be checked without reading a pixel."""
        check_fit(imagery, model.card.needs, model.name)
        grid, box = choose_grid(region, kind, imagery.description, earlier)
        windows = windows_with_imagery(imagery, period, parse_window(model.card.needs.window))
        if not len(windows):
            raise RainmapError(
                f"No {format_duration(windows.length)} window with imagery starts in the period "
                f"{period}. Windows are counted from midnight UTC: widen {option('start')} and "
                f"{option('end')}."
            )
        model, sensor = model.shareable(), imagery.description
        run = RunRecord(
            model=_model_record(model),
            region=RegionRecord(
                name=region.name, bounds=region.bounds, outline_digest=region.outline_digest
            ),
            grid=GridRecord.of(kind, grid),
            window=model.card.needs.window,
            formats=(),
            sensors=(sensor.sensor,),
            satellite_longitude=sensor.satellite_longitude,
            simulated=sensor.simulated or model.card.provenance.simulated,
            provenance=model.card.provenance,
        )
        tile = tile or (_SLIDING_TILE if model.network.slides else _DENSE_TILE)
        area = box.pad(max(model.margin(sensor.pixel_km)) + model.network.stride - 1)
        return cls(imagery, windows, Mapper(model, device, region, grid, tile), run, area)

    @property
    def window_bytes(self) -> int:
        images = images_per_window(self.mapper.model, self.imagery)
        return 4 * images * self.area.height * self.area.width

    @cached_property
    def windows_per_job(self) -> int:
        on_cpu = self.mapper.device in ("cpu", "auto")
        if on_cpu and self.mapper.model.network.slides:
            return 1
        most, most_bytes = _CPU_JOB if on_cpu else _GPU_JOB
        return max(min(most, most_bytes // self.window_bytes), 1)

    def job(self, windows: Windows, threads: int = 1, **known: Any) -> Job:
        length, interval = windows.length.to_pytimedelta(), self.imagery.interval.to_pytimedelta()
        starts = windows.starts.to_pydatetime()
        slots = [slot for start in starts for slot in window_inputs(start, length, interval)]
        return Job(self.imagery.only(slots, self.area), windows, threads, **known)

    def write(
        self,
        folder: Path,
        formats: tuple[Format, ...],
        *,
        overwrite: bool,
        scheduler: "Scheduler | None" = None,
    ) -> tuple[FolderWriter, Outcome]:
        """Map the windows that the folder lacks, or has from other images."""
        mapper, wanted = replace(self.mapper, redo=overwrite), self.run.with_formats(formats)
        with (
            writing(folder, wanted, mapper.model.save, overwrite=overwrite) as writer,
            torch_threads(1),
        ):
            writer.prepare(self.windows, self._mappable())
            due = self._due(writer, overwrite)
            windows = Windows(pd.DatetimeIndex(list(due), dtype="M8[ns]"), self.windows.length)
            outcome = writer.write(
                windows,
                lambda pool: self._jobs(windows, due, pool),
                mapper,
                lambda work: self._pool(work, windows, scheduler, writer),
            )
        outcome.unreadable.update(self.imagery.unreadable)
        return writer, outcome

    def nothing_mapped(self, outcome: Outcome) -> RainmapError:
        reasons = Counter(record.problem for record in outcome.records.values())
        screened = {
            t: why for r in outcome.records.values() for t, why in r.screened_images.items()
        }
        counts = listed(f"{counted(count, 'window')}, {why}" for why, count in reasons.items())
        if outcome.causes:
            why = outcome.causes.most_common(1)[0][0]
            if problems.WRONG_KIND not in reasons:
                why = f"In {counts}. {why}"
        elif problems.NO_MARGIN in reasons:
            why = (
                f"{problems.NO_MARGIN.capitalize()}. Give imagery of a wider area, or use "
                f"{option('model', COLD_CLOUD)}, which needs no margin."
            )
        elif outcome.unreadable:
            why = outcome.unreadable.summary()
        elif problems.SCREENED in reasons:
            named = listed((f"{format_time(t)} ({screened[t]})" for t in sorted(screened)), 3)
            why = (
                f"Screening left out {counted(len(screened), 'image')}: {named}. Fetch them again."
            )
        elif set(reasons) <= {problems.OUTSIDE}:
            return outside_imagery(self.mapper.region, self.imagery.description)
        else:
            why = (
                f"In {counts}. A {format_duration(self.windows.length)} window needs all of its "
                "images, but for one or two single gaps. `info` lists what the imagery has."
            )
        return RainmapError(f"No window could be mapped. {why}")

    def _mappable(self) -> Windows:
        """The windows that lack no more images than can be filled in."""
        interval = pd.Timedelta(self.mapper.model.card.needs.interval or self.imagery.interval)
        used, held = split_windows(self.windows, interval).starts, self.imagery.slots(Period())
        absent = ~used.isin(held)
        between = (used - self.imagery.interval).isin(held) & (used + self.imagery.interval).isin(
            held
        )
        absent, beyond_repair = (
            a.reshape(len(self.windows), -1) for a in (absent, absent & ~between)
        )
        return self.windows[(absent.sum(1) <= MOST_FILLS_PER_WINDOW) & ~beyond_repair.any(1)]

    def _due(self, writer: FolderWriter, overwrite: bool) -> dict[dt.datetime, str]:
        """The windows that need work, with fingerprints if names, sizes and dates give them."""
        starts = self.windows.starts.to_pydatetime()
        if overwrite or not writer.stage.continues or self.imagery.fingerprints_read_pixels:
            return dict.fromkeys(starts, "")
        due = {}
        for day, own in groupby(starts, dt.datetime.date):
            records = writer.store.records(pd.Timestamp(day))
            for start in own:
                old, fingerprint = records.get(start), self.mapper.fingerprint(self.imagery, start)
                is_screened = old and old.screening >= screening.VERSION
                if not (old and is_screened and has_inputs(old, fingerprint, self.imagery)):
                    due[start] = fingerprint
        return due

    def _jobs(
        self, windows: Windows, fingerprints: Mapping[dt.datetime, str], pool: Pool
    ) -> Iterator[Job]:
        """Jobs shrink towards the end, so that the workers finish together."""
        first = 0
        while left := len(windows) - first:
            is_shared = pool.slots > 1 and not self.mapper.device.startswith("cuda")
            share = math.ceil(left / (1.5 * pool.slots)) if is_shared else left
            some = windows[first : first + min(share, self.windows_per_job)]
            known = {start: fingerprints[start] for start in some.starts.to_pydatetime()}
            # Sharing out the last windows' tiles pays only if a window takes long.
            threads = pool.threads_for(left if self.windows_per_job == 1 else len(windows))
            yield self.job(some, threads, fingerprints=known)
            first += len(some)

    def _pool(
        self, work: Callable, windows: Windows, scheduler: "Scheduler | None", writer: FolderWriter
    ) -> AbstractContextManager[Pool]:
        job_bytes = self.windows_per_job * self.window_bytes + writer.store.map_bytes
        if scheduler:
            from rainmap.inference.cluster import on_cluster  # distributed is slow to import

            return on_cluster(scheduler, work, job_bytes, self.shared_paths(writer.stage.folder))
        # A process of its own would take its own share of a GPU's memory.
        tasks = len(windows) // self.windows_per_job if self.mapper.device == "cpu" else None
        workers = Workers(work, workers_for(job_bytes), tasks)
        # Starting a copy costs about what a small window does. Copies suit neither a user's own
        # objects, which may keep state, nor windows that are too few to share out.
        is_own = self.imagery.fingerprints_read_pixels or self.run.model.arch not in ARCHITECTURES
        if tasks is None or is_own or len(windows) < _FORK_WINDOWS * workers.count:
            return workers
        return workers.fork()

    def shared_paths(self, *others: Path) -> list[str]:
        """What a cluster's workers must be able to see."""
        file, _ = next(iter(self.imagery.copies.values()))[0]
        return [path for path in (file.path, *map(str, others)) if Path(path).exists()]


def _model_record(model: Model) -> ModelRecord:
    card = model.card
    return ModelRecord(
        name=model.name,
        digest=model.digest,
        arch=card.arch,
        outputs=model.outputs,
        rain_threshold_mm=card.rain_threshold_mm,
        decision_threshold=card.decision_threshold if "probability" in model.outputs else None,
    )
