"""What was found, in words and real dates: for the terminal, tables and the page."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from rainmap.core.text import counted
from rainmap.core.windows import DAY
from rainmap.products.season.analysis import Analysis
from rainmap.products.season.bands import DATE_NAMES, day_in_words, state_labels
from rainmap.products.season.dates import EVENTS, State

_MOST_SEASONS = 12
_IN_DOUBT = (
    "Where too much is missing, rain in a gap could move a date, so only its earliest and latest "
    "are given. Fill the gaps to settle it."
)


def title(analysis: Analysis) -> str:
    return f"{analysis.mark}Rain season of {analysis.source.title}"


def span_in_words(span: pd.Interval) -> str:
    first, last = (f"{day.day} {day:%B %Y}" for day in (span.left, span.right - DAY))
    return first if first == last else f"{first} to {last}"


def coverage(valid: np.ndarray) -> float:
    """The mean valid fraction of the cells that have any data, never rounded up to all."""
    seen = valid[valid > 0]
    return float(np.floor(seen.mean(dtype=float) * 1000) / 1000) if seen.size else 0


def warnings(analysis: Analysis, datasets: Mapping[str, xr.Dataset]) -> list[str]:
    """What the reader must know before using the dates."""
    found, first = analysis.withholding, analysis.source.starts[0].date()
    notes = [*filter(None, [found.caveat]), *found.reasons]
    if not analysis.seasons:
        rule = analysis.rule
        return [
            f"The record has no day in the season, {rule.onset_start} to {rule.cessation_end}, so "
            "there are no dates or seasonal totals."
        ]
    season = analysis.seasons[0]
    in_doubt = [datasets["seasonal"][f"{e}_state"] == State.TOO_MUCH_MISSING for e in EVENTS]
    if first > season.onset_start and in_doubt[0][0].any():
        notes.append(
            f"The record starts on {first.day} {first:%B %Y}, and the onset of {season.name} may "
            f"have come before that: its search starts on {analysis.rule.onset_start}."
        )
    if any(cells.any() for cells in in_doubt):
        notes.append(_IN_DOUBT)
    return notes


def season_table(analysis: Analysis, seasonal: xr.Dataset) -> pd.DataFrame:
    """A row of words for each season that has any data."""
    rows = []
    for index, season in enumerate(analysis.seasons):
        own = seasonal.isel(time=index)
        if own["onset_state"].notnull().any():
            events = {event.capitalize(): _event(own, event, season.year) for event in EVENTS}
            rows.append({"Season": season.name} | events)
    return pd.DataFrame(rows)


def lines(analysis: Analysis, datasets: Mapping[str, xr.Dataset]) -> list[str]:
    overall = datasets["overall"].isel(time=0)
    share = coverage(overall["valid_fraction"].to_numpy())
    told = [title(analysis), f"{span_in_words(analysis.spans['overall'][0])}, {share:.1%} observed"]
    if analysis.seasons:
        table = season_table(analysis, datasets["seasonal"])
        if (earlier := len(table) - _MOST_SEASONS) > 0:
            told.append(f"({counted(earlier, 'earlier season')}: see the page)")
        for name, onset, cessation in table.tail(_MOST_SEASONS).itertuples(index=False):
            told += [f"{name} onset: {onset}", f"{' ' * len(name)} cessation: {cessation}"]
    return told + _totals(overall) + _current_dry_spell(overall)


def _totals(overall: xr.Dataset) -> list[str]:
    names = {"observed_mm": "Rain seen (mm)", "rain_days": "Rain days seen"}
    return [
        f"{label}: {_spread(overall[name])}"
        for name, label in names.items()
        if name in overall and overall[name].notnull().any()
    ]


def _current_dry_spell(overall: xr.Dataset) -> list[str]:
    spells, at_most = (overall[f"current_dry_spell{end}"] for end in ("", "_at_most"))
    if spells.isnull().all():
        return []
    days = "day" if spells.max() == 1 else "days"
    is_exact = ((spells == at_most) | spells.isnull()).all()
    told = f"Current dry spell: {_spread(spells)} {days}"
    return [told if is_exact else f"{told}, or more"]


def _spread(values: xr.DataArray) -> str:
    low, high = (f"{float(edge):,.0f}" for edge in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _event(season: xr.Dataset, event: str, year: int) -> str:
    """As in "12 May" for one cell, or "found 90% (median 12 May), no onset 10%" for many."""
    states, earliest, latest = (
        season[f"{event}_{name}"].to_numpy().ravel() for name in ("state", "earliest", "latest")
    )
    cells, parts = np.count_nonzero(~np.isnan(states)), []
    for state, label in state_labels(event).items():
        if not (count := np.count_nonzero(own := states == state)):
            continue
        date = ""
        if state in (State.FOUND, State.PROVISIONAL):
            date = _median_day(year, earliest[own])
        elif state == State.TOO_MUCH_MISSING:
            first, last = _median_day(year, earliest[own]), _median_day(year, latest[own])
            date = f"between {first} and {last}" if last else f"not before {first}"
        if count == cells and not date:
            return label
        if cells == 1:
            return date if state == State.FOUND else f"{label} ({date})"
        share = f"{count:,}" if "station" in season.dims else _percent(count / cells)
        parts.append(f"{label} {share} (median {date})" if date else f"{label} {share}")
    return ", ".join(parts)


def _median_day(year: int, days: np.ndarray) -> str:
    """NaN is a date that may never come: it sorts last, and as the median it is blank."""
    median = np.sort(days)[(len(days) - 1) // 2]
    return "" if np.isnan(median) else day_in_words(year, median)


def _percent(share: float) -> str:
    """Never rounded to all or nothing."""
    return "under 1%" if share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def with_dates(analysis: Analysis, seasonal: xr.Dataset) -> xr.Dataset:
    """Turn days of the year into dates, and index by the seasons' names."""
    seasons = analysis.seasons
    named = seasonal.assign_coords(season=("time", [season.name for season in seasons]))
    named = named.swap_dims(time="season")
    day_zero = np.array([f"{season.year - 1}-12-31" for season in seasons], "M8[s]")
    for name in DATE_NAMES:
        days = named[name]
        dates = xr.DataArray(day_zero, dims="season") + (days.astype(float) * 86400).astype("m8[s]")
        named[name] = dates.drop_attrs().assign_attrs(
            long_name=days.long_name.partition(", as day")[0]
        )
    return named


def as_frame(analysis: Analysis, scale: str, dataset: xr.Dataset) -> pd.DataFrame:
    """A row for each station and span, with dates and states in words."""
    is_seasonal = scale == "seasonal"
    if is_seasonal:
        dataset = with_dates(analysis, dataset)
    rows = dataset.to_dataframe(["station", "season" if is_seasonal else "time"]).reset_index()
    rows["start"], rows["end"] = rows["time"] + rows["day_start"], rows["end"] + rows["day_start"]
    for band in analysis.bands(scale):
        if band.name in DATE_NAMES:
            rows[band.name] = rows[band.name].dt.strftime("%Y-%m-%d")
        elif band.units == "day" or band.name == "false_starts":
            rows[band.name] = rows[band.name].astype("Int64")
        else:
            rows[band.name] = rows[band.name].round(4)
    for event in EVENTS if is_seasonal else ():
        rows[f"{event}_state"] = rows[f"{event}_state"].map(state_labels(event))
    labels = ["station", "season"] if is_seasonal else ["station"]
    return rows[[*labels, "start", "end", *dataset.data_vars]]
