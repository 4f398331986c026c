"""One day of every input, read once however many comparisons use it."""

from typing import NamedTuple

import numpy as np

from rainmap.core.rain import NODATA, is_rain
from rainmap.core.windows import Windows, add_up, split_windows
from rainmap.rain.gauges.record import Gauges
from rainmap.verification.comparison import Area, Sites
from rainmap.verification.footprints import Footprints
from rainmap.verification.inputs import Inputs
from rainmap.verification.products import Product


class Estimate(NamedTuple):
    """What a product or reference says, each as (time, site) with NaN where it is missing."""

    rain: np.ndarray  # 1 or 0
    mm: np.ndarray | None = None
    probability: np.ndarray | None = None

    def only(self, times: np.ndarray | int) -> "Estimate":
        optional = (None if values is None else values[times] for values in self[1:])
        return Estimate(self.rain[times], *optional)


class Day:
    """Reads an input when it is first asked for. Damaged maps are noted in `unreadable`."""

    def __init__(self, whole: Windows, inputs: Inputs, unreadable: set[str]) -> None:
        """`whole` is one day or, to read no more than that, one window."""
        self.whole = whole
        self.windows = split_windows(self.whole, inputs.window)
        self._threshold_mm = inputs.threshold_mm
        self._unreadable = unreadable
        self._maps: dict[Product, dict[str, np.ndarray]] = {}
        self._depths: dict[Area, np.ndarray] = {}

    def times(self, daily: bool) -> Windows:
        return self.whole if daily else self.windows

    def estimate(self, source: Product | Area | Gauges, sites: Sites, daily: bool) -> Estimate:
        if isinstance(source, Product):
            return self._from_maps(source, sites.footprints[source.name], daily)
        if isinstance(source, Area):
            mm = sites.footprints[source.name].means(self.depth(source, daily))
        else:
            mm = source.depth_at(self.times(daily), sites.stations)
        return Estimate(is_rain(mm, self._threshold_mm), mm)

    def depth(self, area: Area, daily: bool) -> np.ndarray:
        """Give mm as (time, y, x) over the area's box."""
        if area not in self._depths:
            times = self.times(daily=not area.source.resolves(self.windows))
            self._depths[area] = area.source.read(times, area.box)
        return add_up(self._depths[area], self.whole) if daily else self._depths[area]

    def mask(self, product: Product, daily: bool) -> np.ndarray:
        """Give 1, 0 or NaN as (time, y, x). A day is rain if all is mapped and a window is rain."""
        mask = self._read(product)["mask"]
        if daily:
            mask = mask.max(axis=0, keepdims=True)  # nodata is the highest value
        return np.where(mask == NODATA, np.float32("nan"), mask)

    def _from_maps(self, product: Product, footprints: Footprints, daily: bool) -> Estimate:
        maps = self._read(product)
        share = footprints.means(self.mask(product, daily))
        mm = probability = None
        if "amount" in maps:
            mm = footprints.means(add_up(maps["amount"], self.whole) if daily else maps["amount"])
        if "probability" in maps and not (daily and len(self.windows) > 1):
            probability = footprints.means(maps["probability"])
        return Estimate(np.where(np.isnan(share), share, share >= 0.5), mm, probability)

    def _read(self, product: Product) -> dict[str, np.ndarray]:
        if product not in self._maps:
            store = product.store
            self._maps[product] = store.read_around_damage(
                self.windows, store.outputs, self._unreadable
            )
        return self._maps[product]
