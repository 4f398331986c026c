"""Every value that `season` gives, at which time scales, and in which colours."""

import datetime as dt
from dataclasses import replace

import numpy as np

from rainmap.maps.aggregate import TOTAL_BANDS
from rainmap.maps.bands import (
    NONE_SEEN_COLOUR,
    PLAIN_COLOURS,
    TRACE_MM,
    Band,
    Category,
    Ramp,
    Stop,
    rain_ramp,
    ramp_of,
    round_steps,
    value_range,
)
from rainmap.products.season.dates import State

SCALES = ("daily", "dekadal", "monthly", "seasonal", "overall")

DRYNESS_COLOURS = ("#01665e", "#5ab4ac", "#b5cf8c", "#dfb15d", "#bf6b2d", "#7a3b0a")
_STATE_COLOURS = {
    State.FOUND: "#1b9e77",
    State.PROVISIONAL: "#a6dba0",
    State.NOT_YET: "#fee08b",
    State.NONE: "#e08214",
    State.TOO_MUCH_MISSING: "#b2478f",
    State.WITHHELD: "#3b4552",
}


def state_labels(event: str) -> dict[int, str]:
    labels = {state.value: state.name.lower().replace("_", " ") for state in State}
    if event != "onset":
        del labels[State.PROVISIONAL]
    return labels | {State.NONE.value: f"no {event}"}


def _state(event: str) -> Band:
    labels = state_labels(event).items()
    classes = tuple(Category(value, label, _STATE_COLOURS[State(value)]) for value, label in labels)
    return Band(f"{event}_state", f"State of the {event}", classes=classes)


def _date(name: str, description: str) -> Band:
    return Band(name, f"{description}, as day of the season's first year")


def _days(name: str, description: str) -> Band:
    return Band(name, description, "day")


_AMOUNTS = tuple(TOTAL_BANDS[name] for name in ("rain_mm", "observed_mm"))
_COUNTS = tuple(TOTAL_BANDS[name] for name in ("rain_days", "dry_days", "valid_fraction"))
_LONGEST = (
    _days("longest_dry_spell", "Longest run of days known to be dry"),
    _days("longest_dry_spell_at_most", "Longest dry spell, if every gap was dry"),
)
_CURRENT = (
    _days("current_dry_spell", "Days known to be dry, up to the last whole day"),
    _days("current_dry_spell_at_most", "Days since rain was last seen"),
)
_DATES = (
    _date("onset", "Onset of the rains"),
    _date("onset_provisional", "Provisional onset, which may yet be a false start"),
    _date("onset_earliest", "Earliest onset that the gaps allow"),
    _date("onset_latest", "Latest onset that the gaps allow"),
    _date("last_false_start", "Last false start that was seen"),
    _date("cessation", "Cessation of the rains"),
    _date("cessation_earliest", "Earliest cessation that the gaps allow"),
    _date("cessation_latest", "Latest cessation that the gaps allow"),
)
DATE_NAMES = tuple(band.name for band in _DATES)
_BY_RULE = (
    _state("onset"),
    *_DATES[:4],
    Band(
        "onset_valid_fraction", "Share of whole days so far in the search for onset and its check"
    ),
    Band("false_starts", "False starts that were seen"),
    _DATES[4],
    _state("cessation"),
    *_DATES[5:],
    Band("cessation_valid_fraction", "Share of whole days so far in the search for cessation"),
    _days("season_length", "Days from onset to cessation"),
    _days("dry_spell_after_onset", "Longest run of days known to be dry from onset to cessation"),
)


def bands_of(scale: str, *, has_amounts: bool, mark: str = "") -> list[Band]:
    """`mark` goes before each description, which is what a GIS shows."""
    totals = (*_AMOUNTS, *_COUNTS) if has_amounts else _COUNTS
    bands = {
        "daily": [band for band in totals if band.name not in ("observed_mm", "dry_days")],
        "seasonal": [*_BY_RULE, *totals, *_LONGEST],
        "overall": [*totals, *_LONGEST, *_CURRENT],
    }.get(scale, totals)
    return [replace(band, description=f"{mark}{band.description}") for band in bands]


def day_in_words(year: int, day_of_year: float, *, with_year: bool = False) -> str:
    date = dt.date(year, 1, 1) + dt.timedelta(round(day_of_year) - 1)
    return f"{date.day} {date:%b %Y}" if with_year else f"{date.day} {date:%b}"


def ramp_for(band: Band, values: np.ndarray, valid: np.ndarray | float, year: int = 0) -> Ramp:
    """Colours that span one map. `valid` is the share of its time that each cell was seen."""
    low, high = value_range(values)
    if band.name in DATE_NAMES:
        days = np.unique(np.linspace(low, max(high, low + 1), len(PLAIN_COLOURS)).round()).tolist()
        return ramp_of(days, PLAIN_COLOURS, lambda day: day_in_words(year, day, with_year=True))
    if band.name.endswith("fraction"):
        return ramp_of(round_steps(0, 1), PLAIN_COLOURS, "{:.0%}".format)
    if band.name == "season_length":
        return ramp_of(round_steps(low, high, least=1), PLAIN_COLOURS, band.in_units)
    steps = round_steps(0, high, least=1)
    if band.name not in ("rain_mm", "observed_mm", "rain_days"):
        return ramp_of(steps, DRYNESS_COLOURS, band.in_units)
    dry, *wet = rain_ramp(
        sorted({TRACE_MM if band.units == "mm" else 1, *steps[1:]}), band.in_units
    )
    if ((values == 0) & (valid < 1)).any():
        dry = Stop(0, "none seen", NONE_SEEN_COLOUR)
    return dry, *wet
