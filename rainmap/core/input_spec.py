"""What a model asks of imagery."""

import datetime as dt
from dataclasses import dataclass
from typing import NamedTuple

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
