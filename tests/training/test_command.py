import pandas as pd
import pytest

from rainmap.models.model import load_model
from tests.support.training import world


@pytest.fixture(scope="module")
def imagery(tmp_path_factory):
    return world().write_imagery(tmp_path_factory.mktemp("imagery"))


@pytest.fixture
def train(rainmap, imagery, tmp_path):
    def run(gauges, *more):
        gauges.to_csv(tmp_path / "gauges.csv", index=False)
        files = ("--gauges", tmp_path / "gauges.csv", "-o", tmp_path / "m.safetensors")
        return rainmap("train", imagery, *files, "--arch", "cold-cloud", *more)

    return run


def test_it_prints_scores_and_never_replaces_a_model_unasked(train, tmp_path):
    first, again = train(world().gauges()), train(world().gauges(2))
    kept = load_model(tmp_path / "m.safetensors")

    assert (first.exit_code, again.exit_code) == (0, 1)
    assert "fitted cold-cloud" in first.stdout
    assert "--overwrite" in again.stderr
    assert len(kept.card.provenance.stations) == 25
    assert train(world().gauges(2), "--overwrite").exit_code == 0


def test_one_gauge_outside_the_imagery_is_named_and_left_out(train):
    gauges = world().gauges(3)
    gauges.loc[gauges["station"] == "S04", "lat"] = -30
    result = train(gauges)

    assert result.exit_code == 0
    assert "Leaving out 1 gauge outside the imagery" in result.stderr
    assert "S04 (lat -30" in result.stderr


def test_simulated_gauges_mark_the_model(train, tmp_path):
    assert "SIMULATED" in train(world().gauges(3).assign(simulated=True)).stdout
    assert load_model(tmp_path / "m.safetensors").card.provenance.simulated


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(lat=t["lon"], lon=t["lat"]), "lat and lon are not swapped"),
        (lambda t: t.drop(columns=["lat", "lon"]), "Give --stations"),
        (lambda t: t.assign(time=t["time"] + pd.Timedelta(days=400)), "share no window"),
        (lambda t: t.assign(rain_mm=0), "must see both kinds"),
    ],
)
def test_labels_that_cannot_train_get_a_message_and_no_file(train, tmp_path, change, message):
    result = train(change(world().gauges(2)))

    assert result.exit_code == 1
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["gauges.csv"]


def test_dry_gauges_cannot_refit_cold_cloud_to_a_rule_that_never_rains(train):
    result = train(world().gauges(2).assign(rain_mm=0), "--from", "cold-cloud")

    assert result.exit_code == 1
    assert "must see both kinds" in result.stderr


def test_a_search_that_no_trial_can_pass_gets_one_message_and_no_files(rainmap, imagery, tmp_path):
    world().gauges(2).assign(rain_mm=0).to_csv(tmp_path / "dry.csv", index=False)
    files = ("--gauges", tmp_path / "dry.csv", "-o", tmp_path / "m.safetensors")
    result = rainmap("tune", imagery, *files, "--arch", "rainrunner")

    assert (result.exit_code, result.stderr.count("must see both kinds")) == (1, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["dry.csv"]


def test_training_without_labels_is_a_usage_error(rainmap, imagery, tmp_path):
    result = rainmap("train", imagery, "-o", tmp_path / "m.safetensors")

    assert result.exit_code == 2
    assert "--gauges, --imerg or both" in result.stderr


def test_an_output_that_cannot_be_written_is_refused_before_any_work(rainmap, imagery):
    result = rainmap("train", imagery, "--gauges", "unread.csv", "-o", imagery / "images.nc/model")

    assert result.exit_code == 1
    assert "is not a folder that you may write to" in result.stderr
