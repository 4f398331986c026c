import json
import subprocess
import sys

import numpy as np
import pytest

from rainmap import api
from rainmap.core.provenance import Provenance, Station
from rainmap.models.model import load_model
from tests.support.map_folders import write_maps
from tests.support.training import window_totals, world
from tests.support.verifying import set_provenance


def test_imagery_and_its_maps_show_their_gaps(rainmap, tmp_path):
    world().imagery.drop_isel(time=[7, 8, 50]).to_netcdf(tmp_path / "images.nc")
    api.predict(tmp_path / "images.nc", "-1,9,0,10", tmp_path / "maps", model="cold-cloud")
    images, maps = (
        json.loads(rainmap("info", tmp_path / n, "--json").stdout) for n in ("", "maps")
    )

    assert (images["channels"], images["interval"], images["images"]) == (["IR_108"], "30min", 141)
    assert images["gaps"] == [
        {"start": "2021-07-01T03:30Z", "end": "2021-07-01T04:30Z"},
        {"start": "2021-07-02T01:00Z", "end": "2021-07-02T01:30Z"},
    ]
    assert images["extent"] == pytest.approx([-2.018, 7.994, 1.006, 11.018])
    assert (maps["windows_mapped"], maps["windows_missing"]) == (23, 1)
    assert maps["interpolated_images"] == ["2021-07-02T01:00Z"]
    assert "2021-07-01T03:00Z to 2021-07-01T06:00Z" in rainmap("info", tmp_path / "maps").stdout
    for part in ("run.json", "netcdf/rainmap_20210701.nc"):
        assert f"info {tmp_path / 'maps'}\n" in rainmap("info", tmp_path / "maps" / part).stderr


def test_a_model_is_known_by_name_or_by_its_contents(rainmap, tmp_path):
    load_model("west-africa-v1").save(tmp_path / "model.bin")

    for given in ("west-africa-v1", tmp_path / "model.bin"):
        text = rainmap("info", given).stdout
        assert "Training period: 2016-08-01T00:00Z to 2016-08-03T00:00Z" in text
        assert "cross-validation" in text
    assert api.info("cold-cloud")["layout"] == {"threshold_k": 235, "mm_per_cold_hour": 3}


def test_gauges_get_the_station_table(rainmap, tmp_path):
    gauges = world().gauges(2)
    gauges.to_csv(tmp_path / "gauges.csv", index=False)
    facts = api.info(tmp_path)

    assert (facts["windows"], facts["rainy_windows"]) == (96, (window_totals(gauges) >= 1).sum())
    assert [row["station"] for row in facts["station_table"]] == ["S00", "S01", "S02", "S03"]
    assert "gap_percent  rain_events" in rainmap("info", tmp_path / "gauges.csv").stdout


def test_an_empty_folder_gets_a_message(rainmap, tmp_path):
    result = rainmap("info", tmp_path)

    assert result.exit_code == 1
    assert "No imagery was found" in result.stderr


def test_a_folder_of_results_is_not_taken_for_gauges(rainmap, tmp_path):
    for name in ("scores.csv", "report.html"):
        (tmp_path / name).write_text("product,start,end")

    assert f"Open {tmp_path / 'report.html'}" in rainmap("info", tmp_path).stderr


def test_real_files(real_data, west_africa):
    seviri, imerg = api.info(real_data / "seviri-hrit/2020-09-06"), api.info(west_africa / "imerg")

    assert (seviri["sensor"], seviri["channels"]) == ("seviri", ["IR_108", "WV_073"])
    assert seviri["gaps"] == [{"start": "2020-09-06T00:30Z", "end": "2020-09-06T00:45Z"}]
    assert imerg["products"][0]["name"] == "imerg-final-v07"
    assert imerg["products"][0]["extent"] == pytest.approx([-27, -5.5, 21, 19])


def test_help_imports_nothing_heavy():
    code = "import sys, rainmap.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"torch", "satpy", "xarray", "numpy", "pandas"} & set(loaded)


def test_a_zarr_url_is_described_as_predict_would_read_it(tmp_path):
    world(1).imagery.to_zarr(tmp_path / "images.zarr", consolidated=False)

    assert api.info((tmp_path / "images.zarr").as_uri())["images"] == 48


def test_maps_count_the_training_stations_that_they_do_not_name(tmp_path):
    stations = [Station(name="Wa", lat=10.06, lon=-2.5), Station(name="Bole", lat=9.03, lon=-2.48)]
    marked = Provenance(stations=stations).anonymised().model_dump()
    facts = api.info(set_provenance(write_maps(tmp_path, np.ones((1, 2, 2))), **marked))

    assert (facts["stations"], facts["unnamed_stations"]) == ([], 2)
