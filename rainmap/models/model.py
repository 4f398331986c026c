"""A model: a network, the card that says how to use it, and the file that holds both."""

import copy
import datetime as dt
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, output_path, write_whole
from rainmap.core.input_spec import InputSpec, Margin
from rainmap.core.provenance import Provenance
from rainmap.core.rain import RAIN_THRESHOLD_MM
from rainmap.core.text import option
from rainmap.core.windows import DEFAULT_WINDOW, format_duration
from rainmap.models.architectures import (
    ARCHITECTURES,
    CUSTOM,
    architecture_names,
    build_network,
    complete_layout,
)
from rainmap.models.network import Network, Outputs

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**30
_KEY = "rainmap"

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def save_model_file(path: PathLike, kind: str, card: Mapping[str, Any], module: nn.Module) -> None:
    """`kind` says what the model is for, so that one sort is never loaded as another."""
    header = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **card})
    weights = {  # copies, since safetensors refuses weights that are tied
        name: value.to("cpu", copy=True).contiguous()
        for name, value in module.state_dict().items()
        if isinstance(value, Tensor)
    }
    write_whole(path, safetensors.torch.save(weights, {_KEY: header}))


def load_model_file(
    path: PathLike, kind: str, build: Callable[[dict[str, Any]], ModuleT]
) -> ModuleT:
    """Load weights into `build(card)`, which raises ValueError for a card it cannot use."""
    card, weights = _read(Path(path), kind)
    try:
        if _shapes(_outline(build, card).state_dict()) != _shapes(weights):
            raise ValueError("its weights do not match its settings")
        if not all(value.isfinite().all() for value in weights.values()):
            raise ValueError("some weights are not numbers")
    except (ValueError, RuntimeError) as error:
        raise RainmapError(f"{path} is damaged: {error}. Copy or train it again.") from error
    with torch.random.fork_rng(devices=[]):  # its first weights must not use up the caller's draws
        module = build(card)
    module.load_state_dict(weights)
    return module.eval()


