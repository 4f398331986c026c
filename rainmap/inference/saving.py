"""Writing any Dataset of maps as a folder."""

import datetime as dt
import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from rainmap.core.errors import Unreadable
from rainmap.core.windows import DAY, Windows, parse_time
from rainmap.core.workers import Workers, workers_for
from rainmap.maps.bands import BANDS, INTERPOLATED_IMAGES, VALID_FRACTION
from rainmap.maps.dataset import SERIES, Maps
from rainmap.maps.records import Format, WindowRecord
from rainmap.maps.staging import Stage, Staged, WindowMap
from rainmap.maps.store import Rasters
from rainmap.maps.writer import FolderWriter, Outcome, SaveModel, writing

_JOB_BYTES = 2**27


def save_maps(
    maps: Maps,
    folder: Path,
    formats: tuple[Format, ...],
    model: SaveModel | None,
    *,
    overwrite: bool,
) -> tuple[FolderWriter, Outcome]:
    """A window whose values the folder already has is not written again."""
    run = maps.run.model_copy(
        update={"formats": formats, "provenance": maps.run.provenance.anonymised()}
    )

    def make(windows: Windows, stage: Stage) -> Iterator[Staged]:
        for window in _window_maps(maps, windows):
            old = None if overwrite else stage.earlier(window.record.start)
            is_same = old and old.fingerprint == window.record.fingerprint
            yield Staged(old, "reused") if old and is_same else stage.add(window)

    with writing(folder, run, model, overwrite=overwrite) as writer:
        most = min(max(_JOB_BYTES // writer.store.map_bytes, 1), DAY // maps.window)
        jobs = (maps.windows[first : first + most] for first in range(0, len(maps.windows), most))
        writer.prepare(maps.windows, maps.windows)
        count = workers_for(max(_JOB_BYTES, writer.store.map_bytes))
        outcome = writer.write(maps.windows, lambda _: jobs, make, partial(Workers, count=count))
    return writer, outcome


def _window_maps(maps: Maps, windows: Windows) -> Iterator[WindowMap]:
    # All at once, since every variable of a lazy prediction comes from one run of the model.
    first = maps.steps_of(windows)[0]
    part = maps.dataset.isel(time=slice(first, first + len(windows))).compute(
        scheduler="synchronous"
    )
    values = Maps(part, maps.run, windows).read(windows, maps.outputs, Unreadable())
    for index, start in enumerate(windows.starts.to_pydatetime()):
        valid = np.all([np.isfinite(values[name][index]) for name in maps.outputs], axis=0)
        rasters = {
            name: np.where(valid, values[name][index], BANDS[name].nodata).astype(BANDS[name].dtype)
            for name in maps.outputs
        }
        stated = {
            name: part[name].values[index]
            for name in SERIES
            if name in part and part[name].dims == ("time",)
        }
        record = _record(maps, start, rasters, float(valid.mean()), stated)
        yield WindowMap(record, rasters if record.is_mapped else {})


def _record(
    maps: Maps, start: dt.datetime, rasters: Rasters, share: float, stated: dict
) -> WindowRecord:
    digest = hashlib.sha256()
    for values in rasters.values():
        digest.update(values.data)
    if share and maps.run.region.outline_digest and stated.get(VALID_FRACTION.name, 0) > 0:
        share = float(stated[VALID_FRACTION.name])  # the grid is larger than the region
    filled = [_time(text) for text in stated.get("interpolated_times", "").split()]
    count = int(np.nan_to_num(stated.get(INTERPOLATED_IMAGES.name, 0)))
    screened = (line.partition(": ") for line in stated.get("screened", "").splitlines())
    return WindowRecord(
        start=start,
        fingerprint=digest.hexdigest()[:16],
        sensor=" ".join(maps.run.sensors),
        images_found=1.0,
        valid_fraction=share,
        problem=None if share == 1 else stated.get("problem") or "the Dataset has no value there",
        interpolated_images=(filled or [start] * count) if share else [],
        screened_images={_time(time): why for time, _, why in screened},
    )


def _time(text: str) -> dt.datetime:
    return parse_time(text).to_pydatetime()
