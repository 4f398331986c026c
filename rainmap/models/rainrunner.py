"""RainRunner and RainRunner-R (Estébanez-Camarena et al. 2023)."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainmap.models.network import PATCH, Outputs, PatchNetwork, scaled


class ConvBlock(nn.Module):
    """Takes a 32 × 32 patch down to `side` × `side` features."""

    def __init__(self, channels: int, filters: tuple[int, ...], *, padded: bool) -> None:
        super().__init__()
        self.pairs = nn.ModuleList(
            nn.ModuleList(
                nn.Conv2d(given, made, 3, padding=int(padded)) for given in (before, made)
            )
            for before, made in pairwise((channels, *filters))
        )
        self.side = PATCH
        for _ in filters:
            self.side, odd = divmod(self.side - (0 if padded else 4), 2)
            if odd or self.side < 1:
                raise ValueError(f"{len(filters)} pairs of convolutions do not fit a patch")
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, patches: Tensor) -> Tensor:
        features = patches.contiguous(memory_format=torch.channels_last)
        for first, second in self._pairs():
            # Pooling before the ReLU gives the same values for a quarter of the work.
            features = functional.max_pool2d(second(first(features).relu_()), 2).relu_()
        return features

    def dense(self, tile: Tensor) -> tuple[Tensor, int]:
        """Features of every patch in a tile at once, and the spacing of one patch's features.

        Pooling takes a stride of 1, so each later layer must reach twice as far for its inputs.
        """
        features, spacing = tile.contiguous(memory_format=torch.channels_last), 1
        for first, second in self._pairs():
            features = functional.conv2d(
                features, first.weight, first.bias, dilation=spacing
            ).relu_()
            features = functional.conv2d(features, second.weight, second.bias, dilation=spacing)
            features = torch.maximum(features[..., :-spacing, :], features[..., spacing:, :])
            features = torch.maximum(features[..., :-spacing], features[..., spacing:]).relu_()
            spacing *= 2
        return features, spacing

    def _pairs(self) -> Iterable[tuple[nn.Conv2d, nn.Conv2d]]:
        return cast(Iterable[tuple[nn.Conv2d, nn.Conv2d]], self.pairs)


@dataclass(frozen=True)
class RainRunnerLayout:
    """The paper gives only the parameter count, 120,125, so these sizes are ours."""

    filters: tuple[int, ...] = (32, 64)
    image_units: int = 32
    window_units: int = 32
    dropout: float = 0.2
    padded: bool = False  # as in the paper; zeros inside the patch rule out the dense pass


def perceptron(inputs: int, units: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, units), nn.ReLU(), nn.Dropout(dropout), nn.Linear(units, 1)
    )


class RainRunner(PatchNetwork):
    bytes_per_value = 1024

    def __init__(self, layout: RainRunnerLayout, images: int, channels: int) -> None:
        super().__init__()
        self.layout = layout
        self.slides = layout.padded
        self.block = ConvBlock(channels, layout.filters, padded=layout.padded)
        features = layout.filters[-1] * self.block.side**2
        self.image_mlp = perceptron(features, layout.image_units, layout.dropout)
        self.window_mlp = perceptron(images, layout.window_units, layout.dropout)
        self._start_as_a_vote(images)

    @torch.no_grad()
    def _start_as_a_vote(self, images: int) -> None:
        """Let every image's score raise the odds of rain.

        With random signs they cancel, and the CNN gets almost no gradient for the first epochs.
        """
        first, last = (layer for layer in self.window_mlp if isinstance(layer, nn.Linear))
        first.weight.uniform_(0, 4 / images)
        first.bias.uniform_(-1, 0)
        last.weight.uniform_(0, 8 / last.in_features)
        last.bias.fill_(-3)
        self.get_parameter("image_mlp.3.bias").fill_(-1)

    def head(self, examples: Tensor) -> Outputs:
        features = self.block(scaled(examples).flatten(0, 1))
        scores = self.image_mlp(features.permute(0, 2, 3, 1).flatten(1))
        return self._join(scores.view(examples.shape[:2]))

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        if self.slides:
            return self.slide(kelvin)
        images = scaled(kelvin).flatten(0, 1)
        # On a CPU, one image at a time stays in the cache.
        scores = torch.cat(
            [self._dense(some) for some in (images.split(1) if images.is_cpu else [images])]
        )
        return self._join(scores.unflatten(0, kelvin.shape[:2]).movedim(1, -1))

    def _dense(self, images: Tensor) -> Tensor:
        """Score every patch of some images, with the first dense layer as a dilated convolution."""
        features, spacing = self.block.dense(images)
        layer, side = self.image_mlp[0], self.block.side
        assert isinstance(layer, nn.Linear)
        kernel = layer.weight.view(len(layer.weight), side, side, -1).permute(0, 3, 1, 2)
        hidden = functional.conv2d(features, kernel, layer.bias, dilation=spacing)
        return self.image_mlp[-1](hidden.relu_().permute(0, 2, 3, 1)).squeeze(-1)

    def _join(self, scores: Tensor) -> Outputs:
        return {"logit": self.window_mlp(scores.sigmoid()).squeeze(-1)}


@dataclass(frozen=True)
class RainRunnerRLayout:
    """The paper gives only the parameter count, 21,033, so these sizes are ours."""

    memory: int = 4  # channels of the ConvLSTM, in each direction
    bidirectional: bool = True
    filters: tuple[int, ...] = (8, 16)
    units: int = 15
    dropout: float = 0.2


class ConvLstm(nn.Module):
    """Shi et al. (2015), without peepholes. Gives the hidden state after the last image."""

    def __init__(self, channels: int, memory: int) -> None:
        super().__init__()
        self.memory = memory
        self.gates = nn.Conv2d(channels + memory, 4 * memory, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        hidden = cell = images.new_zeros(len(images), self.memory, *images.shape[-2:])
        for image in images.unbind(1):
            gates = self.gates(torch.cat([image, hidden], 1))
            input_gate, forget_gate, output_gate, cell_gate = gates.chunk(4, 1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
        return hidden


class RainRunnerR(PatchNetwork):
    """Its convolutions pad with zeros at the patch's edge, so it runs by sliding patches."""

    def __init__(self, layout: RainRunnerRLayout, images: int, channels: int) -> None:
        super().__init__()
        directions = 1 + layout.bidirectional
        self.lstms = nn.ModuleList(ConvLstm(channels, layout.memory) for _ in range(directions))
        self.normalise = nn.BatchNorm2d(directions * layout.memory)
        self.block = ConvBlock(directions * layout.memory, layout.filters, padded=True)
        self.mlp = perceptron(layout.filters[-1] * self.block.side**2, layout.units, layout.dropout)

    def head(self, examples: Tensor) -> Outputs:
        images = scaled(examples)
        orders = zip(self.lstms, (images, images.flip(1)), strict=False)
        states = torch.cat([lstm(ordered) for lstm, ordered in orders], 1)
        features = self.block(self.normalise(states))
        return {"logit": self.mlp(features.permute(0, 2, 3, 1).flatten(1)).squeeze(-1)}
