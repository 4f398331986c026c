import collections
import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import ndimage, special
from torch import nn
from torch.nn import functional

from rainmap import api
from rainmap.core.errors import UsageError
from tests.support.training import LAT, LON, world

INNER = (-1.5, 8.6, 0.4, 10.4)
DAY = {"end": "2021-07-01T09:00", "grid": "native"}
OFFSET = {"kelvin": 250.0}
CALLS = []


class Anvil(nn.Module):
    runs = 0

    def __init__(self):
        super().__init__()
        self.gain, self.softness = nn.Parameter(torch.ones(())), 10
        self.dropout = nn.Dropout(0.5)

    def forward(self, kelvin):
        CALLS.append(kelvin.shape)
        Anvil.runs += 1
        kelvin -= OFFSET["kelvin"]
        smooth = functional.avg_pool2d(kelvin.amin(1), 5, stride=1)
        return self.dropout(-self.gain * smooth / self.softness)


class Rule(nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, kelvin):
        return self.rule((250 - kelvin.mean((1, 2))) / 10)


def wrapped(module, margin=2, **options):
    return api.custom_model(module, interval="30min", margin=margin, **options)


def test_it_maps_as_scipy_does_and_is_left_as_it_was():
    module = Anvil().double().train()
    imagery = world().imagery.copy(deep=True)
    imagery["IR_108"][6:12, 40, 40] = np.nan
    maps = api.predict(imagery, INNER, model=wrapped(module, threshold=1), **DAY).load()

    coldest = imagery["IR_108"].values[:18].reshape(3, 6, 84, 84).min(axis=1)
    logit = (250 - ndimage.uniform_filter(np.nan_to_num(coldest), (1, 5, 5))) / 10
    logit[1, 38:43, 38:43] = np.nan
    rows = np.abs(LAT[:, None] - maps["lat"].values).argmin(axis=0)
    columns = np.abs(LON[:, None] - maps["lon"].values).argmin(axis=0)
    logit = logit[:, rows][:, :, columns]
    np.testing.assert_allclose(maps["rain_probability"], special.expit(logit), atol=1e-5)
    assert ((maps["rain_mask"] == 1) == (logit >= 1)).all()
    assert (module.training, module.dropout.training, module.gain.dtype) == (
        True,
        True,
        torch.float64,
    )


def test_only_a_copy_goes_to_another_device():
    module = Anvil()
    model = wrapped(module)
    moved = copy.deepcopy(model).to("meta")
    assert moved(torch.zeros(1, 6, 1, 9, 9, device="meta"), 3.0)["mask"].shape == (1, 5, 5)
    model.to("meta")
    assert module.gain.is_cpu


def inner(values):
    return values[:, 2:-2, 2:-2]


def pooled(values):
    coarse = functional.max_pool2d(values, 2, ceil_mode=True)
    fine = coarse.repeat_interleave(2, 1).repeat_interleave(2, 2)
    return inner(fine[:, : values.shape[1], : values.shape[2]])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda x: x, r"shape \(2, 36, 44\).*margin of 2 calls for \(2, 32, 40\)"),
        (lambda x: inner(x).squeeze(), "shape"),
        (lambda x: inner(x) > 0, "not a tensor of floats"),
        (lambda x: inner(x).sigmoid(), "probabilities"),
        (lambda x: inner(functional.avg_pool2d(x, 7, 1, 3)), "further than its margin of 2"),
        (
            lambda x: inner(
                functional.interpolate(
                    x[:, None, ::2, ::2], scale_factor=2, mode="bilinear", align_corners=True
                )[:, 0]
            ),
            "align_corners",
        ),
        (lambda x: inner(x - x.mean((1, 2), keepdim=True)), "whole tile"),
        (lambda x: inner(x - x.mean(0)), "others in its batch"),
        (lambda x: inner(functional.dropout(x)), "two answers"),
        (nn.Conv2d(12, 1, 5), "failed on input"),
        (lambda x: inner(x.half() @ torch.eye(x.shape[-1])), "cast to 16 bits"),
    ],
)
def test_a_module_that_would_make_wrong_maps_is_refused(rule, message):
    with pytest.raises(UsageError, match=message):
        wrapped(Rule(rule))


def test_a_module_is_tried_again_once_it_has_changed():
    module = Rule(inner)
    model = wrapped(module)
    module.rule = pooled
    assert api.load_model(model).network.stride == 2
    with pytest.raises(UsageError, match="another stride"):
        wrapped(module, stride=3)
    module.rule = lambda x: inner(x - x.mean((1, 2), keepdim=True))
    with pytest.raises(UsageError, match="whole tile"):
        api.predict(world().imagery, INNER, model=model)


