"""The picture of a search: validation F1 against the size of the network."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from rainmap.report import figures


def plot_trials(trials: pd.DataFrame, title: str) -> Figure:
    scored = trials.dropna(subset="f1")
    winner = scored[scored["selected"]]
    with figures.drawing(6.4, 4.2) as figure:
        axes = figure.subplots()
        axes.plot(scored["parameters"], scored["f1"], "o", alpha=0.6, label="trial")
        axes.plot(winner["parameters"], winner["f1"], "*", markersize=14, label="selected")
        baseline = winner["cold_cloud_f1"].iloc[0]
        axes.axhline(baseline, color=figures.MUTED, linestyle="--", label="fitted cold-cloud")
        axes.set(title=title, xlabel="Parameters", ylabel="Validation F1", xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        figures.plain_ticks(axes.xaxis)
        axes.legend()
    return figure
