"""The report of the checks, with a picture of each doubtful station."""

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from rainmap.core.rain import Places
from rainmap.core.text import counted, option
from rainmap.core.windows import DAY
from rainmap.rain.checks import Checked
from rainmap.rain.checks.days import Days
from rainmap.rain.checks.expected import Neighbours
from rainmap.report.figures import COLOURS, INK, MUTED, drawing, to_png
from rainmap.report.page import Block, Heading, Highlights, Note, Page, PageTable, Picture, Section

MOST_PICTURES = 60
_MOST_ROWS = 12  # under a picture
_MOST_LISTED = 500
_CLOSE_UP_DAYS = 60
_BLUE, _ORANGE, _RED = COLOURS[0], COLOURS[1], COLOURS[6]


def check_page(checked: Checked, mapped: pd.DataFrame | None, simulated: bool) -> Page:
    """`mapped` is the satellite's mm by day and station."""
    gauges = checked.gauges
    lost = np.bincount(gauges.readings.station, checked.left_out, len(gauges.stations))
    flags = checked.flags.assign(keep=checked.flags["keep"].replace({"yes": "kept", "no": "out"}))
    numbers = pd.Index(gauges.stations.names).get_indexer(flags["station"].unique())
    doubtful = numbers[np.argsort(-lost[numbers], kind="stable")]
    return Page(
        "Gauge check",
        f"{counted(len(gauges.stations), 'station')}, {gauges.period}",
        [
            Section("Summary", _summary(checked, lost, mapped is not None)),
            Section("Doubtful stations", _stations(checked, flags, doubtful, mapped)),
            Section("To overrule a flag", [_overruling()]),
        ],
        simulated,
    )


def _summary(checked: Checked, lost: np.ndarray, with_maps: bool) -> list[Block]:
    gauges = checked.gauges
    figures = {
        f"of {counted(len(lost), 'station')} lost readings": f"{np.count_nonzero(lost):,}",
        f"of {counted(len(gauges.readings), 'reading')} were left out": f"{lost.sum():,.0f}",
    }
    if checked.ratio is not None:
        figures["times the maps' rain fell in the clean gauges"] = f"{checked.ratio:.2f}"
    blocks: list[Block] = [Highlights(figures), *(Note(text, True) for text in checked.warnings)]
    if not len(checked.flags):
        blocks.append(Note("No reading was flagged."))
    if len(checked.by_check):
        blocks.append(PageTable(checked.by_check, "What was left out"))
    if len(gauges.places) < 3 and not with_maps:
        blocks.append(
            "Shifted days and wrong positions cannot be found without three gauges that have "
            "positions, and dead gauges are found only by comparing years."
        )
    if len(gauges.places) >= 3:
        placed = ~np.isnan(gauges.stations.lon + gauges.stations.lat)
        with drawing(6.5, 4) as figure:
            _draw_places(figure.subplots(), gauges.places, lost[placed] > 0)
        blocks.append(Picture.of(figure, "The gauges. Those that lost readings are red."))
    return blocks


def _overruling() -> str:
    return (
        "Open flags.csv, and write yes under keep for a flag that is wrong. To leave out more, add "
        "a row with the station, start and end, and no under keep. Then give that file to check, "
        f"train, merge or verify as {option('flags')}."
    )


def _stations(
    checked: Checked, flags: pd.DataFrame, doubtful: np.ndarray, mapped: pd.DataFrame | None
) -> list[Block]:
    if not len(doubtful):
        return []
    gauges, stations = checked.gauges, checked.gauges.stations
    raw = Days(gauges.readings, len(stations))
    clean = Days(gauges.readings, len(stations), checked.left_out).mm
    near = Neighbours(stations, clean)
    shown = doubtful[:MOST_PICTURES]
    blocks: list[Block] = [
        "Those that lost most come first. Rain is drawn by day, on a scale of square roots. Times "
        "are UTC."
    ]
    for number, around in zip(shown, near.mean(clean, near.weights[shown]), strict=True):
        name = stations.names[number]
        own = flags[flags["station"] == name]
        rain = pd.DataFrame({"own": raw.mm[number], "around": around}, raw.starts)
        rain["flagged"] = rain["own"].where(~np.isclose(clean[number], raw.mm[number]))
        rain["maps"] = mapped[name] if mapped is not None and name in mapped else np.nan
        blocks += [Heading(name), _picture(rain, own, stations, number), _table(own, _MOST_ROWS)]
    if len(rest := flags[~flags["station"].isin(stations.names[shown])]):
        blocks += [
            Heading(f"{counted(len(doubtful) - len(shown), 'more station')}, with no picture"),
            _table(rest, _MOST_LISTED, "station"),
        ]
    return blocks


