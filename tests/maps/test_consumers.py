"""The programs that users have must accept a folder, on both grids."""

import json
import os
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pyproj
import pystac
import pytest
from affine import Affine
from compliance_checker.suite import CheckSuite
from odc.geo.geobox import GeoBox
from PIL import Image
from pystac.validation import JsonSchemaSTACValidator
from rio_cogeo.cogeo import cog_validate

from tests.support.map_folders import write_maps

GEOSTATIONARY = "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8"
GRIDS = {
    "latlon": GeoBox((8, 12), Affine(0.025, 0, -1, 0, -0.025, 10), "EPSG:4326"),
    "native": GeoBox((8, 12), Affine(3000, 0, -3e5, 0, -3000, 1.2e6), GEOSTATIONARY),
}
MASK = "geotiff/2020/01/mask_20200101T0000Z_3h.tif"
NETCDF = "netcdf/rainmap_20200101.nc"
OUTPUTS = ("mask", "probability", "amount")
DRY, RAIN, GREY = (247, 243, 232), (31, 111, 196), (154, 154, 154)

STORM = np.kron([[10, 0], [0, np.nan]], np.ones((4, 6)))
AMOUNTS = [STORM, STORM * np.nan, np.zeros((8, 12))]
STORM_COLOURS = [RAIN, DRY, DRY, GREY]

QGIS_PYTHON = "/usr/bin/python3"
PROBE = Path(__file__).parents[1] / "support" / "qgis_probe.py"


@pytest.fixture(scope="module", params=GRIDS)
def grid(request):
    return GRIDS[request.param]


@pytest.fixture(scope="module")
def folder(grid, tmp_path_factory):
    """Moved after it was written, since users copy folders about."""
    place = tmp_path_factory.mktemp("maps")
    write_maps(place / "a", AMOUNTS, grid=grid, outputs=OUTPUTS, formats=("geotiff", "netcdf"))
    return (place / "a").rename(place / "pluie d'été")


