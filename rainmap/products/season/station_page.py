"""The page for stations: a table of dates, and the rain that gave them."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates as date_ticks
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from rainmap.core.windows import DAY
from rainmap.products.season.analysis import Analysis
from rainmap.products.season.page import build_page
from rainmap.products.season.station_tables import as_frame
from rainmap.report.figures import COLOURS, FAINT, drawing
from rainmap.report.page import Block, Page, Picture, Section, Table

_MOST_CHARTS = 8
_MARKS: dict[str, tuple[str, str, Literal["-", "--", ":"]]] = {
    "last_false_start": ("last false start", COLOURS[1], ":"),
    "onset_provisional": ("provisional onset", COLOURS[2], "--"),
    "onset": ("onset", COLOURS[2], "-"),
    "cessation": ("cessation", COLOURS[5], "-"),
}
_HEADINGS = {
    "false_starts": "False starts",
    "season_length": "Length (days)",
    "observed_mm": "Rain seen (mm)",
    "rain_days": "Rain days",
    "longest_dry_spell": "Longest dry spell",
    "current_dry_spell": "Current dry spell",
    "valid_fraction": "Coverage",
}
_FORMATS = {"Rain seen (mm)": ",.0f", "Coverage": ".1%"}


def station_page(analysis: Analysis, datasets: Mapping[str, xr.Dataset]) -> Page:
    findings: list[Block] = []
    charts: list[Block] = []
    if analysis.seasons:
        seasons = as_frame(analysis, "seasonal", datasets["seasonal"]).dropna(subset="onset_state")
        dates = {
            "Season": seasons["season"],
            "Onset": _in_words(seasons, "onset"),
            "Cessation": _in_words(seasons, "cessation"),
        }
        season = analysis.seasons[0]
        caption = (
            f"Rain, rain days, dry spells and coverage are from {season.season_start.day} "
            f"{season.season_start:%B} to {season.season_end.day} {season.season_end:%B}."
        )
        if len(seasons):
            findings.append(_table(seasons, dates, caption))
            charts.append(_charts(analysis, seasons, datasets["daily"]["rain_mm"]))
    overall = _table(as_frame(analysis, "overall", datasets["overall"]), {}, "Spells are in days.")
    sections = [Section("Daily rain", charts), Section("Whole record", [overall])]
    return build_page(analysis, datasets, findings, sections)


def _table(rows: pd.DataFrame, first: Mapping[str, pd.Series], caption: str) -> Table:
    numbers = {heading: rows[name] for name, heading in _HEADINGS.items() if name in rows}
    return Table(pd.DataFrame({"Station": rows["station"], **first, **numbers}), caption, _FORMATS)


def _in_words(rows: pd.DataFrame, event: str) -> pd.Series:
    """The date, or else the state with what is known of the date."""
    earliest, latest = (
        pd.to_datetime(rows[f"{event}_{end}"]).dt.strftime("%d\N{NO-BREAK SPACE}%b").str.lstrip("0")
        for end in ("earliest", "latest")
    )
    state = rows[f"{event}_state"]
    known = (earliest + " to " + latest).fillna("not before " + earliest)
    known = known.where(state != "provisional", earliest)
    return earliest.where(state == "found", (state + " (" + known + ")").fillna(state))


def _charts(analysis: Analysis, seasons: pd.DataFrame, daily_mm: xr.DataArray) -> Picture:
    shown = seasons.sort_values("season", ascending=False, kind="stable").head(_MOST_CHARTS)
    with drawing(11, 1.5 * len(shown) + 0.6) as figure:
        panels = figure.subplots(len(shown), sharey=True, squeeze=False)[:, 0]
        for axes, (_, row) in zip(panels, shown.iterrows(), strict=True):
            _chart(axes, row, daily_mm.sel(station=row["station"]).to_series())
            axes.set_title(f"{analysis.mark}{row['station']}, {row['season']}")
        handles = [
            Line2D([], [], label=label, color=colour, linestyle=style)
            for name, (label, colour, style) in _MARKS.items()
            if shown[name].notna().any()
        ]
        figure.legend(
            handles=[*handles, Patch(label="missing", color=FAINT)],
            loc="outside lower center",
            ncols=5,
        )
        some = f"The latest {len(shown)} of {len(seasons)}. " * (len(shown) < len(seasons))
        return Picture.of(figure, f"{some}Every day's rain is in daily.csv.")


def _chart(axes: Axes, season: pd.Series, mm: pd.Series) -> None:
    first, end = season["start"].floor(DAY), season["end"].floor(DAY)
    days = pd.date_range(first, min(end, mm.index[-1]))
    values = mm.reindex(days).to_numpy()
    axes.vlines(days[values > 0], 0, values[values > 0], linewidth=2)
    whole_height = axes.get_xaxis_transform()
    axes.vlines(days[np.isnan(values)], 0, 1, FAINT, linewidth=3, transform=whole_height, zorder=0)
    for name, (_, colour, style) in _MARKS.items():
        if pd.notna(season[name]):
            axes.axvline(pd.Timestamp(season[name]), color=colour, linestyle=style, zorder=1)
    axes.set(xlim=(first - DAY, end), ylabel="mm")
    axes.grid(False, axis="x")
    axes.xaxis.set_major_locator(date_ticks.MonthLocator())
    axes.xaxis.set_major_formatter(date_ticks.DateFormatter("1 %b"))
