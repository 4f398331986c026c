"""The dense pass against the patch adapter, and the adapter against patches cut by hand."""

import pytest
import torch

from tests.support.mapping import FULL_RAINRUNNER, untrained


def kelvin(*shape):
    return 200 + 100 * torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("layout", "minutes", "windows", "shape"),
    [
        (FULL_RAINRUNNER, 15, 1, (9, 7)),
        ({}, 30, 1, (70, 53)),
        ({}, 30, 3, (1, 1)),
        ({"filters": (5,)}, 60, 2, (6, 11)),
    ],
)
@torch.inference_mode()
def test_the_dense_pass_equals_the_patch_adapter(layout, minutes, windows, shape):
    network = untrained(minutes=minutes, **layout).network
    tile = kelvin(windows, 180 // minutes, 1, shape[0] + 31, shape[1] + 31)

    dense, patches = network(tile, None)["logit"], network.slide(tile, 64)["logit"]

    assert dense.shape == (windows, *shape)
    assert dense.std() > 1e-3  # or a shifted map would pass
    torch.testing.assert_close(dense.sigmoid(), patches.sigmoid(), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("arch", "layout"), [("rainrunner", {}), ("rainrunner", {"padded": True}), ("rainrunner-r", {})]
)
@torch.inference_mode()
def test_each_pixel_gets_the_answer_for_the_patch_around_it(arch, layout):
    network = untrained(arch, **layout).network
    tile = kelvin(2, 6, 1, 34, 36)

    answers = network(tile, None)["logit"]

    assert network.margin(3.0) == (16, 15)
    for window, row, column in [(0, 0, 0), (0, 2, 1), (1, 0, 4), (1, 2, 4)]:
        patch = tile[window, :, :, row : row + 32, column : column + 32]
        expected = network.head(patch[None])["logit"][0]
        torch.testing.assert_close(answers[window, row, column], expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
@torch.inference_mode()
def test_the_batch_size_changes_nothing(batch_size):
    network, tile = untrained().network, kelvin(2, 6, 1, 35, 34)

    answers = network.slide(tile, batch_size)["logit"]

    torch.testing.assert_close(answers, network(tile, None)["logit"], atol=1e-5, rtol=1e-5)
