"""How every output folder is written: lock it, stage new files, move them in, and recover."""

import json
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rainmap import __version__
from rainmap.core.errors import RainmapError
from rainmap.core.files import (
    force_to_disk,
    remove,
    remove_partial_files,
    scratch_folder,
    sole_writer,
)
from rainmap.core.text import listed, option

_LOCK = ".rainmap-lock"
_STAGING = ".rainmap-staging"
_UNFINISHED = ".rainmap-unfinished"  # lists the old and the new results while they change places
_RELEASED_SCRATCH = (".season-partial", ".season-lock", ".rainmap-partial-*", ".forecast.lock")


@contextmanager
def claim(folder: Path, lock: str = _LOCK) -> Iterator[Path]:
    """Be a folder's only writer, with an empty staging folder inside it.

    What a killed run staged is cleared first. A folder made here goes again if nothing moves in.
    """
    if blocking := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise RainmapError(f"{blocking[0]} is a file. Give a folder to write to.")
    with sole_writer(folder / lock, folder), scratch_folder(folder / _STAGING) as scratch:
        staging = scratch / uuid.uuid4().hex  # out of reach of a killed run's workers
        staging.mkdir()
        yield staging


def move_in(staging: Path, folder: Path, names: Iterable[str]) -> None:
    """Replace files of the folder, in order. They are on the disk when this returns."""
    names = list(names)
    for name in names:
        force_to_disk(staging / name)
    changed = set()
    for name in names:
        target = folder / name
        changed.add(target.parent)
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            changed.update(folder / parent for parent in Path(name).parents)
        (staging / name).replace(target)
    for parent in changed:
        force_to_disk(parent)


@dataclass(frozen=True)
class ResultsFolder:
    """A folder that holds the results of one run, and perhaps the user's own files beside them.

    Attributes:
        path: As `output_path` gives it.
        record: The name of the JSON file that lists the results.
        page: The result that shows the rest. It is the first to go and the last to come.
        others: Globs of whatever else a run writes. Without `overwrite`, none may be there.
        overwrite: Replace earlier results.
        conflict: Given the earlier record, says how those results differ from the new ones. If
            it says nothing, they are renewed without `overwrite`.
        unlisted: Names the earlier results where the record, which may be empty, lists no files.
    """

    path: Path
    record: str
    page: str
    others: Sequence[str]
    overwrite: bool
    conflict: Callable[[dict[str, Any]], str] | None = None
    unlisted: Callable[[dict[str, Any]], Iterable[str]] | None = None

    @contextmanager
    def writing(self, about: Mapping[str, object]) -> Iterator[Path]:
        """Give an empty folder, whose files replace the earlier results if the block succeeds.

        Enter before doing the work: this is what refuses. `about` is read last, for the record.
        """
        with claim(self.path) as staging:
            self._clear_scratch(staging)
            self._refuse_to_replace()
            yield staging
            self._refuse_to_replace()
            self._replace(staging, about)
        (self.path / _UNFINISHED).unlink()  # last, so that a kill at any step leaves it

    def _clear_scratch(self, staging: Path) -> None:
        left = [path for name in _RELEASED_SCRATCH for path in self.path.glob(name)]
        if any(map(Path.is_dir, left)) and not (self.path / self.page).exists():
            self._begin_change(staging, self._earlier_files())
        for path in left:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        remove_partial_files(self.path, recursive=False)

    def _refuse_to_replace(self) -> None:
        for name in self.others:
            if "/" in name and (part := self.path / name.split("/")[0]).is_file():
                raise RainmapError(f"{part} is a file. Give another folder for the results.")
        if self.overwrite:
            return
        remedy = f"Choose another folder, or add {option('overwrite', True)}."
        unfinished = self._with_statistics(_read_record(self.path / _UNFINISHED).get("files", ()))
        earlier = _read_record(self.path / self.record)
        if self.conflict and earlier and self.record not in unfinished:
            if conflict := self.conflict(earlier):
                raise RainmapError(f"{self.path} holds other results: {conflict}. {remedy}")
            return
        taken = [
            name
            for pattern in (self.record, self.page, *self.others)
            for path in sorted(self.path.glob(pattern))
            if (name := path.relative_to(self.path).as_posix()) not in unfinished
        ]
        if taken:
            raise RainmapError(f"{self.path} already holds {listed(taken, 3)}. {remedy}")

    def _replace(self, staging: Path, about: Mapping[str, object]) -> None:
        staged = {p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file()}
        new = sorted(staged - {self.page})
        record = {"format_version": 1, "rainmap_version": __version__, **about, "files": new}
        (staging / self.record).write_text(json.dumps(record, indent=1))
        old = self._earlier_files()
        self._begin_change(staging, {*old, *staged, self.record})
        gone = [self.page, self.record, *sorted(self._with_statistics(old))]
        remove((self.path / name for name in gone), self.path)
        move_in(staging, self.path, [*new, self.record, *staged & {self.page}])

    def _begin_change(self, staging: Path, names: set[str]) -> None:
        (staging / _UNFINISHED).write_text(json.dumps({"files": sorted(names)}))
        move_in(staging, self.path, [_UNFINISHED])

    def _earlier_files(self) -> set[str]:
        names = set(_read_record(self.path / _UNFINISHED).get("files", ()))
        earlier = _read_record(self.path / self.record)
        if "files" in earlier:
            names.update(earlier["files"], [self.record])
        elif self.unlisted:
            names.update(self.unlisted(earlier), [self.record] if earlier else [])
        # Folders are passed around, so a record is not trusted to name only what lies within.
        return {name for name in names if not Path(name).anchor and ".." not in Path(name).parts}

    def _with_statistics(self, names: Iterable[str]) -> set[str]:
        """Those that exist, and what a GIS has kept beside them."""
        both = (f"{name}{extra}" for name in names for extra in ("", ".aux.xml"))
        return {name for name in both if (self.path / name).is_file()}


def _read_record(path: Path) -> dict[str, Any]:
    """Empty if it is absent or damaged."""
    try:
        record = json.loads(path.read_bytes())
        return record if all(isinstance(name, str) for name in record.get("files", ())) else {}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}
