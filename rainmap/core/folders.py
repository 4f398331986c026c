"""How every output folder is written: lock it, stage new files, move them in, and recover."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rainmap.core.errors import RainmapError
from rainmap.core.files import force_to_disk, scratch_folder, sole_writer

_LOCK = ".rainmap-lock"
_STAGING = ".rainmap-staging"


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
