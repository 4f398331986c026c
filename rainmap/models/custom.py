"""Any torch module as a network: kelvin with a margin in, log odds out."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rainmap.core.errors import UsageError
from rainmap.core.input_spec import Margin
from rainmap.models.fingerprint import Route, changed_routes, facts_of, fingerprint, is_shared
from rainmap.models.network import Network, Outputs, all_patches

MAX_MARGIN = 512

_USUAL_STRIDES = (1, 2, 3, 4, 6, 8, 16, 32)  # tried in turn, unless one is stated
_PROBE_SHAPE = (32, 40)
_ROUNDING = 1e-4  # in log odds, and as a share of their size
_CONTRACT = (
    "It must take kelvin as (batch, time, channel, y, x), and give log odds as "
    "(batch, y - 2 * margin, x - 2 * margin)."
)


# A global set that one trial has filled is not changed by the next, so what is found is kept.
_shared_scratch: dict[tuple[type, ...], set[Route]] = defaultdict(set)


@dataclass(frozen=True)
class ModuleSpec:
    """What is stated about a module."""

    margin: int
    images: int
    channels: int
    stride: int | None = None
    version: str = ""  # stands for whatever sways it from outside, such as a file

    def __post_init__(self) -> None:
        stride = 1 if self.stride is None else self.stride
        for name, value, least in (("margin", self.margin, 0), ("stride", stride, 1)):
            if not isinstance(value, int | np.integer) or not least <= value <= MAX_MARGIN:
                raise UsageError(
                    f"A {name} is from {least} to {MAX_MARGIN} whole pixels, not {value!r}."
                )


class ModuleShapeError(UsageError):
    """The module does not take input of this size. It may take another."""


class ModuleNetwork(Network):
    """Owns its module. Its `stride` is known once it has been checked."""

    bytes_per_value = 256

    def __init__(self, module: nn.Module, spec: ModuleSpec) -> None:
        super().__init__()
        self.module, self.spec, self.pixels = module, spec, int(spec.margin)
        self._extra = 0  # more pixels to the south and east, which make a size that it takes
        self._scratch: frozenset[Route] = frozenset()  # counters and logs, which running changes
        self._checked = b""

    def margin(self, pixel_km: float) -> Margin:
        return Margin(self.pixels, self.pixels + self._extra)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        logit = self._logit(kelvin)
        return {"logit": logit[:, : logit.shape[1] - self._extra, : logit.shape[2] - self._extra]}

    def features(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return all_patches(kelvin, 2 * self.pixels + 1)[:, rows, columns]

    def head(self, examples: Tensor) -> Outputs:
        count, side = len(examples), examples.shape[-1]
        if (spare := side // 2 - self.pixels) < 0:
            raise ValueError("it needs a wider margin than the imagery was read with")
        patches = examples[..., spare : side - spare, spare : side - spare]
        if self.training and count == 1:  # batch normalisation refuses a single value
            patches = torch.cat([patches, patches])
        if not self._checked:
            self.check()
        if self.stride == 1:
            return {"logit": self._logit(patches)[:count, 0, 0]}
        # The patch is padded to a block. In a map, its pixel may fall anywhere in one.
        top, left = torch.randint(self.stride, (2,)).tolist() if self.training else (0, 0)
        more = self.stride - 1 + self._extra
        blocks = functional.pad(patches, (left, more - left, top, more - top, 0, 0), "replicate")
        return {"logit": self._logit(blocks)[:count, top, left]}

    def identity(self) -> Iterator[bytes]:
        yield f"{self.pixels} {self.spec.stride} {self.spec.version}".encode()
        yield fingerprint(self.module, self._scratch)

    def check(self) -> None:
        """Try a copy on made-up cloud, unless nothing has changed since it was last tried."""
        if self._checked == b"".join(self.identity()):
            return
        trial = self.snapshot()
        before = facts_of(trial.module)
        with torch.random.fork_rng(devices=[]), torch.inference_mode():
            self.stride, self._extra = trial._find_tiling()
        scratch = changed_routes(before, facts_of(trial.module))
        shared = _shared_scratch[tuple(map(type, self.module.modules()))]
        shared.update(filter(is_shared, scratch))
        self._scratch = scratch | shared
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
        twin = ModuleNetwork(module, self.spec)
        twin.stride, twin._extra = self.stride, self._extra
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
            raise ModuleShapeError(
                f"The module gave the shape {tuple(logit.shape)} for {tuple(kelvin.shape)}, where "
                f"a margin of {self.pixels} calls for {wanted}. {_CONTRACT} Correct the margin, or "
                "crop the output."
            )
        return logit.reshape(wanted).float()

    def _find_tiling(self) -> tuple[int, int]:
        """Give the least stride that leaves no seam, and the extra pixels that it calls for."""
        failures, has_seams = [], False

        @cache
        def takes(height: int, width: int, windows: int = 1) -> bool:
            try:
                self._tried(_made_up_cloud(self.spec, height, width)[:windows])
            except ModuleShapeError as error:
                failures.append(error)
                return False
            return True

        for stride in (int(self.spec.stride),) if self.spec.stride else _USUAL_STRIDES:
            # Input of a whole number of strides comes first, since most modules want that.
            extras = ((more - 2 * self.pixels) % stride for more in range(stride))
            extra = next((one for one in extras if takes(stride + one, stride + one)), None)
            if extra is None:
                continue
            try:
                if self._is_seamless(stride, extra):
                    return stride, extra
                has_seams = True
            except ModuleShapeError as error:
                failures.append(error)
        if has_seams:
            raise UsageError(
                "The module's answer at a pixel depends on where its tile is cut, so its maps "
                f"would have seams. It may see further than its margin of {self.pixels}: raise "
                "that. It may have another stride: state `stride`. Or it uses the whole tile, as "
                "instance or group normalisation and `align_corners=True` do: replace them."
            )
        takes(*_PROBE_SHAPE, windows=2)
        # The last input is the plainest, and a wrong shape tells more than the module's own error.
        raise min(reversed(failures), key=lambda error: error.__cause__ is not None)

    def _is_seamless(self, stride: int, extra: int) -> bool:
        """Faults that no stride would mend are raised."""
        rows, columns = (max(size // stride, 3) for size in _PROBE_SHAPE)  # of blocks
        kelvin = _made_up_cloud(self.spec, rows * stride + extra, columns * stride + extra)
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
        border = 2 * self.pixels + extra
        for blocks in (  # odd offsets and sizes show up a longer stride
            (0, 0, rows // 2 + 1, columns // 2 + 1),
            (1, 0, rows, columns - 1),
            (0, 1, rows - 1, columns),
            (1, 1, 2, 2),
            (rows - 1, columns - 1, rows, columns),
        ):
            top, left, bottom, right = (edge * stride for edge in blocks)
            found = self._tried(kelvin[..., top : bottom + border, left : right + border])
            if differs(found[:, : bottom - top, : right - left], whole[:, top:bottom, left:right]):
                return False
        return True

    def _tried(self, kelvin: Tensor) -> Tensor:
        try:
            return self._logit(kelvin)
        except UsageError:
            raise
        except Exception as error:
            if re.search("Half|BFloat16", str(error)):
                raise UsageError(
                    f"The module mixes types: {error}. Its copy is run in 32 bits, since 16 cannot "
                    "tell 290 K from 291 K. Leave out its own cast to 16 bits."
                ) from error
            raise ModuleShapeError(
                f"The module failed on input of the shape {tuple(kelvin.shape)}: {error}. "
                f"{_CONTRACT} It must take tiles of many sizes, in steps of its stride. Check its "
                "margin, interval, channels and stride."
            ) from error


class BorrowedNetwork(ModuleNetwork):
    """Follows the user's module as it changes, and never alters it: only copies are run."""

    def __init__(self, module: nn.Module, spec: ModuleSpec) -> None:
        super().__init__(module, spec)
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


def _made_up_cloud(spec: ModuleSpec, height: int, width: int) -> Tensor:
    """Two windows of drifting warm and cold patches, with grain, so that any rule is stirred."""
    generator = np.random.default_rng(0)
    y, x = np.indices((height + 2 * spec.margin, width + 2 * spec.margin))
    images, channels = spec.images, spec.channels
    phase = (
        generator.uniform(0, 6, (2, 1, 1, 1, 1)) + np.linspace(0, 1, images)[:, None, None, None]
    )
    grain = generator.uniform(-15, 15, (2, images, channels, *y.shape))
    return torch.from_numpy(
        255 + 50 * np.sin(y / 7 + phase) * np.cos(x / 9 - phase) + grain
    ).float()
