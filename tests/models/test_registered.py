"""An architecture from a package that is really installed: a folder with its dist-info."""

import sys

import pytest
from click.testing import CliRunner

from rainmap import api
from rainmap.cli.main import main
from rainmap.models import architectures
from tests.support.training import world

PACKAGE = """
import torch

class Wide(torch.nn.Module):
    def __init__(self, images, channels, filters=4, reach=2, activation="relu"):
        super().__init__()
        self.margin, self.activation = reach, activation
        self.scale = torch.tensor(30.0).item()
        self.look = torch.nn.Conv2d(images * channels, filters, 2 * reach + 1)
        self.normalise = torch.nn.BatchNorm2d(filters)
        self.judge = torch.nn.Conv2d(filters, 1, 1)

    def forward(self, kelvin):
        seen = self.normalise(self.look((kelvin.flatten(1, 2) - 270) / self.scale))
        return self.judge(getattr(torch, self.activation)(seen))

class Pooled(Wide):
    def __init__(self, images, channels):
        super().__init__(images, channels, reach=1)
        self.margin = 3

    def forward(self, kelvin):
        coarse = super().forward(torch.nn.functional.avg_pool3d(kelvin, (1, 2, 2)))
        return torch.nn.functional.interpolate(coarse, scale_factor=2)[..., 1:-1, 1:-1]
"""
ENTRY_POINTS = "[rainmap.architectures]\nWide_Net = wide_rain:Wide\nbroken = no_such_module:Net\n"
ENTRY_POINTS += "pooled = wide_rain:Pooled\n"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    about = tmp_path / "site" / "wide_rain-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: wide-rain\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text(ENTRY_POINTS)
    (about.parent / "wide_rain.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(about.parent)
    yield about
    sys.modules.pop("wide_rain", None)
    architectures._registered.cache_clear()


def assert_has_skill(imagery, model):
    maps = api.predict(imagery, (-1.5, 8.6, 0.4, 10.4), model=model, grid="native")
    mm = (
        world()
        .hourly_mm.coarsen(time=3)
        .sum()
        .sel(lat=maps["lat"], lon=maps["lon"], method="nearest")
    )
    rain, called = mm.values >= 1, maps["rain_mask"].values == 1
    csi_of_always_rain = rain.mean()
    assert (rain & called).sum() / (rain | called).sum() > 1.5 * csi_of_always_rain


def test_one_that_pools_is_trained_too(installed):
    config = {"split": {"cross_validate": False}}
    model = api.train(world().imagery, gauges=world().gauges(), arch="pooled", config=config).model
    assert_has_skill(world().imagery, model)
    assert model.network.stride == 2


def test_it_is_trained_saved_mapped_and_then_missed(installed, tmp_path):
    imagery, path = world().write_imagery(tmp_path / "images"), tmp_path / "wide.safetensors"
    world().gauges().to_csv(gauges := tmp_path / "gauges.csv", index=False)
    words = ["train", imagery, "--gauges", gauges, "--arch", "wide-net", "-o", path]
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output

    model = api.load_model(path)
    assert model.card.layout == {"filters": 4, "reach": 2, "activation": "relu"}
    assert model.digest == api.load_model(path).digest
    assert_has_skill(imagery, path)

    tuned = api.train(
        imagery, gauges=gauges, from_model=path, config={"schedule": {"max_epochs": 1}}
    )
    assert tuned.model.digest != model.digest

    (installed / "entry_points.txt").unlink()
    with pytest.raises(api.RainmapError, match=r"'wide-net'.*Install the package wide-rain"):
        api.load_model(path)


def test_its_settings_can_be_searched(installed, tmp_path):
    config = {
        "schedule": {"max_epochs": 1},
        "search": {"method": "grid", "layout": {"reach": [1, 2, 3]}},
    }
    trials = api.tune(
        world().imagery,
        tmp_path / "m.safetensors",
        gauges=world().gauges(),
        arch="wide-net",
        config=config,
    ).trials
    assert list(trials["parameters"][:2]) == [6 * 4 * side**2 + 4 + 8 + 5 for side in (3, 5)]
    assert "wider margin" in trials["problem"][2]


@pytest.mark.parametrize(
    ("arch", "message"), [("broken", "package wide-rain cannot be loaded"), ("other", "wide-net")]
)
def test_what_cannot_be_had_is_explained(installed, arch, message):
    with pytest.raises(api.RainmapError, match=message):
        api.train(world().imagery, gauges=world().gauges(), arch=arch)
