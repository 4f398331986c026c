"""What the forms of level 1.5 share: the grid, the header, calibration, packed rows and flags.

This is all that rainmap takes from satpy's internals.
satpy's `Scene` reads a whole file to give a crop, so the readers here fetch rows themselves.
satpy is slow to import: reach this module only once a SEVIRI file has to be opened.
"""

import datetime as dt
from functools import lru_cache
from typing import IO, Any

import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from satpy.readers import seviri_l1b_hrit, seviri_l1b_native_hdr
from satpy.readers.core import hrit, seviri

from rainmap.core.errors import RainmapError, UnreadableFileError
from rainmap.core.grid import Layout, cut

SIZE = 3712
STEP_M = 3000.403165817
FLAGS = ("validity", "radiometric_quality", "geometric_quality")  # of each line
_HEIGHT_M = 35785831
_EPOCH = dt.datetime(1958, 1, 1)
_SOUTH_EAST_ORIGIN = 2

CHANNEL_ORDER: tuple[str, ...] = tuple(seviri.CHANNEL_NAMES.values())
HRIT_PROLOGUE: np.dtype = seviri_l1b_native_hdr.hrit_prologue
NATIVE_TRAILER: np.dtype = seviri_l1b_native_hdr.native_trailer
NATIVE_FULL_DISK: dict[str, Any] = seviri_l1b_native_hdr.DEFAULT_15_SECONDARY_PRODUCT_HEADER

unpack_10_bit = seviri.dec10216


def decompress_hrit(content: bytes) -> bytes:
    try:
        return hrit.decompress_buffer(content)  # which imports pyPublicDecompWT
    except ImportError as error:
        raise RainmapError(
            "Compressed HRIT, whose names end in C_, needs EUMETSAT's decompressor. "
            'Install it with: pip install "rainmap[hrit]"'
        ) from error


@lru_cache
def native_header(with_text_part: bool) -> np.dtype:
    return seviri_l1b_native_hdr.get_native_header(with_text_part)


def read_hrit_header(file: IO[bytes]) -> dict[str, Any]:
    layouts = (
        seviri_l1b_hrit.msg_hdr_map,
        seviri_l1b_hrit.msg_variable_length_headers,
        seviri_l1b_hrit.msg_text_headers,
    )
    return hrit.parse_header_dict(file, layouts)  # type: ignore[arg-type]


def north_west_corner(size: int, step: float, shifted: bool) -> tuple[float, float]:
    """Projection x and y of a full disk's corner. `shifted` is the grid before December 2017."""
    shift = 0.5 if shifted else 0.0
    _, north, west, _ = seviri.calculate_area_extent(
        {
            "center_point": size / 2,
            "east": 1,
            "west": size,
            "south": 1,
            "north": size,
            "column_step": step,
            "line_step": step,
            "column_offset": shift,
            "line_offset": -shift,
        }
    )
    return west, north


def radiance_to_kelvin(
    radiance: np.ndarray, satellite_id: int, channel: str, radiance_type: int
) -> np.ndarray:
    """`radiance_type` is 1 for spectral radiance and 2 for effective radiance."""
    positive = np.where(radiance > 0, radiance, np.nan).astype(np.float32)
    algorithm = seviri.SEVIRICalibrationAlgorithm(satellite_id, scan_time=None)
    return np.asarray(algorithm.ir_calibrate(positive, channel, radiance_type), np.float32)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def kelvin_by_count(
    satellite_id: int, channel: str, gain: float, offset: float, radiance_type: int
) -> np.ndarray:
    """A table of the temperature that each 10-bit count stands for. Count 0 is missing."""
    counts = xr.DataArray(np.arange(1024, dtype=np.float32))
    algorithm = seviri.SEVIRICalibrationAlgorithm(satellite_id, scan_time=None)
    radiance = algorithm.convert_to_radiance(counts, np.float32(gain), np.float32(offset))
    return radiance_to_kelvin(radiance.to_numpy(), satellite_id, channel, radiance_type)


