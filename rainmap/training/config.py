"""Training settings: an architecture's defaults, overlaid by a TOML file and by options."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from rainmap.core.errors import UsageError
from rainmap.core.files import PathLike
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.rain import RAIN_THRESHOLD_MM
from rainmap.core.text import listed
from rainmap.core.windows import parse_window
from rainmap.imagery.source import CHANNELS
from rainmap.models.architectures import (
    ARCHITECTURES,
    CUSTOM,
    architecture_names,
    complete_layout,
    find_architecture,
    layout_names,
)
from rainmap.models.fitting import Schedule
from rainmap.models.model import ModelCard

DEFAULT_ARCH = "cloud-stats"
MAX_CONFIG_BYTES = 2**20
_CONFIGS = Path(__file__).parents[1] / "configs"

ConfigLike = PathLike | Mapping[str, Any]
# "paper" is a half on the output of a resampled, weighted network. Others take it as "frequency".
ThresholdRule = Literal["frequency", "f1", "paper"]


class _Section(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    @field_validator("method", "threshold", mode="before", check_fields=False)
    @classmethod
    def _any_letter_case(cls, value: Any) -> str:
        return _as_name(value)


class BalanceConfig(_Section, frozen=True):
    dry_per_rain: float | None = Field(default=None, gt=0)  # dry windows kept for each rainy one
    rain_weight: float = Field(default=0.5, gt=0, lt=1)  # in the loss; dry windows get the rest


class SplitConfig(_Section, frozen=True):
    method: Literal["time", "stations", "paper"] = "time"
    folds: int = Field(default=4, ge=2, le=100)  # one of them is the validation set
    cross_validate: bool = False  # score every fold in turn, then fit on them all
    test_share: float | None = Field(default=None, ge=0, le=0.5)  # by default, for long records
    rainy_windows: int = Field(default=250, ge=1)  # in each of the paper's validation and test sets


class SearchConfig(_Section, frozen=True):
    method: Literal["grid", "random", "tpe"] = "tpe"
    trials: int | None = Field(default=None, ge=1, le=100_000)  # by default, every combination
    repeats: int = Field(default=1, ge=1, le=100)  # seeds that the best settings are trained with
    f1_tolerance: float = Field(default=0.0, ge=0)  # the smallest network this near the best wins
    layout: dict[str, list[Any]] = {}
    schedule: dict[str, list[Any]] = {}
    balance: dict[str, list[Any]] = {}


class TrainingConfig(_Section, frozen=True):
    arch: str
    notes: str = ""
    channels: tuple[str, ...] = (WINDOW_CHANNEL,)
    window: str = "3h"
    interval: str | None = None  # between the images used; by default, the sensor's
    interpolate: bool = True
    augment: bool = True  # distort the imagery for cloud-stats; turn and mirror patches
    rain_threshold_mm: float = Field(default=RAIN_THRESHOLD_MM, gt=0)
    threshold: ThresholdRule = "frequency"
    start: str | None = None
    end: str | None = None
    region: str | tuple[float, float, float, float] | None = None
    imerg_labels: int = Field(default=20_000, ge=100, le=5_000_000)
    layout: dict[str, Any] = {}
    schedule: Schedule = Schedule()
    balance: BalanceConfig = BalanceConfig()
    split: SplitConfig = SplitConfig()
    search: SearchConfig = SearchConfig()
    gauges: dict[str, Any] = {}

    @field_validator("start", "end", mode="before")
    @classmethod
    def _times_as_text(cls, value: Any) -> str | None:
        return None if value is None else str(value)  # TOML has dates of its own

    @field_validator("region", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("channels", mode="before")
    @classmethod
    def _window_channel_first(cls, value: Any) -> tuple[str, ...]:
        given = value if isinstance(value, list | tuple) else str(value).split(",")
        names = [str(name).strip().upper() for name in given]
        if unknown := [name for name in names if name not in CHANNELS]:
            raise ValueError(f"{unknown[0]} is not one of {', '.join(CHANNELS)}")
        return tuple(dict.fromkeys([WINDOW_CHANNEL, *names]))

    @model_validator(mode="after")
    def _check(self) -> Self:
        complete_layout(self.arch, self.layout)
        if parse_window(self.window) % parse_window(self.interval or self.window):
            raise ValueError(f"an interval of {self.interval} does not divide {self.window}")
        if self.threshold == "paper" and find_architecture(self.arch).recipe != "patches":
            raise ValueError(
                "the paper's threshold is for rainrunner and rainrunner-r. For its split alone, "
                'write a config with split.method = "paper"'
            )
        return self

    def recorded(self) -> dict[str, Any]:
        """What a model's card keeps of how it was trained."""
        return self.model_dump(
            mode="json", include={"augment", "schedule", "balance", "split", "threshold"}
        )

    def changed(
        self, changes: Mapping[str, Any], source: object = "the settings"
    ) -> "TrainingConfig":
        return _validated(_overlay(self.model_dump(), changes), source)


