"""Choosing the windows that need work, from names, sizes and dates alone."""

import datetime as dt
from dataclasses import dataclass
from itertools import groupby

import pandas as pd

from rainmap.core.input_spec import InputSpec
from rainmap.core.windows import Period, Windows
from rainmap.imagery.prepare import window_inputs
from rainmap.imagery.source import ImageSource
from rainmap.maps.records import WindowRecord
from rainmap.maps.writer import FolderWriter


@dataclass(frozen=True)
class Plan:
    """The windows to map, with a fingerprint of each one's images."""

    windows: Windows
    fingerprints: dict[dt.datetime, str]


def plan(source: ImageSource, windows: Windows, needs: InputSpec, folder: FolderWriter) -> Plan:
    """Keep the windows that are new, whose images have changed, or whose files are gone."""
    fingerprints = {}
    length, interval = windows.length.to_pytimedelta(), source.interval.to_pytimedelta()
    for day, starts in groupby(windows.starts.to_pydatetime(), dt.datetime.date):
        records = folder.records(pd.Timestamp(day))
        for start in starts:
            slots, old = window_inputs(start, length, interval), records.get(start)
            fingerprint = source.fingerprint(slots, needs.channels)
            if any(
                folder.is_current(old, one) for one in {fingerprint, with_crop(fingerprint, source)}
            ):
                continue
            if old and _lost_images(old, source, slots, needs) and folder.has_all_files(old):
                continue
            fingerprints[start] = fingerprint
    starts_due = pd.DatetimeIndex(list(fingerprints), dtype="datetime64[ns]")
    return Plan(Windows(starts_due, windows.length), fingerprints)


def with_crop(fingerprint: str, source: ImageSource) -> str:
    """For a window with nodata: the same images may fill it, from files or a larger cube."""
    return f"{fingerprint}-{source.crop}" if source.crop else fingerprint


def _lost_images(
    old: WindowRecord, source: ImageSource, slots: list[dt.datetime], needs: InputSpec
) -> bool:
    """Whether images behind a map have been deleted, so that making it again would spoil it."""
    if not old.is_mapped:
        return False
    present = set(source.only(slots).slots(Period()).to_pydatetime())
    step = source.interval.to_pytimedelta()
    used = slots[1 : -1 : (needs.interval or step) // step]
    found, found_before = len(present.intersection(used)), round(old.images_found * len(used))
    filled = [slot for slot in old.interpolated_images if slot not in present]
    if found == found_before:
        filled += old.repaired_images
    return found < found_before or any({slot - step, slot + step} - present for slot in filled)
