from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
from rio_cogeo.cogeo import cog_validate

from rainmap.core.grid import lattice_box
from rainmap.maps.bands import Band, Category
from rainmap.maps.cog import write_cog

DEPTH = Band("depth", "Rain <depth>", "mm")
STATE = Band(
    "state", "State", classes=(Category(0, 'dry & "hot"', "#ffeedd"), Category(3, "wet", "#000080"))
)
NOTE = '<a & "b"> &amp; Bɔlga'


def grid_of(height, width):
    return lattice_box((-3, 11 - height / 40, -3 + width / 40, 11))


@pytest.mark.parametrize("shape", [(1, 1), (132, 144), (256, 17), (257, 30), (600, 700)])
@pytest.mark.parametrize("band", [DEPTH, STATE])
def test_any_size_is_a_valid_cog_with_the_same_values(tmp_path, shape, band):
    values = np.random.default_rng(0).choice([0, 3, band.nodata], shape).astype(band.dtype)
    write_cog(path := tmp_path / "a.tif", values, grid_of(*shape), band, {"note": NOTE})
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(path) as raster:
        np.testing.assert_array_equal(raster.read(1), values)
        np.testing.assert_equal(raster.nodata, band.nodata)
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert raster.crs.to_epsg() == 4326
        assert raster.transform[:6] == (0.025, 0, -3, 0, -0.025, 11)
        assert raster.descriptions == (band.description,)
        assert raster.units == (None if band.classes else "mm",)
        assert raster.tags()["note"] == NOTE
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.qml", "a.tif"]


def test_overviews_invent_no_values(tmp_path):
    values = np.random.default_rng(0).choice([0.0, 1.0], (600, 700))
    write_cog(tmp_path / "a.tif", values, grid_of(600, 700), DEPTH)
    with rasterio.open(tmp_path / "a.tif", overview_level=0) as overview:
        assert set(np.unique(overview.read())) == {0, 1}


def test_classes_have_a_palette_and_a_style(tmp_path):
    write_cog(tmp_path / "a.tif", np.zeros((2, 2)), grid_of(2, 2), STATE)
    with rasterio.open(tmp_path / "a.tif") as raster:
        assert raster.colormap(1)[3] == (0, 0, 128, 255)
    style = ElementTree.parse(tmp_path / "a.qml")
    assert [entry.get("label") for entry in style.iter("paletteEntry")] == [
        'dry & "hot"',
        "wet",
        "no data",
    ]
    assert style.find("pipe/rasterrenderer").get("nodataColor") == "154,154,154,255"


@pytest.mark.parametrize(
    ("values", "limits"),
    [([2, np.nan, 12], [2, 12]), ([4, 4, 4], [4, 5]), ([np.nan] * 3, [0, 1])],
)
def test_a_band_without_colours_is_styled_over_its_values(tmp_path, values, limits):
    write_cog(tmp_path / "a.tif", np.array([values], float), grid_of(1, 3), DEPTH)
    stops = [
        float(item.get("value")) for item in ElementTree.parse(tmp_path / "a.qml").iter("item")
    ]
    assert [stops[0], stops[-1]] == limits
