"""The output folder of `season`. Results are made aside, and moved in when all are done."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rainmap import __version__
from rainmap.core.errors import RainmapError
from rainmap.core.files import scratch_folder, sole_writer, write_whole
from rainmap.products.season.bands import SCALES

RECORD = "season.json"
PAGE = "season.html"
_STAGING = ".season-partial"
_LOCK = ".season-lock"


@contextmanager
def replacing_results(
    folder: Path, about: Mapping[str, object], suffix: str, *, overwrite: bool
) -> Iterator[Path]:
    """Give an empty folder to write in. `suffix` is that of the file for each time scale."""
    if folder.exists() and not folder.is_dir():
        raise RainmapError(f"{folder} is a file. Give a folder for the results.")
    names = [RECORD, PAGE, *(f"{scale}{suffix}" for scale in SCALES), *SCALES]
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise RainmapError(
            f"{folder} already holds {taken[0]}. Choose another folder, or add --overwrite."
        )
    with sole_writer(folder / _LOCK, folder), scratch_folder(folder / _STAGING) as staging:
        yield staging
        _move_in(staging, folder, about)


def _move_in(staging: Path, folder: Path, about: Mapping[str, object]) -> None:
    """The page is the first to go and the last to come, so it never shows a mix of two runs."""
    (folder / PAGE).unlink(missing_ok=True)
    for name in _files(folder) & _earlier_files(folder):
        (folder / name).unlink()
    for scale in SCALES:
        with suppress(OSError):
            (folder / scale).rmdir()
    new = sorted(_files(staging))
    record = {"format_version": 1, "rainmap_version": __version__, **about, "files": new}
    write_whole(folder / RECORD, json.dumps(record, indent=1))
    for name in [*new, PAGE]:
        (folder / name).parent.mkdir(exist_ok=True)
        (staging / name).replace(folder / name)


def _files(folder: Path) -> set[str]:
    """Those that lie where results do."""
    paths = [
        path for scale in SCALES for p in (f"{scale}.*", f"{scale}/*") for path in folder.glob(p)
    ]
    return {path.relative_to(folder).as_posix() for path in paths}


def _earlier_files(folder: Path) -> set[str]:
    """Those of the last run, with the statistics that a GIS kept on them."""
    try:
        files = json.loads((folder / RECORD).read_bytes())["files"]
        return {f"{name}{extra}" for name in files for extra in ("", ".aux.xml")}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
