"""The report's charts. A product has one colour throughout, and the reference is black."""

import calendar
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rainmap.core.scores import fractions_skill
from rainmap.core.windows import HOUR
from rainmap.report.figures import INK, MUTED, drawing
from rainmap.report.page import Picture
from rainmap.verification import results
from rainmap.verification.report import words
from rainmap.verification.tally import Tally

Colours = Mapping[str, str]  # by product

WIDTH = 10  # inches
_MOST_STATIONS = 24
_GROUPINGS = {"rain_class": "By observed rain", "day_or_night": "By daylight", "month": "By month"}


def misclassification(tally: Tally, colours: Colours) -> Picture:
    groups = results.breakdown(tally)
    panels = {title: groups[groups["by"] == by] for by, title in _GROUPINGS.items()}
    panels = {title: rows for title, rows in panels.items() if len(rows)}
    months = panels["By month"]
    panels["By month"] = months.assign(group=[calendar.month_abbr[int(m)] for m in months["group"]])
    stations = groups[groups["by"] == "station"]
    with drawing(WIDTH, 2.9 + 2.7 * bool(len(stations))) as figure:
        widths = [min(rows["group"].nunique(), 8) + 0.6 for rows in panels.values()]
        layout = figure.add_gridspec(
            1 + bool(len(stations)), len(panels), width_ratios=widths, hspace=0.08
        )
        for column, (title, rows) in enumerate(panels.items()):
            _bars(figure.add_subplot(layout[0, column]), title, rows, colours)
        if len(stations):
            _station_bars(figure.add_subplot(layout[1, :]), stations, colours)
        figure.supylabel("Samples called wrongly", fontsize="medium")
        _legend(figure, tally.comparison.names, colours)
        caption = f"The share of {words.adjective(tally.comparison.length)} samples called wrongly."
        if not tally.comparison.is_daily:
            caption += (
                " Rain is very light under 1 mm/h, light under 2.5, moderate up to 7.6 and heavy "
                "above. Day is 06:00 to 18:00 in local solar time."
            )
        return Picture.of(figure, caption)


def timing_and_scale(tally: Tally, colours: Colours) -> list[Picture]:
    """The diurnal cycle and the fractions skill score, where each applies."""
    panels = [_diurnal_cycle] * (not tally.comparison.is_daily)
    panels += [_fractions] * (len(tally.fss_widths) > 1)
    if not panels:
        return []
    with drawing(WIDTH, 3.3) as figure:
        axes = figure.subplots(1, len(panels), squeeze=False)[0]
        captions = [draw(one, tally, colours) for draw, one in zip(panels, axes, strict=True)]
        observed = [tally.comparison.reference.name] * (not tally.comparison.is_daily)
        _legend(
            figure,
            [*tally.comparison.names, *observed],
            {**colours, **dict.fromkeys(observed, INK)},
        )
        return [Picture.of(figure, " ".join(captions))]


def probabilities(tally: Tally, colours: Colours) -> Picture:
    rows = results.scores(tally).set_index("product")
    with drawing(WIDTH, 3.9) as figure:
        reliability, trade = figure.subplots(1, 2)
        reliability.plot([0, 1], [0, 1], color=MUTED, linestyle="--", linewidth=0.8)
        for name, sums in tally.probabilities.items():
            bins, curve = sums.reliability(), sums.precision_recall()
            sizes = 10 + 140 * np.sqrt(bins["samples"] / bins["samples"].sum())
            reliability.plot(bins["probability"], bins["frequency"], color=colours[name])
            reliability.scatter(
                bins["probability"], bins["frequency"], sizes, colours[name], clip_on=False
            )
            trade.plot(curve["recall"], curve["precision"], color=colours[name])
        trade.scatter(
            rows["pod"], rows["sr"], 45, [colours[name] for name in rows.index], clip_on=False
        )
        reliability.set(
            title="Reliability", xlabel="Probability given", ylabel="How often it rained"
        )
        trade.set(title="Precision and recall", xlabel="Recall (POD)", ylabel="Precision (SR)")
        for axes in (reliability, trade):
            axes.set(xlim=(0, 1), ylim=(0, 1))
        _legend(figure, tally.comparison.names, colours)
        return Picture.of(
            figure,
            "Left: honest probabilities lie on the diagonal, and larger dots hold more samples. "
            "Right: the curve is what other thresholds would give, and the dot is the product's "
            "own rain call.",
        )


