"""The example scripts, run as a user would."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import shapely
import xarray as xr
from distributed import LocalCluster

from rainmap import api
from rainmap.models.model import Model, cold_cloud
from tests.support.mapping import clouds, region_of, save_images, stamps
from tests.support.season_inputs import LAT, LON, REGION, STATIONS, write_season
from tests.support.skies import clear_sky
from tests.support.training import world

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Run a script in a new folder, giving its exit status or its message."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return stop.value.code

    return run


def test_from_spreadsheets_to_a_verified_season(example, tmp_path, capsys):
    given = write_season(tmp_path, "2021-03-14", "2021-04-19", ("2021-03-17", "2021-04-19"))
    assert given.daily_mm.loc["2021-03-17", "Tamale"] > 20  # so that is its onset
    Path("quick.toml").write_text("augment = false\n")
    flags = ("--gauge-stamp", "end", "--gauge-zone", "UTC", "--config", "quick.toml")

    status = example("verified_season.py", *flags, given.imagery, given.gauges, "--", REGION, "out")

    assert status == 0
    assert "SIMULATED" in capsys.readouterr().out
    scores = pd.read_csv("out/report/scores.csv").set_index("period").loc["3h"]
    assert scores["samples"] < 0.3 * 8 * given.daily_mm.size  # the test days alone
    assert scores["csi"] > 0.5
    at_gauges = pd.read_csv("out/gauges/seasonal.csv").set_index("station")
    assert at_gauges.loc["Tamale", "onset"] == "2021-03-17"
    row, column = STATIONS["Tamale"]
    with xr.open_dataset("out/season/seasonal.nc") as season:
        onset = season["onset"].sel(lat=LAT[row], lon=LON[column], method="nearest").item()
    assert abs(onset - pd.Timestamp("2021-03-17").day_of_year) <= 2


def test_mapping_one_region_of_a_polygon_file(example, tmp_path):
    imagery = clouds(48).copy(data=clear_sky((48, 12, 10)))
    imagery[:6] -= 95  # three cold hours, at 3 mm each
    save_images(imagery, tmp_path / "imagery", per_file=48)
    boxes = {"Bole": (-2, 10.8, -1.9, 11), "Wa": (-1.9, 10.8, -1.8, 11)}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.geometry.mapping(shapely.box(*box)),
        }
        for name, box in boxes.items()
    ]
    Path("areas.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    job = ("map_a_region.py", "imagery", "areas.json", "out", "--model", "cold-cloud", "--where")

    assert "Bole" in example(*job, "name=Bolga")
    assert example(*job, "name=Wa") == 0

    table = pd.read_csv("out/daily.csv")
    assert table[["name", "rain_mm"]].to_numpy().tolist() == [["Wa", 9]]
    assert Path("out/total.png").exists()
    assert Path("out/maps/rainmap.qgs").exists()


def test_reprocessing_with_a_new_model(example, tmp_path, capsys):
    imagery = clouds(48).copy(data=clear_sky((48, 12, 10)))
    imagery[:6] -= 95
    imagery[6:12] -= 65  # rain to the old model, and rightly dry to the new
    imagery[24:36] = float("nan")  # two windows that must not count as dry
    save_images(imagery, tmp_path / "imagery", per_file=48)
    region = region_of(imagery)
    api.predict("imagery", region, "old", model="cold-cloud")
    before = stamps(tmp_path / "old")
    colder_rule(220).save("colder.safetensors")
    times = pd.date_range("2020-07-01 03:00", periods=8, freq="3h")
    readings = {"station": "Wa", "time": times, "rain_mm": [9] + 7 * [0], "lat": 10.9, "lon": -1.9}
    pd.DataFrame(readings).to_csv("wa.csv", index=False)

    arguments = ("imagery", "--", region, "colder.safetensors", "old", "new")
    assert example("reprocess.py", "--gauges", "wa.csv", *arguments) == 0

    scores = pd.read_csv("new-report/scores.csv").query("period == '3h'")
    assert dict(zip(scores["product"], scores["csi"], strict=True)) == {
        "colder": 1,
        "cold-cloud": 0.5,
    }
    assert "2020-07 33.3 16.7 16.7" in " ".join(capsys.readouterr().out.split())
    assert stamps(tmp_path / "old") == before


def test_the_slurm_example_with_a_local_cluster_in_its_place(example, monkeypatch):
    class StandIn(LocalCluster):
        def __init__(self, **_):
            super().__init__(n_workers=0, processes=False, dashboard_address=None)

        def scale(self, n=0, *, jobs=0):
            return super().scale(jobs or n)

    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=StandIn))
    imagery = world(1).imagery.isel(time=slice(6))
    imagery.to_netcdf("images.nc")
    options = ("--queue", "compute", "--interface", "ib0", "--jobs", 1)

    assert example("slurm.py", *options, "images.nc", "--", REGION, "maps") == 0

    here = api.predict("images.nc", REGION)["rain_probability"]
    xr.testing.assert_allclose(api.open_maps("maps")["rain_probability"], here, atol=1e-5)


def colder_rule(threshold_k):
    card = cold_cloud().card
    return Model(card.model_copy(update={"layout": card.layout | {"threshold_k": threshold_k}}))
