import datetime as dt
import shutil

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.daily_series import simulated_days

BRIEF = ("--trials", 1, "--epochs", 1)
WA, BOLE = simulated_days(seed=0), simulated_days(seed=1)
ODD_NAME = "=<b>Wa & $x$"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, rainmap):
    """Two sites, trained beside a file that is too short and others that are no series."""
    folder = tmp_path_factory.mktemp("forecast")
    (folder / "in").mkdir()
    for name, days in {"Wa": WA, "Bole": BOLE, "short": WA[:50]}.items():
        days.to_csv(folder / "in" / f"{name}.csv")
    WA.rename(columns={"rain_mm": "GWETTOP"}).to_csv(folder / "in" / "rainless.csv")
    WA.to_csv(folder / "in" / "forecast_test_days.csv")  # as if from an earlier run
    (folder / "in" / "notes.txt").write_text("to do\nbuy a gauge\n")
    return folder / "out", rainmap("forecast", "train", folder / "in", "-o", folder / "out", *BRIEF)


@pytest.fixture(scope="module")
def models(trained):
    return trained[0]


def test_train_writes_the_scores_and_goes_on_without_bad_files(trained):
    folder, result = trained
    assert result.exit_code == 3
    assert "short has 40 days" in result.stderr
    assert "notes.txt" in result.stderr
    assert "rainless.csv has no column named as rain" in result.stderr
    assert "Wa: predictors left out: temperature (absent), wind (absent)" in result.stderr
    scores = pd.read_csv(folder / "forecast_scores.csv")
    assert list(scores) == ["site", "model", "mse", "rmse", "mae", "huber", "selected"]
    assert scores["model"].tolist() == 2 * [
        *("climatology", "persistence", "ridge", "ANN", "CNN", "RNN", "LSTM"),
        *("RNN+ANN", "LSTM+ANN", "LSTM+RNN"),
    ]
    assert scores.notna().all(axis=None)

    days = pd.read_csv(folder / "forecast_test_days.csv")
    errors = ((days["forecast_mm"] - days["observed_mm"]) ** 2).groupby(days["site"]).mean()
    selected = scores[scores["selected"]].set_index("site")["mse"]
    np.testing.assert_allclose(selected, errors[selected.index], rtol=1e-4)
    assert len(selected) == 2


def test_the_report_has_each_part(models):
    page = (models / "report.html").read_text()
    for part in ("Skewness", "kurtosis", "Correlation of daily rain", "Brier skill", "Huber"):
        assert part in page
    assert page.count("<figcaption>Permutation importance") == 2
    assert "SIMULATED" not in page


def test_predict_repeats_the_forecast_that_was_scored(models):
    days = pd.read_csv(models / "forecast_test_days.csv", index_col=["site", "date"])
    for name, series in {"Wa": WA, "Bole": BOLE}.items():
        (row,) = api.forecast_predict(models, series[:"2019-10-31"]).itertuples()
        assert (row.site, row.date) == (name, pd.Timestamp("2019-11-01"))
        expected = days.loc[(name, "2019-11-01"), ["forecast_mm", "probability"]]
        np.testing.assert_allclose([row.rain_mm, row.probability], expected, atol=1e-4)


def test_an_incomplete_last_day_is_the_target_and_is_not_seen(models):
    days = WA.copy()
    days.iloc[-1] = [300, np.nan, 95]
    pd.testing.assert_frame_equal(*(api.forecast_predict(models, each) for each in (days, WA[:-1])))


@pytest.mark.parametrize(("days_ago", "stale"), [(1, False), (2, True)])
def test_predict_says_when_the_series_is_stale(models, rainmap, tmp_path, days_ago, stale):
    last = dt.datetime.now(dt.UTC).date() - dt.timedelta(days_ago)
    WA[:10].set_axis(pd.date_range(end=last, periods=10, name="date")).to_csv(tmp_path / "Wa.csv")
    result = rainmap("forecast", "predict", models, tmp_path / "Wa.csv")
    assert result.exit_code == 0
    assert result.stdout.startswith(f"Wa {last + dt.timedelta(1)}: ")
    assert ("stale: that day was 1 day ago" in result.stdout) == stale


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (WA.drop(pd.Timestamp("2019-11-28")), "incomplete on 2019-11-28"),
        (WA[-9:], "incomplete on 2019-11-22"),
        (WA.drop(columns="RH2M"), r"lacks relative humidity \(RH2M\)"),
        (WA.assign(PS=WA["PS"] * 10), "Check the units"),
    ],
)
def test_predict_refuses_what_it_cannot_forecast(models, days, message):
    with pytest.raises(RainmapError, match=message):
        api.forecast_predict(models, days, site="wa")


def test_another_sites_series_is_never_taken_for_a_trained_one(models):
    elsewhere = simulated_days(seed=2)
    for series in (elsewhere, elsewhere.assign(station="Wa")):
        with pytest.raises(RainmapError, match=r"does not match.*`site` one of: Wa"):
            api.forecast_predict(models / "wa.forecast.safetensors", series)
    assert api.forecast_predict(models, elsewhere, site="Bole")["site"].item() == "Bole"
    with pytest.raises(RainmapError, match="no model for 'Accra'"):
        api.forecast_predict(models, elsewhere, site="Accra")