def _table(flags: pd.DataFrame, most: int, *first: str) -> PageTable:
    rows = flags.nlargest(most, "readings").sort_index()
    columns = [*first, "start", "end", "check", "reason", "readings"]
    if (rows["keep"] != "").any():
        columns.append("keep")
    caption = f"The longest {most} of {len(flags):,} flags" if len(flags) > most else ""
    return PageTable(rows[columns], caption, dict.fromkeys(("start", "end"), "%Y-%m-%d %H:%M"))


def _picture(rain: pd.DataFrame, flags: pd.DataFrame, stations: Places, number: int) -> Picture:
    longest = flags.loc[flags["readings"].idxmax()]
    reported = rain["own"].notna().to_numpy()
    if reported.any():
        rain = rain.iloc[reported.argmax() : len(rain) - reported[::-1].argmax()]
    misplaced = (flags["check"] == "position").any()
    with drawing(10, 2.4) as figure:
        figure.set_layout_engine(None)  # fitting the margins would take half of the time
        figure.subplots_adjust(0.06, 0.19, 0.88, 0.89, wspace=0.17)
        if misplaced or len(rain) > _CLOSE_UP_DAYS:
            whole, close = figure.subplots(1, 2)
            _draw_rain(whole, rain, flags, "The whole record")
        else:
            close = figure.subplots()
        if misplaced:
            _draw_places(close, stations, np.arange(len(stations)) == number)
        else:
            first = rain.index.searchsorted(longest["start"]) - _CLOSE_UP_DAYS // 4
            first = max(min(first, len(rain) - _CLOSE_UP_DAYS), 0)
            title = "Where the longest flag starts" if len(rain) > _CLOSE_UP_DAYS else ""
            _draw_rain(close, rain.iloc[first : first + _CLOSE_UP_DAYS], flags, title, others=True)
            figure.legend(*close.get_legend_handles_labels(), loc="center right")
    return Picture(to_png(figure, dpi=100))


def _draw_rain(
    axes: Axes, rain: pd.DataFrame, flags: pd.DataFrame, title: str, *, others: bool = False
) -> None:
    days = dates.date2num(rain.index + DAY / 2)
    width = float(np.clip(160 / len(rain), 0.6, 14))
    for column, label, shade in (("own", "gauge", _BLUE), ("flagged", "left out", _RED)):
        wet = (rain[column] > 0).to_numpy()
        # One broken line draws far sooner than a bar for each day.
        tops = np.c_[0 * days[wet], rain[column][wet], np.full(wet.sum(), np.nan)].ravel()
        axes.plot(days[wet].repeat(3), tops, shade, lw=width, solid_capstyle="butt", label=label)
    if others:
        for column, label, shade in (("around", "neighbours", INK), ("maps", "maps", _ORANGE)):
            if rain[column].notna().any():
                axes.plot(days, rain[column], ".-", color=shade, lw=0.7, ms=3.5, label=label)
        dry = (rain["own"] == 0).to_numpy()
        axes.plot(days[dry], 0 * days[dry], "_", color=_BLUE, ms=width, mew=2.5, clip_on=False)
    starts, ends = (dates.date2num(flags[edge]) for edge in ("start", "end"))
    spans = list(zip(starts, ends - starts, strict=True))
    axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), color=_RED, alpha=0.13)
    top = max(np.nan_to_num(rain[["own", "around", "maps"] if others else ["own"]]).max(), 10)
    axes.set_yscale("function", functions=(lambda mm: np.sqrt(abs(mm)), np.square))
    ticks = sorted({float(f"{top * share:.1g}") for share in (0, 0.04, 0.2, 0.5, 0.9)})
    axes.yaxis.set_major_locator(ticker.FixedLocator(ticks))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(title=title, ylabel="mm", ylim=(0, 1.1 * top), xlim=(days[0] - 0.5, days[-1] + 0.5))
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


def _draw_places(axes: Axes, places: Places, marked: np.ndarray) -> None:
    size = float(np.clip(60 / np.sqrt(len(places)), 2.5, 6))
    for which, shade in ((~marked, MUTED), (marked, _RED)):
        axes.plot(places.lon[which], places.lat[which], "o", color=shade, ms=size, mew=0)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel="Longitude", ylabel="Latitude")
