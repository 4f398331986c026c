"""A table as it was typed: named columns of cells that know where they came from."""

import datetime as dt
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from rainmap.core.errors import UnreadableFileError
from rainmap.rain.tables.writer import FORMULA_STARTS


def words(name: str) -> list[str]:
    """Split a heading into plain lower-case words: "Précip. (mm)" gives precip and mm."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


def key(name: str) -> str:
    """A heading without its letter case and punctuation: "Rain (mm)" gives `rain_mm`."""
    return "_".join(words(name))


def tidy(cell: object) -> str:
    """A cell's text, without stray spaces, control characters or variant letter forms."""
    if not isinstance(cell, str):
        if pd.isna(cell):
            return ""
        if isinstance(cell, dt.date | dt.time):
            return cell.isoformat().removesuffix("T00:00:00")  # a workbook's date has no time
        return str(cell).removesuffix(".0")
    if not (cell.isascii() and cell.isprintable()):
        spaced = " ".join(unicodedata.normalize("NFKC", cell).replace("\u2212", "-").split())
        cell = "".join(filter(str.isprintable, spaced))
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def tidy_column(cells: pd.Series) -> pd.Categorical:
    """Tidy each different cell once. A long record repeats most of them."""
    codes, values = pd.factorize(cells)
    tidied = [*map(tidy, values.tolist()), ""]  # a missing cell has the code -1
    merged, texts = pd.factorize(np.array(tidied, object))
    return pd.Categorical.from_codes(merged[codes], pd.Index(texts, dtype=object))


@dataclass(frozen=True, eq=False)
class Table:
    """Rows under a header.

    `cells` is indexed by line number, for messages. Its categorical columns are already tidy.
    """

    source: str  # the file, and the sheet if there are several
    cells: pd.DataFrame
    name: str = "table"  # the file's stem, or the sheet's name if there are several
    preamble: tuple[str, ...] = ()  # the lines above the header
    notes: dict[str, str] = field(default_factory=dict)  # what stands under each heading: units
    decimal_comma: bool = False  # True where the separator leaves no doubt about "1,234"

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    @cached_property
    def keys(self) -> dict[str, str]:
        """The key of each column's heading."""
        return {column: key(column) for column in self.columns}

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that there is, whatever its spelling."""
        for wanted in map(key, names):
            found = [column for column, its_key in self.keys.items() if its_key == wanted]
            if len(found) > 1:
                raise self.error(f"has {len(found)} columns named {found[0]!r}. Keep one.")
            if found:
                return found[0]
        return None

    def heading(self, column: str) -> str:
        """A column's name together with the units written under it."""
        return f"{column} {self.notes.get(column, '')}".strip()

    def distinct(self, column: str) -> tuple[np.ndarray, pd.Series]:
        """Give `codes` and tidy `texts`, so that `texts[codes]` is the column. Blanks are ""."""
        cells = self.cells[column]
        tidied = cells.array if cells.dtype == "category" else tidy_column(cells)
        codes, present = pd.factorize(tidied.codes)
        return codes, pd.Series(tidied.categories.to_numpy()[present], dtype=object)

    def text(self, column: str) -> np.ndarray:
        codes, texts = self.distinct(column)
        return texts.to_numpy()[codes]

    def test(self, column: str, holds: Callable[[str], object]) -> np.ndarray:
        """Ask a question of every cell, once for each different text."""
        codes, texts = self.distinct(column)
        return np.array([bool(holds(text)) for text in texts.tolist()], bool)[codes]

    def rows(self, which: np.ndarray) -> "Table":
        return self if which.all() else replace(self, cells=self.cells[which])

    def error(self, problem: str) -> UnreadableFileError:
        return UnreadableFileError(self.source, problem)

    def quote(self, column: str, where: np.ndarray) -> str:
        """Point at the first cell that `where` marks: "line 7 has 'x' under 'rain'"."""
        row = int(np.argmax(where))
        text = tidy(self.cells[column].iloc[row])[:60]
        shown = repr(text) if text else "nothing"
        return f"line {self.cells.index[row]} has {shown} under {column!r}"

    def refuse(self, column: str, where: np.ndarray, problem: str) -> None:
        """Raise an error about the first cell that `where` marks, if it marks any."""
        if where.any():
            raise self.error(f"{self.quote(column, where)}, {problem}")