def _bars(axes: Axes, title: str, rows: pd.DataFrame, colours: Colours) -> None:
    products, groups = rows["product"].unique(), rows["group"].unique()
    width = 0.72 / len(products)
    for index, name in enumerate(products):
        wrong = rows[rows["product"] == name].set_index("group")["misclassified"][groups]
        places = np.arange(len(groups)) + (index - (len(products) - 1) / 2) * width
        axes.bar(places, wrong, width * 0.92, color=colours[name])
    axes.set_xticks(range(len(groups)), list(map(words.label, groups)))
    axes.set(title=title, xlim=(-0.7, len(groups) - 0.3), ylim=(0, max(axes.get_ylim()[1], 0.01)))
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.grid(False)


def _station_bars(axes: Axes, rows: pd.DataFrame, colours: Colours) -> None:
    first = rows[rows["product"] == rows["product"].iloc[0]]
    worst = first.sort_values("misclassified", ascending=False, kind="stable")[:_MOST_STATIONS]
    shown = rows.set_index("group").loc[worst["group"]].reset_index()
    some = f": the worst {len(worst)} of {len(first):,}" * (len(worst) < len(first))
    _bars(axes, f"By station{some}", shown, colours)
    if len(worst) * worst["group"].str.len().max() > 100:
        for name in axes.get_xticklabels():
            name.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")


def _diurnal_cycle(axes: Axes, tally: Tally, colours: Colours) -> str:
    comparison = tally.comparison
    rows = results.breakdown(tally).query("by == 'hour'")
    middles = (pd.to_timedelta(rows["group"] + ":00") + comparison.length / 2) / HOUR
    for name, own in rows.groupby("product", sort=False):
        hours = middles[own.index]
        axes.plot(
            hours, (own["hits"] + own["false_alarms"]) / own["samples"], "o-", color=colours[name]
        )
    axes.plot(hours, (own["hits"] + own["misses"]) / own["samples"], "o--", color=INK, markersize=3)
    axes.set(title="Diurnal cycle", xlabel="Hour, UTC", ylabel="Samples with rain")
    axes.set(xlim=(0, 24), xticks=range(0, 25, 3), ylim=(0, max(axes.get_ylim()[1], 0.01)))
    axes.yaxis.set_major_formatter(_percent)
    return "The diurnal cycle shows whether rain is called at the right time of day."


def _fractions(axes: Axes, tally: Tally, colours: Colours) -> str:
    widths_km = results.fractions(tally)["width_km"][: len(tally.fss_widths)]
    steps = range(len(widths_km))
    for name, skill in zip(tally.comparison.names, fractions_skill(tally.fractions), strict=True):
        axes.plot(steps, skill, "o-", color=colours[name], clip_on=False)
    hits, misses, *_ = tally.by_time[0].sum(axis=0)
    axes.axhline(0.5 + (hits + misses) / tally.scored / 2, color=MUTED, linestyle=":", linewidth=1)
    axes.set_xticks(steps, [f"{width:.0f}" for width in widths_km])
    axes.set(title="Skill by scale", xlabel="Width of the area, km", ylabel="Fractions skill score")
    axes.set(ylim=(0, 1))
    return (
        "The fractions skill score compares the rainy share of squares of each width. The maps "
        "are commonly called useful at the widths where it is above the dotted line."
    )


def _percent(share: float, _position: float) -> str:
    return f"{round(share * 100, 6):g}%"


def _legend(figure: Figure, names: Sequence[str], colours: Colours) -> None:
    figure.legend(
        [
            Line2D([], [], color=colours[name], marker="s", linestyle="", markersize=7)
            for name in names
        ],
        list(map(words.label, names)),
        loc="outside lower center",
        ncols=min(len(names), 5),
    )
