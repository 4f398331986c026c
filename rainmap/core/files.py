"""Finding input files, and writing output so that it is never seen half done."""

import glob
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.text import option

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]+:(/|:)|/vsi\w+/)", re.IGNORECASE)  # a Path drops one slash
_PARTIAL = ".rainmap-partial"


def as_paths(paths: Paths) -> list[Path]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(path).expanduser() for path in given]


def output_path(path: PathLike) -> Path:
    """Every output that a user names comes through here."""
    if _URL.match(str(path)):
        raise UsageError(
            f"Cannot write to {path}: it is a URL. Write to a local path, and copy the result."
        )
    return Path(path).expanduser()


def find_files(paths: Paths) -> list[str]:
    """List, sorted and once each, the files in any mix of files, folders and globs.

    Folders are searched recursively, passing over hidden entries. A `.zarr` folder counts as
    one file. Paths are absolute strings, because archives hold too many to make a Path of each.
    """
    found: set[str] = set()
    for path in as_paths(paths):
        matches = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        if not matches:
            raise RainmapError(f"{path}: no such file or folder. Check the path.")
        for match in map(os.path.abspath, matches):
            found.update(_walk(match, set()) if Path(match).is_dir() else [match])
    return sorted(found)


def _walk(folder: str, visited: set[str]) -> Iterator[str]:
    if folder.lower().endswith(".zarr"):
        yield folder
    elif (real := os.path.realpath(folder)) not in visited:  # links can form a loop
        visited.add(real)
        for entry in list(os.scandir(folder)):
            if not entry.name.startswith("."):
                yield from _walk(entry.path, visited) if entry.is_dir() else [entry.path]


def force_to_disk(path: Path) -> None:
    """Make a file's bytes, or the names in a folder, outlast a power cut."""
    if os.name == "posix" or path.is_file():
        handle = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def replacing(target: PathLike, *, durable: bool = True) -> Iterator[Path]:
    """Give a path beside `target` to write to; it becomes `target` if the block succeeds.

    A file that is not `durable` may be empty after a power cut, so must be one that can be remade.
    """
    target = output_path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    try:
        yield partial
        if durable:
            force_to_disk(partial)
        partial.replace(target)
        if durable:
            force_to_disk(target.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(target: PathLike, content: str | bytes, *, durable: bool = True) -> None:
    with replacing(target, durable=durable) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """An empty folder of a fixed name, gone afterwards. The caller must be its only user."""
    shutil.rmtree(folder, ignore_errors=True)  # what a killed run left
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_partial_files(folder: Path, *, recursive: bool = True) -> None:
    """Clear what a killed process left. The caller must be the folder's only writer."""
    for partial in (folder.rglob if recursive else folder.glob)(f".*{_PARTIAL}"):
        partial.unlink()


def refuse_to_replace(target: PathLike, *, overwrite: bool) -> None:
    """Stop before any work is done if the result could not, or should not, be saved."""
    target = output_path(target)
    if target.is_dir():
        raise RainmapError(f"{target} is a folder. Give the name of a file to write.")
    if target.exists() and not overwrite:
        raise RainmapError(
            f"{target} already exists. Choose another name, or add {option('overwrite', True)}."
        )
    parent = next(folder for folder in target.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise RainmapError(
            f"Cannot write {target}: {parent} is not a folder that you may write to. "
            "Choose another path."
        )


@contextmanager
def sole_writer(lock_file: Path, folder: Path) -> Iterator[None]:
    """Hold a lock that the system frees if the process dies.

    The lock file is removed afterwards, and so are folders that were made only to hold it.
    """
    made = [parent for parent in lock_file.parents if not parent.exists()]
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RainmapError(
            f"Another rainmap run is writing to {folder}. Wait for it, or use another folder."
        ) from None
    try:
        yield
    finally:
        try:
            with suppress(OSError):
                lock_file.unlink()  # while it is held: afterwards it could be the next run's
        finally:
            lock.release()
        with suppress(OSError):
            for parent in made:
                parent.rmdir()


def write_if_changed(path: Path, content: bytes, *, durable: bool = False) -> None:
    with suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    write_whole(path, content, durable=durable)


def remove(files: Iterable[Path], root: Path, *, durable: bool = False) -> None:
    """Delete files, and then the folders below `root` that this leaves empty."""
    folders = set()
    for path in files:
        path.unlink(missing_ok=True)
        folders.add(path.parent)
    for folder in folders:
        with suppress(OSError):
            if durable:
                force_to_disk(folder)
            while folder != root:
                folder.rmdir()
                folder = folder.parent