def named_configs() -> list[str]:
    return sorted(path.stem for path in _CONFIGS.glob("*.toml"))


def load_config(
    config: ConfigLike | None, options: Mapping[str, Any], base: ModelCard | None = None
) -> TrainingConfig:
    """Options that were given win over the file, which wins over the defaults."""
    written = _read(config, ())
    given = _overlay(written, {key: value for key, value in options.items() if value})
    arch = _as_name(given.get("arch", base.arch if base else DEFAULT_ARCH))
    given["arch"] = arch
    if base and base.arch == CUSTOM:
        raise UsageError(
            "A model from custom_model cannot be fine-tuned here. Train the module yourself, or "
            "register it as an architecture: see docs/models.md."
        )
    if arch not in ARCHITECTURES and arch not in (names := architecture_names()):
        raise UsageError(f"There is no architecture {arch!r}. Use {listed(names, 20)}.")
    if _as_name(written.get("arch", arch)) != arch and isinstance(given.get("layout"), dict):
        # The file's sizes were meant for another network. Keep those that this one has too.
        given["layout"] = {
            name: size for name, size in given["layout"].items() if name in layout_names(arch)
        }
    defaults = _read(
        _CONFIGS / "defaults" / f"{arch if arch in ARCHITECTURES else 'registered'}.toml", ()
    )
    if "search" in given:  # the user's search stands in place of the quick one
        defaults.pop("search", None)
    source = "the settings" if config is None or isinstance(config, Mapping) else config
    settings = _validated(_overlay(defaults, given), source)
    if base and (changed := [name for name in _differences(settings, base) if name in given]):
        raise UsageError(
            f"A model that is fine-tuned keeps its {changed[0]}. Leave out that setting, or "
            "train a new model."
        )
    return settings


def _as_name(value: object) -> str:
    return str(value).strip().lower().replace("_", "-")


def _differences(config: TrainingConfig, base: ModelCard) -> list[str]:
    same = {
        "arch": config.arch == base.arch,
        "layout": complete_layout(config.arch, config.layout)
        == complete_layout(base.arch, base.layout),
        "channels": config.channels == base.needs.channels,
        "window": parse_window(config.window) == base.needs.window,
        "interval": parse_window(config.interval or config.window) == base.needs.interval,
        "interpolate": config.interpolate == base.needs.interpolate,
        "rain_threshold_mm": config.rain_threshold_mm == base.rain_threshold_mm,
    }
    return [name for name, equal in same.items() if not equal]


def _read(config: ConfigLike | None, extending: tuple[Path, ...]) -> dict[str, Any]:
    folder = Path()
    if config is None or isinstance(config, Mapping):
        fields = _overlay({}, config or {})
    else:
        path = _find(config, extending[-1].parent if extending else folder)
        if path in extending:
            raise UsageError(f"{path} extends itself. Remove its `extends` line.")
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MiB, too large for settings. Check the path.")
        try:
            fields = _overlay({}, tomllib.loads(path.read_text("utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{path} is not TOML in UTF-8: {error}. Correct it.") from error
        extending = (*extending, path)
    parent = fields.pop("extends", None)
    return _overlay(_read(str(parent), extending), fields) if parent else fields


def _find(config: PathLike, folder: Path) -> Path:
    if (name := _as_name(config)) in named_configs():
        return _CONFIGS / f"{name}.toml"
    if (path := folder / Path(config).expanduser()).is_file():
        return path.resolve()
    raise UsageError(
        f"There is no config {config}. Give a TOML file, or one of: {listed(named_configs(), 20)}."
    )


def _overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged, seen = dict(base), set()
    for given, value in changes.items():
        key = given.strip().lower().replace("-", "_")
        if key in seen:
            raise UsageError(f"The setting {key} is given twice, in two spellings. Remove one.")
        seen.add(key)
        below = merged.get(key)
        is_table = isinstance(value, Mapping)
        merged[key] = (
            _overlay(below if isinstance(below, dict) else {}, value) if is_table else value
        )
    return merged


def _validated(fields: dict[str, Any], source: object) -> TrainingConfig:
    try:
        return TrainingConfig(**fields)
    except ValidationError as error:
        problems = (
            ": ".join(filter(None, (".".join(map(str, one["loc"])), _plainly(one["msg"]))))
            for one in error.errors()
        )
        raise UsageError(f"Cannot use {source}: {'; '.join(problems)}.") from error


def _plainly(message: str) -> str:
    message = message.replace("Extra inputs are not permitted", "there is no such setting")
    return message.removeprefix("Value error, ").rstrip(".")
