"""The results of several sites, as tables and as a page."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter

from rainmap.core.rain import is_rain
from rainmap.core.text import counted
from rainmap.forecast.study import BASELINES, LINEAR, PATIENCE, SearchBudget, SiteResult, finding
from rainmap.rain.daily import WEATHER
from rainmap.rain.tables.table import write_csv
from rainmap.report.figures import FAINT, INK, MUTED, colour, drawing
from rainmap.report.page import Block, Facts, Note, Page, PageTable, Picture, Section

SCORES = "forecast_scores.csv"
DETAILS = "forecast_details.csv"
TEST_DAYS = "forecast_test_days.csv"
TABLES = (SCORES, DETAILS, TEST_DAYS)

_SCORE_COLUMNS = ["site", "model", "mse", "rmse", "mae", "huber", "selected"]
_FEWEST_SHARED_DAYS = 30


def all_scores(results: Sequence[SiteResult]) -> pd.DataFrame:
    scores = pd.concat({result.series.name: result.scores for result in results}, names=["site"])
    scores = scores.reset_index().astype({"units": "Int64", "epochs": "Int64"})
    return _marked(scores[[*_SCORE_COLUMNS, *scores.columns.drop(_SCORE_COLUMNS)]], results)


def write_tables(folder: Path, results: Sequence[SiteResult]) -> None:
    details = all_scores(results)
    scores = details.loc[details["model"] != LINEAR, _SCORE_COLUMNS]
    write_csv(_marked(scores, results), folder / SCORES)
    write_csv(details, folder / DETAILS)
    write_csv((_marked(_test_days(result), results) for result in results), folder / TEST_DAYS)


def rain_statistics(results: Sequence[SiteResult]) -> pd.DataFrame:
    """Of each site's daily rain over its whole record. The kurtosis of a normal curve is 0."""
    rows = []
    for result in results:
        rain = result.series.rain.dropna()
        rows.append(
            {
                "Site": result.series.name,
                "Days": len(rain),
                "Missing": len(result.series.rain) - len(rain),
                "Rainy": float(is_rain(rain.to_numpy()).mean()),
                "Mean": rain.mean(),
                "Median": rain.median(),
                "SD": rain.std(),
                "Maximum": rain.max(),
                "Skewness": rain.skew(),
                "Excess kurtosis": rain.kurt(),
            }
        )
    return pd.DataFrame(rows)


def correlations(results: Sequence[SiteResult]) -> pd.DataFrame:
    """Pearson's r of daily rain, over the days that each pair of sites shares."""
    rain = pd.DataFrame({result.series.name: result.series.rain for result in results})
    return rain.corr(min_periods=_FEWEST_SHARED_DAYS)


def _test_days(result: SiteResult) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "site": result.series.name,
            "date": result.split.test.dates.strftime("%Y-%m-%d"),
            "observed_mm": result.split.test.rain,
            "forecast_mm": result.test_forecasts.rain_mm.round(4),
            "probability": result.test_forecasts.probability.round(4),
        }
    )


def _marked(frame: pd.DataFrame, results: Sequence[SiteResult]) -> pd.DataFrame:
    simulated = [result.series.name for result in results if result.series.simulated]
    return frame.assign(simulated=frame["site"].isin(simulated)) if simulated else frame


_MOST_NUMBERED_SITES = 12  # beyond this, a heatmap's cells are too small for their values
_MOST_NAMED_SITES = 60
_DAYS_SHOWN = 365
_SCORE_HEADINGS = {
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "huber": "Huber",
    "brier": "Brier",
    "brier_skill": "Brier skill",
    "validation_rmse": "Validation RMSE",
    "validation_loss": "Validation loss",
}
_SETTING_HEADINGS = {
    "units": "Units",
    "dropout": "Dropout",
    "learning_rate": "Learning rate",
    "weight_decay": "Weight decay",
    "epochs": "Epochs",
}


def report(results: Sequence[SiteResult], budget: SearchBudget) -> Page:
    return Page(
        "Daily rainfall forecasts",
        f"One day ahead at {counted(len(results), 'site')}. Amounts are in mm a day.",
        [
            Section("Summary", _summary(results)),
            Section("The series", _series(results)),
            *(Section(result.series.name, _site(result)) for result in results),
            Section("Method", _method(budget)),
        ],
        simulated=any(result.series.simulated for result in results),
    )


def _summary(results: Sequence[SiteResult]) -> list[Block]:
    rows = [
        {
            "Site": _short(result.series.name),
            "Selected": result.winner,
            "RMSE": result.scores["rmse"][result.winner],
            **{name.capitalize(): result.scores["rmse"][name] for name in (*BASELINES, LINEAR)},
            "Brier skill": result.scores["brier_skill"][result.winner],
            "Adds nothing measurable to": ", ".join(result.unbeaten) or "(beats them all)",
        }
        for result in results
    ]
    caption = (
        "RMSE on the test days, of the selected network and of the simpler methods. Brier skill "
        "is for the chance of at least 1 mm: 0 is monthly climatology, and 1 is perfect."
    )
    return [PageTable(pd.DataFrame(rows), caption)]


def _series(results: Sequence[SiteResult]) -> list[Block]:
    caption = "Daily rain over each whole record. A rainy day has at least 1 mm."
    statistics = rain_statistics(results)
    statistics["Site"] = statistics["Site"].map(_short)
    described = PageTable(statistics, caption, {"Rainy": ".0%"})
    if len(results) == 1:
        return [described, "Train on several series at once to see the correlation between sites."]
    return [described, _heatmap(correlations(results))]


