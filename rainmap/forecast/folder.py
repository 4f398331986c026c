"""The folder that training writes, and that forecasts are made from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rainmap.core.errors import RainmapError
from rainmap.core.files import refuse_to_replace, sole_writer
from rainmap.forecast.site_model import SiteModel
from rainmap.rain.tables.table import key

SCORES = "forecast_scores.csv"
DETAILS = "forecast_details.csv"
TEST_DAYS = "forecast_test_days.csv"
TABLES = (SCORES, DETAILS, TEST_DAYS)
REPORT = "report.html"
_MODEL = ".forecast.safetensors"


@contextmanager
def claimed(folder: Path, *, overwrite: bool) -> Iterator[None]:
    """Stop before any training if its results could not, or should not, be saved."""
    if folder.is_file():
        raise RainmapError(f"{folder} is a file. Give the name of a folder to write.")
    with sole_writer(folder / ".forecast.lock", folder):
        results = [folder / name for name in (*TABLES, REPORT)]
        for path in (*results, *_model_files(folder)):
            refuse_to_replace(path, overwrite=overwrite)
        yield


def save_models(folder: Path, models: Sequence[SiteModel]) -> None:
    """Make these the folder's only models, so that its scores describe all that it holds."""
    paths: list[Path] = []
    for model in models:
        stem = key(model.card.site)[:50] or "site"
        while (path := folder / f"{stem}{_MODEL}") in paths:
            stem += f"-{len(paths)}"
        model.save(path)
        paths.append(path)
    for earlier in set(_model_files(folder)) - set(paths):
        earlier.unlink()


def load_models(folder: Path) -> list[SiteModel]:
    """`folder` may also be one model's file."""
    if not (paths := [folder] if folder.is_file() else _model_files(folder)):
        raise RainmapError(
            f"{folder} holds no forecast model. Give the folder that `rainmap forecast train` "
            "wrote, then the series."
        )
    return [SiteModel.load(path) for path in paths]


def _model_files(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"[!.]*{_MODEL}"))
