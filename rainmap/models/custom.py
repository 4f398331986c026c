"""Any torch module as a network: kelvin with a margin in, log odds out."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rainmap.core.errors import UsageError
from rainmap.core.input_spec import Margin
from rainmap.models.fingerprint import Route, changed_routes, facts_of, fingerprint
from rainmap.models.network import Network, Outputs, all_patches

MAX_MARGIN = 512

_PROBE_SHAPE = (32, 40)
# Parts of the probe, as top, left, height and width. Odd offsets and sizes show up a stride.
_PROBE_TILES = ((0, 0, 16, 24), (8, 16, 24, 24), (1, 3, 24, 32), (13, 6, 7, 9), (20, 21, 1, 1))
_ROUNDING = 1e-4  # in log odds, and as a share of their size
_CONTRACT = (
    "It must take kelvin as (batch, time, channel, y, x), and give log odds as "
    "(batch, y - 2 * margin, x - 2 * margin)."
)


class ModuleNetwork(Network):
    """Owns its module. `version` stands for whatever sways it from outside, such as a file."""

    bytes_per_value = 256

    def __init__(
        self, module: nn.Module, margin: int, images: int, channels: int, version: str = ""
    ) -> None:
        super().__init__()
        if not isinstance(margin, int | np.integer) or not 0 <= margin <= MAX_MARGIN:
            raise UsageError(f"A margin is from 0 to {MAX_MARGIN} whole pixels, not {margin!r}.")
        self.module = module
        self.pixels, self.images, self.channels, self.version = (
            int(margin),
            images,
            channels,
            version,
        )
        self._scratch: frozenset[Route] = frozenset()  # counters and logs, which running changes
        self._checked = b""

    def margin(self, pixel_km: float) -> Margin:
        return Margin(self.pixels, self.pixels)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return {"logit": self._logit(kelvin)}

    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return all_patches(kelvin, 2 * self.pixels + 1)[:, rows, columns]

    def head(self, examples: Tensor) -> Outputs:
        count, side = len(examples), examples.shape[-1]
        if (spare := side // 2 - self.pixels) < 0:
            raise ValueError("it needs a wider margin than the imagery was read with")
        patches = examples[..., spare : side - spare, spare : side - spare]
        if self.training and count == 1:  # batch normalisation refuses a single value
            patches = torch.cat([patches, patches])
        return {"logit": self._logit(patches)[:count, 0, 0]}

    def identity(self) -> Iterator[bytes]:
        yield repr((self.pixels, self.version)).encode()
        yield fingerprint(self.module, self._scratch)

    def check(self) -> None:
        """Try a copy on made-up cloud, unless nothing has changed since it was last tried."""
        if self._checked == b"".join(self.identity()):
            return
        trial = self.snapshot()
        before = facts_of(trial.module)
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            trial._probe()
        self._scratch = changed_routes(before, facts_of(trial.module))
        self._checked = b"".join(self.identity())

    def snapshot(self) -> "ModuleNetwork":
        """A copy on the CPU, in evaluation mode, that shares nothing with the module."""
        # Tensors that training has left on the module are part of a graph, which cannot be copied.
        copies: dict[int, Any] = {
            id(value): value.detach().clone()
            for part in self.module.modules()
            for value in (*vars(part).values(), *part.buffers(recurse=False))
            if isinstance(value, Tensor) and not value.is_leaf
        }
        try:
            module = copy.deepcopy(self.module, copies).cpu()
        except (TypeError, RuntimeError) as error:
            raise UsageError(
                f"Each worker needs a copy of the module, which fails: {error}"
            ) from error
        if _dtype(module) != torch.float64:
            module.float()  # 16 bits cannot tell 290 K from 291 K
        module.zero_grad()
        twin = ModuleNetwork(module, self.pixels, self.images, self.channels, self.version)
        twin._scratch, twin._checked = self._scratch, self._checked
        return twin.eval()

    def _logit(self, kelvin: Tensor) -> Tensor:
        # A copy, since tiles overlap in memory and a module may work in place.
        logit = self.module(kelvin.to(_dtype(self.module), copy=True).contiguous())
        wanted = (len(kelvin), *(size - 2 * self.pixels for size in kelvin.shape[-2:]))
        if not isinstance(logit, Tensor) or not logit.is_floating_point():
            kind = logit.dtype if isinstance(logit, Tensor) else type(logit).__name__
            raise UsageError(f"The module gave {kind}, not a tensor of floats. {_CONTRACT}")
        if logit.shape not in (wanted, (wanted[0], 1, *wanted[1:])):
            raise UsageError(
                f"The module gave the shape {tuple(logit.shape)} for {tuple(kelvin.shape)}, where "
                f"a margin of {self.pixels} calls for {wanted}. {_CONTRACT} Correct the margin, or "
                "crop the output."
            )
        return logit.reshape(wanted).float()

    def _probe(self) -> None:
        kelvin = _made_up_cloud(self.images, self.channels, 2 * self.pixels)
        whole = self._tried(kelvin)
        known = whole[whole.isfinite()]
        if not len(known):
            raise UsageError("The module gave no finite number for imagery of 190 to 320 K.")
        if 0 <= known.min() < 0.05 and 0.95 < known.max() <= 1:
            raise UsageError(
                "The module's answers run from 0 to 1, so they look like probabilities, and as log "
                "odds would mean rain everywhere. Leave out its last sigmoid."
            )
        tolerance = _ROUNDING * (1 + float(known.abs().median()))

        def differs(found: Tensor, wanted: Tensor) -> bool:
            return not torch.allclose(found, wanted, _ROUNDING, tolerance, equal_nan=True)

        if differs(self._tried(kelvin), whole):
            raise UsageError(
                "The module gave two answers for one input. Let its dropout and its noise heed "
                "`self.training`, and keep no state between calls."
            )
        if differs(self._tried(kelvin[1:]), whole[1:]):
            raise UsageError(
                "The module's answer for one window depends on the others in its batch. Scale by "
                "fixed numbers, and not by the batch's own statistics."
            )
        for top, left, height, width in _PROBE_TILES:
            bottom, right = top + height, left + width
            tile = kelvin[..., top : bottom + 2 * self.pixels, left : right + 2 * self.pixels]
            if differs(self._tried(tile), whole[:, top:bottom, left:right]):
                raise UsageError(
                    "The module's answer at a pixel depends on where its tile is cut, so its maps "
                    f"would have seams. Either it sees further than its margin of {self.pixels}, "
                    "or it has a stride or a statistic of the whole tile. Raise the margin, and "
                    "use dilation in place of a stride."
                )

    def _tried(self, kelvin: Tensor) -> Tensor:
        try:
            return self._logit(kelvin)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The module failed on input of the shape {tuple(kelvin.shape)}: {error}. "
                f"{_CONTRACT} Tiles can be of any size, so check its margin, interval, channels "
                "and strides."
            ) from error


class BorrowedNetwork(ModuleNetwork):
    """Follows the user's module as it changes, and never alters it: only copies are run."""

    def __init__(
        self, module: nn.Module, margin: int, images: int, channels: int, version: str
    ) -> None:
        super().__init__(module, margin, images, channels, version)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise UsageError(
                "The module has lazy layers with no weights yet. Train or load it first."
            )
        del self.module
        vars(self)["module"] = module  # not as a child, which `to` and `eval` would reach

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return self.snapshot().to(kelvin.device)(kelvin, pixel_km)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A copy or a pickle owns its module, and so can go to any device."""
        return copy.copy, (self.snapshot(),)


def _dtype(module: nn.Module) -> torch.dtype:
    wide = any(value.dtype == torch.float64 for value in module.parameters())
    return torch.float64 if wide else torch.float32


def _made_up_cloud(images: int, channels: int, border: int) -> Tensor:
    """Two windows of drifting warm and cold patches, with grain, so that any rule is stirred."""
    generator = np.random.default_rng(0)
    y, x = np.indices([size + border for size in _PROBE_SHAPE])
    phase = (
        generator.uniform(0, 6, (2, 1, 1, 1, 1)) + np.linspace(0, 1, images)[:, None, None, None]
    )
    grain = generator.uniform(-15, 15, (2, images, channels, *y.shape))
    return torch.from_numpy(
        255 + 50 * np.sin(y / 7 + phase) * np.cos(x / 9 - phase) + grain
    ).float()
