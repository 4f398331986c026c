"""The client's part in writing a folder: its identity, handing out the work, and the index."""

import datetime as dt
import logging
import queue
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rainmap.core.errors import RainmapError, Unreadable, UnreadableFileError
from rainmap.core.files import remove, remove_partial_files, write_if_changed
from rainmap.core.folders import claim
from rainmap.core.progress import progress_bar
from rainmap.core.text import counted, format_time, option
from rainmap.core.windows import DAY, Windows
from rainmap.core.workers import Pool, bounded_map
from rainmap.maps import recovery
from rainmap.maps.index import open_month, remove_index, update_index
from rainmap.maps.records import MERGED, RunRecord, WindowRecord
from rainmap.maps.staging import Stage, Staged
from rainmap.maps.store import FolderPaths, MapStore, Records, day_of, month_of

logger = logging.getLogger(__name__)

SaveModel = Callable[[Path], None]

_INDEX_SECONDS = 60  # between updates of the index, so that a long run can be watched as it grows


@dataclass
class Outcome:
    states: Counter[str] = field(default_factory=Counter)  # of the windows that have a map
    # Those that the folder may not keep: of windows with no map, or whose new map was poorer.
    records: Records = field(default_factory=dict)
    unreadable: Unreadable = field(default_factory=Unreadable)
    causes: Counter[str] = field(default_factory=Counter)

    def add(self, window: Staged) -> None:
        self.unreadable |= window.unreadable
        if window.record.is_mapped:
            self.states[window.state] += 1
        if window.screened:
            screened = {**window.record.screened_images, **window.screened}
            self.records[window.record.start] = window.record.model_copy(
                update={"screened_images": screened}
            )
        elif not window.record.is_mapped:
            self.records[window.record.start] = window.record
        if window.cause:
            self.causes[window.cause] += 1


class _Commit(NamedTuple):
    day: dt.datetime
    staged: list[Staged]


@dataclass(frozen=True)
class _Work:
    """What each worker is sent, once."""

    stage: Stage
    make: Callable[[Any, Stage], Iterable[Staged]]

    def __call__(self, task: object) -> list[Staged]:
        if not isinstance(task, _Commit):
            return list(self.make(task, self.stage))
        self.stage.commit(*task, self.stage.store.records(task.day))
        return []


def existing_run(folder: Path) -> RunRecord | recovery.Witness | None:
    """How a folder's maps were made: from `run.json`, or else from any raster that survives."""
    paths = FolderPaths(folder)
    with suppress(UnreadableFileError):
        if paths.run.is_file():
            return MapStore(folder).run
    return recovery.find_witness(paths)


