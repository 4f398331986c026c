"""The one page: a single HTML file that works offline. All text is escaped."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Self

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from rainmap import __version__
from rainmap.core.files import PathLike, write_whole
from rainmap.report.figures import to_png


@dataclass(frozen=True)
class Note:
    """A paragraph that stands out: a finding or, with `warning`, a reason for care."""

    text: str
    warning: bool = False
    points: Sequence[str] = ()  # a list under the text


@dataclass(frozen=True)
class Facts:
    """Short labelled values, such as inputs and settings."""

    values: Mapping[str, str]


@dataclass(frozen=True)
class Highlights:
    """A few figures in large type, each keyed by the words that follow it."""

    values: Mapping[str, str]
    caption: str = ""


@dataclass(frozen=True, eq=False)
class PageTable:
    """The frame's columns, without its index. A missing value is blank."""

    frame: pd.DataFrame
    caption: str = ""
    formats: Mapping[str, str] = field(default_factory=dict)  # by column, as in ".1%"
    folded: bool = False  # show only the caption until it is clicked
    grouped_by: int = 0  # this many leading columns are shown only where they change

    def is_numeric(self, column: str) -> bool:
        return pd.api.types.is_numeric_dtype(self.frame[column])

    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*map(self._cells, self.frame.columns), strict=True))

    def repeated(self) -> list[int]:
        """For each row, how many of its leading cells only repeat the group above."""
        groups = self.frame.iloc[:, : self.grouped_by]
        return (groups == groups.shift()).cumprod(axis=1).sum(axis=1).astype(int).tolist()

    def _cells(self, column: str) -> list[str]:
        values = self.frame[column]
        usual = {"f": ",.2f", "i": ",", "u": ","}.get(values.dtype.kind, "")
        style = self.formats.get(column, usual)
        return ["" if pd.isna(value) else format(value, style) for value in values]


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str = ""

    @classmethod
    def of(cls, figure: Figure, caption: str = "") -> Self:
        return cls(to_png(figure), caption)

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Heading:
    text: str


Block = str | Note | Facts | Highlights | PageTable | Picture | Heading  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    sections: Sequence[Section]  # empty ones are left out
    simulated: bool = False  # puts a banner at the top

    def html(self) -> str:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
        return environment.from_string(source).render(
            page=self,
            sections=[section for section in self.sections if section.blocks],
            kind=lambda block: type(block).__name__,
            version=__version__,
        )

    def write(self, path: PathLike) -> None:
        write_whole(path, self.html().encode(errors="replace"))
