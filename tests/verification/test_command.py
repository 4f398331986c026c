"""The command, and the files that it writes."""

import os
import re
import shutil
import subprocess
import sys
from html import unescape
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.map_folders import write_maps
from tests.support.rain_grids import daily_grid, write_imerg
from tests.support.verifying import counts_of, gauge_rows, in_pixels, row_of

STATION = '=HYPERLINK("x")<script>alert(1)</script>'
MODEL = "../<img src=x> $a_{$"


@pytest.fixture(scope="module")
def done(tmp_path_factory, rainmap):
    """One day on 3 × 3 cells. The north-east cell has rain in its first four windows."""
    folder = tmp_path_factory.mktemp("verified")
    observed, predicted = np.zeros((2, 8, 3, 3))
    observed[:4, 0, 2] = 1, 3, 7.5, 24  # one of each class, from very light to heavy
    predicted[1:6, 0, 2] = 4
    predicted[:, 2, 0] = predicted[7, 1, 1] = np.nan
    outputs = ("mask", "probability", "amount")
    maps = write_maps(
        folder / "m", in_pixels(predicted), outputs=outputs, name=MODEL, simulated=True
    )
    imerg, gauges, out = write_imerg(folder / "imerg", observed), folder / "g.csv", folder / "out"
    (imerg / "<b>3B-HHR.MS.MRG.3IMERG.20200102-S000000-E002959.0000.V07B.HDF5").write_text("cut")
    gauge_rows(observed[:, 0, 2:], {STATION: (-0.75, 9.95)}).to_csv(gauges, index=False)
    result = rainmap("verify", maps, "--imerg", imerg, "--gauges", gauges, "-o", out)
    return SimpleNamespace(result=result, out=out, maps=maps, imerg=imerg, gauges=gauges)


@pytest.fixture
def dry(tmp_path):
    """Arguments for a dry day, on which the maps and a daily grid agree."""
    daily_grid(np.zeros((1, 4, 4))).to_netcdf(tmp_path / "a=b.nc")
    maps = write_maps(tmp_path / "maps", np.zeros((8, 8, 8)), outputs=("mask",))
    return "verify", maps, "--reference", f"chirps={tmp_path}/a=b.nc", "-o", tmp_path / "out"


def test_an_unreadable_file_is_named_and_gives_status_3(done):
    assert done.result.exit_code == 3, done.result.stderr
    assert "<b>3B-HHR" in done.result.stderr
    assert done.result.stdout.startswith("SIMULATED")


def test_scores_csv(done):
    scores = pd.read_csv(done.out / "scores.csv")
    assert ",".join(scores.columns[:14]) == (
        "product,reference,period,hits,misses,false_alarms,correct_negatives,"
        "accuracy,pod,sr,far,fbias,f1,csi"
    )
    assert counts_of(scores, reference="imerg-final-v07") == (3, 1, 2, 57)
    assert counts_of(scores, product=MODEL, reference="gauges") == (3, 1, 2, 2)


def test_breakdowns(done):
    table = pd.read_csv(done.out / "breakdown.csv")
    table = table.query("product == @MODEL and reference == 'gauges' and period == '3h'")
    wrong = table.set_index(["by", "group"])["misclassified"]
    assert wrong["rain_class"].to_dict() == {
        "dry": 0.5,
        "very light": 1,
        "light": 0,
        "moderate": 0,
        "heavy": 0,
    }
    assert wrong["day_or_night"].to_dict() == {"day": 0.5, "night": 0.25}
    assert wrong["hour"].tolist() == [1, 0, 0, 0, 1, 1, 0, 0]
    assert wrong["station"].to_dict() == {f"'{STATION}": 3 / 8}


def test_dropped_samples_differences_and_fss(done):
    dropped = pd.read_csv(done.out / "dropped.csv").query("period == '3h'")
    assert dropped.set_index("reason")["samples"].to_dict() == {
        "outside the region, or never mapped": 8,
        f"missing in {MODEL}": 1,
    }
    differences = pd.read_csv(done.out / "differences.csv")
    assert row_of(differences, period="3h", score="csi")["difference"] == 0.5 - 1
    fss = pd.read_csv(done.out / "fss.csv")
    assert row_of(fss, period="3h", width_cells=1)["fss"] == pytest.approx(1 - 3 / (5 + 4))


@pytest.mark.parametrize(
    ("name", "wet", "dry"),
    [("hits", 3, 0), ("misses", 1, 0), ("false_alarms", 2, 0), ("csi", 0.5, np.nan)],
)
def test_rasters_are_in_place_in_both_formats(done, name, wet, dry):
    places = [(-0.75, 9.95), (-0.95, 9.95), (-0.95, 9.75)]
    (path,) = done.out.glob("rasters/*_vs_imerg-final-v07_3h.nc")
    with rasterio.open(path.with_name(f"{path.stem}_{name}.tif")) as raster:
        np.testing.assert_array_equal(np.ravel([*raster.sample(places)]), [wet, dry, np.nan])
        assert (raster.crs.to_epsg(), raster.tags()["simulated"]) == (4326, "true")
    values = xr.load_dataset(path)[name]
    found = [values.sel(lon=lon, lat=lat, method="nearest") for lon, lat in places]
    np.testing.assert_array_equal(found, [wet, dry, np.nan])