class FolderWriter:
    """Other maps are not touched until all of the new ones are staged, and seen to replace them."""

    def __init__(
        self,
        folder: Path,
        staging: Path,
        wanted: RunRecord,
        save_model: SaveModel | None,
        overwrite: bool,
    ) -> None:
        self._old = existing_run(folder)
        differences = self._old.differences(wanted) if self._old else []
        self._conflict = f"{folder} holds other maps: {'; '.join(differences)}."
        if self._old and self._old.tags["model"].endswith(MERGED) != wanted.is_merged:
            # Neither kind can be made again from the other, so not even `overwrite` allows it.
            kind = "the satellite's own maps" if wanted.is_merged else "maps merged with gauges"
            raise RainmapError(f"{folder} holds {kind}. Choose another folder.")
        if differences and not overwrite:
            raise RainmapError(
                f"{self._conflict} Choose another folder, or add {option('overwrite', True)} to "
                "replace them all."
            )
        self._replaces = bool(differences)
        continues = bool(self._old) and not differences
        if continues:
            wanted = _merged(self._old, wanted, FolderPaths(folder), overwrite)
        self.store = MapStore(folder, wanted)
        days = staging.absolute() / "days"
        self.stage = Stage(MapStore(folder.absolute(), wanted), days, continues)
        days.mkdir()
        self.stage.running.touch()
        self._save_model, self._begun = save_model, False
        self._committing: Counter[dt.datetime] = Counter()  # by month

    def prepare(self, windows: Windows, mappable: Windows) -> None:
        """Mend the folder, or refuse at once to replace maps that are beyond `mappable`."""
        if self.stage.continues:
            self._begin()
            self._repair(set(windows.starts.floor(DAY).to_pydatetime()))
        elif self._replaces and len(mappable):
            starts = mappable.starts.to_pydatetime()
            self._refuse_to_lose_maps(WindowRecord(start=at, valid_fraction=1) for at in starts)

    def _repair(self, wanted: set[dt.datetime]) -> None:
        paths, days = self.store.paths, []
        has_lost_run = isinstance(self._old, recovery.Witness)
        for month in recovery.months_to_check(paths, paths.months() if has_lost_run else wanted):
            for folder in paths.month_folders(month):
                remove_partial_files(folder, recursive=False)
            damaged = list(recovery.damaged_days(self.store, month, wanted))
            if damaged or recovery.has_empty_index(paths, month):
                open_month(self.store, month)
            days += damaged
        if days:
            logger.info("Writing %s again from the files that survive.", counted(len(days), "day"))
            self._committing.update(map(month_of, days))
            repair = partial(recovery.repair_day, self.stage)
            if lost := sum(bounded_map(repair, days, task_bytes=self.store.map_bytes)):
                logger.warning("The files of %s were lost.", counted(lost, "map"))
            self._committing.clear()

    def write(
        self,
        windows: Windows,
        jobs: Callable[[Pool], Iterator[Any]],
        make: Callable[[Any, Stage], Iterable[Staged]],
        start_pool: Callable[[Callable[[Any], list[Staged]]], AbstractContextManager[Pool]],
    ) -> Outcome:
        """Have workers `make` each job, and commit each day once all of its windows are staged.

        Only a few jobs are under way at once, so memory does not grow with the archive.
        """
        outcome = Outcome()
        if not len(windows):
            return outcome
        with (
            start_pool(_Work(self.stage, make)) as pool,
            progress_bar("Mapping windows", len(windows)) as advance,
        ):
            try:
                for window in self._run(windows, jobs(pool), pool):
                    outcome.add(window)
                    advance(1)
            except BaseException:
                with suppress(OSError):
                    self.stage.running.unlink()
                raise
        return outcome

    def _run(self, windows: Windows, jobs: Iterator[Any], pool: Pool) -> Iterator[Staged]:
        awaited = Counter(windows.starts.floor(DAY).to_pydatetime())
        staged: dict[dt.datetime, list[Staged]] = defaultdict(list)
        finished: queue.SimpleQueue[tuple[object, Future]] = queue.SimpleQueue()
        running: dict[Future, object] = {}  # a cluster drops a task whose future is not held
        ready: deque[_Commit] = deque()
        indexed, has_map = time.monotonic(), False

        def start(task: object) -> None:
            running[future := pool.submit(task)] = task
            future.add_done_callback(lambda _: finished.put((task, future)))

        while True:
            mapping = sum(not isinstance(task, _Commit) for task in running.values())
            for job in islice(jobs, max(pool.room() - mapping, 0)):
                start(job)
            if has_map and not (self._begun or (self._replaces and running)):
                if self._replaces:
                    self._refuse_to_lose_maps(one.record for day in ready for one in day.staged)
                self._begin()
            while self._begun and ready and self._committing.total() < pool.room():
                open_month(self.store, ready[0].day)
                self._committing[month_of(ready[0].day)] += 1
                start(ready.popleft())
            if not running:
                return
            task, future = pool.wait(finished)
            del running[future]
            for window in future.result():
                day = day_of(window.record.start)
                staged[day].append(window)
                awaited[day] -= 1
                if not awaited[day] and self._is_worth_committing(day, own := staged.pop(day)):
                    ready.append(_Commit(day, own))
                    has_map |= any(one.record.is_mapped for one in own)
                yield window
            if isinstance(task, _Commit):
                self._committing[month_of(task.day)] -= 1
                if time.monotonic() - indexed > _INDEX_SECONDS:
                    self.finish()
                    indexed = time.monotonic()

    def _is_worth_committing(self, day: dt.datetime, staged: Sequence[Staged]) -> bool:
        earlier = self.store.records(day) if self.stage.continues else {}
        if not earlier:
            return any(window.record.is_worth_keeping for window in staged)
        return any(
            window.record != earlier.get(window.record.start)
            or (window.state == "new" and window.record.is_mapped)
            for window in staged
        )

    def finish(self) -> None:
        """Bring `run.json`, the catalogue and the projects up to date with the maps."""
        if self._begun:
            coverage = update_index(self.store, unfinished=set(+self._committing))
            self._write_run(self.store.run.model_copy(update={"coverage": coverage}))

    def _begin(self) -> None:
        paths = self.store.paths
        for folder in paths.top_folders():
            remove_partial_files(folder, recursive=False)
        if not self.stage.continues:
            remove_index(self.store)
            remove(paths.map_files(), paths.root, durable=True)
        if self._save_model:  # over the old copy, which may be this model's only file
            self._save_model(copy := self.stage.folder / paths.model.name)
            write_if_changed(paths.model, copy.read_bytes(), durable=True)
        elif not self.stage.continues:
            paths.model.unlink(missing_ok=True)
        self._write_run(self.store.run)
        self._begun = True

    def _write_run(self, run: RunRecord) -> None:
        write_if_changed(self.store.paths.run, run.model_dump_json(indent=1).encode(), durable=True)

    def _refuse_to_lose_maps(self, records: Iterable[WindowRecord]) -> None:
        old, run = self._old, self.store.run
        assert old is not None
        new, same_area = {record.start: record for record in records}, old.has_area_of(run)

        def is_replaced(record: WindowRecord) -> bool:
            first = day_of(record.start) + run.offset
            first += (record.start - first) // run.window * run.window
            count = -((first - record.start - old.window) // run.window)
            parts = [new.get(first + step * run.window) for step in range(count)]
            if same_area and old.window == run.window and parts[0]:
                return _is_no_poorer(parts[0], record)
            return all(part and part.is_mapped for part in parts)

        mapped = recovery.mapped_windows(self.store.paths, old.window)
        if lost := [record.start for record in mapped if not is_replaced(record)]:
            raise RainmapError(
                f"{self._conflict} Replacing them would delete {counted(len(lost), 'map')} that "
                f"this run does not cover, from {format_time(lost[0])} to {format_time(lost[-1])}: "
                "they lie outside its period, or its imagery there is missing, corrupt or too "
                "narrow. Write to a new folder, and delete the old one when you no longer need it."
            )


def _is_no_poorer(new: WindowRecord, old: WindowRecord) -> bool:
    """From the same images, a model with a wider margin or later screening may map less."""
    if new.fingerprint and new.fingerprint == old.fingerprint:
        return new.is_mapped or new.screening > old.screening
    return new.is_mapped and new.valid_fraction >= old.valid_fraction - 1e-9


@contextmanager
def writing(
    folder: Path, wanted: RunRecord, save_model: SaveModel | None, *, overwrite: bool
) -> Iterator[FolderWriter]:
    with claim(folder, FolderPaths.LOCK) as staging:
        writer = FolderWriter(folder, staging, wanted, save_model, overwrite)
        try:
            yield writer
        except BaseException:
            with suppress(OSError, RainmapError):  # a full disk must not hide the first error
                writer.finish()
            raise
        writer.finish()


def _merged(
    old: RunRecord | recovery.Witness | None, new: RunRecord, paths: FolderPaths, overwrite: bool
) -> RunRecord:
    """A format, once in a folder, is kept up to date, or its files would go stale unseen."""
    if not isinstance(old, RunRecord):
        found = {".tif": "geotiff", ".nc": "netcdf"}
        formats = {found[path.suffix] for path in paths.map_files() if path.suffix in found}
        return new.with_formats(formats)
    position = old.satellite_longitude
    merge = new.merge.after(old.merge, overwrite=overwrite) if new.merge and old.merge else None
    return old.with_formats(new.formats).model_copy(
        update={
            "rainmap_version": new.rainmap_version,
            "sensors": tuple(sorted({*old.sensors, *new.sensors})),
            "satellite_longitude": new.satellite_longitude if position is None else position,
            "provenance": old.provenance.anonymised(),
            "merge": merge,
        }
    )
