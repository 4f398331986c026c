"""The output folder of `season`."""

from pathlib import Path

from rainmap.core.folders import ResultsFolder
from rainmap.products.season.bands import SCALES

PAGE = "season.html"


def results_folder(path: Path, suffix: str, *, overwrite: bool) -> ResultsFolder:
    """`suffix` is that of the file for each time scale."""
    others = [name for scale in SCALES for name in (f"{scale}{suffix}", f"{scale}/*")]
    return ResultsFolder(path, "season.json", PAGE, others, overwrite)
