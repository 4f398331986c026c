"""Which samples a model was trained on, and which were held out for its test."""

from collections.abc import Sequence

import numpy as np

from rainmap.core.errors import RainmapError
from rainmap.core.provenance import Provenance
from rainmap.core.rain import Places
from rainmap.core.windows import Windows
from rainmap.verification.products import Product


def trained_windows(provenance: Provenance, windows: Windows) -> np.ndarray:
    """Whether each window shaped the model, at any place."""
    return provenance.seen.overlaps(windows)


def trained_stations(provenance: Provenance, places: Places) -> np.ndarray:
    """Whether the model was trained at each place, under whatever name."""
    return provenance.trained_at(places)


def check_has_test_split(products: Sequence[Product]) -> None:
    """A model that was never trained, such as cold-cloud, can be scored on another's test set."""
    for product in _trained(products) or products:
        if not product.store.run.provenance.test:
            raise RainmapError(
                f"--split test needs held-out windows, and the model of {product.store.paths.root} "
                "records none. Leave out --split, or train with a test set."
            )


def held_out(products: Sequence[Product], windows: Windows, places: Places | None) -> np.ndarray:
    """Say which samples every trained model kept for its test, as (window, place or 1).

    Without places, a window must have been trained on nowhere.
    """
    kept = np.ones((len(windows), 1), bool)
    for product in _trained(products):
        provenance = product.store.run.provenance
        if places is not None:
            provenance = provenance.named(places.names)
        test, seen = provenance.test, provenance.seen
        names: list[str | None] = [None]
        if places is not None and (test.by_station or seen.by_station):
            names = list(places.names)
        each = [test.overlaps(windows, name) & ~seen.overlaps(windows, name) for name in names]
        kept = kept & np.stack(each, axis=1)
    return kept


def _trained(products: Sequence[Product]) -> list[Product]:
    return [
        product
        for product in products
        if product.store.run.provenance.seen or product.store.run.provenance.test
    ]
