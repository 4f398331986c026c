"""Training every site, then writing all that comes of it."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rainmap.core.progress import progress_bar
from rainmap.forecast.examples import Split
from rainmap.forecast.findings import finding
from rainmap.forecast.folder import REPORT, save_models
from rainmap.forecast.networks import ARCHITECTURES
from rainmap.forecast.report import report
from rainmap.forecast.selection import Effort
from rainmap.forecast.study import study_site
from rainmap.forecast.tables import all_scores, write_tables
from rainmap.rain.daily import DailySeries


def train_sites(
    sites: Sequence[tuple[DailySeries, Split]], folder: Path, effort: Effort
) -> pd.DataFrame:
    """Nothing is written until every site is done, so an interruption leaves the folder be."""
    with progress_bar("Searching architectures", len(sites) * len(ARCHITECTURES)) as advance:
        studies = [study_site(series, split, effort, advance) for series, split in sites]
    report(studies, effort).write(folder / REPORT)
    save_models(folder, [study.model for study in studies])
    write_tables(folder, studies)
    scores = all_scores(studies)
    scores.attrs["findings"] = {study.series.name: finding(study) for study in studies}
    scores.attrs["report"] = str(folder / REPORT)
    return scores