def _outline(build: Callable[[dict[str, Any]], ModuleT], card: dict[str, Any]) -> ModuleT:
    try:
        with torch.device("meta"):  # takes no memory, whatever sizes the card claims
            return build(card)
    except RuntimeError as error:
        if "meta" not in str(error).lower():
            raise
        return build(card)  # a package's network may read its own tensors as it is built


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def _read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RainmapError(f"{path} is over 1 GiB, too large for a model. Check the path.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            card = json.loads(file.metadata()[_KEY])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        newer, found = card.pop("format_version") > FORMAT_VERSION, card.pop("kind")
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise RainmapError(
            f"{path} is not a rainmap model, or is cut short. Give a file that rainmap trained."
        ) from error
    if newer:
        raise RainmapError(f"{path} was written by a later rainmap. Upgrade rainmap to use it.")
    if found != kind:
        raise RainmapError(f"{path} is a {found} model. This command needs a {kind} model.")
    return card, weights


_KIND = "mapping"


class ModelCodeError(RainmapError):
    """A model file is sound, but the code of its network is not at hand."""


class ModelCard(BaseModel, frozen=True):
    arch: str
    layout: dict[str, Any]
    needs: InputSpec
    rain_threshold_mm: float = Field(default=RAIN_THRESHOLD_MM, gt=0)
    # The probability is sigmoid(logit × slope + offset), and means rain from the threshold up.
    calibration_slope: float = Field(default=1.0, allow_inf_nan=False)
    calibration_offset: float = Field(default=0.0, allow_inf_nan=False)
    decision_threshold: float = Field(default=0.5, ge=0, le=1)
    # Under rain, the amount is rain_threshold_mm + this × the network's amount.
    amount_scale: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    provenance: Provenance = Provenance()
    notes: str = ""
    settings: dict[str, Any] = {}  # how it was trained
    scores: list[dict[str, Any]] = []


class Model(nn.Module):
    """A network and its `card`, from `load_model`, `train` or `custom_model`.

    `save(path)` writes it, and `shareable()` gives a copy that names no gauge. Called with kelvin
    and a pixel size, it gives `mask`, and `probability` and `amount` where the network has them.
    """

    def __init__(self, card: ModelCard, network: Network | None = None, name: str = "") -> None:
        super().__init__()
        self.card = card
        if network is None:
            network = build_network(card.arch, card.layout, card.needs)
        self.network = network
        self.name = name or card.arch
        self.eval()

    @classmethod
    def load(cls, path: PathLike, name: str) -> "Model":
        """Raises `ModelCodeError` for a sound file whose network's code is not at hand."""

        def build(fields: dict[str, Any]) -> "Model":
            card = ModelCard(**fields)
            _check_has_code(card, path, name)
            return cls(card, name=name)

        return load_model_file(path, _KIND, build)

    def save(self, path: PathLike) -> None:
        owner = copy.deepcopy(self) if self.card.arch == CUSTOM else self  # of the user's weights
        save_model_file(output_path(path), _KIND, self.card.model_dump(mode="json"), owner)

    def with_card(self, **changes: Any) -> "Model":
        """A model that shares this one's network."""
        return Model(self.card.model_copy(update=changes), self.network, self.name)

    def shareable(self) -> "Model":
        """The same model, with nothing on its card that names or places a gauge."""
        provenance = self.card.provenance.anonymised()
        if not provenance.salt:
            return self
        # Free text and the name of the first model's file may name a gauge as well.
        settings = {key: value for key, value in self.card.settings.items() if key != "from"}
        return self.with_card(provenance=provenance, notes="", settings=settings)

    @property
    def outputs(self) -> tuple[str, ...]:
        given = self.network.outputs
        derived = {"probability": "logit", "amount": "amount"}
        return ("mask", *(name for name, source in derived.items() if source in given))

    @property
    def parameter_count(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    @property
    def digest(self) -> str:
        """Equal for two models only if they make the same maps. Weights can change in place."""
        card = self.card
        settings = (
            card.arch,
            sorted(card.layout.items()),
            card.needs.window.total_seconds(),
            card.needs.interval and card.needs.interval.total_seconds(),
            card.needs.channels,
            card.needs.interpolate,
            card.rain_threshold_mm,
            card.calibration_slope,
            card.calibration_offset,
            card.decision_threshold,
            card.amount_scale,
        )
        digest = hashlib.sha256(json.dumps(settings).encode())
        for part in self.network.identity():
            digest.update(part)
        return digest.hexdigest()[:16]

    def margin(self, pixel_km: float) -> Margin:
        return self.network.margin(pixel_km)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return self.interpret(self.network(kelvin, pixel_km))

    def interpret(self, answers: Outputs) -> Outputs:
        """Turn the network's answers into the model's."""
        card, outputs = self.card, dict(answers)
        if "logit" not in outputs:
            return outputs
        logit = outputs.pop("logit") * card.calibration_slope + card.calibration_offset
        outputs["probability"] = torch.sigmoid(logit)
        outputs["mask"] = outputs["probability"] >= card.decision_threshold
        if "amount" in outputs:
            excess = card.amount_scale * outputs["amount"]
            outputs["amount"] = (card.rain_threshold_mm + excess) * outputs["mask"]
        return outputs


def _check_has_code(card: ModelCard, path: PathLike, name: str) -> None:
    if card.arch == CUSTOM:
        raise ModelCodeError(
            f"The model {name} is your own torch module, and {path} cannot hold its code. "
            "Pass the model again, from Python: model=api.custom_model(...)."
        )
    if card.arch not in ARCHITECTURES and card.arch not in architecture_names():
        package = card.settings.get("package")
        remedy = f"Install the package {package}" if package else "Install its package"
        raise ModelCodeError(
            f"{path} needs the architecture {card.arch!r}, which no installed package registers. "
            f"{remedy}."
        )


COLD_CLOUD = "cold-cloud"
DEFAULT_MODEL = "west-africa-v1"
_BUNDLED = Path(__file__).parent / "bundled"

ModelLike = Model | PathLike


def built_in_models() -> list[str]:
    return [*sorted(path.stem for path in _BUNDLED.glob("*.safetensors")), COLD_CLOUD]


def cold_cloud(window: dt.timedelta = DEFAULT_WINDOW) -> Model:
    card = ModelCard(
        arch=COLD_CLOUD,
        layout=complete_layout(COLD_CLOUD, {}),
        needs=InputSpec(window),
        notes="A fixed rule: any image under 235 K is rain, at 3 mm for each cold hour.",
    )
    return Model(card)


def load_model(model: ModelLike, window: dt.timedelta | None = None) -> Model:
    """Give a built-in model by name, or load a file. Only `cold-cloud` takes any window."""
    if not isinstance(model, Model | str | os.PathLike):
        raise UsageError(
            f"A {type(model).__name__} is not a model. Give a name or a file, or wrap a torch "
            'module, as in api.custom_model(module, interval="30min", margin=8).'
        )
    if not isinstance(model, Model):
        name = str(model).strip().lower()
        if name == COLD_CLOUD:
            return cold_cloud(window or DEFAULT_WINDOW)
        if name in built_in_models():
            model = Model.load(_BUNDLED / f"{name}.safetensors", name)
        elif (path := Path(model).expanduser()).is_file():
            model = Model.load(path, path.stem)
        else:
            raise RainmapError(
                f"There is no model {model}. Give a file from `rainmap train`, or one of: "
                f"{', '.join(built_in_models())}."
            )
    if window and window != model.card.needs.window:
        raise UsageError(
            f"The model {model.name} maps windows of {format_duration(model.card.needs.window)}, "
            f"not {format_duration(window)}. Leave out {option('window')}, "
            f"or add {option('model', COLD_CLOUD)}."
        )
    model.network.check()
    return model
