"""A model: a network, the card that says how to use it, and the file that holds both."""

import datetime as dt
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import PathLike, write_whole
from rainmap.core.input_spec import InputSpec, Margin
from rainmap.core.provenance import Provenance
from rainmap.core.rain import RAIN_THRESHOLD_MM
from rainmap.core.text import option
from rainmap.core.windows import DEFAULT_WINDOW, format_duration
from rainmap.models.architectures import build_network, complete_layout
from rainmap.models.network import Network, Outputs

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**30
_KEY = "rainmap"

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def save_model_file(path: PathLike, kind: str, card: Mapping[str, Any], module: nn.Module) -> None:
    """`kind` says what the model is for, so that one sort is never loaded as another."""
    header = json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **card})
    weights = {name: value.cpu().contiguous() for name, value in module.state_dict().items()}
    write_whole(path, safetensors.torch.save(weights, {_KEY: header}))


def load_model_file(
    path: PathLike, kind: str, build: Callable[[dict[str, Any]], ModuleT]
) -> ModuleT:
    """Load weights into `build(card)`, which raises ValueError for a card it cannot use."""
    card, weights = _read(Path(path), kind)
    try:
        with torch.device("meta"):  # takes no memory, whatever sizes the card claims
            expected = {name: value.shape for name, value in build(card).state_dict().items()}
        if expected != {name: value.shape for name, value in weights.items()}:
            raise ValueError("its weights do not match its settings")
        if not all(value.isfinite().all() for value in weights.values()):
            raise ValueError("some weights are not numbers")
    except (ValueError, RuntimeError) as error:
        raise RainmapError(f"{path} is damaged: {error}. Copy or train it again.") from error
    module = build(card)
    module.load_state_dict(weights)
    return module.eval()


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
    """`forward` gives `mask`, and `probability` and `amount` where the network has them."""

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
        return load_model_file(path, _KIND, lambda card: cls(ModelCard(**card), name=name))

    def save(self, path: PathLike) -> None:
        save_model_file(path, _KIND, self.card.model_dump(mode="json"), self)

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
        return ("mask", *["probability"] * ("logit" in given), *["amount"] * ("amount" in given))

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
        for _, weights in sorted(self.state_dict().items()):
            digest.update(weights.cpu().numpy().tobytes())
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
    return model
