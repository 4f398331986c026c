from collections import Counter

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.imagery.archive import Archive
from rainmap.training.config import load_config
from rainmap.training.job import open_job
from rainmap.training.splits import verdict
from rainmap.training.trainer import plan_stages, train_model
from tests.support.training import QUICK, START, window_totals, world

INNER = (-1.1, 8.9, 0.1, 10.1)  # holds every station
SMALL_RAINRUNNER = {
    "arch": "rainrunner",
    "layout": {"filters": [4, 4], "image_units": 8},
    "schedule": {"max_epochs": 1},
}


def at_stations(maps, variable, gauges):
    stations = gauges.groupby("station")[["lat", "lon"]].first().to_xarray()
    values = (
        maps[variable].compute().sel(lat=stations["lat"], lon=stations["lon"], method="nearest")
    )
    return values.transpose("station", "time").to_numpy()


@pytest.fixture(scope="module")
def trained():
    return api.train(
        world().imagery, gauges=world().gauges(), config={"schedule": {"max_epochs": 3}}
    )


def test_every_window_is_held_out_once_and_scored_beside_cold_cloud(trained):
    totals, scores = window_totals(world().gauges()), trained.scores

    assert list(scores["product"]) == ["cloud-stats", "fitted cold-cloud"]
    assert (scores["hits"] + scores["misses"] == (totals >= 1).sum()).all()
    assert (scores["false_alarms"] + scores["correct_negatives"] == (totals < 1).sum()).all()
    assert trained.verdict.startswith("This model beats")


def test_maps_keep_the_frequency_and_the_total_of_the_gauges(trained):
    gauges = world().gauges()
    maps = api.predict(world().imagery, INNER, model=trained.model, grid="native")
    totals = window_totals(gauges)

    assert at_stations(maps, "rain_mask", gauges).sum() == (totals >= 1).sum()
    assert at_stations(maps, "rain_amount", gauges).sum() == pytest.approx(totals.sum(), rel=0.1)
    mean_probability = at_stations(maps, "rain_probability", gauges).mean()
    assert mean_probability == pytest.approx((totals >= 1).mean(), abs=0.02)


@pytest.mark.parametrize("config", [QUICK, SMALL_RAINRUNNER], ids=["cloud-stats", "rainrunner"])
def test_training_computes_at_a_station_what_the_native_map_holds(config):
    gauges = world().gauges(3)
    job = open_job(world().imagery, load_config(config, {}), gauges=gauges, device="cpu")
    model, samples = train_model(job, plan_stages(job)), job.samples
    in_training = np.full((9, 24), np.nan)
    window = (samples.start - START.to_datetime64()) // np.timedelta64(3, "h")
    rows = np.arange(len(window))
    in_training[samples.place, window] = job.predict(model, rows)["probability"]

    maps = api.predict(world().imagery, INNER, model=model, grid="native")
    np.testing.assert_allclose(
        at_stations(maps, "rain_probability", gauges), in_training, atol=1e-5
    )
    assert in_training.std() > 1e-4


def test_resampling_and_class_weights_are_undone():
    gauges = world().gauges()
    config = SMALL_RAINRUNNER | {
        "schedule": {"max_epochs": 12, "learning_rate": 0.01},
        "balance": {"dry_per_rain": 1, "rain_weight": 0.8},
    }
    model = api.train(world().imagery, gauges=gauges, config=config).model
    maps = api.predict(world().imagery, INNER, model=model, grid="native")

    observed = (window_totals(gauges) >= 1).mean()
    assert at_stations(maps, "rain_probability", gauges).mean() == pytest.approx(observed, abs=0.05)


@pytest.mark.parametrize("config", [QUICK, SMALL_RAINRUNNER], ids=["cloud-stats", "rainrunner"])
def test_the_same_seed_gives_the_same_file(tmp_path, config):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        arguments = {"config": config, "seed": seed, "end": "2021-07-02"}
        api.train(world().imagery, tmp_path / name, gauges=world().gauges(3), **arguments)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")

    assert a == b != c


@pytest.mark.parametrize("name", ["paper", "paper-r"])
def test_the_papers_protocol_runs(name):
    config = {"extends": name, "split": {"rainy_windows": 3}, "schedule": {"max_epochs": 1}}
    result = api.train(world().imagery, gauges=world().gauges(2), config=config)

    assert list(result.scores["split"]) == ["validation"] * 2 + ["test"] * 2
    assert (result.scores["hits"] + result.scores["misses"] == 3).all()
    assert result.verdict.startswith("Too few rainy windows")
    assert 'from_model="west-africa-v1"' in result.verdict
    assert result.model.card.provenance.test.by_station


def test_cold_cloud_finds_the_temperature_that_made_the_labels():
    gauges = world().gauges()
    images = world().imagery["IR_108"].coarsen(time=2).construct(time=("hour", "half"))
    cold_hours = (
        (images < 222).mean("half").sel(lat=gauges["lat"].unique(), lon=gauges["lon"].unique())
    )
    gauges["rain_mm"] = 5 * cold_hours.to_numpy().ravel()
    layout = api.train(world().imagery, gauges=gauges, arch="cold-cloud").model.card.layout

    assert layout["threshold_k"] == pytest.approx(222, abs=0.5)
    assert layout["mm_per_cold_hour"] == pytest.approx(5, rel=0.02)


