"""The cold-cloud rule: it rains under any cloud top colder than a threshold."""

from dataclasses import dataclass

from torch import Tensor

from rainmap.core.input_spec import Margin
from rainmap.models.network import Network, Outputs


@dataclass(frozen=True)
class ColdCloudLayout:
    """The defaults are those of the GOES Precipitation Index."""

    threshold_k: float = 235.0
    mm_per_cold_hour: float = 3.0


class ColdCloud(Network):
    outputs = ("mask", "amount")
    bytes_per_value = 8

    def __init__(self, layout: ColdCloudLayout, window_hours: float) -> None:
        super().__init__()
        self.layout = layout
        self.window_hours = window_hours

    def margin(self, pixel_km: float) -> Margin:
        return Margin(0, 0)

    def forward(self, kelvin: Tensor, pixel_km: float) -> Outputs:
        return self.answer(kelvin[:, :, 0])

    def examples(self, kelvin: Tensor, pixel_km: float, rows: Tensor, columns: Tensor) -> Tensor:
        return kelvin[:, :, 0, rows, columns].transpose(1, 2)

    def answer(self, examples: Tensor) -> Outputs:
        cold_images = (examples < self.layout.threshold_k).sum(dim=1)
        mm_per_image = self.layout.mm_per_cold_hour * self.window_hours / examples.shape[1]
        return {"mask": cold_images > 0, "amount": cold_images * mm_per_image}