@lru_cache
def full_disk(longitude: float = 0.0, earth_model: int = 2) -> GeoBox:
    """The grid seen from a longitude. Earth model 1 is the one used before December 2017."""
    if earth_model not in (1, 2):
        raise ValueError(f"unknown Earth model {earth_model}")
    west, north = north_west_corner(SIZE, STEP_M, shifted=earth_model == 1)
    crs = f"+proj=geos +lon_0={longitude} +h={_HEIGHT_M} +a=6378169 +b=6356583.8 +sweep=y +units=m"
    return GeoBox((SIZE, SIZE), Affine(STEP_M, 0, west, 0, -STEP_M, north), crs)


@lru_cache
def scan_layout(disk: GeoBox, south: int, north: int, east: int = 1, west: int = SIZE) -> Layout:
    """The layout of lines and columns, which count from 1 at the south-east corner."""
    part = cut(disk, slice(SIZE - north, SIZE - south + 1), slice(SIZE - west, SIZE - east + 1))
    return Layout(part, south_first=True, east_first=True)


def check_grid(origin: int, step_km: float) -> None:
    if origin != _SOUTH_EAST_ORIGIN or abs(step_km * 1000 - STEP_M) > 0.01:
        raise ValueError("its header does not describe SEVIRI's 3 km grid")


def nominal_time(days: int, milliseconds: int) -> dt.datetime:
    """The slot of a scan that began at this time. Rapid scans begin every five minutes."""
    return _EPOCH + dt.timedelta(days=int(days), minutes=5 * round(int(milliseconds) / 300_000))


def check_time(path: str, named: dt.datetime, held: dt.datetime) -> None:
    if held != named:
        raise UnreadableFileError(
            path,
            f"its name says {named:%Y-%m-%d %H:%M} but it holds {held:%Y-%m-%d %H:%M}. "
            "Restore its original name.",
        )


def unusable(validity: np.ndarray, radiometric: np.ndarray, geometric: np.ndarray) -> np.ndarray:
    """Which lines to drop. Any one bad flag is enough, where satpy asks for all three."""
    return (validity == 2) | (validity == 3) | (radiometric == 4) | (geometric == 4)


def packed_bytes(columns: slice) -> slice:
    """The bytes of a line that hold these columns: five for every four pixels."""
    return slice(columns.start // 4 * 5, -(-columns.stop // 4) * 5)


class Header:
    """The header of a native file, which is also the prologue of an HRIT image."""

    def __init__(self, record: np.void) -> None:
        self._record = record
        image = record["ImageDescription"]
        reference = image["ReferenceGridVIS_IR"]
        check_grid(reference["GridOrigin"], float(reference["ColumnDirGridStep"]))
        self.grid = full_disk(
            round(float(image["ProjectionDescription"]["LongitudeOfSSP"]), 2),
            int(record["GeometricProcessing"]["EarthModel"]["TypeOfEarthModel"]),
        )
        start = record["ImageAcquisition"]["PlannedAcquisitionTime"]["TrueRepeatCycleStart"]
        self.time = nominal_time(start["Days"], start["Milliseconds"])

    def kelvin(self, channel: str, packed: np.ndarray, columns: slice) -> np.ndarray:
        """Calibrate lines cut by `packed_bytes(columns)`, with the nominal coefficients."""
        record, band = self._record, CHANNEL_ORDER.index(channel)
        calibration = record["RadiometricProcessing"]["Level15ImageCalibration"]
        table = kelvin_by_count(
            int(record["SatelliteStatus"]["SatelliteDefinition"]["SatelliteId"]),
            channel,
            float(calibration["CalSlope"][band]),
            float(calibration["CalOffset"][band]),
            int(
                record["ImageDescription"]["Level15ImageProduction"]["PlannedChanProcessing"][band]
            ),
        )
        counts = unpack_10_bit(packed.ravel()).reshape(len(packed), -1)
        first = columns.start % 4
        return table.take(counts[:, first : first + columns.stop - columns.start])
