"""The folders of maps that are to be scored."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import Paths, as_paths
from rainmap.core.text import listed
from rainmap.core.windows import Period, format_duration
from rainmap.maps.store import MapStore


@dataclass(frozen=True, eq=False)
class Product:
    name: str  # unlike that of any other product or reference
    store: MapStore
    period: Period


def open_products(folders: Paths, names_taken: Collection[str] = ()) -> list[Product]:
    """Name each folder by its model, adding the folder's name or path where that is not enough."""
    paths: dict[Path, Path] = {}
    for path in as_paths(folders):
        paths.setdefault(path.resolve(), path)
    if not paths:
        raise UsageError("There are no maps to verify. Give a folder that `rainmap predict` wrote.")
    stores = [MapStore(path) for path in paths.values()]
    _check_alike(stores)
    names = [store.name for store in stores]
    for labels in ([path.absolute().name for path in paths.values()], paths.values()):
        uses = Counter([*names, *names_taken])
        names = [
            f"{store.name} ({label})" if uses[name] > 1 else name
            for name, store, label in zip(names, stores, labels, strict=True)
        ]
    return [Product(name, store, store.period) for name, store in zip(names, stores, strict=True)]


def _check_alike(stores: list[MapStore]) -> None:
    events = [
        f"{store.run.model.rain_threshold_mm:g} mm in {format_duration(store.window)}"
        for store in stores
    ]
    if len(set(events)) > 1:
        each = (f"{event} in {s.paths.root}" for event, s in zip(events, stores, strict=True))
        raise RainmapError(
            f"These maps cannot be compared, because rain means {listed(each)}. "
            "Verify each folder by itself."
        )
