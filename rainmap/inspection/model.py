"""A model's card."""

from rainmap.core.files import PathLike
from rainmap.core.windows import format_duration
from rainmap.inspection.facts import Facts, of_provenance
from rainmap.models.model import load_model


def describe(name: PathLike) -> Facts:
    model = load_model(name)
    card, needs = model.card, model.card.needs
    return {
        "kind": "model",
        "name": model.name,
        "digest": model.digest,
        "simulated": card.provenance.simulated,
        "arch": card.arch,
        "layout": card.model_dump(mode="json")["layout"],
        "parameters": model.parameter_count,
        "outputs": list(model.outputs),
        "window": format_duration(needs.window),
        "rain_threshold_mm": card.rain_threshold_mm,
        "decision_threshold": card.decision_threshold if "probability" in model.outputs else None,
        "channels": list(needs.channels),
        "interval": needs.interval and format_duration(needs.interval),
        "pixel_km": needs.pixel_km and [round(size, 2) for size in needs.pixel_km],
        **of_provenance(card.provenance),
        "notes": card.notes,
        "settings": card.settings,
        "scores": card.scores,
    }
