"""Modules that pool. The expected maps come from one pass over the whole image."""

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import ndimage
from torch import nn
from torch.nn import functional

from rainmap import api
from rainmap.core.errors import UsageError

SIDE, STEP = 216, 0.04
TOP, LEFT = -336, -48  # on the lattice, and multiples of every stride here
LAT, LON = -STEP * (TOP + 0.5 + np.arange(SIDE)), STEP * (LEFT + 0.5 + np.arange(SIDE))


class UNet(nn.Module):
    """Crops its output to `margin` or, with none, pads nothing, as the first U-Net did."""

    def __init__(self, depth, kernel, margin=None, factor=2):
        super().__init__()
        torch.manual_seed(0)
        self.margin, self.factor = margin, factor

        def block(inputs):
            look = nn.Conv2d(inputs, 4, kernel, padding=kernel // 2 if margin else 0)
            nn.init.kaiming_normal_(look.weight)
            return nn.Sequential(look, nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(0.1))

        self.down = nn.ModuleList([block(6), *(block(4) for _ in range(depth))])
        self.up = nn.ModuleList(block(8) for _ in range(depth))
        self.judge = nn.Conv2d(4, 1, 1)

    def forward(self, kelvin):
        seen, skips = self.down[0]((kelvin.flatten(1, 2) - 270) / 30), []
        for block in self.down[1:]:
            skips.append(seen)
            seen = block(functional.max_pool2d(seen, self.factor))
        for block in self.up:
            seen, skip = functional.interpolate(seen, scale_factor=self.factor), skips.pop()
            spare = 0 if self.margin else (skip.shape[-1] - seen.shape[-1]) // 2
            seen = block(torch.cat([seen, functional.pad(skip, [-spare] * 4)], 1))
        return functional.pad(self.judge(seen), [-(self.margin or 0)] * 4) * 5


@pytest.fixture(scope="module")
def imagery():
    cloud = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(6, SIDE, SIDE)), (2, 4, 4), mode="wrap"
    )
    kelvin = (275 + 20 * cloud / cloud.std()).clip(190, 325).astype(np.float32)
    times = np.datetime64("2021-07-01", "ns") + np.arange(6) * np.timedelta64(30, "m")
    return xr.Dataset(
        {"IR_108": (("time", "lat", "lon"), kelvin, {"units": "K"})},
        {"time": times, "lat": LAT, "lon": LON},
    )


def mapped(imagery, model, region, **options):
    maps = api.predict(imagery, region, model=model, grid="native", **options).load()
    rows = np.abs(LAT[:, None] - maps["lat"].values).argmin(axis=0)
    columns = np.abs(LON[:, None] - maps["lon"].values).argmin(axis=0)
    return maps["rain_probability"].values[0], rows, columns


@pytest.mark.parametrize(
    ("shape", "margin", "stated", "stride", "side"),
    [
        ((3, 3, 31), 31, None, 8, SIDE),
        ((2, 5, 23), 23, None, 4, SIDE),
        ((1, 7, 17, 3), 17, None, 3, SIDE),
        ((1, 3, 25, 12), 25, 12, 12, SIDE),
        ((2, 3), 10, None, 4, SIDE - 2),
    ],
)
def test_a_u_net_maps_alike_in_any_tiles_region_or_crop(
    imagery, shape, margin, stated, stride, side
):
    module = UNet(*shape).train()
    model = api.custom_model(module, interval="30min", margin=margin, stride=stated)
    assert model.network.stride == stride
    whole = torch.from_numpy(imagery["IR_108"].values[None, :, None, :side, :side])
    expected = module.eval()(whole).sigmoid()[0, 0].detach().numpy()
    assert expected.std() > 0.05

    cropped = imagery.isel(lat=slice(5, None), lon=slice(3, -1))
    for source, region, tile in [
        (imagery, (0.5, 7.3, 4.3, 11.0), None),
        (imagery, (0.63, 7.5, 3.9, 10.87), 29),
        (cropped.isel(lat=slice(None, None, -1)), (1.1, 9.01, 1.5, 9.6), 1),
    ]:
        found, rows, columns = mapped(source, model, region, tile=tile)
        np.testing.assert_allclose(found, expected[rows - margin][:, columns - margin], atol=1e-4)


def test_no_pixel_that_a_gap_could_sway_is_kept(imagery):
    module, region = UNet(2, 3), (0.5, 7.3, 4.3, 11.0)
    model = api.custom_model(module, interval="30min", margin=10)
    sound, rows, columns = mapped(imagery, model, region)
    holed = imagery.copy(deep=True)
    holed["IR_108"][:, 101, 102] = np.nan
    found = mapped(holed, model, region, tile=30)[0]
    kept = ~np.isnan(found)
    np.testing.assert_allclose(found[kept], sound[kept], atol=1e-5)
    distance = np.maximum.outer(abs(rows - 101), abs(columns - 102))
    assert not kept[distance <= 10].any()
    assert kept[distance > 10 + 2 * 4].all()


@pytest.mark.parametrize(
    ("margin", "message"), [(8, "further than its margin of 8"), (9, "a margin of 9 calls for")]
)
def test_a_u_net_with_a_wrong_margin_is_told_so(margin, message):
    with pytest.raises(UsageError, match=message):
        api.custom_model(UNet(3, 3, 8), interval="30min", margin=margin)
