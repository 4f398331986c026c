"""What a model asks of imagery, and what it is told about the tiles that it gets."""

import datetime as dt
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WINDOW_CHANNEL = "IR_108"


@dataclass(frozen=True)
class InputSpec:
    """The imagery that a model can use. None means any."""

    window: dt.timedelta
    channels: tuple[str, ...] = (WINDOW_CHANNEL,)
    interval: dt.timedelta | None = None
    pixel_km: tuple[float, float] | None = None  # smallest and largest
    interpolate: bool = True


class Margin(NamedTuple):
    """Pixels of context on the north and west (`before`) and on the south and east (`after`)."""

    before: int
    after: int

    @property
    def total(self) -> int:
        return self.before + self.after


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where and when a batch of tiles lies."""

    pixel_km: float  # the sensor's nominal pixel size
    interval: dt.timedelta  # between images
    starts: np.ndarray  # datetime64 UTC, (batch,): the start of each window
    lon: np.ndarray  # degrees, (y, x): the output pixels, without the margin
    lat: np.ndarray
