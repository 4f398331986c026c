"""The zips that EUMETSAT's Data Store delivers, each with one native file inside."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

from rainmap.core.errors import UnreadableFileError, reading

MAX_UNPACKED_BYTES = 2**30  # a full disk is 271 MB
_SKIP_BYTES = 2**20


class Member:
    """A zipped file that is read forwards only, and so is inflated at most once."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.read, self.tell, self.size = file.read, file.tell, size

    def seek(self, position: int) -> None:
        """By reading: since Python 3.12, a real seek can switch the checksum off."""
        left = position - self.tell()
        while left > 0 and (skipped := len(self.read(min(left, _SKIP_BYTES)))):
            left -= skipped

    def test_checksum(self) -> None:
        self.seek(self.size)


def is_zip(path: str) -> bool:
    return path[-4:].lower() == ".zip"


def holds_native(path: str) -> bool:
    with reading(path), zipfile.ZipFile(path) as archive:
        return bool(_native_members(archive))


@contextmanager
def open_native(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        members = _native_members(archive)
        if len(members) != 1:
            raise UnreadableFileError(
                path, f"it holds {len(members)} .nat files, not one. Unzip it."
            )
        if (size := members[0].file_size) > MAX_UNPACKED_BYTES:
            raise UnreadableFileError(
                path, "it unpacks to over 1 GiB, so is no SEVIRI image. Remove it."
            )
        with archive.open(members[0]) as file:
            yield Member(file, size)


def _native_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without hidden files, such as the `._` twin that macOS adds."""
    return [
        info
        for info in archive.infolist()
        if PurePosixPath(info.filename.lower()).match("[!.]*.nat")
    ]