def output_of(*command):
    is_qgis = command[0] == QGIS_PYTHON
    if not shutil.which(command[0]) or (is_qgis and not Path("/usr/share/qgis/python").exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{'python3-qgis' if is_qgis else command[0]} is not installed"
        )
    environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "Asia/Tokyo"}
    environment |= {"QT_QPA_PLATFORM": "offscreen", "GDAL_PAM_ENABLED": "NO"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def qgis(*arguments):
    return json.loads(output_of(QGIS_PYTHON, PROBE, *map(str, arguments)))


def assert_placed(crs, extent, grid):
    """The corners must land on the same longitudes and latitudes, to about a centimetre."""
    corners = [
        pyproj.Transformer.from_crs(str(known), 4326, always_xy=True).transform(box[::2], box[1::2])
        for known, box in ((crs, list(extent)), (grid.crs, list(grid.boundingbox)))
    ]
    np.testing.assert_allclose(*corners, atol=1e-7, rtol=0)


def quarters(picture):
    with Image.open(picture) as image:
        return [image.convert("RGB").getpixel((x, y)) for y in (8, 24) for x in (12, 36)]


def test_rio_cogeo(folder):
    results = [cog_validate(path, strict=True, quiet=True) for path in folder.rglob("*.tif")]
    assert results == [(True, [], [])] * 6


def test_the_ioos_checker_finds_no_fault_under_cf_1_8(folder):
    suite = CheckSuite()
    suite.load_all_available_checkers()
    with suite.load_dataset(str(folder / NETCDF)) as dataset:
        results, crashes = suite.run_all(dataset, ["cf:1.8"])["cf:1.8"]
    assert not crashes
    assert len(results) > 10
    scores = [(result.value, result.msgs) for result in results]  # each (points, out of)
    assert [messages for (points, most), messages in scores if points < most] == []


def test_pystac_reads_and_validates_the_catalogue(folder, grid):
    validator = JsonSchemaSTACValidator(allow_list=[])  # fetch nothing: pystac has the schemas
    for name in ("projection", "classification"):
        schema = resources.files("pystac.extensions") / f"json-schema/{name}/v2.0.0.json"
        uri = f"https://stac-extensions.github.io/{name}/v2.0.0/schema.json"
        validator.schema_cache[uri] = json.loads(schema.read_text())
    catalog = pystac.Catalog.from_file(folder / "stac/catalog.json")
    (collection,), items = catalog.get_collections(), list(catalog.get_items(recursive=True))
    for node in (catalog, collection, *collection.get_children(), *items):
        assert node.validate(validator=validator)
    assert [item.datetime.hour for item in items] == [0, 6]
    assert [time.hour for time in collection.extent.temporal.intervals[0]] == [0, 9]
    item = items[0]
    assert item.get_collection().id == collection.id == item.collection_id
    assert Path(item.assets["mask"].get_absolute_href()) == folder / MASK
    assert item.properties["rainmap:valid_fraction"] == 0.75
    projection = item.ext.proj
    stated = GeoBox(projection.shape, Affine(*projection.transform), projection.crs_string)
    assert_placed(stated.crs, stated.boundingbox, grid)
    np.testing.assert_allclose(item.bbox, grid.footprint(4326).boundingbox, atol=1e-4)


@pytest.mark.consumers
@pytest.mark.parametrize("source", ["{}/" + MASK, 'NETCDF:"{}/' + NETCDF + '":rain_mask'])
def test_gdalinfo(folder, grid, source):
    info = json.loads(output_of("gdalinfo", "-json", source.format(folder)))
    corners = info["cornerCoordinates"]
    extent = corners["lowerLeft"] + corners["upperRight"]
    assert_placed(info["coordinateSystem"]["wkt"], extent, grid)
    assert {band["noDataValue"] for band in info["bands"]} == {255}
    assert "Rain or no rain in the window" in json.dumps(info["bands"][0])


@pytest.mark.consumers
def test_cdo(folder, grid, monkeypatch):
    monkeypatch.chdir(folder)  # CDO cannot take a path with a quote in it
    summary = output_of("cdo", "sinfon", NETCDF)
    kind = "lonlat" if grid.crs.geographic else "geostationary"
    for words in (kind, "points=96 (12x8)", "rain_mask", "8 steps", "2020-01-01 21:00:00"):
        assert words in summary
    sums = output_of("cdo", "-s", "output", "-fldsum", "-selname,rain_amount", NETCDF)
    np.testing.assert_array_equal(np.array(sums.split(), float)[:3], [240, np.nan, 0])


@pytest.mark.consumers
@pytest.mark.parametrize(
    ("output", "legend"),
    [
        ("mask", ["dry", "rain", "no data"]),
        ("amount", ["0 mm", "0.1 mm", "1 mm", "5 mm", "10 mm", "20 mm", "50 mm"]),
    ],
)
def test_qgis_styles_a_geotiff(folder, grid, tmp_path, output, legend):
    layer = qgis("layer", folder / MASK.replace("mask", output), tmp_path)
    assert_placed(layer["crs"], layer["extent"], grid)
    assert layer["legend"] == legend
    assert quarters(tmp_path / "layer.png") == STORM_COLOURS


@pytest.mark.consumers
def test_qgis_places_the_netcdf(folder, grid, tmp_path):
    layer = qgis("layer", f'NETCDF:"{folder / NETCDF}":rain_mask', tmp_path)
    assert_placed(layer["crs"], layer["extent"], grid)
    assert list(qgis("mesh", folder / NETCDF, tmp_path)["steps"].values()) == [8, 8, 8]


@pytest.mark.consumers
@pytest.mark.parametrize("name", ["rainmap.qgs", "qgis/rainmap_202001.qgs", "only NetCDF"])
def test_the_slider_shows_each_window_alone_and_a_gap_in_grey(folder, grid, tmp_path, name):
    path = folder / name
    if name == "only NetCDF":
        path = write_maps(tmp_path / "m", AMOUNTS, grid=grid, outputs=OUTPUTS) / "rainmap.qgs"
    project = qgis("project", path, tmp_path, 0, 1, 2)
    assert project["valid"]
    assert project["animated"]
    assert_placed(project["project_crs"], project["extent"], grid)
    assert (project["layers"], project["frames"]) == (6, 3)
    assert project["start"] == "2020-01-01T00:00:00Z"
    assert project["shown"] == [["mask 2020-01-01 00:00 UTC"], [], ["mask 2020-01-01 06:00 UTC"]]
    pictures = [quarters(tmp_path / f"{frame}.png") for frame in range(3)]
    assert pictures == [STORM_COLOURS, [GREY] * 4, [DRY] * 4]
