"""The closing words of commands that make maps."""

from collections import defaultdict
from typing import TYPE_CHECKING

from rainmap.core.text import counted, listed

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = 10


def of_maps(maps: "xr.Dataset") -> str:
    valid, about = maps["valid_fraction"].to_numpy(), maps.attrs
    starts = maps.indexes["time"].strftime("%Y-%m-%dT%H:%MZ")
    reused = f" ({about['windows_reused']:,} already done)" if about["windows_reused"] else ""
    lines = [
        f"{about['title']}, by {about['model']}",
        f"Mapped: {int((valid > 0).sum()):,} of {counted(len(valid), 'window')} of "
        f"{about['window']}, starting from {starts[0]} to {starts[-1]}{reused}",
    ]
    troubled: dict[tuple[str, str], list[str]] = defaultdict(list)
    for start, share, problem in zip(starts, valid, maps["problem"].to_numpy(), strict=True):
        if problem:
            troubled["Partly nodata" if share else "Missing", problem].append(start)
    for (state, problem), some in sorted(troubled.items()):
        lines.append(f"{state}: {counted(len(some), 'window')}, {problem} ({listed(some, 3)})")
    if (filled := maps["interpolated_images"].to_numpy()).any():
        lines.append(
            f"Interpolated: {counted(int(filled.sum()), 'missing image')}, "
            f"in the windows of {listed(starts[filled > 0], 3)}"
        )
    if screened := [line for text in maps["screened"].to_numpy() for line in text.splitlines()]:
        lines.append(f"Screened: {counted(len(screened), 'image')}, taken as missing where corrupt")
        lines += [f"  {line}" for line in screened[:_MOST_SHOWN]]
        if len(screened) > _MOST_SHOWN:
            lines.append(f"  and {len(screened) - _MOST_SHOWN:,} more, which run.json lists")
    if about["windows_kept"]:
        lines.append(
            f"Kept: {counted(about['windows_kept'], 'earlier map')}, "
            "which this imagery would have made worse"
        )
    return "\n".join([*lines, f"Files: {about['folder']}"])
