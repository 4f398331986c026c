"""The table of flags, and the user's say in it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from rainmap.rain.gauges.record import DAY_S, Gauges, Readings, station_key
from rainmap.rain.tables.dates import parse_times
from rainmap.rain.tables.reader import TableLike, read_table
from rainmap.rain.tables.table import Table, key

FlagsLike: TypeAlias = TableLike | None

NO_CHECKS = "none"
EVERY_STATION = "*"
BY_HAND = "by hand"
RECORD, NEIGHBOURS, MAPS, USER = "record", "neighbours", "maps", "user"

_ALIKE = {"dead": "false zeros"}  # which it is called depends on the length of the record
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "1", "x", "keep", "oui", "si", "sim"), "yes"),
    **dict.fromkeys(("no", "n", "false", "0", "non", "nao"), "no"),
    "": "",
}


class Flag(NamedTuple):
    """It covers the readings whose middles lie from `start` to `end`, in UTC seconds."""

    station: int
    start: int
    end: int
    check: str
    reason: str
    evidence: str = RECORD
    keep: str = ""  # the user's "yes" or "no"


def read_flags(source: TableLike, gauges: Gauges) -> tuple[list[Flag], list[str]]:
    """The rows of a user's table, and the names in it that are not among the gauges."""
    if not isinstance(source, pd.DataFrame) and _is_bare_header(Path(source).expanduser()):
        return [], []
    table = read_table(source, {"station"})
    if not (station := table.find("station")) or not (keep := table.find("keep")):
        raise table.error(
            "is not a table of flags. Give it the columns station, start, end and keep."
        )
    table.refuse(keep, table.test(keep, lambda t: key(t) not in _ANSWERS), "not yes, no or blank.")
    table.refuse(station, ~table.test(station, bool), f"not a station or {EVERY_STATION}.")
    names = table.text(station)
    numbers = {station_key(name): [n] for n, name in enumerate(gauges.stations.names)}
    numbers[EVERY_STATION] = list(range(len(gauges.stations)))
    checks, reasons, evidence = (
        table.text(column) if (column := table.find(name)) else np.full(len(table), "")
        for name in ("check", "reason", "evidence")
    )
    starts, ends = _edges(table, "start"), _edges(table, "end")
    if (backwards := starts >= ends).any():
        table.refuse(table.find("end") or station, backwards, "which is not after the start.")
    flags = [
        Flag(
            number,
            int(starts[row]),
            int(ends[row]),
            checks[row].casefold() or BY_HAND,
            reasons[row],
            evidence[row] or USER,
            _ANSWERS[key(answer)],
        )
        for row, answer in enumerate(table.text(keep))
        for number in numbers.get(station_key(names[row]), ())
    ]
    return flags, sorted({name for name in names if station_key(name) not in numbers})


def _is_bare_header(path: Path) -> bool:
    """As the flags of sound gauges are."""
    small = path.is_file() and path.stat().st_size < 200
    return small and path.read_bytes().strip().endswith(b"keep")


def _edges(table: Table, name: str) -> np.ndarray:
    """A blank sets no limit, and a bare date as the end includes that day."""
    seconds = np.full(len(table), 2**34 if name == "end" else -(2**34))
    if (column := table.find(name)) and (given := table.test(column, bool)).any():
        rows = table.rows(given)
        seconds[given] = parse_times(rows, column).stamps.astype("M8[s]").astype(np.int64)
        if name == "end" and table.cells[column].dtype.kind != "M":
            seconds[given] += np.where(rows.test(column, lambda text: ":" in text), 0, DAY_S)
    return seconds


def settle(
    gauges: Gauges, found: Sequence[Flag], given: Sequence[Flag]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of all flags, and which of the gauges' readings they leave out.

    A row to keep outranks the flags of its own check, or of every check if it names none.
    """
    readings = gauges.readings
    by_span = {}
    for flag, (first, stop) in _located(readings, [*found, *given]):
        if first < stop:
            by_span[first, stop, flag.check] = flag
    kept: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(readings), bool))
    for (first, stop, check), flag in by_span.items():
        if flag.keep == "yes":
            kept[_ALIKE.get(check, check)][first:stop] = True
    left_out = np.zeros(len(readings), bool)
    rows = []
    for (first, stop, check), flag in sorted(by_span.items()):
        out = np.full(stop - first, flag.keep != "yes")
        if flag.keep != "no":
            out &= ~(kept[BY_HAND][first:stop] | kept[_ALIKE.get(check, check)][first:stop])
        left_out[first:stop] |= out
        rows.append(
            (
                gauges.stations.names[flag.station],
                readings.start[first],
                readings.end[stop - 1],
                check,
                flag.reason,
                flag.evidence,
                stop - first,
                round(readings.mm[first:stop].sum(), 2),
                flag.keep if out.any() else "yes",
            )
        )
    columns = ["station", "start", "end", "check", "reason", "evidence", "readings", "mm", "keep"]
    table = pd.DataFrame(rows, columns=columns).astype({"readings": int, "mm": float})
    for edge in ("start", "end"):
        table[edge] = table[edge].to_numpy(np.int64).astype("M8[s]")
    return table, left_out


def covered(readings: Readings, flags: list[Flag]) -> np.ndarray:
    marked = np.zeros(len(readings), bool)
    for _, (first, stop) in _located(readings, flags):
        marked[first:stop] = True
    return marked


def _located(readings: Readings, flags: list[Flag]) -> list[tuple[Flag, tuple[int, int]]]:
    """Each flag with the first of its readings, and the one after its last."""
    if not flags:
        return []
    middles = (readings.station.astype(np.int64) << 36) + (readings.start + readings.end) // 2
    edges = np.array([flag[:3] for flag in flags], np.int64)
    spans = np.searchsorted(middles, (edges[:, :1] << 36) + edges[:, 1:])
    return list(zip(flags, map(tuple, spans.tolist()), strict=True))
