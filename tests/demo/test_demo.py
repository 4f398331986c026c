import json

import pandas as pd
import rasterio
from PIL import Image

from rainmap.models.model import load_model


def test_the_demo_makes_everything_and_marks_it_as_simulated(rainmap, tmp_path):
    result = rainmap("demo", tmp_path)

    assert result.exit_code == 0, result.stderr
    assert "This model beats" in result.stdout
    assert load_model(tmp_path / "demo-model.safetensors").card.provenance.simulated
    run = json.loads((tmp_path / "maps/run.json").read_text())
    assert (run["simulated"], run["sensors"]) == (True, ["seviri"])
    assert (run["coverage"]["windows_mapped"], run["coverage"]["windows_partly_nodata"]) == (40, 0)
    with rasterio.open(next(tmp_path.glob("maps/geotiff/*/*/mask*.tif"))) as raster:
        assert (raster.shape, raster.tags()["simulated"]) == ((132, 144), "true")
    assert "simulated" in (tmp_path / "verification/report.html").read_text().lower()
    scores = pd.read_csv(tmp_path / "verification/scores.csv")
    assert scores["simulated"].all()
    assert (scores["csi"] > 0.3).all()
    assert Image.open(tmp_path / "rain.png").width > 500


def test_the_demo_keeps_out_of_a_folder_of_real_work(rainmap, tmp_path):
    (tmp_path / "rain.png").write_text("mine")
    result = rainmap("demo", tmp_path)

    assert (result.exit_code, (tmp_path / "rain.png").read_text()) == (1, "mine")
    assert "new folder" in result.stderr