def _site(result: SiteResult) -> list[Block]:
    split, scores = result.split, result.scores
    weather = [WEATHER[code].description for code in split.test.weather]
    parts = {
        "Training": split.training,
        "of which validation": split.validation,
        "Test": split.test,
    }
    facts = {
        "Source": Path(result.series.source).name,
        **{name: f"{part.period}, {counted(len(part), 'day')}" for name, part in parts.items()},
        "Predictors": ", ".join(["rain", *weather, "month", "weekday"]),
        "Left out": ", ".join(split.left_out) or "none",
    }
    names = [f"{name} (selected)" if name == result.winner else name for name in scores.index]
    shown = scores.rename(columns=_SCORE_HEADINGS | _SETTING_HEADINGS).assign(Model=names)
    gains = result.gains.reset_index().set_axis(["Against", "Gain", "From", "To"], axis=1)
    blocks: list[Block] = [Note(finding(result), warning=bool(set(result.unbeaten) - {LINEAR}))]
    if result.series.from_maps:
        estimated = "This series was estimated from imagery. The scores say how well the next "
        blocks.append(Note(estimated + "estimate is forecast, not the next gauge reading.", True))
    return [
        *blocks,
        Facts(facts),
        PageTable(
            shown[["Model", *_SCORE_HEADINGS.values()]],
            "Scores on the test days. The network with the lowest validation loss is selected.",
            dict.fromkeys(_SCORE_HEADINGS.values(), ".3f") | {"Validation loss": ".4f"},
        ),
        PageTable(
            gains,
            f"By how much {result.winner} lowers the RMSE, with 95% intervals",
            dict.fromkeys(["Gain", "From", "To"], "+.3f"),
            folded=True,
        ),
        PageTable(
            shown[["Model", *_SETTING_HEADINGS.values()]].dropna(),
            "The settings that the search chose",
            dict.fromkeys(_SETTING_HEADINGS.values(), "g"),
            folded=True,
        ),
        _importance(result),
        _last_year(result),
    ]


def _method(budget: SearchBudget) -> list[Block]:
    return [
        "A forecast sees the ten days before its date, and the calendar. The first 80% of each "
        "series is for training, and the last fifth of that for validation. Winsorizing, scaling, "
        "settings and the choice of network use no test day, and test amounts are never clipped.",
        "Each network corrects the linear start, a generalized linear model of the same inputs. "
        f"Each architecture had a random search of {counted(budget.trials, 'trial')}, of up to "
        f"{counted(budget.epochs, 'epoch')} with a patience of {PATIENCE} (seed {budget.seed}). "
        "Its best settings were then fitted again on all training days.",
        "A network adds nothing measurable to a method when the 95% interval of its gain in RMSE, "
        "from resampling the test days in blocks, is not wholly above zero.",
    ]


def _short(name: str) -> str:
    """POWER's own file names are long, and differ only towards the end."""
    return name if len(name) <= 28 else f"{name[:8]}…{name[-19:]}"


def _heatmap(correlations: pd.DataFrame) -> Picture:
    count, names = len(correlations), correlations.index.map(_short)
    side = min(2.4 + 0.45 * count, 9)
    with drawing(side + 1, side) as figure:
        axes = figure.subplots()
        axes.set(facecolor=FAINT, xticks=[], yticks=[])
        axes.grid(False)
        image = axes.imshow(correlations, cmap="RdBu", vmin=-1, vmax=1)
        figure.colorbar(image, label="Pearson's r", shrink=0.8)
        if count <= _MOST_NAMED_SITES:
            axes.set_xticks(range(count), names, rotation=40, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(count), names)
        if count <= _MOST_NUMBERED_SITES:
            for (row, column), r in np.ndenumerate(correlations.to_numpy()):
                text, ink = "" if np.isnan(r) else f"{r:z.2f}", "white" if abs(r) > 0.6 else INK
                axes.text(column, row, text, ha="center", va="center", color=ink)
    return Picture.of(
        figure, "Correlation of daily rain between sites, on the days that each pair shares."
    )


def _importance(result: SiteResult) -> Picture:
    importance = result.importance[::-1]
    with drawing(7, 0.8 + 0.17 * len(importance)) as figure:
        axes = figure.subplots()
        axes.barh(importance.index, importance["mean"], xerr=importance["std"], ecolor=MUTED)
        axes.set(xlabel="Rise in test RMSE (mm)", title=f"What {result.winner} relies on")
        axes.margins(y=0.01)
        axes.grid(False, axis="y")
    return Picture.of(
        figure,
        "Permutation importance: the rise in error when one input is shuffled among the test "
        "days, with its spread over the shuffles. Inputs that move together share the credit.",
    )


def _last_year(result: SiteResult) -> Picture:
    test = result.split.test
    days = pd.DataFrame({"rain": test.rain, "forecast": result.test_forecasts.rain_mm}, test.dates)
    days = days.asfreq("D").tail(_DAYS_SHOWN)
    with drawing(7, 2.2) as figure:
        axes = figure.subplots()
        axes.fill_between(days.index, days["rain"], step="mid", color="#aab4bf", label="Observed")
        axes.plot(days["forecast"], color=colour(0), linewidth=1, label="Forecast")
        axes.set(ylabel="mm", ylim=(0, None), title="The last test days")
        axes.margins(x=0)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.legend(ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))
    return Picture.of(
        figure, "The forecast is an expected amount, so it stays well below the heaviest falls."
    )
