"""Telling what a path holds, without importing what the other kinds need."""

from pathlib import Path
from typing import Literal

from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike, find_files
from rainmap.imagery.opening import discover
from rainmap.maps.store import FolderPaths
from rainmap.rain.gauges.reader import GAUGE_SUFFIXES

Kind = Literal["maps", "model", "imagery", "imerg", "gauges"]

_BUILT_IN_MODELS = ("west-africa-", "cold-cloud")
_PARTS_OF_MAPS = ("run.json", "netcdf", "geotiff", "stac", "records")


def kind_of(given: PathLike) -> Kind:
    """A folder of mixed files is taken for its imagery, or else its IMERG, or else its gauges."""
    path = Path(given).expanduser()
    if FolderPaths(path).run.exists():
        return "maps"
    if folder := _maps_holding(path):
        raise RainmapError(f"{path} is part of a folder of maps. Run: rainmap info {folder}")
    built_in = str(given).lower().startswith(_BUILT_IN_MODELS) and not path.exists()
    if built_in or _is_model_file(path):
        return "model"
    files = find_files(path)
    if any(discover([file]).files for file in files):
        return "imagery"
    if any("3imerg" in Path(file).name.lower() for file in files):
        return "imerg"
    if (report := path / "report.html").is_file():  # whose tables would be taken for gauges
        raise RainmapError(f"{path} holds results, which its report describes. Open {report}.")
    # With nothing known, the imagery reader has the most useful thing to say.
    return "gauges" if any(file.lower().endswith(GAUGE_SUFFIXES) for file in files) else "imagery"


def _maps_holding(path: Path) -> Path | None:
    parts = (part for part in (path, *path.parents) if part.name in _PARTS_OF_MAPS)
    return next((part.parent for part in parts if FolderPaths(part.parent).run.exists()), None)


def _is_model_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:  # safetensors: a length of eight bytes, then JSON
        return path.suffix.lower() == ".safetensors" or file.read(10)[5:] == b'\0\0\0{"'