def test_the_report_is_one_file_in_order_with_names_as_text(done):
    html = (done.out / "report.html").read_text("utf-8")
    assert re.findall("<h2>(.*?)</h2>", html) == [
        "Verdict",
        "Performance",
        "Against the gauges",
        "Against IMERG Final V07",
        "Largest storms",
        "Samples and method",
    ]
    assert set(re.findall(r'(?:src|href)="(data:|#|[^"]*)', html)) == {"data:", "#"}
    for name in (STATION, MODEL, "<b>3B-HHR"):
        assert name not in html
        assert name in unescape(html)
    assert "rain from 1 Jan 2020, 09:00 UTC" in html  # the wettest window
    assert "SIMULATED" in html
    assert all(pd.read_csv(path)["simulated"].all() for path in done.out.glob("*.csv"))


@pytest.mark.consumers
def test_chromium_shows_the_report(done, tmp_path):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    page = subprocess.run(
        [chromium, *flags, f"--user-data-dir={tmp_path}", (done.out / "report.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    ).stdout
    assert page.count("<img ") == page.count("<figure>") == 9
    assert "<script" not in page


def test_min_csi_judges_the_maps_windows(done):
    def failures(min_csi):
        return api.verify(done.maps, gauges=done.gauges, min_csi=min_csi).attrs["below_min_csi"]

    assert failures(0.5) == []
    assert ["CSI of 0.5000" in failure for failure in failures(0.51)] == [True]


def test_no_rain_gives_blank_scores_which_fail_min_csi(rainmap, dry):
    result = rainmap(*dry, "--min-csi", 0.1)
    assert result.exit_code == 4, result.stderr
    assert "has no CSI" in result.stderr
    scores = pd.read_csv(dry[-1] / "scores.csv", keep_default_na=False).iloc[0]
    assert (scores["accuracy"], scores["pod"], scores["csi"]) == (1, "", "")


def test_only_a_rerun_or_overwrite_replaces_results_and_only_our_own(rainmap, dry):
    *command, out = dry
    assert rainmap(*dry).exit_code == 0
    (out / "rasters" / "mine.tif").write_text("kept")
    assert rainmap(*dry).exit_code == 0
    other = [str(word).replace("chirps=", "tamsat=") for word in command]
    refused = rainmap(*other, out)
    assert refused.exit_code == 1
    assert "references are chirps, not tamsat" in refused.stderr
    assert rainmap(*other, out, "--overwrite").exit_code == 0
    assert not list(out.rglob("*chirps*"))
    assert (out / "rasters" / "mine.tif").read_text() == "kept"


def test_someone_elses_scores_are_not_replaced(rainmap, dry):
    dry[-1].mkdir()
    (dry[-1] / "scores.csv").write_text("mine")
    assert "--overwrite" in rainmap(*dry).stderr
    assert (dry[-1] / "scores.csv").read_text() == "mine"


def test_a_failure_while_writing_leaves_nothing(rainmap, dry, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("rainmap.verification.folder.write_cog", full_disk)
    assert rainmap(*dry).exit_code == 1
    assert not dry[-1].exists()


def test_a_damaged_map_costs_only_its_own_window(tmp_path, done):
    maps = write_maps(tmp_path, np.zeros((8, 12, 12)), formats=("geotiff",))
    next(maps.rglob("mask_20200101T0300Z_3h.tif")).write_text("cut")
    scores = api.verify(maps, gauges=done.gauges)
    assert counts_of(scores) == (0, 3, 0, 4)
    assert ["mask_20200101T0300Z" in problem for problem in scores.attrs["unreadable"]] == [True]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to verify against"),
        (["--reference", "chirps.nc"], "NAME=PATH"),
        (["--imerg", ".", "--min-csi", "40"], "from 0 to 1"),
        (["--imerg", ".", "--stations", "s.csv"], "--gauges"),
        (["--reference", "a=a.nc", "--reference-day-start", "b=6"], "no --reference does"),
    ],
)
def test_usage_errors(rainmap, done, tmp_path, arguments, cause):
    result = rainmap("verify", done.maps, "-o", tmp_path, *arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_folder_that_is_not_maps_is_named(done):
    with pytest.raises(RainmapError, match="imerg is not a folder of maps"):
        api.verify(done.imerg, gauges=done.gauges)


def test_neither_torch_nor_satpy_is_imported():
    script = (
        "import sys, rainmap.cli.main, rainmap.api._verify, rainmap.verification.report;"
        "print(*{'torch', 'satpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
