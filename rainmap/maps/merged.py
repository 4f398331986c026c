"""What merged maps would have had at each of their gauges, had that gauge been left out.

A map follows the gauges that went into it, so only these values can be scored against them. Each
day has them as one text, `left_out`, in its record and in the Dataset. No gauge is named in it.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.provenance import find_marks
from rainmap.core.rain import Places
from rainmap.core.windows import Windows
from rainmap.maps.dataset import GAUGES, LEFT_OUT, Maps

_OUTPUTS = ("mask", "probability", "amount")


def left_out_text(marks: Sequence[str], values: Mapping[str, np.ndarray]) -> str:
    """From one day's value of each output at each mark. The order tells nothing."""
    rows = np.stack([values[name] for name in _OUTPUTS], axis=1).astype(float).round(3)
    known = np.flatnonzero(~np.isnan(rows).any(axis=1)).tolist()
    by_mark = {marks[index]: row for index, row in zip(known, rows[known].tolist(), strict=True)}
    return json.dumps(by_mark, separators=(",", ":"), sort_keys=True)


def merged_series(maps: Maps, days: Windows) -> dict[str, np.ndarray]:
    """Each day's count of gauges and its left-out values, which are 0 and "" where unknown."""
    counts, texts = np.zeros(len(days), int), np.full(len(days), "", object)
    if maps.store:
        for step, start in enumerate(days.starts):
            with suppress(UnreadableFileError):  # which is reported when its map is read
                if record := maps.store.records(start).get(start):
                    counts[step], texts[step] = record.gauges, record.left_out
    else:
        steps = maps.steps_of(days)
        for name, series in ((GAUGES, counts), (LEFT_OUT, texts)):
            if name in maps.dataset and maps.dataset[name].dims == ("time",):
                held = maps.dataset[name].to_numpy()[steps]
                known = (steps >= 0) & pd.notna(held)
                series[known] = held[known]
    return {GAUGES: counts, LEFT_OUT: texts}


class LeftOut:
    """The left-out values of some maps at some places.

    Attributes:
        merged: whether a gauge at each place went into the maps, under whatever name.
    """

    def __init__(self, maps: Maps, places: Places) -> None:
        self._maps, merge = maps, maps.run.merge
        self._marks = (
            find_marks(merge.salt, merge.gauge_marks, places) if merge else [None] * len(places)
        )
        self.merged = np.array([mark is not None for mark in self._marks], bool)
        has_values = maps.store or LEFT_OUT in maps.dataset
        if maps.run.is_merged and (not merge or (self.merged.all() and not has_values)):
            raise RainmapError(
                f"{maps.label} was merged with gauges, and lacks the left-out values by which "
                "those are scored. Give the folder that `merge` wrote, or the whole Dataset."
            )

    def read(self, windows: Windows) -> dict[str, np.ndarray]:
        """Give mask, probability and amount as (window, place), NaN where there is none."""
        values = np.full((len(windows), len(self._marks), len(_OUTPUTS)), np.nan, np.float32)
        unknown = [np.nan] * len(_OUTPUTS)
        texts = merged_series(self._maps, windows)[LEFT_OUT] if self.merged.any() else ()
        for step, text in enumerate(texts):
            by_mark = json.loads(text or "{}")
            values[step] = [by_mark.get(mark, unknown) for mark in self._marks]
        return dict(zip(_OUTPUTS, np.moveaxis(values, 2, 0), strict=True))

    def in_place_of(self, windows: Windows, output: str, pixels: np.ndarray) -> np.ndarray:
        """Give the maps' own (window, place), but with left-out values at the merged gauges."""
        if not self.merged.any():
            return pixels
        return np.where(self.merged & ~np.isnan(pixels), self.read(windows)[output], pixels)
