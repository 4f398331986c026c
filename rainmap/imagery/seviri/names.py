"""What the names of SEVIRI files say, and which zips hold them. It imports no satpy."""

import datetime as dt
import re
import zipfile
from pathlib import PurePosixPath

from rainmap.core.errors import reading

SENSOR = "seviri"
INTERVAL = dt.timedelta(minutes=15)
_QUARTERS = [f"{minute // 15 * 15:02}" for minute in range(100)]  # faster than formatting each

NATIVE = re.compile(
    r"(?P<platform>MSG\d)-SEVI-MSG15-\w{4}-NA-(?P<time>\d{12})\d\d\.\d+Z([^.]*\.nat|[^.]*)(\.zip)?$",
    re.IGNORECASE,
)
HRIT = re.compile(
    r"H-000-MSG\w{3}-(?P<stream>MSG\w{9})-(?P<channel>\w{6})___-(?P<segment>\w{6})___"
    r"-(?P<time>\d{12})-[C_]_(\.bz2)?$",
    re.IGNORECASE,
)
NETCDF = re.compile(
    r"W_XX-EUMETSAT-.*(?P<platform>MSG\d).SEVIRI_C_EUMG_(?P<time>\d{12})\d\d\.nc$", re.IGNORECASE
)
DATA_TAILOR = re.compile(r"HRSEVIRI\w*?_(?P<time>\d{8}T\d{4})\d\dZ_.*\.nc$", re.IGNORECASE)
SATPY_CF = re.compile(r"Meteosat-\d+-seviri-(.*-)?(?P<start>\d{14})-(?P<end>\d{14})\.nc$")


def named_time(digits: str) -> dt.datetime:
    """Read YYYYMMDDhhmm[ss], with or without a T before the hour."""
    return dt.datetime.fromisoformat(f"{digits[:8]}T{digits[8:].lstrip('Tt')}")


def nearest_scan(digits: str) -> dt.datetime:
    """For a name that gives the true start of the scan. Rapid scans begin every five minutes."""
    time = named_time(digits) + dt.timedelta(minutes=2)
    return time.replace(minute=time.minute // 5 * 5)


def satpy_scan(name: str) -> dt.datetime | None:
    """The time, to the nearest minute, of a file from satpy's CF writer that holds one scan."""
    if match := SATPY_CF.match(name):
        start, end = named_time(match["start"]), named_time(match["end"])
        if end - start <= INTERVAL:
            return (start + dt.timedelta(seconds=30)).replace(second=0)
    return None


def named_slot(digits: str) -> dt.datetime:
    """Floored, not rounded: a native file is named for the end of its scan, 12 minutes in."""
    return dt.datetime.fromisoformat(f"{digits[:8]}T{digits[8:10]}{_QUARTERS[int(digits[10:])]}")


def is_zip(path: str) -> bool:
    return path[-4:].lower() == ".zip"


def holds_native(path: str) -> bool:
    with reading(path), zipfile.ZipFile(path) as archive:
        return bool(native_members(archive))


def native_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Without hidden files, such as the `._` twin that macOS adds."""
    return [
        info
        for info in archive.infolist()
        if PurePosixPath(info.filename.lower()).match("[!.]*.nat")
    ]