def test_a_second_channel_is_learned_from_and_then_required():
    imagery = world().imagery.assign(
        WV_062=lambda data: (165 + data["IR_108"] / 4).assign_attrs(units="K")
    )
    config = QUICK | {"extends": "water-vapour"}
    model = api.train(imagery, gauges=world().gauges(3), config=config).model

    assert model.card.needs.channels == ("IR_108", "WV_062")
    assert api.predict(imagery, INNER, model=model)["valid_fraction"].all()
    with pytest.raises(RainmapError, match="it needs WV_062"):
        api.predict(world().imagery, INNER, model=model)


def test_fine_tuning_moves_a_model_toward_the_gauges_and_keeps_its_history():
    gauges = world().gauges(2)
    tuned = api.train(world().imagery, gauges=gauges, from_model="west-africa-v1", config=QUICK)
    rain = (window_totals(gauges) >= 1).unstack().to_numpy()
    before, after = (
        at_stations(api.predict(world().imagery, INNER, model=model), "rain_probability", gauges)
        for model in ("west-africa-v1", tuned.model)
    )
    provenance = tuned.model.card.provenance

    assert np.square(after - rain).mean() < np.square(before - rain).mean()
    assert provenance.label_sources == ["imerg-final-v07", "gauges"]
    assert "from_model" not in tuned.verdict
    assert {start.year for start, _ in provenance.training.everywhere} == {2016, 2021}


def test_a_gap_in_a_gauge_or_in_the_images_gives_no_label():
    gauges = world().gauges(3)
    gauges = gauges[(gauges["station"] != "S00") | (gauges["time"] != START + pd.Timedelta("5h"))]
    imagery = world().imagery.drop_isel(time=[20, 21])
    scores = api.train(imagery, gauges=gauges, arch="cold-cloud").scores

    assert scores.loc[0, "hits":"correct_negatives"].sum() == 9 * 24 - 1 - 9


def test_a_search_reads_each_image_once_and_resumes(tmp_path, monkeypatch, caplog):
    reads, read = Counter(), Archive.read
    monkeypatch.setattr(
        Archive, "read", lambda s, slots, *a: reads.update(slots) or read(s, slots, *a)
    )

    def tune(trials):
        search = {"method": "grid", "trials": trials, "layout": {"hidden": [2, 4, 8]}}
        arguments = {"gauges": world().gauges(), "config": QUICK | {"search": search}}
        return api.tune(world().imagery, tmp_path / "m.safetensors", overwrite=True, **arguments)

    first = tune(2)
    # Screening reads a few again, and the slot before the first.
    assert len(reads) == 3 * 48 + 1
    assert reads.total() < 1.5 * 3 * 48
    caplog.clear()
    with caplog.at_level("INFO", "rainmap"):
        second = tune(3)

    said = [message.split()[:2] for message in caplog.messages]
    assert said[:2] == [["The", "whole"], ["Resuming", "after"]]  # the network is drier than cloud
    assert [words[0] for words in said[2:]] == ["F1"]
    assert list(second.trials["f1"][:2]) == list(first.trials["f1"])
    saved = pd.read_csv(tmp_path / "m.search/trials.csv")
    assert list(saved["parameters"]) == [63 * hidden + 2 for hidden in (2, 4, 8)]
    assert second.scores["f1"][0] == pytest.approx(saved["f1"].max())
    assert saved["f1"][saved["selected"]].item() == saved["f1"].max()
    assert (tmp_path / "m.search/trials.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("trials", "fewest"), [(None, 6), (5, 2)])
def test_a_search_lists_each_combination_once_and_by_default_tries_all(tmp_path, trials, fewest):
    search = {"trials": trials, "layout": {"window_units": [1, 2, 3, 4, 5, 6]}}
    config = SMALL_RAINRUNNER | {"search": search, "end": "2021-07-01"}
    arguments = {"gauges": world().gauges(2), "config": config}
    table = api.tune(world().imagery, tmp_path / "m.safetensors", **arguments).trials

    assert table["layout.window_units"].nunique() == len(table) >= fewest
    assert table["selected"].sum() == 1


@pytest.mark.parametrize(
    ("csi", "rainy", "words"),
    [(0.5, 50, "model beats"), (0.4, 50, "does NOT beat"), (0.9, 49, "Too few rainy")],
)
def test_the_verdict_is_plain(csi, rainy, words):
    row = {"split": "test", "hits": rainy - 5, "misses": 5, "seen_before": False}
    scores = [row | {"product": "rainrunner", "csi": csi}, row | {"csi": 0.4}]

    assert words in verdict(scores)
    advised = 'from_model="west-africa-v1"' in verdict(scores, from_gauges_alone=True)
    assert advised == (words != "model beats")
