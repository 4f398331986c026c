"""Replies of the TAHMO measurements API, saved as JSON."""

import json
from pathlib import Path

import pandas as pd

from rainmap.core.errors import UnreadableFileError
from rainmap.rain.tables.reader import check_size, table_from_frame
from rainmap.rain.tables.table import Table

MOST_BYTES = 5 * 10**8  # a year of one station, the most that the API gives, is 30 MB


def read_reply(path: Path) -> list[Table]:
    """The reply's rows as a table, or no table for a period without data."""
    try:
        check_size(path, path.stat().st_size, MOST_BYTES)
        results = json.loads(path.read_bytes())["results"]
        if any("error" in result for result in results):
            raise ValueError("it reports an error")
        frames = [
            pd.DataFrame(series["values"], columns=series["columns"]).assign(
                **series.get("tags", {})
            )
            for result in results
            for series in result.get("series", ())
        ]
        if not any(map(len, frames)):
            return []
        rows = pd.concat(frames, ignore_index=True)
        rows = rows.assign(value=rows["value"].where(rows["quality"].notna()))  # sensor failure
    except KeyError as error:
        raise UnreadableFileError(
            path, f"is not a TAHMO API reply: it has no {error}. Download it again."
        ) from error
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableFileError(
            path, f"is not a whole TAHMO API reply ({error}). Download it again."
        ) from error
    return [Table(str(path), table_from_frame(rows).cells, path.stem)]
