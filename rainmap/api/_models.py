import datetime as dt
import math
from collections.abc import Sequence

from torch import nn

from rainmap.core.errors import UsageError
from rainmap.core.input_spec import WINDOW_CHANNEL, InputSpec
from rainmap.core.windows import format_duration, parse_window
from rainmap.models.architectures import CUSTOM
from rainmap.models.custom import BorrowedNetwork, ModuleSpec
from rainmap.models.model import Model as Model
from rainmap.models.model import ModelCard
from rainmap.models.model import load_model as load_model


def custom_model(
    module: nn.Module,
    *,
    interval: str | dt.timedelta,
    margin: int,
    stride: int | None = None,
    window: str | dt.timedelta = "3h",
    channels: str | Sequence[str] = (WINDOW_CHANNEL,),
    pixel_km: tuple[float, float] | None = None,
    threshold: float = 0.0,
    name: str | None = None,
    version: str | int = "",
) -> Model:
    """Make a torch module into a model that `predict` takes. See docs/models.md.

    The module is never altered. Each run uses a copy of it as it is then, in evaluation mode.

    Args:
        module: Takes north-up kelvin with no NaN, as (batch, time, channel, y, x). Gives the log
            odds of at least 1 mm of rain, as (batch, y - 2 * margin, x - 2 * margin).
        interval: The time between the images that it takes. Finer imagery is thinned.
        margin: How many pixels it looks to each side.
        stride: The side of its coarsest cell, if it pools: 8 for three halvings. By default, the
            trial finds it among 1, 2, 3, 4, 6, 8, 16 and 32.
        window: The time that one map covers.
        channels: The channels that it takes, in order.
        pixel_km: The smallest and the largest pixels that it suits. By default, any.
        threshold: The log odds from which the mask says rain.
        name: What its maps call it. By default, the name of its class.
        version: Change this when something outside Python, such as a file, changes its answers.

    Raises:
        UsageError: If a trial on made-up cloud gives the wrong shape, or shows that its maps
            would depend on tiles, batches or chance.
    """
    if not isinstance(module, nn.Module) or isinstance(module, Model):
        raise UsageError(f"custom_model takes an instance of torch.nn.Module, not {type(module)}.")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wraps
    length, step = parse_window(window), parse_window(interval)
    if length % step:
        raise UsageError(
            f"An interval of {format_duration(step)} does not divide a window of "
            f"{format_duration(length)}. Change one of them."
        )
    given = channels.split(",") if isinstance(channels, str) else channels
    if not (names := tuple(channel.strip().upper() for channel in given)):
        raise UsageError(f"Give at least one channel, such as {WINDOW_CHANNEL}.")
    if pixel_km is not None and not (isinstance(pixel_km, Sequence) and len(pixel_km) == 2):
        raise UsageError("Give pixel_km as the smallest and the largest size, such as (2.5, 5).")
    if not math.isfinite(threshold) or abs(threshold) > 15:  # beyond it, float32 rounds to 0 or 1
        raise UsageError(f"The threshold is in log odds, from -15 to 15, not {threshold}.")
    card = ModelCard(
        arch=CUSTOM,
        layout={},
        needs=InputSpec(length.to_pytimedelta(), names, step.to_pytimedelta(), pixel_km),
        decision_threshold=round(1 / (1 + math.exp(-threshold)), 12),
    )
    network = BorrowedNetwork(
        module, ModuleSpec(margin, length // step, len(names), stride, str(version))
    )
    network.check()
    return Model(card, network, name or type(module).__name__)
