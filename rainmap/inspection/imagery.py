"""Imagery, from its names and headers. No pixel is read, so damage within a file can go unseen."""

import pandas as pd

from rainmap.core.files import Paths
from rainmap.core.input_spec import WINDOW_CHANNEL
from rainmap.core.windows import Period, Windows, format_duration, merge_windows
from rainmap.imagery.opening import open_imagery
from rainmap.inspection.facts import Facts, extent, span


def describe(paths: Paths) -> Facts:
    source = open_imagery(paths)
    about, slots = source.description, source.slots(Period())
    channel = WINDOW_CHANNEL if WINDOW_CHANNEL in about.channels else about.channels[0]
    held = slots[[bool(source.image_fingerprint(slot, channel)) for slot in slots.to_pydatetime()]]
    period = Windows(slots, source.interval).period
    missing = pd.DatetimeIndex(Windows.touching(period, source.interval).starts.difference(held))
    return {
        "kind": "imagery",
        "sensor": about.sensor,
        "simulated": about.simulated,
        "satellite_longitude": about.satellite_longitude,
        "channels": list(about.channels),
        "pixel_km": about.pixel_km,
        "interval": format_duration(source.interval),
        "extent": extent(about.covered or about.grid),
        "period": span(period),
        "images": len(held),
        "missing_images": len(missing),
        "gaps": [span(gap) for gap in merge_windows(Windows(missing, source.interval))],
        "unreadable": source.unreadable,
    }
