"""The results of several sites, as tables."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rainmap.core.rain import is_rain
from rainmap.forecast.folder import DETAILS, SCORES, TEST_DAYS
from rainmap.forecast.study import LINEAR, Study
from rainmap.rain.tables.table import write_csv

_SCORE_COLUMNS = ["site", "model", "mse", "rmse", "mae", "huber", "selected"]
_FEWEST_SHARED_DAYS = 30


def all_scores(studies: Sequence[Study]) -> pd.DataFrame:
    scores = pd.concat({study.series.name: study.scores for study in studies}, names=["site"])
    scores = scores.reset_index().astype({"units": "Int64", "epochs": "Int64"})
    return _marked(scores[[*_SCORE_COLUMNS, *scores.columns.drop(_SCORE_COLUMNS)]], studies)


def write_tables(folder: Path, studies: Sequence[Study]) -> None:
    details = all_scores(studies)
    scores = details.loc[details["model"] != LINEAR, _SCORE_COLUMNS]
    write_csv(_marked(scores, studies), folder / SCORES)
    write_csv(details, folder / DETAILS)
    write_csv((_marked(_test_days(study), studies) for study in studies), folder / TEST_DAYS)


def statistics(studies: Sequence[Study]) -> pd.DataFrame:
    """Of each site's daily rain over its whole record. The kurtosis of a normal curve is 0."""
    rows = []
    for study in studies:
        rain = study.series.rain.dropna()
        rows.append(
            {
                "Site": study.series.name,
                "Days": len(rain),
                "Missing": len(study.series.rain) - len(rain),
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


def correlations(studies: Sequence[Study]) -> pd.DataFrame:
    """Pearson's r of daily rain, over the days that each pair of sites shares."""
    rain = pd.DataFrame({study.series.name: study.series.rain for study in studies})
    return rain.corr(min_periods=_FEWEST_SHARED_DAYS)


def _test_days(study: Study) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "site": study.series.name,
            "date": study.split.test.dates.strftime("%Y-%m-%d"),
            "observed_mm": study.split.test.rain,
            "forecast_mm": study.test_forecasts.rain_mm.round(4),
            "probability": study.test_forecasts.probability.round(4),
        }
    )


def _marked(frame: pd.DataFrame, studies: Sequence[Study]) -> pd.DataFrame:
    simulated = [study.series.name for study in studies if study.series.simulated]
    return frame.assign(simulated=frame["site"].isin(simulated)) if simulated else frame
