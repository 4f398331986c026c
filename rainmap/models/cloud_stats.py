"""`cloud-stats`: a small network on statistics of the cloud around each pixel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainmap.core.input_spec import Margin
from rainmap.models.network import Network, Outputs

_AXES = (-2, -1)


def reach(width: float) -> int:
    """How many pixels a box `width` pixels wide touches on each side of its centre pixel."""
    whole, part = _half_width(width)
    return whole + (part > 0)


def box_mean(field: Tensor, width: float) -> Tensor:
    """The mean over a box `width` pixels wide, weighting edge pixels by how much it covers."""
    whole, part = _half_width(width)
    if not reach(width):
        return field
    for axis in _AXES:
        total, first, last = _run_and_ends(field, axis, width, torch.add)
        field = (first + last).mul_(part).add_(total) if part else total
    return field.div_((2 * (whole + part) + 1) ** 2)


def box_minimum(field: Tensor, width: float) -> Tensor:
    """The minimum over a box `width` pixels wide. Edge pixels count as far as it covers them."""
    _, part = _half_width(width)
    for axis in _AXES:
        field, first, last = _run_and_ends(field, axis, width, torch.minimum)
        if part:
            field = torch.minimum(first, last).sub_(field).clamp_(max=0).mul_(part).add_(field)
    return field


def centre(field: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Trim opposite sides equally, down to the last two sizes of `shape`."""
    for axis in _AXES:
        field = field.narrow(axis, (field.shape[axis] - shape[axis]) // 2, shape[axis])
    return field


@lru_cache
def _half_width(width: float) -> tuple[int, float]:
    """Whole pixels covered on each side of the centre pixel, and the share of the next one."""
    half = round(max(width - 1, 0) / 2, 6)  # 8.4 km / 2.8 km must not reach a fifth pixel
    return math.floor(half), half % 1


def _run_and_ends(
    field: Tensor, axis: int, width: float, combine: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: a box's whole pixels combined, and the first and last that it touches."""
    whole, _ = _half_width(width)
    touched = reach(width)
    size = field.shape[axis] - 2 * touched
    inner = field.narrow(axis, touched - whole, size + 2 * whole)
    run = _run(inner, axis, 2 * whole + 1, combine)
    return run, field.narrow(axis, 0, size), field.narrow(axis, 2 * touched, size)


def _run(
    field: Tensor, axis: int, length: int, combine: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Combine every `length` neighbours, by doubling: about log2(length) passes."""
    if length == 1:
        return field
    size, half = field.shape[axis] - length + 1, length // 2
    halves = _run(field, axis, half, combine)
    run = combine(halves.narrow(axis, 0, size), halves.narrow(axis, half, size))
    return combine(run, field.narrow(axis, length - 1, size)) if length % 2 else run


FEWEST_IMAGES = 3
WINDOW_FIELDS = 15
FIELDS_PER_EXTRA_CHANNEL = 3

_SOFTNESS_K = 4.0
_FAINTEST_PULSE_K = 0.02
_DETAIL_SHARE = 4 / 9  # of the texture scale: 12 km by default
# Temperatures, each with a share of the time that is small for it: the colder, the rarer.
_SMALL_SHARE_UNDER = {200.0: 0.002, 210.0: 0.006, 225.0: 0.02, 240.0: 0.04, 285.0: 0.25}


class Field(NamedTuple):
    values: Tensor  # (batch, y, x)
    unit: float  # which brings means of the values to a spread of about 1
    skewed: bool = True  # never negative and mostly near zero, so its logarithm is taken


def field_reach(texture_pixels: float) -> int:
    """How many pixels the fields lose on each side, at most."""
    return 2 * reach(texture_pixels)


def cloud_fields(kelvin: Tensor, texture_pixels: float) -> Iterator[Field]:
    """The fields of (batch, time, channel, y, x), whose first channel is the infrared window.

    They share a centre but differ in size.
    """
    window = kelvin[:, :, 0]
    under = {level: _under(window, level) for level in _SMALL_SHARE_UNDER}
    yield Field(window.mean(1) - 270.0, 20.0, skewed=False)
    for level, small_share in _SMALL_SHARE_UNDER.items():
        yield Field(under[level].mean(1), small_share)
    yield from _change(window, texture_pixels)
    yield from _towers(window, under, texture_pixels)
    yield _sharpness(window[:, window.shape[1] // 3], texture_pixels)
    for other in kelvin.unbind(2)[1:]:
        yield from _contrast(window - other, under[240.0])


def _change(window: Tensor, texture_pixels: float) -> Iterator[Field]:
    """Raining cloud grows in bursts, while cirrus and old anvils drift or fade steadily."""
    third = window.shape[1] // 3
    yield Field(window[:, -third:].mean(1) - window[:, :third].mean(1), 12.0, skewed=False)
    warming = window.diff(dim=1)
    yield Field(warming.neg().relu_().mean(1), 1.2)
    pulses = warming.diff(dim=1)  # positive where an image is colder than its neighbours in time
    broad = box_mean(pulses, texture_pixels).abs_()
    # An interpolated image has no pulse. Counting it in the mean would add a quarter to the rain.
    observed = (broad / _FAINTEST_PULSE_K).clamp_(max=1).sum(1).clamp_(min=1)
    yield Field(centre(pulses, observed.shape).relu().sum(1) / observed, 1.7)
    yield Field(broad.sum(1) / observed, 2.0)


def _sharpness(image: Tensor, texture_pixels: float) -> Field:
    """Fine detail, by which the network tells a smooth cloud from a blurred picture of one."""
    smooth = box_mean(image, texture_pixels * _DETAIL_SHARE)
    return Field((centre(image, smooth.shape) - smooth).abs_(), 0.7)


def _towers(window: Tensor, under: dict[float, Tensor], texture_pixels: float) -> Iterator[Field]:
    """Narrow cold spots: overshooting tops in an anvil, and cumulus among warmer cloud."""
    depth = _cold_spot_depth(window, texture_pixels)
    yield Field((depth * centre(under[225.0], depth.shape)).mean(1), 0.06)
    yield Field((depth * centre(under[240.0], depth.shape)).mean(1), 0.16)
    yield Field((depth * (1 - _under(centre(window, depth.shape), 260.0))).mean(1), 0.8)
    yield Field(_cold_spot_depth(window.amin(1), texture_pixels), 1.2)


def _contrast(difference: Tensor, cold: Tensor) -> Iterator[Field]:
    """The window minus another channel. Against water vapour it falls to zero over deep cloud."""
    yield Field(difference.mean(1), 15.0, skewed=False)
    yield Field((difference * cold).mean(1), 2.0, skewed=False)
    yield Field(_under(difference, 0.0, softness_k=1.0).mean(1), 0.02)


def _cold_spot_depth(kelvin: Tensor, width: float) -> Tensor:
    """The black top-hat: how much filling every hollow narrower than `width` warms a pixel."""
    warmest = box_minimum(-kelvin, width).neg_()
    filled = box_minimum(warmest, width)
    return filled.sub_(centre(kelvin, filled.shape)).relu_()


def _under(kelvin: Tensor, level: float, softness_k: float = _SOFTNESS_K) -> Tensor:
    return (level - kelvin).div_(softness_k).sigmoid_()


WIDEST_BOX_KM = 1000
_TYPICAL_FALL_MM = 5.0
_HEAD_PIXELS = 2**14  # at a time, so that their statistics stay in the cache
_STACKED_VALUES = 2**19  # which still suit the cache
_LEAST_SPREAD = 0.3  # a few dry days at a few gauges hardly vary, and must not set the scale


@dataclass(frozen=True)
class CloudStatsLayout:
    """Sizes are in kilometres, so that one model serves imagery of 3 km and of 4 km."""

    box_km: tuple[float, ...] = (12.0, 36.0, 76.0, 124.0)
    texture_km: float = 27.0
    hidden: int = 32


class CloudStats(Network):
    """Each field of `cloud_fields`, averaged over each box, goes into one hidden layer."""

    outputs = ("logit", "amount")
    bytes_per_value = 160
    typical: Tensor
    spread: Tensor

    def __init__(self, layout: CloudStatsLayout, images: int, channels: int) -> None:
        super().__init__()
        if images < FEWEST_IMAGES:
            raise ValueError(f"cloud-stats needs {FEWEST_IMAGES} images in a window")
        if max(*layout.box_km, layout.texture_km) > WIDEST_BOX_KM:
            raise ValueError(f"no box may be over {WIDEST_BOX_KM:,} km wide")
        self.layout = layout
        fields = WINDOW_FIELDS + (channels - 1) * FIELDS_PER_EXTRA_CHANNEL
        statistics = fields * len(layout.box_km)
        self.register_buffer("typical", torch.zeros(statistics))
        self.register_buffer("spread", torch.ones(statistics))
        self.hidden = nn.Linear(statistics, layout.hidden)
        self.heads = nn.Linear(layout.hidden, 2)

    def standardise_to(self, examples: Tensor) -> None:
        self.typical.copy_(examples.mean(0))
        self.spread.copy_(examples.std(0, correction=0).clamp(min=_LEAST_SPREAD))

    def margin(self, pixel_km: float) -> Margin:
        pixels = field_reach(self.layout.texture_km / pixel_km)
        pixels += reach(max(self.layout.box_km) / pixel_km)
        return Margin(pixels, pixels)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        statistics = self._statistics(kelvin, pixel_km)
        # With statistics as the slowest axis, nothing is ever transposed in memory.
        pixels = statistics.flatten(1).T
        answers = [
            self.head(some) for some in (pixels.split(_HEAD_PIXELS) if kelvin.is_cpu else [pixels])
        ]
        return {
            name: torch.cat([part[name] for part in answers]).view(statistics.shape[1:])
            for name in self.outputs
        }

    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return self._statistics(kelvin, pixel_km, (rows, columns)).movedim(0, -1).contiguous()

    def head(self, examples: Tensor) -> Outputs:
        weight = self.hidden.weight / self.spread  # cheaper than standardising every pixel
        hidden = functional.linear(examples, weight, self.hidden.bias - weight @ self.typical)
        logit, depth = self.heads(hidden.relu_()).unbind(-1)
        return {"logit": logit, "amount": _TYPICAL_FALL_MM * functional.softplus(depth)}

    def _statistics(self, kelvin: Tensor, pixel_km: float, at: tuple[Tensor, ...] = ()) -> Tensor:
        """As (statistic, batch, y, x) or, `at` rows and columns, as (statistic, batch, pixel)."""
        height, width = (size - self.margin(pixel_km).total for size in kelvin.shape[-2:])
        boxes = [box_km / pixel_km for box_km in self.layout.box_km]
        shape = (len(kelvin), *(at[0].shape if at else (height, width)))
        statistics = kelvin.new_empty(len(self.typical) // len(boxes), len(boxes), *shape)

        def around(values: Tensor, box: float) -> Tensor:
            return centre(values, (height + 2 * reach(box), width + 2 * reach(box)))

        # Fields share their calls, since every call takes a turn at the GIL from other threads.
        fields = cloud_fields(kelvin, self.layout.texture_km / pixel_km)
        for block in statistics.split(max(_STACKED_VALUES // kelvin[:, 0, 0].numel(), 1)):
            some = list(islice(fields, len(block)))
            stack = torch.stack([around(field.values, max(boxes)) for field in some])
            units = kelvin.new_tensor([field.unit for field in some]).view(-1, *[1] * len(shape))
            for box, scaled in zip(boxes, block.unbind(1), strict=True):
                means = box_mean(around(stack, box), box)
                torch.div(means[..., at[0], at[1]] if at else means, units, out=scaled)
            for field, scaled in zip(some, block, strict=True):
                if field.skewed:
                    scaled.log1p_()
        return statistics.flatten(0, 1)
