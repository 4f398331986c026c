"""CSV that a spreadsheet can open safely."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rainmap.core.files import PathLike, replacing

FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: PathLike) -> None:
    """Write one frame, or a stream of frames with the same columns, whole or not at all.

    The index is left out, NaN is blank, and times are ISO 8601 in UTC. Text that a spreadsheet
    would run as a formula gets a leading apostrophe, which `read_table` takes off again.
    """
    columns = None
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for frame in [frames] if isinstance(frames, pd.DataFrame) else frames:
            first = columns is None
            if first:
                columns = list(frame.columns)
            elif list(frame.columns) != columns:
                raise ValueError(f"{path}: columns changed from {columns} to {list(frame.columns)}")
            cells = pd.DataFrame(dict(enumerate(_cells(column) for _, column in frame.items())))
            header = [_as_text(str(name)) for name in frame.columns] if first else False
            # With CRLF, a stray carriage return in a text is quoted, and cannot start a row.
            cells.to_csv(file, index=False, header=header, lineterminator="\r\n")


def _cells(column: pd.Series) -> pd.Series:
    column = column.reset_index(drop=True)
    if column.dtype == object and pd.api.types.infer_dtype(column) == "datetime":
        column = pd.to_datetime(column, utc=True)
    if column.dtype.kind == "M":
        utc = column if column.dt.tz is None else column.dt.tz_convert(None)
        text = np.datetime_as_string(utc.to_numpy(), unit="s", timezone="UTC")
        return pd.Series(text, dtype=object).where(utc.notna())
    if column.dtype.kind == "O":
        return pd.Series([_as_text(value) for value in column.to_numpy(object)], dtype=object)
    return column


def _as_text(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS):
        return "'" + value
    return value
