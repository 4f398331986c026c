"""Putting images into one grid's group of a cube, and remaking its files if they are damaged."""

import datetime as dt
import json
import shutil
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rainmap.core.cf import coordinate_attributes
from rainmap.core.errors import RainmapError, UnreadableFileError, reading
from rainmap.core.folders import move_in
from rainmap.core.grid import centres
from rainmap.imagery import screening
from rainmap.imagery.cube.store import COLUMNS, CubeRecord, Index, Part
from rainmap.imagery.source import CHANNELS, combine_fingerprints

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


ADDED, FILLED, REPLACED, DIFFERENT = "added", "filled", "replaced", "different"
REPAIRED = "repaired"


@dataclass(frozen=True, eq=False)
class Image:
    """One slot as it was read."""

    time: dt.datetime
    kelvin: dict[str, np.ndarray]  # only the channels that have a value somewhere
    fingerprints: dict[str, int]


class PartWriter:
    """With no `staging` folder it only reads. With one, it first repairs the arrays."""

    def __init__(self, part: Part, staging: Path | None, *, simulated: bool) -> None:
        self.part, self._staging = part, staging
        unmarked, self.undated = (
            mend_arrays(part, staging, simulated=simulated) if staging else ([], False)
        )
        self.index = part.read_index()
        self.rows = {time: row for row, time in enumerate(self.index.times.tolist()) if time}
        self.lost: set[tuple[dt.datetime, str]] = set()  # images that no longer read
        self._checked: set[int] = set()  # shards
        self._overstated = False
        for row, column in np.argwhere(part.lost(self.index)).tolist():
            self._forget(row, list(COLUMNS)[column])
        for rows in unmarked:
            self._mark_again(range(rows.start, min(rows.stop, len(self.index.times))))

    @property
    def room(self) -> int:
        """How many more images the last shard takes."""
        size = self.part.record.shard_images
        return size - len(self.index.times) % size

    def fingerprint(self, time: dt.datetime, channel: str) -> int:
        """0 if the image is not here."""
        row = self.rows.get(time)
        return 0 if row is None else self.index.fingerprints.item(row, COLUMNS[channel])

    def write(self, images: Sequence[Image], *, overwrite: bool) -> dict[dt.datetime, str]:
        """Give what became of each image that was not here already, value for value."""
        end = len(self.index.times)
        self.check(self.rows.get(image.time, end) for image in images)
        known = [image for image in images if image.time in self.rows]
        new = [image for image in images if image.time not in self.rows]
        outcomes = {image.time: ADDED for image in new}
        while new:
            room = self.room
            self._append(new[:room])
            new = new[room:]
        for image in known:
            changes = {self._merge(image, channel, overwrite) for channel in image.kelvin}
            if found := [change for change in (DIFFERENT, REPLACED, FILLED) if change in changes]:
                outcomes[image.time] = found[0]
        if known:
            rows = [self.rows[image.time] for image in known]
            self.part.mark(slice(min(rows), max(rows) + 1), self.index)
        return outcomes

    def check(self, rows: Iterable[int], *, again: bool = False) -> None:
        """Read the shards of these rows, once, and clear them of whatever does not read."""
        if again:
            self._checked.clear()
        size, damaged = self.part.record.shard_images, []
        for shard in sorted({row // size for row in rows} - self._checked):
            self._checked.add(shard)
            within = list(range(shard * size, min((shard + 1) * size, len(self.index.times))))
            for channel in self.part.channels():
                held = [row for row in within if self.index.fingerprints[row, COLUMNS[channel]]]
                images: Iterable[np.ndarray] = read_back(self.part, channel, held) if held else ()
                kept = [
                    r for r, one in zip(held, images, strict=True) if self.whole(r, channel, one)
                ]
                for row in set(held).difference(kept):
                    self._forget(row, channel)
                if kept != held or not kept:
                    damaged.append((channel, within or [shard * size], kept))
        if self._overstated:  # or the first image put back in a lost file would vouch for the rest
            self.part.mark(slice(len(self.index.times)), self.index)
            self._overstated = False
        assert self._staging
        for channel, within, kept in damaged:
            rewrite_shard(self.part, channel, within, kept, self._staging)

    def whole(self, row: int, channel: str, image: np.ndarray) -> bool:
        """Whether an image that was read back has all the values that the index claims."""
        coverage = np.float32(self._coverage(image))
        return bool(coverage and coverage >= self.index.coverage[row, COLUMNS[channel]])

    def _forget(self, row: int, channel: str) -> None:
        self.lost.add((self.index.times[row].item(), channel))
        self.index.fingerprints[row, COLUMNS[channel]] = 0
        self.index.coverage[row, COLUMNS[channel]] = 0
        self._overstated = True

    def _mark_again(self, rows: range) -> None:
        """From the pixels. An image keeps a fingerprint of its own until its file is seen again."""
        for channel in self.part.channels():
            for row in (row for row in rows if not np.isnat(self.index.times[row])):
                image, at = read_back(self.part, channel, [row])[0], (row, COLUMNS[channel])
                self.index.coverage[at] = self._coverage(image)
                if self.index.coverage[at] and not self.index.fingerprints[at]:
                    self.index.fingerprints[at] = zlib.crc32(image.tobytes()) + 1
        if rows:
            self.part.mark(slice(rows.start, rows.stop), self.index)

    def _append(self, images: Sequence[Image]) -> None:
        first, index = len(self.index.times), Index.blank([image.time for image in images])
        self.check([first])
        shape = (len(images), *self.part.record.box.shape)
        channels = {channel for image in images for channel in image.kelvin}
        stacks = {channel: np.full(shape, np.nan, np.float32) for channel in channels}
        for row, image in enumerate(images):
            for channel, kelvin in image.kelvin.items():
                stacks[channel][row] = kelvin
                index.fingerprints[row, COLUMNS[channel]] = image.fingerprints[channel]
                index.coverage[row, COLUMNS[channel]] = self._coverage(kelvin)
        self.part.append(first, index, stacks)
        self.index = self.index.joined(index)
        self.rows |= {image.time: first + row for row, image in enumerate(images)}

    def _merge(self, image: Image, channel: str, overwrite: bool) -> str | None:
        row, given = self.rows[image.time], image.kelvin[channel]
        fingerprint = self.fingerprint(image.time, channel)
        held = np.full_like(given, np.nan)
        if fingerprint:
            held = self.part.read(channel, [row], slice(None), slice(None))[0]
        first, second = (given, held) if overwrite else (held, given)
        merged = np.where(np.isnan(first), second, first)
        differs = (given < held) | (given > held)
        if differs.any():  # what is corrupt by itself yields to what is sound, whichever came first
            bad, other_bad = (
                screening.find_faults(one[None], channel, 1)[0] for one in (first, second)
            )
            np.copyto(merged, second, where=differs & (bad > 0) & (other_bad == 0))
        changed = not np.array_equal(merged, held, equal_nan=True)
        if changed:
            self.part.replace(channel, row, merged, len(self.index.times))
        if np.array_equal(merged, given, equal_nan=True):
            fingerprint = image.fingerprints[channel]
        elif changed:
            fingerprint = combine_fingerprints([fingerprint, image.fingerprints[channel]])
        self.index.fingerprints[row, COLUMNS[channel]] = fingerprint
        self.index.coverage[row, COLUMNS[channel]] = self._coverage(merged)
        if differs.any():
            return DIFFERENT if (merged == held)[differs].any() else REPLACED
        return FILLED if changed else None

    def _coverage(self, kelvin: np.ndarray) -> float:
        return min(np.count_nonzero(~np.isnan(kelvin)) / self.part.record.wanted_pixels, 1)
