import numpy as np
import pytest
import torch
from scipy import ndimage

from rainmap.models.cloud_stats import box_mean, box_minimum, reach
from rainmap.models.model import load_model
from tests.support.training import world


@pytest.fixture(scope="module")
def model():
    return load_model("west-africa-v1")


@pytest.fixture(scope="module")
def storm():
    images = world().imagery["IR_108"].to_numpy().reshape(-1, 6, 1, 84, 84)
    return torch.from_numpy(images[[np.abs((images < 235).mean(axis=(1, 2, 3, 4)) - 0.2).argmin()]])


@pytest.mark.parametrize("width", [1, 2.96, 3, 4, 8.9, 12, 41.33])
def test_a_box_weights_each_pixel_by_how_much_of_it_is_covered(width):
    field = np.random.default_rng(0).normal(250, 20, (60, 53)).astype(np.float32)
    offsets = np.arange(-25, 26)
    covered = np.clip(
        np.minimum(offsets + 0.5, width / 2) - np.maximum(offsets - 0.5, -width / 2), 0, 1
    )
    expected = ndimage.convolve(field.astype(float), np.outer(covered, covered) / width**2)
    lost = np.count_nonzero(covered) // 2

    assert reach(width) == lost
    found = box_mean(torch.from_numpy(field), width)
    np.testing.assert_allclose(found, expected[lost : 60 - lost, lost : 53 - lost], atol=2e-4)


def test_a_box_minimum_lies_between_those_of_the_whole_boxes_on_either_side():
    field = np.random.default_rng(0).normal(size=(30, 27)).astype(np.float32)
    five, seven = (ndimage.minimum_filter(field, size)[3:-3, 3:-3] for size in (5, 7))

    np.testing.assert_array_equal(box_minimum(torch.from_numpy(field), 7), seven)
    between = box_minimum(torch.from_numpy(field), 6).numpy()
    assert (between >= seven - 1e-6).all()
    assert (between <= five).all()
    assert (between > seven + 0.01).any()


@torch.no_grad()
def test_training_examples_give_the_answers_of_the_map(model, storm):
    whole = model.network(storm, 4.0)
    rows, columns = torch.tensor([0, 7, 30]), torch.tensor([3, 39, 0])
    at_pixels = model.network.head(model.network.features(storm, 4.0, rows, columns)[0])

    for name in ("logit", "amount"):
        torch.testing.assert_close(
            at_pixels[name], whole[name][0, rows, columns], atol=1e-4, rtol=0
        )


@torch.no_grad()
def test_the_margin_is_all_that_a_pixel_sees(model, storm):
    side = model.margin(4.0).total + 1
    whole = model(storm, 4.0)["probability"]
    alone = model(storm[..., 9 : 9 + side, 20 : 20 + side], 4.0)["probability"]

    assert alone.shape == (1, 1, 1)
    assert alone.item() == pytest.approx(whole[0, 9, 20].item(), abs=1e-5)


@torch.no_grad()
def test_amounts_agree_with_the_mask(model, storm):
    maps = model(storm, 4.0)

    assert 0 < maps["mask"].float().mean() < 1
    assert (maps["amount"][maps["mask"]] >= 1).all()
    assert (maps["amount"][~maps["mask"]] == 0).all()


@torch.no_grad()
@pytest.mark.parametrize("kelvin", [270.0, 285.0, 300.0, 330.0])
def test_a_clear_sky_is_dry(model, kelvin):
    noise = torch.randn(1, 6, 1, 70, 70, generator=torch.Generator().manual_seed(0))

    assert not model(kelvin + 0.3 * noise, 3.0)["mask"].any()
