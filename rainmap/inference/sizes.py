"""How finely a run is cut up. None of it changes the maps."""

from dataclasses import dataclass
from typing import Self

from rainmap.models.network import Network, PatchNetwork

_DENSE_TILE = 384  # the margin adds little to this, and a tile still suits the cache
_SLIDING_TILE = 32  # patches share no work, so small tiles are free, and keep every thread busy
_MOST_WINDOWS = 8
_JOB_BYTES = 2**25  # of imagery, unless one window alone is more
_READ_BYTES = 2**27
_TASK_WORK_BYTES = 2**30  # stands for time: Ctrl-C waits for the tasks that are under way


@dataclass(frozen=True)
class Sizes:
    tile: int  # the longest side, in pixels
    windows_per_job: int
    pixels_per_read: int
    job_bytes: int  # of imagery

    @classmethod
    def choose(
        cls, network: Network, images: int, box_pixels: int, share: int, tile: int | None = None
    ) -> Self:
        """`images` are those of one window. `share` is the most windows that one job may take."""
        slides = isinstance(network, PatchNetwork) and network.slides
        tile = tile or (_SLIDING_TILE if slides else _DENSE_TILE)
        window_bytes = 4 * images * box_pixels
        task_work = images * min(tile**2, box_pixels) * network.bytes_per_value
        limits = (_MOST_WINDOWS, share, _JOB_BYTES // window_bytes, _TASK_WORK_BYTES // task_work)
        windows = 1 if slides else max(min(limits), 1)
        return cls(tile, windows, _READ_BYTES // (4 * images * windows), windows * window_bytes)
