"""Remaking a cube's damaged files from those that survive. Whatever still reads is kept."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from rainmap.core.cf import coordinate_attributes
from rainmap.core.errors import RainmapError, UnreadableFileError, reading
from rainmap.core.folders import move_in
from rainmap.core.grid import centres
from rainmap.imagery.cube.store import CubeRecord, Part
from rainmap.imagery.source import CHANNELS

_INDEX = ("time", "fingerprint", "coverage")


def surviving_record(cube: Path) -> CubeRecord | None:
    """None for a new cube, or one whose record is lost. Any other folder is refused."""
    root = cube / "zarr.json"
    if _reads(lambda: json.loads(root.read_bytes())):
        if record := CubeRecord.read(cube):
            return record
    elif not cube.is_file():
        others = [path for path in cube.glob("[!.]*") if path != root]
        if all(path.name.startswith("grid-") for path in others):
            return None
    raise RainmapError(f"{cube} exists and is not a rainmap cube. Choose another name.")


def unlisted_groups(cube: Path, record: CubeRecord | None) -> list[str]:
    """Groups with images that the record has lost. A killed run leaves only empty ones."""
    listed = {part.name for part in record.parts} if record else set()
    files = (*cube.glob("grid-*/time/c.*"), *cube.glob("grid-*/time/spare.*"))
    return sorted({path.parts[-3] for path in files if path.stat().st_size} - listed)


def has_axes(part: Part) -> bool:
    """Whether the group's coordinates read, and are those of the part's box."""
    box = part.record.box
    with suppress(UnreadableFileError), reading(str(part.folder)):
        axes = zip(coordinate_attributes(box), centres(box)[::-1], strict=True)
        return all(np.array_equal(part.array(name)[:], values) for name, values in axes)
    return False


def mend_arrays(part: Part, staging: Path, *, simulated: bool) -> tuple[list[range], bool]:
    """Make every array open and the index read.

    Gives the rows whose marks must be remade, and whether any times are lost for good.
    """
    timed = [
        name for name in (*_INDEX, *CHANNELS) if name in _INDEX or (part.folder / name).exists()
    ]
    files = [*part.folder.glob("time/c.*"), *part.folder.glob("time/spare.*")]
    chunks = range(max((int(file.suffix[1:]) + 1 for file in files), default=0))
    broken = [name for name in (*timed, "crs") if not _reads(part.array, name)]
    group = part.folder / "zarr.json"
    if broken or not (has_axes(part) and _reads(lambda: json.loads(group.read_bytes()))):
        blank = Part(staging, part.record)
        blank.create(simulated=simulated)
        for name in timed:
            blank.writable(name, len(chunks) * part.index_rows)
        names = [
            path.relative_to(blank.folder) for path in blank.folder.rglob("*") if path.is_file()
        ]
        wanted = (name for name in names if name.parts[0] in broken or name.parts[0] not in timed)
        move_in(blank.folder, part.folder, map(str, wanted))

    def sound(name: str, chunk: int) -> bool:
        path = part.folder / name / (f"c.{chunk}" if name == "time" else f"c.{chunk}.0")
        first = chunk * part.index_rows
        if path.exists() and _reads(lambda: part.array(name)[first : first + 1]):
            return True
        path.unlink(missing_ok=True)
        return False

    unmarked, undated = [], False
    for chunk in chunks:
        times, spare = part.folder / f"time/c.{chunk}", part.spare_path(chunk)
        if not sound("time", chunk) and spare.exists():
            shutil.copyfile(spare, staging / times.name)
            move_in(staging, times.parent, [times.name])
        if not sound("time", chunk):
            undated = True
            spare.unlink(missing_ok=True)
        elif not (spare.exists() and spare.read_bytes() == times.read_bytes()):
            part.keep_spare(chunk)
        if not all([sound("fingerprint", chunk), sound("coverage", chunk)]):
            unmarked.append(range(chunk * part.index_rows, (chunk + 1) * part.index_rows))
    if broken:
        length = len(part.read_index().times)
        for name in timed:
            part.writable(name, length)
    return unmarked, undated


def read_back(part: Part, channel: str, rows: list[int]) -> np.ndarray:
    """Whole images of one shard, NaN for any that does not read."""
    shape = part.record.box.shape
    try:
        return part.read(channel, rows, *(slice(size) for size in shape))
    except UnreadableFileError as error:
        _raise_if_passing(error)
    if len(rows) > 1:
        return np.concatenate([read_back(part, channel, [row]) for row in rows])
    return np.full((1, *shape), np.nan, np.float32)


def rewrite_shard(
    part: Part, channel: str, rows: list[int], kept: list[int], staging: Path
) -> None:
    """Replace the file that holds `rows` by one of just the images that are `kept`."""
    path = part.shard_path(channel, rows[0])
    if not kept:
        path.unlink(missing_ok=True)
        return
    fresh = Part(staging, part.record)
    images = np.full((len(rows), *part.record.box.shape), np.nan, np.float32)
    images[np.subtract(kept, rows[0])] = read_back(part, channel, kept)
    fresh.writable(channel, rows[-1] + 1)[rows[0] :] = images
    move_in(fresh.folder, part.folder, [f"{channel}/{path.name}"])


def _reads(read: Callable[..., object], *arguments: object) -> bool:
    try:
        with reading("The cube"):
            read(*arguments)
    except UnreadableFileError as error:
        _raise_if_passing(error)
        return False
    return True


def _raise_if_passing(error: UnreadableFileError) -> None:
    """A file that the system will not give us now may be whole, so must not be replaced."""
    cause = error.__cause__
    missing = isinstance(cause, FileNotFoundError | NotADirectoryError)
    if isinstance(cause, OSError) and cause.errno and not missing:
        raise cause
