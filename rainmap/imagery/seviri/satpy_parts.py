"""All that rainmap takes from satpy's internals: header layouts, calibration and the grid.

satpy's `Scene` reads a whole file to give a crop, so the readers here fetch rows themselves.
satpy is slow to import: reach this module only once a SEVIRI file has to be opened.
"""

from functools import lru_cache
from typing import IO, Any

import numpy as np
import xarray as xr
from satpy.readers import seviri_l1b_hrit, seviri_l1b_native_hdr
from satpy.readers.core import hrit, seviri

from rainmap.core.errors import RainmapError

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