@pytest.mark.parametrize(
    "days",
    [
        WA[-14:],
        WA.round(1),
        WA.reindex(pd.date_range("2018-01-01", "2020-02-01", name="date")).fillna(BOLE.mean()),
        WA.assign(rain_mm=WA["rain_mm"][:-30]).fillna(40),
        WA.assign(station="Wa", RH2M=WA["RH2M"] - 3, rain_mm=WA["rain_mm"] * 1.05),
        WA[-30:].assign(station="Wa", RH2M=99, rain_mm=20, PS=95),
    ],
    ids=["trimmed", "rounded", "extended", "edited", "revised", "trimmed and edited"],
)
def test_a_changed_copy_still_finds_its_model(models, days):
    (row,) = api.forecast_predict(models, days).itertuples()
    assert (row.site, row.date) == ("Wa", days.index[-1] + pd.Timedelta(days=1))


def test_new_days_alone_need_a_name_only_among_several_models(models):
    later = simulated_days(20, start="2021-03-01").assign(rain_mm=0)
    with pytest.raises(RainmapError, match="no name, position or past days that tell which"):
        api.forecast_predict(models, later)
    assert api.forecast_predict(models / "wa.forecast.safetensors", later)["site"].item() == "Wa"


def test_a_table_of_several_sites(models):
    sites = {"Wa": WA, "Bole": BOLE, "Accra": simulated_days(seed=2)}
    table = pd.concat(sites, names=["station"])
    forecasts = api.forecast_predict(models, table)
    assert forecasts["site"].tolist() == ["Wa", "Bole"]
    assert "Accra does not match" in forecasts.attrs["unreadable"][0]
    assert api.forecast_predict(models, table, site="Bole").equals(
        forecasts[1:].reset_index(drop=True)
    )


def test_overwriting_must_be_asked_for_and_spares_other_files(models, rainmap, tmp_path):
    folder, series = shutil.copytree(models, tmp_path / "out"), tmp_path / "series.csv"
    (folder / "mine.txt").write_text("keep")
    days = WA[:320].assign(name=ODD_NAME, simulated=True, valid_fraction=1, lat=10.06, lon=-2.5)
    days.to_csv(series)
    refused = rainmap("forecast", "train", series, "-o", folder, *BRIEF)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (1, True)

    result = rainmap("forecast", "train", series, "-o", folder, *BRIEF, "--overwrite")
    assert result.exit_code == 0
    assert (folder / "mine.txt").read_text() == "keep"
    assert len(list(folder.glob("*.safetensors"))) == 1
    page = (folder / "report.html").read_text()
    assert "<b>" not in page
    assert "estimated from imagery" in page
    assert "SIMULATED" in page
    assert "SIMULATED" in result.stdout
    for table in folder.glob("*.csv"):
        assert pd.read_csv(table).loc[0, ["site", "simulated"]].tolist() == [f"'{ODD_NAME}", True]

    assert api.forecast_predict(folder, WA[:100])["simulated"].item()
    assert api.forecast_predict(folder, days)["date"].item() == pd.Timestamp("2018-11-17")
    with pytest.raises(RainmapError, match=r"December.*neither trained nor tested"):
        api.forecast_predict(folder, WA[:340])
    with pytest.raises(RainmapError, match="does not match"):
        api.forecast_predict(folder, days[:100].assign(lat=9.0))


def test_failures_write_nothing(rainmap, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        WA.to_csv(tmp_path / name / "Wa.csv")
    output = tmp_path / "out"
    for arguments, status, message in [
        (("train", tmp_path / "a", tmp_path / "b", "-o", output), 1, "both hold a site called Wa"),
        (("train", tmp_path / "nowhere.csv", "-o", output), 1, "no such file"),
        (("train", tmp_path / "a", "-o", output, "--trials", 0), 2, "at least 1 trial"),
        (("predict", output, tmp_path / "a" / "Wa.csv"), 1, "holds no forecast model"),
        (("predict", tmp_path / "a" / "Wa.csv", output), 1, "not a rainmap model"),
    ]:
        result = rainmap("forecast", *arguments)
        assert (result.exit_code, message in result.stderr) == (status, True), result.stderr
        assert not output.exists()


def test_a_folder_with_no_record_of_its_files_is_replaced_whole(models, tmp_path):
    folder = shutil.copytree(models, tmp_path / "out")
    (folder / "forecast.json").unlink()  # as the first release left it
    series = WA[:320].assign(name="Yendi").reset_index()
    with pytest.raises(RainmapError, match="overwrite=True"):
        api.forecast_train(series, folder, trials=1, epochs=1)
    api.forecast_train(series, folder, trials=1, epochs=1, overwrite=True)
    assert [path.name for path in folder.glob("*.safetensors")] == ["yendi.forecast.safetensors"]
