"""Finding the series, training every site, and writing all that comes of it."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.files import as_paths, find_files
from rainmap.core.folders import ResultsFolder
from rainmap.core.progress import progress_bar
from rainmap.core.text import listed
from rainmap.forecast.examples import ExampleSets, split_series
from rainmap.forecast.model import ARCHITECTURES
from rainmap.forecast.report import TABLES, all_scores, report, write_tables
from rainmap.forecast.site_model import MODEL_FILES, save_models
from rainmap.forecast.study import SearchBudget, finding, study_site
from rainmap.rain.daily import DailySeries, read_daily
from rainmap.rain.gauges.form import FormLike, GaugeForm
from rainmap.rain.gauges.record import station_key
from rainmap.rain.tables.reader import TABLE_SUFFIXES, TableLike

logger = logging.getLogger(__name__)

SeriesLike = TableLike | Iterable[TableLike]


def _training_sites(
    series: SeriesLike, form: FormLike
) -> tuple[list[tuple[DailySeries, ExampleSets]], list[str]]:
    """The sites that can be trained on, and a message for each file or site that cannot."""
    sites: dict[str, tuple[DailySeries, ExampleSets]] = {}
    problems: list[RainmapError] = []
    form = GaugeForm.of(form)  # a mistake in it is no fault of any one file
    for source in _sources(series):
        try:
            found = read_daily(source, form)
        except RainmapError as problem:
            problems.append(problem)
            continue
        for one in found:
            if namesake := sites.get(station_key(one.name)):
                raise RainmapError(
                    f"{namesake[0].source} and {one.source} both hold a site called {one.name}. "
                    "Join them into one table, or give them different names."
                )
            try:
                sites[station_key(one.name)] = one, split_series(one)
            except UnreadableFileError as problem:
                problems.append(problem)
    if not sites:
        raise problems[0] if problems else RainmapError("Found no series. Give CSV or XLSX files.")
    for one, split in sites.values():
        if split.left_out:
            logger.info("%s: predictors left out: %s", one.name, listed(split.left_out, 12))
    return list(sites.values()), [str(problem) for problem in problems]


def _sources(series: SeriesLike) -> Iterator[TableLike]:
    """Frames and files in the order given, and each file once."""
    seen = set()
    for given in [series] if isinstance(series, str | os.PathLike | pd.DataFrame) else series:
        if isinstance(given, pd.DataFrame):
            yield given
            continue
        (path,) = as_paths(given)
        for file in [path] if path.is_file() else _tables_in(path):
            if file.resolve() not in seen:
                seen.add(file.resolve())
                yield file


def _tables_in(path: Path) -> list[Path]:
    """An earlier run's results may lie among the series."""
    files = map(Path, find_files(path))
    return [f for f in files if f.suffix.lower() in TABLE_SUFFIXES and f.name not in TABLES]


_REPORT = "report.html"


def train_sites(
    series: SeriesLike, form: FormLike, folder: Path, budget: SearchBudget, *, overwrite: bool
) -> pd.DataFrame:
    """The folder's models become these alone, so that its scores describe all that it holds."""
    outputs = ResultsFolder(
        folder,
        "forecast.json",
        _REPORT,
        (*TABLES, MODEL_FILES),
        overwrite,
        unlisted=lambda _: [*TABLES, *(path.name for path in folder.glob(MODEL_FILES))],
    )
    with outputs.writing(asdict(budget)) as staging:
        sites, unreadable = _training_sites(series, form)
        with progress_bar("Searching architectures", len(sites) * len(ARCHITECTURES)) as advance:
            results = [study_site(one, split, budget, advance) for one, split in sites]
        report(results, budget).write(staging / _REPORT)
        save_models(staging, [result.model for result in results])
        write_tables(staging, results)
    scores = all_scores(results)
    scores.attrs = {
        "findings": {result.series.name: finding(result) for result in results},
        "report": str(folder / _REPORT),
        "unreadable": unreadable,
    }
    return scores
