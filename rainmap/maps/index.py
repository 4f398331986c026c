"""What is derived from the day records: coverage, the STAC catalogue and the QGIS projects.

A month's summary is deleted before its maps change, and written once all else is up to date. So
a run revisits only the months that it changed, or that a killed run left unfinished.
"""

import datetime as dt
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from rainmap.core.files import remove, write_whole
from rainmap.maps.qgis import MOST_LAYERS, set_aside_if_edited, write_project
from rainmap.maps.records import Coverage, MonthRecord, coverage_run_of, joined
from rainmap.maps.stac import Catalogue
from rainmap.maps.store import MapStore, WindowFiles, month_files


def open_month(store: MapStore, month: dt.datetime) -> None:
    """Note that a month's maps are about to change."""
    path = store.paths.month_record(month)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)


def update_index(store: MapStore, unfinished: Collection[dt.datetime] = ()) -> Coverage:
    """Bring every derived file up to date, and give the folder's coverage.

    Months that are `unfinished` may still be changing, so they are given no summary.
    """
    paths, catalogue = store.paths, Catalogue(store)
    summaries = {month: _current_summary(store, month) for month in paths.months()}
    rebuilt = {
        month: _rebuild(store, catalogue, month) for month in summaries if not summaries[month]
    }
    recorded = {month: one for month, one in (summaries | rebuilt).items() if one and one.days}
    mapped = [month for month, summary in recorded.items() if summary.stretch.coverage.start]
    coverage = joined((one.stretch for one in recorded.values()), store.run.window).coverage
    gone = sorted({*summaries, *paths.months("stac")} - set(mapped))

    if coverage.start and coverage.end:
        catalogue.write_top(mapped, coverage.start, coverage.end)
    else:
        remove([paths.catalog, paths.collection], paths.root)
    if rebuilt or gone or not (paths.project.exists() and paths.project.stat().st_size):
        latest = list(islice(_newest_first(store, mapped), MOST_LAYERS))
        _update_project(store, paths.project, latest[::-1])
    for month in gone:
        _update_project(store, paths.month_project(month), [])
        catalogue.remove_month(month)
        if month not in recorded and month not in unfinished:
            remove([paths.month_record(month)], paths.root)
    for month in rebuilt.keys() & recorded.keys() - set(unfinished):
        summary = recorded[month].model_dump_json(indent=1)
        write_whole(paths.month_record(month), summary, durable=False)
    return coverage


def remove_index(store: MapStore) -> None:
    for path in store.paths.projects():
        _update_project(store, path, [])
    remove(store.paths.index_files(), store.paths.root)


def _current_summary(store: MapStore, month: dt.datetime) -> MonthRecord | None:
    paths = store.paths
    try:
        summary = MonthRecord.model_validate_json(paths.month_record(month).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    intact = paths.month_catalog(month).exists() and paths.month_project(month).exists()
    intact = intact or not summary.stretch.coverage.start
    return summary if intact and summary.days == len(paths.days(month)) else None


def _rebuild(store: MapStore, catalogue: Catalogue, month: dt.datetime) -> MonthRecord:
    open_month(store, month)
    if days := store.paths.days(month):
        windows = month_files(store, month)
        if windows:
            catalogue.write_month(month, windows)
        _update_project(store, store.paths.month_project(month), windows)
    records = (record for day in days for record in store.records(day).values())
    return MonthRecord(days=len(days), stretch=coverage_run_of(records, store.run.window))


def _newest_first(store: MapStore, months: list[dt.datetime]) -> Iterator[WindowFiles]:
    for month in reversed(months):
        yield from reversed(month_files(store, month))


def _update_project(store: MapStore, path: Path, windows: list[WindowFiles]) -> None:
    set_aside_if_edited(path)
    if windows:
        write_project(path, store, windows)
    else:
        remove([path], store.paths.root)
