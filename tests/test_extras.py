"""The main job runs without the extras, and the rest names the one that it lacks."""

import subprocess
import sys

SCRIPT = """
import sys

for name in ("optuna", "requests", "urllib3", "earthaccess", "eumdac", "pyPublicDecompWT",
             "distributed", "joblib"):
    sys.modules[name] = None

from rainmap import api
from rainmap.core.errors import RainmapError

files = api.demo("demo").attrs["files"]  # which trains, predicts, verifies and plots
api.extract(files["maps"], "at.csv", "places.csv")
api.info(files["maps"])
from tests.support.daily_series import simulated_days
days = simulated_days(420).reset_index()
api.forecast_train(days, "forecast", trials=1, epochs=1)
days[["date", "rain_mm"]].to_csv("days.csv", index=False)
api.season("days.csv", "season")

for call in (  # each lacks an input too, and so could reach no service
    lambda: api.tune("absent", "tuned.safetensors", gauges="absent"),
    lambda: api.download("power", "power", dry_run=True),
    lambda: api.download("imerg", "imerg", start="2020-01-01", dry_run=True),
):
    try:
        call()
    except RainmapError as error:
        print(error)
"""


def test_the_base_install_does_the_main_job(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    (tmp_path / "at.csv").write_text("name,lat,lon\nTamale,9.4,-0.85\n")
    said = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)

    search, power, imerg = said.splitlines()
    assert "[search] extra" in search
    assert "[download] extra" in power
    assert "[download] extra" in imerg
    assert len((tmp_path / "places.csv").read_text().splitlines()) > 1
    assert (tmp_path / "season" / "season.html").exists()
