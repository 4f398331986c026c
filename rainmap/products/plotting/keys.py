"""The heading and colours of a picture."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from rainmap.maps.bands import BANDS, RAMP_COLOURS
from rainmap.report.figures import Classes, Scale


@dataclass(frozen=True)
class Key:
    heading: str
    legend: Classes | Scale
    stops: tuple[float, ...] = ()  # the values at a scale's evenly spaced colours

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Where values lie on the legend. Uneven stops keep light rain from looking dry."""
        return np.interp(values, self.stops, range(len(self.stops))) if self.stops else values


def key_for_window(variable: str) -> Key:
    band = BANDS[variable]
    if band.classes:
        return Key("Rain or no rain", Classes(band.classes))
    stops = tuple(value for value, _ in band.ramp)
    if variable == "amount":
        return _scale("Rain", "mm", stops, open_ended=True)
    return _scale("Probability of rain", "probability", stops)


def key_for_period(variable: str, highest: float | None = None) -> Key:
    """With no `highest` value to reach, the colours suit any one day."""
    if variable == "amount":
        stops = (0, 1, *_steps(4, max(100 if highest is None else highest, 20)))
        return _scale("Total rain", "mm", stops, open_ended=highest is None)
    stops = (0, *_steps(5, max(1 if highest is None else highest, 0.05)))
    if variable == "mask":
        return _scale("Share of windows with rain", "share of windows", stops, form="{:.0%}")
    return _scale("Mean probability of rain", "probability", stops)


def _steps(count: int, highest: float) -> tuple[float, ...]:
    """So many round, equal steps that reach the highest value."""
    step = MaxNLocator(count, steps=[1, 1.5, 2, 2.5, 3, 4, 5, 10]).tick_values(0, highest)[1]
    return tuple(round(step * number, 6) for number in range(1, count + 1))


def _scale(
    heading: str,
    label: str,
    stops: tuple[float, ...],
    *,
    form: str = "{:,g}",
    open_ended: bool = False,
) -> Key:
    labels = [form.format(stop) for stop in stops]
    labels[-1] += "+" * open_ended
    return Key(
        heading, Scale(label, RAMP_COLOURS, 0, len(stops) - 1, (range(len(stops)), labels)), stops
    )
