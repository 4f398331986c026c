"""A model file: safetensors weights, with a JSON card as metadata. Loading one runs no code."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike, write_whole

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
