import datetime as dt
import json

import pytest
import safetensors.torch
import torch

from rainmap.core.errors import RainmapError
from rainmap.core.input_spec import InputSpec
from rainmap.models import model as catalogue
from rainmap.models.architectures import build_network
from rainmap.models.model import load_model
from rainmap.training.config import load_config

SEVIRI = InputSpec(dt.timedelta(hours=3), interval=dt.timedelta(minutes=15))


def rewritten(path, **changes):
    load_model("west-africa-v1").save(path)
    with safetensors.safe_open(path, "pt") as file:
        card = json.loads(file.metadata()["rainmap"])
    weights = safetensors.torch.load(path.read_bytes())
    safetensors.torch.save_file(weights, path, {"rainmap": json.dumps(card | changes)})
    return path


@pytest.mark.parametrize(
    ("config", "published"), [("paper", 120_125), ("paper-protocol", 120_125), ("paper-r", 21_033)]
)
def test_the_papers_networks_are_within_five_percent_of_its_sizes(config, published):
    settings = load_config(config, {})
    network = build_network(settings.arch, settings.layout, SEVIRI)

    assert sum(p.numel() for p in network.parameters()) == pytest.approx(published, rel=0.05)
    assert network.head(torch.full((3, 12, 1, 32, 32), 250.0))["logit"].shape == (3,)


def test_the_bundled_model_is_small_and_says_what_it_saw():
    card = load_model("west-africa-v1").card

    assert (catalogue._BUNDLED / "west-africa-v1.safetensors").stat().st_size < 200_000
    assert card.provenance.label_sources == ["imerg-final-v07"]
    assert card.provenance.training.everywhere == [
        (dt.datetime(2016, 8, 1), dt.datetime(2016, 8, 3))
    ]
    assert not card.provenance.gauge_amount_months
    assert "No rain gauge has checked it" in card.notes
    assert "SEVIRI is unmeasured" in card.notes


def test_the_bundled_model_never_changes():
    """Output folders know their model by this digest, so a new one would lock users out."""
    assert load_model("west-africa-v1").digest == "7b3bfed67b1c8ea0"


def test_a_saved_model_loads_the_same(tmp_path):
    model = load_model("west-africa-v1")
    model.save(tmp_path / "copy.safetensors")
    copy = load_model(tmp_path / "copy.safetensors")

    assert (copy.digest, copy.card, copy.name) == (model.digest, model.card, "copy")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "later rainmap"),
        ({"kind": "forecast"}, "is a forecast model"),
        ({"layout": {"hidden": 10**9}}, "at most 4096"),
        ({"layout": {"box_km": [12, 36, 76, 4000]}}, "1,000 km"),
        ({"layout": {"hidden": 16}}, "do not match"),
        ({"arch": "os.system"}, "no installed package registers"),
        ({"decision_threshold": 7}, "damaged"),
    ],
)
def test_a_card_that_cannot_be_trusted_is_refused(tmp_path, changes, message):
    with pytest.raises(RainmapError, match=message):
        load_model(rewritten(tmp_path / "m.safetensors", **changes))


def test_a_truncated_model_and_an_unknown_name_are_refused(tmp_path):
    path = rewritten(tmp_path / "m.safetensors")
    path.write_bytes(path.read_bytes()[:-100])

    with pytest.raises(RainmapError, match="cut short"):
        load_model(path)
    with pytest.raises(RainmapError, match="west-africa-v1, cold-cloud"):
        load_model("west-africa-v9")
