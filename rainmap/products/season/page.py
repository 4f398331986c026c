"""The page: maps with their legends or, for stations, a table of dates and the rain behind them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates as date_ticks
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from odc.geo.geobox import GeoBox

from rainmap.core.grid import geographic_bounds
from rainmap.core.windows import DAY
from rainmap.maps.aggregate import TOTAL_BANDS
from rainmap.maps.bands import Band
from rainmap.products.plot import Key
from rainmap.products.season import summary
from rainmap.products.season.analysis import Analysis
from rainmap.products.season.bands import DRYNESS_COLOURS, day_in_words, ramp_for
from rainmap.products.season.dates import EVENTS, State
from rainmap.report.figures import (
    COLOURS,
    FAINT,
    Classes,
    Scale,
    class_patches,
    colour_bar,
    draw_map,
    drawing,
)
from rainmap.report.page import Block, Facts, Note, Page, PageTable, Picture, Section

_SEASONS_SHOWN, _MONTHS_SHOWN, _DEKADS_SHOWN = 3, 12, 4
_WIDTH_INCHES = 11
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
_STATES = {
    "Found": "The date is the same whatever fell in any gaps.",
    "Provisional": "A wet spell has not failed so far, but it may yet be a false start.",
    "Not yet": "There is none so far, and the search is still open.",
    "No onset, no cessation": "The search is over, and no day met the rule.",
    "Too much missing": "Rain in a gap could change the answer, so only its bounds are given.",
    "Withheld": "The rule cannot be trusted here. The reason is at the top of the page.",
}


def _page(
    analysis: Analysis,
    datasets: Mapping[str, xr.Dataset],
    findings: Sequence[Block],
    sections: Sequence[Section],
) -> Page:
    source = analysis.source
    notes = [Note(text, warning=True) for text in summary.warnings(analysis, datasets)]
    return Page(
        summary.title(analysis).removeprefix("SIMULATED: "),  # the template marks that itself
        summary.span_in_words(analysis.spans["overall"][0]),
        [
            Section("Season dates", [*notes, *findings]),
            *sections,
            Section("Rules", [Facts(source.facts | analysis.rule.in_words())]),
            Section("States", [Facts(_STATES)]),
        ],
        simulated=source.simulated,
    )


class _Panel(NamedTuple):
    title: str
    values: np.ndarray
    key: Classes | Scale


def map_page(analysis: Analysis, datasets: Mapping[str, xr.Dataset], grid: GeoBox) -> Page:
    atlas = _Atlas(analysis, datasets, grid)
    findings: list[Block] = []
    sections = []
    if analysis.seasons and len(table := summary.season_table(analysis, datasets["seasonal"])):
        findings.append(PageTable(table, "Shares are of the pixels that have any data."))
        names = [season.name for season in analysis.seasons]
        for name in table["Season"].iloc[::-1][:_SEASONS_SHOWN]:
            sections.append(Section(f"Season {name}", atlas.season(names.index(name))))
    sections += [
        Section("Whole record", atlas.overall()),
        Section("Months", atlas.latest("monthly", _MONTHS_SHOWN)),
        Section("Latest dekads", atlas.latest("dekadal", _DEKADS_SHOWN)),
    ]
    return _page(analysis, datasets, findings, sections)


class _Atlas:
    def __init__(
        self, analysis: Analysis, datasets: Mapping[str, xr.Dataset], grid: GeoBox
    ) -> None:
        self._analysis, self._datasets, self._grid = analysis, datasets, grid
        west, south, east, north = geographic_bounds(grid)
        self._aspect = float(np.clip((north - south) / (east - west), 0.4, 1.6))

    def season(self, index: int) -> list[Block]:
        season = self._analysis.seasons[index]
        own = self._datasets["seasonal"].isel(time=index).load()
        bands = {band.name: band for band in self._analysis.bands("seasonal")}
        provisional = own["onset_provisional"].to_numpy()
        in_doubt = any((own[f"{event}_state"] == State.TOO_MUCH_MISSING).any() for event in EVENTS)
        at_least = ", at least" if in_doubt else ""
        length = own["cessation_earliest"] - own["onset_latest"]
        by_rule = [
            *_dates(own, "onset", bands["onset_state"], season.year),
            *_dates(own, "cessation", bands["cessation_state"], season.year),
            _Panel("Provisional onset", provisional, _date_scale(provisional, season.year)),
            _counts("False starts seen", own["false_starts"], "", DRYNESS_COLOURS),
            _counts(f"Season length{at_least}", length.where(length > 0), "days", "viridis"),
            _counts(
                f"Dry spell after onset{at_least}",
                own["dry_spell_after_onset"],
                "days",
                DRYNESS_COLOURS,
            ),
        ]
        caption = "Grey is no value: the states say why, or a gap could hide a false start."
        if in_doubt:
            caption = f"Where a date was found, its earliest and latest are the same. {caption}"
        span = self._analysis.spans["seasonal"][index]
        return [
            *self._picture(by_rule, caption),
            *self._picture(_totals(own), _caption(span, own)),
        ]

    def overall(self) -> list[Block]:
        own = self._datasets["overall"].isel(time=0).load()
        span = self._analysis.spans["overall"][0]
        last = span.right - DAY
        current = _spell(f"Dry spell on {last.day} {last:%b}", own, "current_dry_spell")
        return self._picture([current, *_totals(own)], _caption(span, own))

    def latest(self, scale: str, count: int) -> list[Block]:
        """Small maps on one colour scale."""
        dataset = self._datasets[scale].isel(time=slice(-count, None))
        has_amounts = self._analysis.source.has_amounts
        label = "Rain seen (mm)" if has_amounts else "Rain days seen"
        _, maps, key = _rain(label, dataset, "observed_mm" if has_amounts else "rain_days")
        if np.isnan(maps).all():
            return []
        spans = self._analysis.spans[scale][-count:]
        rows = math.ceil(len(spans) / 4)
        with drawing(_WIDTH_INCHES, rows * (2.2 * self._aspect + 0.55) + 0.4) as figure:
            panels = self._axes(figure, rows, 4, len(spans))
            for axes, span, values, valid in zip(
                panels, spans, maps, dataset["valid_fraction"], strict=True
            ):
                days = f"{span.left.day}–{(span.right - DAY).day} " if scale == "dekadal" else ""
                title = f"{days}{span.left:%b %Y}{_coverage_note(valid.to_numpy())}"
                image = draw_map(axes, values, self._grid, key, title=title, legend=False)
            assert isinstance(key, Scale)
            colour_bar(image, replace(key, label=label), ax=panels, aspect=15 * rows, pad=0.02)
            if np.isnan(maps).any():
                figure.legend(handles=class_patches(key), loc="outside lower center")
            caption = "A percentage is the share of the time that was seen, where some is missing."
            return [Picture.of(figure, caption)]

    def _picture(self, panels: Sequence[_Panel], caption: str) -> list[Block]:
        if not (panels := [panel for panel in panels if not np.isnan(panel.values).all()]):
            return []
        columns = 4 if len(panels) == 4 else 3
        rows = math.ceil(len(panels) / columns)
        with drawing(_WIDTH_INCHES, rows * (7 / columns * self._aspect + 1.1) + 0.2) as figure:
            for axes, (title, values, key) in zip(
                self._axes(figure, rows, columns, len(panels)), panels, strict=True
            ):
                # The states' names are too long for three columns.
                draw_map(axes, values, self._grid, key, title=title, legend_columns=2)
            return [Picture.of(figure, caption)]

    def _axes(self, figure: Figure, rows: int, columns: int, count: int) -> list[Axes]:
        if mark := self._analysis.mark:  # a picture may be copied off its page
            figure.suptitle(mark.removesuffix(": ").replace(":", ","), color="#a32a1d")
        figure.set_layout_engine("constrained", wspace=0.06, rect=(0, 0, 0.98, 1))
        cells = figure.add_gridspec(rows, columns)
        panels = [figure.add_subplot(cells[number]) for number in range(count)]
        for axes in panels:
            axes.tick_params(labelsize=7)
        return panels


def _dates(own: xr.Dataset, event: str, band: Band, year: int) -> list[_Panel]:
    """The state and the date or, if gaps leave any date in doubt, the bounds of them all."""
    states, name = own[band.name].to_numpy(), event.capitalize()
    present = [kind for kind in band.classes if kind.value in states]
    if [kind.value for kind in present] == [State.WITHHELD]:
        return []
    maps = {name: own[event].to_numpy()}
    if State.TOO_MUCH_MISSING in states:
        maps = {
            f"{name}, at the {bound}": np.where(
                states == State.PROVISIONAL, np.nan, own[f"{event}_{bound}"]
            )
            for bound in ("earliest", "latest")
        }
    scale = _date_scale(np.array(list(maps.values())), year)
    return [
        _Panel(f"State of the {event}", states, Classes(present)),
        *(_Panel(title, days, scale) for title, days in maps.items()),
    ]


def _totals(own: xr.Dataset) -> list[_Panel]:
    valid = own["valid_fraction"].to_numpy()
    at_least = ", at least" if _coverage_note(valid) else ""
    panels = []
    if "observed_mm" in own:
        panels.append(_rain(f"Rain{at_least}", own, "observed_mm"))
    panels += [
        _rain(f"Rain days{at_least}", own, "rain_days"),
        _spell("Longest dry spell", own, "longest_dry_spell"),
    ]
    share = np.where(valid > 0, valid * 100, np.nan)
    if len(np.unique(valid[valid > 0])) > 1:  # otherwise the caption says it all
        panels.append(_Panel("Coverage", share, Scale("% of the time", "viridis")))
    return panels


def _rain(title: str, own: xr.Dataset, name: str) -> _Panel:
    band, values = TOTAL_BANDS[name], own[name].to_numpy()
    ramp = ramp_for(band, values, own["valid_fraction"].to_numpy())
    key = Key.of(title, "mm" if band.units == "mm" else "days", ramp)
    return _Panel(title, key.positions(values), key.legend)


def _spell(title: str, own: xr.Dataset, name: str) -> _Panel:
    is_exact = (own[name] == own[f"{name}_at_most"]) | own[name].isnull()
    return _counts(
        title if is_exact.all() else f"{title}, at least", own[name], "days", DRYNESS_COLOURS
    )


def _caption(span: pd.Interval, own: xr.Dataset) -> str:
    share = summary.coverage(own["valid_fraction"].to_numpy())
    return f"From {summary.span_in_words(span)}, of which the maps cover {share:.1%}."


def _coverage_note(valid: np.ndarray) -> str:
    share = summary.coverage(valid)
    return "" if share == 1 else f" ({share:.1%})"


def _counts(title: str, values: xr.DataArray, units: str, colours: str | Sequence[str]) -> _Panel:
    high = max(float(values.fillna(0).max()), 1)
    low = float(values.fillna(high).min())
    low = low if high - low >= 5 else 0  # or a day's difference would look like a drought
    ticks = _whole_ticks(low, high)
    labels = [f"{tick:,.0f}" for tick in ticks]
    return _Panel(title, values.to_numpy(), Scale(units, colours, low, high, (ticks, labels)))


def _date_scale(days: np.ndarray, year: int) -> Scale:
    if np.isnan(days).all():
        return Scale("")
    low, high = float(np.nanmin(days)) - 1, float(np.nanmax(days)) + 1
    ticks = _whole_ticks(low, high)
    return Scale("", "viridis", low, high, (ticks, [day_in_words(year, t) for t in ticks]))


def _whole_ticks(low: float, high: float) -> list[float]:
    ticks = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def station_page(analysis: Analysis, datasets: Mapping[str, xr.Dataset]) -> Page:
    findings: list[Block] = []
    charts: list[Block] = []
    if analysis.seasons:
        seasons = summary.as_frame(analysis, "seasonal", datasets["seasonal"]).dropna(
            subset="onset_state"
        )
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
    overall = _table(
        summary.as_frame(analysis, "overall", datasets["overall"]), {}, "Spells are in days."
    )
    sections = [Section("Daily rain", charts), Section("Whole record", [overall])]
    return _page(analysis, datasets, findings, sections)


def _table(rows: pd.DataFrame, first: Mapping[str, pd.Series], caption: str) -> PageTable:
    numbers = {heading: rows[name] for name, heading in _HEADINGS.items() if name in rows}
    return PageTable(
        pd.DataFrame({"Station": rows["station"], **first, **numbers}), caption, _FORMATS
    )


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
    with drawing(_WIDTH_INCHES, 1.5 * len(shown) + 0.6) as figure:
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
        some = f"The latest {len(shown)} of {len(seasons)}. " if len(shown) < len(seasons) else ""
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
