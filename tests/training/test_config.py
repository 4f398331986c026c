import math

import pytest

from rainmap.core.errors import UsageError
from rainmap.models.model import load_model
from rainmap.training.config import load_config, named_configs
from rainmap.training.tuning import search_space


def test_the_paper_config_sets_the_papers_protocol():
    config = load_config("Paper", {})

    assert (config.balance.dry_per_rain, config.balance.rain_weight) == (4, 0.8)
    assert (config.schedule.batch_size, config.schedule.max_epochs) == (32, 400)
    assert (config.split.method, config.split.rainy_windows) == ("paper", 250)
    assert not config.interpolate
    assert config.layout["padded"]


@pytest.mark.parametrize("name", ["paper-search", "paper-r-search"])
def test_the_papers_search_is_48_layouts_at_3_rates_and_10_repeats(name):
    config = load_config(name, {})
    space = search_space(config, has_base=False)

    assert space.pop("schedule.learning_rate") == [0.001, 0.0005, 0.0001]
    assert math.prod(map(len, space.values())) == 48
    assert config.search.repeats == 10


def test_another_architecture_can_be_put_through_the_papers_protocol():
    assert load_config("paper", {"arch": "RainRunner_R"}) == load_config("paper-r", {})


def test_choices_are_read_in_any_letter_case():
    config = load_config({"threshold": "F1", "split": {"method": "Stations"}}, {})

    assert (config.threshold, config.split.method) == ("f1", "stations")


def test_cold_cloud_cannot_be_searched_since_fitting_would_undo_each_choice():
    config = load_config({"search": {"layout": {"threshold_k": [220]}}}, {"arch": "cold-cloud"})

    with pytest.raises(UsageError, match="no settings to search"):
        search_space(config, has_base=False)


def test_every_named_config_loads():
    assert {load_config(name, {}).arch for name in named_configs()} == {
        "cloud-stats",
        "rainrunner",
        "rainrunner-r",
    }


def test_options_outrank_the_file_which_outranks_what_it_extends(tmp_path):
    path = tmp_path / "mine.toml"
    text = 'extends = "paper"\r\nStart = 2019-01-01\r\n[Schedule]\r\nbatch-size = 64\r\n'
    path.write_text(text, "utf-8-sig")
    config = load_config(path, {"start": "2020-01-01", "end": None})

    assert (config.start, config.schedule.batch_size) == ("2020-01-01", 64)
    assert config.schedule.max_epochs == 400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[schedule]\nlearnign_rate = 1", "schedule.learnign_rate: there is no such setting"),
        ("[layout]\nfilters = [8]", "cloud-stats has no setting 'filters'"),
        ('channels = ["VIS006"]', "VIS006 is not one of"),
        ("channels = 2", "2 is not one of"),
        ("[schedule]\nlearning_rate = 0,01", "is not TOML"),
        ('extends = "mine.toml"', "extends itself"),
        ('arch = "resnet"', "no architecture 'resnet'"),
        ("seed = 1\nSeed = 2", "given twice"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)

    with pytest.raises(UsageError, match=message):
        load_config(tmp_path / "mine.toml", {})


@pytest.mark.parametrize("change", [{"arch": "rainrunner"}, {"channels": ["WV_062"]}])
def test_fine_tuning_cannot_change_what_a_model_is(change):
    with pytest.raises(UsageError, match=f"keeps its {next(iter(change))}"):
        load_config(change, {}, load_model("west-africa-v1").card)
