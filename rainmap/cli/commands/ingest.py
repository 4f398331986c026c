import datetime as dt
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import counted, format_time, listed

if TYPE_CHECKING:
    import pandas as pd

_CHANGES = ("added", "filled", "replaced", "repaired")


def of_ingest(held: "pd.DataFrame") -> str:
    about = held.attrs
    held = held.copy(deep=False)
    held.attrs = {}  # pandas would copy them at every step
    kept = held.loc[held.any(axis=1), held.any()]
    changed = sum(len(about[outcome]) for outcome in _CHANGES)
    counts = [f"{len(about[o]):,} {o}" for o in _CHANGES if about[o]]
    if changed < len(kept):
        counts.append(f"{len(kept) - changed:,} already there")
    mark = "SIMULATED " if about["simulated"] else ""
    lines = [
        f"Cube: {about['cube']}, {mark}{about['sensor']} imagery of "
        f"{about['region']} and {about['margin_km']:g} km around it",
        f"Kept: {', '.join(kept)} in {len(kept):,} of {counted(len(held), 'slot')}, from "
        f"{format_time(kept.index[0])} to {format_time(kept.index[-1])} ({', '.join(counts)})",
    ]
    return "\n".join([*lines, *_shortfalls(held, kept, about), *_left_out(about)])


def _shortfalls(held: "pd.DataFrame", kept: "pd.DataFrame", about: dict) -> Iterator[str]:
    if len(dropped := held.index.difference(kept.index)):
        yield (
            f"Not kept: {_slots(dropped)}: unreadable, in dispute, empty over the region, "
            "or from another satellite position"
        )
    if absent := [channel for channel in held if channel not in kept]:
        yield f"Not in the imagery: {', '.join(absent)}"
    for channel, shares in kept.items():
        if len(lacking := shares.index[shares == 0]):
            yield f"No {channel}: {_slots(lacking)}"
    partly = (kept > 0) & (kept < 1)
    if partly.any(axis=None):
        least = math.floor(100 * kept[partly].min(axis=None))
        yield (
            f"Incomplete: {_slots(kept.index[partly.any(axis=1)])}: the imagery has values for "
            f"as little as {least}% of the region and its margin"
        )
    if suspect := about["suspect"]:
        named = (f"{format_time(slot)}: {reason}" for slot, reason in suspect.items())
        yield (
            f"Suspect: {counted(len(suspect), 'slot')} ({listed(named, 3)}). Corrupt pixels are "
            "stored as they came, and are gaps when the cube is read."
        )
    if about["different"]:
        yield (
            f"Different: {_slots(about['different'])}: the cube has other values, and keeps them. "
            "Add --overwrite to take the imagery's."
        )


def _left_out(about: dict) -> Iterator[str]:
    others = about["channels_left_out"]
    if others:
        yield f"Left out: {', '.join(others)} (see --channels)"
    if about["period"]:
        yield f"Left out: any image outside the period ({about['period']})"
    if files := about["passed_over"]:
        names = listed((Path(file).name for file in files), 3)
        yield f"Left out: {counted(len(files), 'file')} not known as imagery ({names})"
    if about["sensor"] == "seviri":
        yield "Left out: any visible or near-infrared channel, rapid scan or other position"
    yield "Left out: everything beyond the margin"


def _slots(times: Sequence[dt.datetime]) -> str:
    return f"{counted(len(times), 'slot')} ({listed(map(format_time, times), 3)})"


@click.command()
@options.imagery
@options.region
@options.output("CUBE.zarr", "The cube to make or add to.")
@options.contents
@options.period
@click.option(
    "--overwrite", is_flag=True, help="Where IMAGERY and the cube differ, take IMAGERY's values."
)
def ingest(**arguments: Any) -> None:
    """Keep a region's imagery in a compressed cube.

    Every command takes the cube in place of the files, and gives the same maps. Run this again
    to add new images and fill gaps. Read what it leaves out before you delete any file.
    """
    held = api.ingest(**arguments)
    click.echo(of_ingest(held))
    exit_if_unreadable(held.attrs["unreadable"])
