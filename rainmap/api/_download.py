import importlib
import inspect
from collections.abc import Sequence
from typing import Any, Literal, get_args

import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, output_path
from rainmap.core.regions import RegionLike, parse_region
from rainmap.core.text import option
from rainmap.core.windows import Period, TimeLike
from rainmap.rain.tables.reader import TableLike

Source = Literal["seviri", "mergir", "imerg", "tahmo", "power"]

_MODULES = {"seviri": "eumetsat", "mergir": "earthdata", "imerg": "earthdata"}
_CLIENTS = ("requests", "urllib3", "eumdac", "earthaccess")


def download(
    source: Source,
    output: PathLike,
    *,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    region: RegionLike | None = None,
    where: str | Sequence[str] = (),
    channels: str | Sequence[str] | None = None,
    margin_km: float | None = None,
    run: str | None = None,
    version: str | int | None = None,
    subset: bool | None = None,
    stations: str | Sequence[str] | None = None,
    at: TableLike | None = None,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Fetch what `output` lacks, checking each file before it is kept. See docs/download.md.

    Args:
        source: "seviri", "mergir", "imerg", "tahmo" or "power".
        output: A cube, ending in `.zarr`, for imagery. A folder for the others.
        start: The first time, in UTC. Only "power" does without it, and starts in 1981.
        end: The time to stop before. A bare date includes that day. By default, now.
        region: A name, (west, south, east, north) in degrees, or a vector file.
        where: `FIELD=VALUE` conditions that pick polygons from the vector file.
        channels: For "seviri", as in `ingest`.
        margin_km: For imagery, as in `ingest`.
        run: IMERG's "final" (the default), "late" or "early".
        version: IMERG's version. By default, "07".
        subset: False fetches whole files and crops them here, not at the service.
        stations: TAHMO's codes, in place of a region.
        at: For "power": a table of `name,lat,lon`, or "five-cities".
        dry_run: List the files, and fetch and write nothing.

    Returns:
        A row for each file: `name`, `start`, `end`, the expected `size_mb`, and `status`. That is
        "held" (already there), "fetched", "empty" (fetched, but without data), "failed" or "due"
        (not tried). `attrs["unreadable"]` says why each one failed.

    Raises:
        RainmapError: If credentials are missing or refused, the service lists nothing, or every
            file failed. What was kept before the error stays.
    """
    if source not in get_args(Source):
        raise UsageError(f"There is no source {source!r}. Use: {', '.join(get_args(Source))}.")
    if start is None and source != "power":
        raise UsageError(f"Say with {option('start')} when {source} is wanted from.")
    if where and region is None:
        raise UsageError(
            f"{option('where')} picks polygons from a vector file. "
            f"Give one with {option('region')}."
        )
    fetch = _fetcher(source)
    # These need the extra, which is now known to be there.
    from rainmap.download.service import FetchError, quiet_clients
    from rainmap.download.transfer import Order, now

    period = Period.parse(start, end).overlap(Period(end=now()))
    if period.is_empty:
        raise UsageError(f"The start, {start}, has not come yet. Give an earlier one, in UTC.")
    options = {
        "region": None if region is None else parse_region(region, where),
        "channels": channels,
        "margin_km": margin_km,
        "run": run,
        "version": version,
        "subset": subset,
        "stations": stations,
        "at": at,
    }
    given = {name: value for name, value in options.items() if value is not None}
    order = Order(output_path(output), period, dry_run)
    try:
        inspect.signature(fetch).bind(order, **given)
    except TypeError as error:
        raise UsageError(f"Cannot download {source} so: {error}.") from None
    try:
        with quiet_clients():
            files = fetch(order, **given)
    except FetchError as error:
        raise RainmapError(f"Could not begin: {error}. Check the network, or try later.") from None
    files.attrs["source"] = source
    return files


def _fetcher(source: str) -> Any:
    try:
        module = importlib.import_module(f"rainmap.download.{_MODULES.get(source, source)}")
    except ModuleNotFoundError as error:
        if (client := (error.name or "").partition(".")[0]) not in _CLIENTS:
            raise
        raise RainmapError(
            f"Downloading {source} needs {client}. Install rainmap's [download] extra: in its "
            "checkout, run pip install '.[download]'"
        ) from None
    return getattr(module, f"fetch_{source}")
