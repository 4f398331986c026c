"""What every network offers, and the simplest one. Networks need only torch and numpy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from rainmap.core.input_spec import Margin

Outputs = dict[str, Tensor]


class Network(nn.Module, ABC):
    """Maps a tile with its margin to a tile.

    Input is north-up kelvin with no NaN, (batch, time, channel, y, x). Each output is
    (batch, y, x): `logit` (the log odds of rain) or `mask`, and perhaps `amount` in mm. Beside
    a logit, the amount is what is expected above the rain threshold if it does rain.
    """

    outputs: ClassVar[tuple[str, ...]] = ("logit",)
    # Working memory for one input value, which sets how many windows go in a batch.
    bytes_per_value: int = 64
    slides: bool = False  # whether each pixel is worked out alone, so that small tiles are free
    # It answers for whole blocks of this side. A tile's margin starts at a multiple of it, counted
    # from the origin of the sensor's projection, so that pooling always joins the same pixels.
    stride: int = 1

    @abstractmethod
    def margin(self, pixel_km: float) -> Margin: ...

    @abstractmethod
    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs: ...

    @abstractmethod
    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        """What training must keep about some output pixels, as (batch, pixel, ...).

        It depends on no weight, so it is worked out once however long training goes on.
        """

    @abstractmethod
    def head(self, examples: Tensor) -> Outputs:
        """For examples as (example, ...), give what `forward` gives at their pixels."""

    def identity(self) -> Iterator[bytes]:
        """What sways its answers, besides the model's card."""
        for _, weights in sorted(self.state_dict().items()):
            yield weights.cpu().numpy().tobytes()

    def check(self) -> None:
        """Refuse to make maps that would depend on tiles or batches. Ours never do."""


PATCH = 32
_CPU_BATCH = 8  # more patches than this overflow the cache
_ACCELERATOR_BATCH = 1024


class PatchNetwork(Network):
    """Subclasses write `head`, for patches as (patch, time, channel, 32, 32)."""

    slides = True

    def margin(self, pixel_km: float) -> Margin:
        return Margin(PATCH // 2, PATCH // 2 - 1)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return self.slide(kelvin)

    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return all_patches(kelvin)[:, rows, columns]

    def slide(self, kelvin: Tensor, batch_size: int | None = None) -> Outputs:
        """The patch adapter: answer for every pixel of a tile, a batch of patches at a time."""
        size = batch_size or (_CPU_BATCH if kelvin.is_cpu else _ACCELERATOR_BATCH)
        patches = all_patches(kelvin)
        shape = patches.shape[:3]
        pixels = torch.arange(shape.numel(), device=kelvin.device)
        height, width = shape[1:]
        parts = [
            self.head(patches[some // (height * width), some // width % height, some % width])
            for some in pixels.split(size)
        ]
        return {name: torch.cat([part[name] for part in parts]).view(shape) for name in parts[0]}


def scaled(kelvin: Tensor) -> Tensor:
    """Bring cloud tops and warm ground to about -2 and 1."""
    return (kelvin - 270.0) / 30.0


def all_patches(kelvin: Tensor, side: int = PATCH) -> Tensor:
    """A view, not a copy, as (batch, y, x, time, channel, side, side)."""
    return kelvin.unfold(3, side, 1).unfold(4, side, 1).permute(0, 3, 4, 1, 2, 5, 6)


@dataclass(frozen=True)
class ColdCloudLayout:
    """The defaults are those of the GOES Precipitation Index."""

    threshold_k: float = 235.0
    mm_per_cold_hour: float = 3.0


class ColdCloud(Network):
    outputs = ("mask", "amount")
    bytes_per_value = 8

    def __init__(self, layout: ColdCloudLayout, window_hours: float) -> None:
        super().__init__()
        self.layout = layout
        self.window_hours = window_hours

    def margin(self, pixel_km: float) -> Margin:
        return Margin(0, 0)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return self.head(kelvin[:, :, 0])

    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return kelvin[:, :, 0, rows, columns].transpose(1, 2)

    def head(self, examples: Tensor) -> Outputs:
        cold_images = (examples < self.layout.threshold_k).sum(dim=1)
        mm_per_image = self.layout.mm_per_cold_hour * self.window_hours / examples.shape[1]
        return {"mask": cold_images > 0, "amount": cold_images * mm_per_image}
