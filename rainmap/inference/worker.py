"""What a worker does with a tile."""

import copy
import threading
import uuid
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rainmap.imagery.prepare import Batch
from rainmap.maps.bands import BANDS
from rainmap.models.devices import resolve_device, run_in_batches
from rainmap.models.model import Model

Rasters = dict[str, np.ndarray]  # each (window, y, x), with its band's nodata

_loaded: dict[str, tuple[Model, torch.device]] = {}
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class TileMapper:
    """A model, and the device that each worker is to run it on."""

    model: Model
    device: str
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, tile: Batch) -> Rasters:
        """Apply the model. Which pixels are nodata was settled without it."""
        model, device = self.on_device()
        rasters = {name: BANDS[name].empty(tile.valid.shape) for name in model.outputs}
        useful = np.flatnonzero(tile.valid.any(axis=(1, 2)))
        if not len(useful):
            return rasters
        tile = tile.take(useful)

        def compute(kelvin: Tensor, some: slice) -> dict[str, Tensor]:
            return model(kelvin, tile.pixel_km)

        torch.set_num_threads(1)  # dask supplies the parallelism
        working_bytes = tile.kelvin[0].size * model.network.bytes_per_value
        outputs = run_in_batches(compute, tile.kelvin, device, working_bytes)
        valid = tile.valid
        for values in outputs.values():
            valid = valid & np.isfinite(values)  # NaN is under any threshold, so would read as dry
        for name, values in outputs.items():
            rasters[name][useful] = np.where(valid, values, BANDS[name].empty(()))
        return rasters

    def on_device(self) -> tuple[Model, torch.device]:
        """One copy of the model for each worker process, shared by its threads."""
        with _loading:
            if self.run not in _loaded:
                device = resolve_device(self.device)
                _loaded.clear()
                _loaded[self.run] = copy.deepcopy(self.model).to(device).eval(), device
            return _loaded[self.run]
