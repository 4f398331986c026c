"""Finding the faults of rain gauges. See docs/check.md."""

from rainmap.rain.checks.flags import FlagsLike
from rainmap.rain.checks.run import Checked, Satellite, check_gauges

__all__ = ["Checked", "FlagsLike", "Satellite", "check_gauges"]
