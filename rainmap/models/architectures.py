"""The networks that a model file or `--arch` can name."""

import dataclasses
import datetime as dt
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from rainmap.core.input_spec import InputSpec
from rainmap.models.cloud_stats import FEWEST_IMAGES, CloudStats, CloudStatsLayout
from rainmap.models.network import ColdCloud, ColdCloudLayout, Network
from rainmap.models.rainrunner import RainRunner, RainRunnerLayout, RainRunnerR, RainRunnerRLayout

MAX_LAYER_SIZE = 4096
MAX_IMAGES = 288
_SHARED_PIXEL_KM, _SHARED_INTERVAL = (2.5, 5.0), dt.timedelta(minutes=30)


# How `training` fits it: a penalised head on fixed statistics, by patches, or with no weights.
Recipe = Literal["statistics", "patches", "rule"]


class Architecture(NamedTuple):
    layout: type  # a frozen dataclass of its hyperparameters
    build: Callable[[Any, InputSpec], Network]
    recipe: Recipe = "patches"
    # Given the imagery that it is trained on, says what it can then run on.
    needs: Callable[[InputSpec], InputSpec] = lambda trained_on: trained_on
    shapes_features: tuple[str, ...] = ()  # hyperparameters that act as the imagery is read


def _sized_for_imagery(
    network: Callable[[Any, int, int], Network],
) -> Callable[[Any, InputSpec], Network]:
    def build(layout: Any, needs: InputSpec) -> Network:
        if not needs.interval or not 1 <= needs.window / needs.interval <= MAX_IMAGES:
            raise ValueError(f"a window must hold from 1 to {MAX_IMAGES} images")
        return network(layout, needs.window // needs.interval, len(needs.channels))

    return build


def _for_many_sensors(needs: InputSpec) -> InputSpec:
    """cloud-stats counts in kilometres, so one model can serve SEVIRI and MERGIR alike."""
    assert needs.pixel_km is not None
    assert needs.interval is not None
    if _SHARED_PIXEL_KM[0] <= round(sum(needs.pixel_km) / 2, 9) <= _SHARED_PIXEL_KM[1]:
        pixel_km = _SHARED_PIXEL_KM
    else:
        pixel_km = needs.pixel_km
    divides = not _SHARED_INTERVAL % needs.interval and not needs.window % _SHARED_INTERVAL
    thinned = divides and needs.window // _SHARED_INTERVAL >= FEWEST_IMAGES
    interval = _SHARED_INTERVAL if thinned else needs.interval
    return dataclasses.replace(needs, pixel_km=pixel_km, interval=interval)


ARCHITECTURES = {
    "cloud-stats": Architecture(
        CloudStatsLayout,
        _sized_for_imagery(CloudStats),
        "statistics",
        _for_many_sensors,
        ("box_km", "texture_km"),
    ),
    "rainrunner": Architecture(RainRunnerLayout, _sized_for_imagery(RainRunner)),
    "rainrunner-r": Architecture(RainRunnerRLayout, _sized_for_imagery(RainRunnerR)),
    "cold-cloud": Architecture(
        ColdCloudLayout,
        lambda layout, needs: ColdCloud(layout, needs.window.total_seconds() / 3600),
        "rule",
        lambda needs: dataclasses.replace(needs, channels=needs.channels[:1], pixel_km=None),
    ),
}


def find_architecture(arch: str) -> Architecture:
    return ARCHITECTURES[arch]


def complete_layout(arch: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a layout and write out its defaults, so that a saved model never depends on them."""
    return dataclasses.asdict(_parse_layout(arch, given))


def layout_names(arch: str) -> list[str]:
    return [field.name for field in dataclasses.fields(ARCHITECTURES[arch].layout)]


def build_network(arch: str, layout: Mapping[str, Any], needs: InputSpec) -> Network:
    settings = _parse_layout(arch, layout)
    return ARCHITECTURES[arch].build(settings, needs)


def _parse_layout(arch: str, given: Mapping[str, Any]) -> Any:
    if arch not in ARCHITECTURES:
        raise ValueError(f"the architecture {arch!r} is not one of {', '.join(ARCHITECTURES)}")
    known = layout_names(arch)
    if unknown := sorted(set(given) - set(known)):
        raise ValueError(f"{arch} has no setting {unknown[0]!r}, only {', '.join(known)}")
    layout: Any = TypeAdapter(ARCHITECTURES[arch].layout).validate_python(given)
    for name, value in dataclasses.asdict(layout).items():
        sizes = value if isinstance(value, tuple) else (value,)
        if not 0 < len(sizes) <= 16 or not all(map(_in_range, sizes)):
            raise ValueError(f"{name} must be positive and at most {MAX_LAYER_SIZE}, not {value}")
    return layout


def _in_range(setting: float) -> bool:
    lowest = 1 if type(setting) is int else 0  # a layer has a unit; a rate or a flag may be zero
    return lowest <= setting <= MAX_LAYER_SIZE
