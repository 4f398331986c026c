"""Apart from the rest, so that catching an error imports nothing heavy."""

from rainmap.core.errors import RainmapError as RainmapError
