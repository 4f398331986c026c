"""What merged maps would have had at each of their gauges, had that gauge been left out.

A map follows the gauges that went into it, so only these values can be scored against them. Each
day has them as one text, `left_out`, in its record and in the Dataset. No gauge is named in it.
"""

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from rainmap.core.errors import UnreadableFileError
from rainmap.core.provenance import find_marks
from rainmap.core.rain import Places
from rainmap.core.windows import Windows
from rainmap.maps.dataset import LEFT_OUT, Maps

_OUTPUTS = ("mask", "probability", "amount")


def left_out_text(marks: Sequence[str], values: Mapping[str, np.ndarray]) -> str:
    """From one day's value of each output at each mark. The order tells nothing."""
    rows = np.stack([values[name] for name in _OUTPUTS], axis=1).astype(float).round(3)
    known = np.flatnonzero(~np.isnan(rows).any(axis=1)).tolist()
    by_mark = {marks[index]: row for index, row in zip(known, rows[known].tolist(), strict=True)}
    return json.dumps(by_mark, separators=(",", ":"), sort_keys=True)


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

    def read(self, windows: Windows) -> dict[str, np.ndarray]:
        """Give mask, probability and amount as (window, place), NaN where there is none."""
        values = np.full((len(windows), len(self._marks), len(_OUTPUTS)), np.nan, np.float32)
        unknown = [np.nan] * len(_OUTPUTS)
        for step, text in enumerate(self._texts(windows) if self.merged.any() else ()):
            by_mark = json.loads(text or "{}")
            values[step] = [by_mark.get(mark, unknown) for mark in self._marks]
        return dict(zip(_OUTPUTS, np.moveaxis(values, 2, 0), strict=True))

    def in_place_of(self, windows: Windows, output: str, pixels: np.ndarray) -> np.ndarray:
        """Give the maps' own (window, place), but with left-out values at the merged gauges."""
        if not self.merged.any():
            return pixels
        return np.where(self.merged & ~np.isnan(pixels), self.read(windows)[output], pixels)

    def _texts(self, windows: Windows) -> list[str]:
        maps = self._maps
        texts: dict[dt.datetime, object] = {}
        if maps.store:
            for day in windows.starts.floor("D").unique():
                with suppress(UnreadableFileError):  # which is reported when its map is read
                    texts |= {start: one.left_out for start, one in maps.store.records(day).items()}
        elif LEFT_OUT in maps.dataset and maps.dataset[LEFT_OUT].dims == ("time",):
            texts = dict(zip(maps.windows.starts, maps.dataset[LEFT_OUT].to_numpy(), strict=True))
        found = (texts.get(start) for start in windows.starts)
        return [text if isinstance(text, str) else "" for text in found]