def test_a_setting_beside_a_log_is_still_followed():
    state = {"scale": 1.0}

    def recording(values):
        state["shape"] = values.shape
        return inner(values) * state["scale"]

    model = wrapped(Rule(recording))
    before = model.digest
    state["scale"] = 2.0
    assert model.digest != before


def test_a_bare_module_is_told_of_custom_model():
    with pytest.raises(UsageError, match="custom_model"):
        api.predict(world().imagery, INNER, model=Anvil())


@pytest.mark.parametrize(
    "change",
    [
        lambda module, patch: module.gain.data.add_(1e-3),
        lambda module, patch: setattr(module, "softness", 11),
        lambda module, patch: patch.setitem(OFFSET, "kelvin", 251.0),
        lambda module, patch: patch.setattr(Anvil, "forward", lambda self, x: x[:, 0, 0]),
        lambda module, patch: module.register_forward_hook(lambda *given: -given[2]),
    ],
)
def test_the_digest_follows_whatever_sways_the_answers(change, monkeypatch):
    module = Anvil()
    model = wrapped(module)
    before = model.digest
    change(module, monkeypatch)
    assert model.digest != before


def test_the_digest_ignores_what_does_not():
    module = Anvil()
    model = wrapped(module)
    before = model.digest
    module.eval()(torch.zeros(1, 6, 1, 5, 5)).sum().backward()
    assert {model.digest, copy.deepcopy(model).digest, wrapped(Anvil()).digest} == {before}
    assert wrapped(module, version=2).digest != before


SHAPES, TALLY = set(), collections.Counter()


def test_a_global_that_one_trial_has_filled_is_still_ignored():
    def recording(values):
        SHAPES.add(values.shape)
        TALLY[values.shape] += 1
        return inner(values)

    first, second = wrapped(Rule(recording)), wrapped(Rule(recording))
    before = first.digest
    second(torch.zeros(1, 6, 1, 77, 77), 3.0)
    assert first.digest == second.digest == before


@pytest.mark.filterwarnings("ignore")  # about tracing itself
def test_a_traced_module_has_a_steady_digest():
    def traced(offset):
        module = Rule(lambda x: inner(x) + torch.tensor([offset]))
        return wrapped(torch.jit.trace(module, torch.zeros(1, 6, 1, 9, 9), check_trace=False))

    assert traced(1.0).digest == copy.deepcopy(traced(1.0)).digest != traced(2.0).digest


def test_a_rerun_resumes_and_asks_for_the_module(tmp_path):
    model, imagery = wrapped(Anvil()), world().imagery
    api.predict(imagery, INNER, tmp_path, model=model, **DAY)
    CALLS.clear()
    api.predict(imagery, INNER, tmp_path, model=model, **DAY)
    assert not CALLS
    assert api.info(tmp_path)["digest"] == model.digest
    with pytest.raises(api.RainmapError, match=r"Anvil.*Pass the model again") as refusal:
        api.predict(imagery, INNER, tmp_path, **DAY)
    assert "damaged" not in str(refusal.value)


NOTEBOOK = """
import dataclasses, logging, pickle, sys
import cloudpickle, torch
from rainmap import api

@dataclasses.dataclass
class Settings:
    centre: float = 270.0

SETTINGS, LOG = Settings(), logging.getLogger("mine")

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(6, 1, 3), torch.nn.BatchNorm2d(1))
        self.kinds = {"a", "b", "c"}

    @torch.no_grad()
    def forward(self, kelvin):
        LOG.debug("running")
        return self.layers((kelvin[:, :, 0] - SETTINGS.centre) / 30)

torch.manual_seed(0)
model = api.custom_model(Net(), interval="30min", margin=1)
if sys.argv[2] == "write":
    open(sys.argv[1], "wb").write(cloudpickle.dumps(model))
else:
    assert model.digest == (model := pickle.load(open(sys.argv[1], "rb"))).digest
print(model.digest, model(torch.full((1, 6, 1, 3, 3), 220.0), 3.0)["probability"].item())
"""


def test_a_module_from_a_notebook_is_the_same_in_another_process(tmp_path):
    def run(step):
        command = [sys.executable, "-c", NOTEBOOK, tmp_path / "model.pickle", step]
        return subprocess.check_output(command, text=True).split()

    assert run("write") == run("read")
