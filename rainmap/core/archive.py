"""Files by time: the index under both imagery and rain grids."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from rainmap.core.errors import UnreadableFileError, read_each
from rainmap.core.windows import Period

File = TypeVar("File")
Position = TypeVar("Position")  # of an array within its file: a time, or an index


@dataclass(frozen=True, eq=False)
class FileArchive(Generic[File, Position]):
    """For each slot, the start of an interval, its copies: the files that hold it."""

    copies: dict[dt.datetime, list[tuple[File, Position]]]

    def slots(self, period: Period) -> pd.DatetimeIndex:
        slots = pd.DatetimeIndex(sorted(self.copies), dtype="datetime64[ns]")
        return slots[period.holds(slots)]

    def read_copies(
        self,
        slots: Sequence[dt.datetime],
        read: Callable[[File, Sequence[Position]], np.ndarray],
        adds_nothing: Callable[[tuple[File, Position], tuple[File, Position]], bool],
    ) -> Iterator[tuple[int, np.ndarray | UnreadableFileError]]:
        """Give each copy's values, or why it has none, with the index of its slot.

        A slot's copies come in their order. Once one is found to be whole, another is passed
        over if it `adds_nothing` to that one. Damage costs only the arrays that it touches.
        """
        waiting = {index: self.copies[s] for index, s in enumerate(slots) if s in self.copies}
        while waiting:
            firsts = {index: copies[0] for index, copies in waiting.items()}
            waiting = {index: copies[1:] for index, copies in waiting.items() if len(copies) > 1}
            for file, keys in by_file(firsts):
                found = read_each(partial(read, file), list(keys.values()))  # type: ignore[arg-type]
                for index, values in zip(keys, found, strict=True):
                    if index in waiting and _is_whole(values):
                        others = waiting.pop(index)
                        if others := [c for c in others if not adds_nothing(firsts[index], c)]:
                            waiting[index] = others
                    yield index, values


def by_file(copies: Mapping[int, tuple[File, Position]]) -> list[tuple[File, dict[int, Position]]]:
    """Gather the copies in each file, so that it is opened and inflated once."""
    files: dict[int, File] = {}
    keys: dict[int, dict[int, Position]] = defaultdict(dict)
    for index, (file, key) in copies.items():
        files[id(file)] = file
        keys[id(file)][index] = key
    return [(file, keys[identity]) for identity, file in files.items()]


def _is_whole(values: np.ndarray | UnreadableFileError) -> bool:
    return isinstance(values, np.ndarray) and not np.isnan(values).any()
