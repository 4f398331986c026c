"""The networks that a model file or `--arch` can name."""

import dataclasses
import datetime as dt
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, NamedTuple, cast

from pydantic import TypeAdapter
from torch import nn

from rainmap.core.errors import RainmapError
from rainmap.core.input_spec import InputSpec
from rainmap.core.text import joined
from rainmap.models.cloud_stats import FEWEST_IMAGES, CloudStats, CloudStatsLayout
from rainmap.models.custom import ModuleNetwork, ModuleSpec
from rainmap.models.network import ColdCloud, ColdCloudLayout, Network
from rainmap.models.rainrunner import RainRunner, RainRunnerLayout, RainRunnerR, RainRunnerRLayout

ENTRY_POINTS = "rainmap.architectures"
CUSTOM = "custom"  # the `arch` of a module whose code only its user has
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
    package: str = ""  # that registers it, unless it is ours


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


def architecture_names() -> list[str]:
    return list(dict.fromkeys([*ARCHITECTURES, *sorted(name for name, _ in _entry_points())]))


def find_architecture(arch: str) -> Architecture:
    """One of ours, or else one that an installed package registers. Only that one is imported."""
    return ARCHITECTURES.get(arch) or _registered(arch)


def _entry_points() -> list[tuple[str, EntryPoint]]:
    named = ((one.name.lower().replace("_", "-"), one) for one in entry_points(group=ENTRY_POINTS))
    return [(name, one) for name, one in named if name != CUSTOM]


@cache
def _registered(arch: str) -> Architecture:
    """An entry point gives `Net(images, channels, **layout)`: a module that has a `margin`."""
    found = [one for name, one in _entry_points() if name == arch]
    packages = [one.dist.name for one in found if one.dist]
    if not found:
        raise ValueError(
            f"the architecture {arch!r} is not one of {', '.join(architecture_names())}"
        )
    if len(found) > 1:
        raise RainmapError(f"{joined(packages)} each register {arch}. Uninstall all but one.")
    whose = f"The architecture {arch} of the package {packages[0]}"
    try:
        factory = found[0].load()
        _, _, *settings = inspect.signature(factory, eval_str=True).parameters.values()
        fields = [
            _field(one) for one in settings if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        ]
        layout = dataclasses.make_dataclass("Layout", fields, frozen=True, kw_only=True)
    except Exception as error:  # whatever the package's own code raises
        raise RainmapError(
            f"{whose} cannot be loaded ({type(error).__name__}: {error}). Reinstall the package. "
            "Its entry point must name a class that takes (images, channels, ...)."
        ) from error

    def build(layout: Any, images: int, channels: int) -> Network:
        module = factory(images, channels, **dataclasses.asdict(layout))
        if not isinstance(module, nn.Module) or not hasattr(module, "margin"):
            raise RainmapError(f"{whose} must be a torch module with a `margin`, in pixels.")
        stride = getattr(module, "stride", None)
        stated = stride if isinstance(stride, int) else None  # a convolution has a pair of its own
        return ModuleNetwork(module, ModuleSpec(cast(int, module.margin), images, channels, stated))

    return Architecture(layout, _sized_for_imagery(build), package=packages[0])


def _field(setting: inspect.Parameter) -> tuple[str, Any, Any]:
    kind, default = setting.annotation, setting.default
    if default is setting.empty:
        return setting.name, Any if kind is setting.empty else kind, dataclasses.field()
    if kind is setting.empty:
        kind = Any if default is None else type(default)
    return setting.name, kind, dataclasses.field(default_factory=lambda: default)


def complete_layout(arch: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check a layout and write out its defaults, so that a saved model never depends on them."""
    return dataclasses.asdict(_parse_layout(arch, given))


def layout_names(arch: str) -> list[str]:
    return [field.name for field in dataclasses.fields(find_architecture(arch).layout)]


def build_network(arch: str, layout: Mapping[str, Any], needs: InputSpec) -> Network:
    settings = _parse_layout(arch, layout)
    return find_architecture(arch).build(settings, needs)


def _parse_layout(arch: str, given: Mapping[str, Any]) -> Any:
    known = layout_names(arch)
    if unknown := sorted(set(given) - set(known)):
        raise ValueError(f"{arch} has no setting {unknown[0]!r}, only {', '.join(known)}")
    architecture = find_architecture(arch)
    layout: Any = TypeAdapter(architecture.layout).validate_python(given)
    is_allowed = _is_bounded if architecture.package else _in_range
    for name, value in dataclasses.asdict(layout).items():
        sizes = value if isinstance(value, tuple | list) else (value,)
        if not 0 < len(sizes) <= 16 or not all(map(is_allowed, sizes)):
            raise ValueError(f"{name} must be positive and at most {MAX_LAYER_SIZE}, not {value}")
    return layout


def _in_range(setting: float) -> bool:
    lowest = 1 if type(setting) is int else 0  # a layer has a unit; a rate or a flag may be zero
    return lowest <= setting <= MAX_LAYER_SIZE


def _is_bounded(setting: object) -> bool:
    """Only its package knows what a setting means, but a whole number may be a layer's size."""
    return type(setting) is not int or abs(setting) <= MAX_LAYER_SIZE
