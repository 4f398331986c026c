"""Writing any Dataset of maps as a folder."""

import datetime as dt
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from rainmap.core.errors import Unreadable, check_choice
from rainmap.core.windows import DAY, Windows, parse_time
from rainmap.core.workers import Workers, workers_for
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.dataset import GAUGES, LEFT_OUT, SERIES, Maps
from rainmap.maps.records import Format, RunRecord, WindowRecord
from rainmap.maps.staging import Stage, Staged, WindowMap
from rainmap.maps.store import Rasters
from rainmap.maps.writer import FolderWriter, Outcome, SaveModel, writing

_JOB_BYTES = 2**27


def chosen_formats(format: Format | None) -> tuple[Format, ...]:
    check_choice("format", format, Format)
    return (format,) if format else get_args(Format)


def save_maps(
    maps: Maps,
    folder: Path,
    formats: tuple[Format, ...],
    model: SaveModel | None,
    *,
    overwrite: bool,
) -> tuple[FolderWriter, Outcome]:
    run = maps.run.model_copy(
        update={"formats": formats, "provenance": maps.run.provenance.anonymised()}
    )
    make = partial(_window_maps, maps)
    return save_windows(run, maps.windows, make, folder, model, overwrite=overwrite)


def save_windows(
    run: RunRecord,
    windows: Windows,
    window_maps: Callable[[Windows], Iterator[WindowMap]],
    folder: Path,
    model: SaveModel | None,
    *,
    overwrite: bool,
    processes: bool = False,
) -> tuple[FolderWriter, Outcome]:
    """A window whose values the folder already has is not written again.

    Allow `processes` only where `window_maps` is small to send.
    """

    def make(some: Windows, stage: Stage) -> Iterator[Staged]:
        for window in window_maps(some):
            old, new = None if overwrite else stage.earlier(window.record.start), window.record
            if old and (old.fingerprint, old.left_out) == (new.fingerprint, new.left_out):
                yield Staged(old, "reused", window.unreadable)
            elif not run.merge:
                yield stage.add(window)
            elif old and old.is_mapped and (window.unreadable or 2 * new.gauges < old.gauges):
                # This run lacks some of what that one was given.
                yield Staged(old, "kept", window.unreadable)
            else:
                yield stage.put(window)  # a corrected or withdrawn report may well leave less

    with writing(folder, run, model, overwrite=overwrite) as writer:
        most = min(max(_JOB_BYTES // writer.store.map_bytes, 1), DAY // windows.length)
        jobs = (windows[first : first + most] for first in range(0, len(windows), most))
        writer.prepare(windows, windows)
        count = workers_for(max(_JOB_BYTES, writer.store.map_bytes))
        tasks = 2 * len(windows) // most if processes else None  # a day is made, then committed
        pool = partial(Workers, count=count, tasks=tasks)
        outcome = writer.write(windows, lambda _: jobs, make, pool)
    return writer, outcome


def _window_maps(maps: Maps, windows: Windows) -> Iterator[WindowMap]:
    # All at once, since every variable of a lazy prediction comes from one run of the model.
    first = maps.steps_of(windows)[0]
    part = maps.dataset.isel(time=slice(first, first + len(windows))).compute(
        scheduler="synchronous"
    )
    values = Maps(part, maps.run, windows).read(windows, maps.outputs, Unreadable())
    for index, start in enumerate(windows.starts.to_pydatetime()):
        stated = {
            name: part[name].values[index]
            for name in (*SERIES, GAUGES, LEFT_OUT)
            if name in part and part[name].dims == ("time",)
        }
        yield window_map(
            maps.run, start, {name: own[index] for name, own in values.items()}, stated
        )


def window_map(
    run: RunRecord, start: dt.datetime, values: Mapping[str, np.ndarray], stated: Mapping[str, Any]
) -> WindowMap:
    """From each output as (y, x) with NaN for nodata, and what is stated of the window."""
    valid = np.all([np.isfinite(own) for own in values.values()], axis=0)
    rasters = {
        name: np.where(valid, values[name], BANDS[name].nodata).astype(BANDS[name].dtype)
        for name in run.model.outputs
    }
    record = _record(run, start, rasters, float(valid.mean()), stated)
    return WindowMap(record, rasters if record.is_mapped else {})


def _record(
    run: RunRecord, start: dt.datetime, rasters: Rasters, share: float, stated: Mapping[str, Any]
) -> WindowRecord:
    digest = hashlib.sha256()
    for values in rasters.values():
        digest.update(values.data)
    if share and run.region.outline_digest and stated.get(VALID_FRACTION.name, 0) > 0:
        share = float(stated[VALID_FRACTION.name])  # the grid is larger than the region
    filled = [_time(text) for text in stated.get("interpolated_times", "").split()]
    count = int(np.nan_to_num(stated.get(INTERPOLATED_IMAGES.name, 0)))
    screened = (line.partition(": ") for line in stated.get("screened", "").splitlines())
    return WindowRecord(
        start=start,
        fingerprint=digest.hexdigest()[:16],
        sensor=" ".join(run.sensors),
        images_found=1.0,
        valid_fraction=share,
        problem=None if share == 1 else stated.get("problem") or "the Dataset has no value there",
        interpolated_images=(filled or [start] * count) if share else [],
        screened_images={_time(time): why for time, _, why in screened},
        gauges=int(np.nan_to_num(stated.get(GAUGES, 0))),
        left_out=stated.get(LEFT_OUT, ""),
    )


def _time(text: str) -> dt.datetime:
    return parse_time(text).to_pydatetime()
