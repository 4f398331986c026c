"""Every value that `season` gives, and at which time scales."""

from dataclasses import replace

from rainmap.maps.bands import Band, Category
from rainmap.products.season.verdict import State

SCALES = ("daily", "dekadal", "monthly", "seasonal", "overall")

_STATE_COLOURS = {
    State.FOUND: "#1b9e77",
    State.PROVISIONAL: "#a6dba0",
    State.NOT_YET: "#f7f3e8",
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


_AMOUNTS = (
    Band(
        "rain_mm",
        "Rain total, where nothing is missing",
        "mm",
        standard_name="lwe_thickness_of_precipitation_amount",
        cell_methods="time: sum",
    ),
    Band("observed_mm", "Rain that was seen: at least this much fell", "mm"),
)
_COUNTS = (
    _days("rain_days", "Days on which rain was seen"),
    _days("dry_days", "Days known to be dry"),
    Band("valid_fraction", "Share of the time that has a value"),
)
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
    totals = (*_AMOUNTS * has_amounts, *_COUNTS)
    bands = {
        "daily": [band for band in totals if band.name not in ("observed_mm", "dry_days")],
        "seasonal": [*_BY_RULE, *totals, *_LONGEST],
        "overall": [*totals, *_LONGEST, *_CURRENT],
    }.get(scale, totals)
    return [replace(band, description=f"{mark}{band.description}") for band in bands]
