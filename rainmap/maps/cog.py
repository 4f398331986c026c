"""The one writer of cloud-optimised GeoTIFFs.

GDAL describes the raster: its projection, nodata and colours. The tiles are laid out here, because
GDAL cannot be given compressed ones, and compressing them itself took a quarter of a run.
"""

import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from isal import isal_zlib
from odc.geo.geobox import GeoBox
from rasterio.io import MemoryFile

from rainmap.core.files import write_whole
from rainmap.maps.bands import Band, style_file

Fields = dict[int, tuple[int, int, bytes]]  # a TIFF directory: by tag, the type, count and value

_TILE = 256
_SUBFILE_TYPE, _WIDTH, _HEIGHT, _TILE_OFFSETS, _TILE_SIZES, _NODATA = 254, 256, 257, 324, 325, 42113
_METADATA = 42112
_FIRST_PRIVATE_TAG = 32768  # from here on are the projection and the tags, which overviews lack
_LONG = 4
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, _LONG: 4, 5: 8, 12: 8}
# How GDAL knows that it can fetch a tile and its length in one request.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_PREAMBLE = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s\0" % (len(_LAYOUT), _LAYOUT)


def write_cog(
    path: Path, values: np.ndarray, grid: GeoBox, band: Band, tags: Mapping[str, str] | None = None
) -> None:
    """Write one north-up band, whole or not at all, with a QGIS style of the same name."""
    write_whole(path.with_suffix(".qml"), style_file(band.fitted_to(values)), durable=False)
    write_whole(path, encode_cog(values, grid, band, tags or {}), durable=False)


def encode_cog(values: np.ndarray, grid: GeoBox, band: Band, tags: Mapping[str, str]) -> bytes:
    """Overviews take the nearest pixel: any average would invent values, such as half a class."""
    levels = [values.astype(np.dtype(band.dtype).newbyteorder("<"), copy=False)]
    while max(levels[-1].shape) > _TILE:
        levels.append(levels[-1][::2, ::2])
    tiles = [_tiles(level, band.nodata) for level in levels]
    described = _with_tags(_describe(grid, replace(band, ramp=())), tags)
    overview = {t: f for t, f in described.items() if t < _FIRST_PRIVATE_TAG or t == _NODATA}
    directories = [described] + [overview | {_SUBFILE_TYPE: _longs(1)} for _ in levels[1:]]
    for fields, level, own in zip(directories, levels, tiles, strict=True):
        fields[_HEIGHT], fields[_WIDTH] = map(_longs, level.shape)
        fields[_TILE_OFFSETS] = fields[_TILE_SIZES] = _longs(*map(len, own))

    # Directories come first, and then the tiles, from the coarsest level to the finest.
    sizes = (len(_encode(fields, 0, 0)) for fields in directories)
    *starts, position = accumulate(sizes, initial=8 + len(_PREAMBLE))
    data = []
    for fields, own in zip(directories[::-1], tiles[::-1], strict=True):
        offsets = []
        for tile in own:
            data += [struct.pack("<I", len(tile)), tile, tile[-4:]]
            offsets.append(position + 4)
            position += len(tile) + 8
        fields[_TILE_OFFSETS] = _longs(*offsets)
    encoded = map(_encode, directories, starts, [*starts[1:], 0])
    return b"".join([b"II*\0", struct.pack("<I", starts[0]), _PREAMBLE, *encoded, *data])


def _tiles(level: np.ndarray, nodata: float) -> list[bytes]:
    tiles = []
    for top in range(0, level.shape[0], _TILE):
        for left in range(0, level.shape[1], _TILE):
            part = level[top : top + _TILE, left : left + _TILE]
            tile = np.full((_TILE, _TILE), nodata, level.dtype)
            tile[: part.shape[0], : part.shape[1]] = part
            tiles.append(isal_zlib.compress(tile.data, 1))
    return tiles


def _with_tags(fields: Fields, tags: Mapping[str, str]) -> Fields:
    """GDAL keeps its tags as XML, in which it escapes each value twice."""
    items = "".join(
        f"  <Item name={quoteattr(name)}>{escape(escape(str(value)))}</Item>\n"
        for name, value in tags.items()
    )
    kind, _, xml = fields[_METADATA]
    xml = xml.replace(b"</GDALMetadata>", f"{items}</GDALMetadata>".encode(errors="replace"))
    return fields | {_METADATA: (kind, len(xml), xml)}


@lru_cache
def _describe(grid: GeoBox, band: Band) -> Fields:
    """The directory that GDAL writes for the grid's first pixel."""
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=1,
            height=1,
            count=1,
            dtype=band.dtype,
            nodata=band.nodata,
            crs=str(grid.crs),
            transform=grid.affine,
            compress="deflate",
            tiled=True,
            blockxsize=_TILE,
            blockysize=_TILE,
            sparse_ok=True,
            endianness="little",
        ) as raster:
            raster.set_band_description(1, band.description)
            if band.classes:
                raster.write_colormap(1, band.palette)
            else:
                raster.set_band_unit(1, band.units)
        tiff = memory.read()
    (start,) = struct.unpack_from("<I", tiff, 4)
    fields = {}
    for entry in range(start + 2, start + 2 + 12 * struct.unpack_from("<H", tiff, start)[0], 12):
        tag, kind, count, offset = struct.unpack_from("<HHII", tiff, entry)
        size = count * _TYPE_BYTES[kind]
        first = offset if size > 4 else entry + 8
        fields[tag] = kind, count, tiff[first : first + size]
    return fields


def _encode(fields: Fields, start: int, next_start: int) -> bytes:
    """A directory at `start`, followed by the values that are too long to stand in it."""
    entries, values = [], b""
    for tag, (kind, count, value) in sorted(fields.items()):
        if len(value) > 4:
            offset = start + 2 + 12 * len(fields) + 4 + len(values)
            values += value + b"\0" * (len(value) % 2)
            value = struct.pack("<I", offset)
        entries.append(struct.pack("<HHI4s", tag, kind, count, value))
    return b"".join(
        [struct.pack("<H", len(fields)), *entries, struct.pack("<I", next_start), values]
    )


def _longs(*numbers: int) -> tuple[int, int, bytes]:
    return _LONG, len(numbers), struct.pack(f"<{len(numbers)}I", *numbers)
