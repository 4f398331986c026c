"""`extract` keeps every place, where it is, with what the user knows of it."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.map_folders import write_maps

NAN = np.nan
WEST, EAST = shapely.box(-0.8, 9.2, -0.4, 9.6), shapely.box(0.4, 9.2, 0.8, 9.6)


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    """One day: 2 mm west of Greenwich, and 6 mm east of it."""
    mm = np.tile(np.repeat([2.0, 6.0], 40), (1, 40, 1))
    return write_maps(tmp_path_factory.mktemp("maps"), mm, window="1D")


def table(folder, *lines):
    (folder / "places.csv").write_text("\n".join(lines), "utf-8")
    return folder / "places.csv"


def polygons(path, shapes=(WEST, EAST), names=("Béléko", "Ténéra"), **options):
    shapes, fields = shapely.to_wkb(np.array(shapes, object)), [np.array(names, object)]
    pyogrio.raw.write(
        path, shapes, fields, ["name"], crs="EPSG:4326", geometry_type="Polygon", **options
    )
    return path


def rain(rows):
    return dict(zip(rows["name"], rows["rain_mm"], strict=True))


def test_every_row_is_kept_with_its_columns_as_text(maps, tmp_path, rainmap):
    at = table(
        tmp_path,
        "name,policy,lat,lon,Start,rain_mm,note",
        "Akora,00123,9.4,-0.3,May,1e3,=1+1",
        "Akora,00124,9.6,0.2,June,,NA",
        "Akora,00125,9.6,0.2,,,",
        "Belim,00126,,,,,",
        ",00127,9.5,-0.5,,,",
    )
    result = rainmap("extract", maps, "--at", at, "-o", tmp_path / "t.csv")
    assert "no coordinates for 1 place, whose values are blank: Belim" in result.stderr
    rows = pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False)
    assert list(rows["name"]) == ["Akora", "Akora", "Akora", "Belim", "#5"]
    assert list(rows["rain_mm"]) == ["2.0", "6.0", "6.0", "", "2.0"]
    assert rows.iloc[:2, -4:].to_dict("list") == {
        "policy": ["00123", "00124"],
        "place_Start": ["May", "June"],
        "place_rain_mm": ["1e3", ""],
        "note": ["'=1+1", "NA"],
    }
    assert list(api.extract(maps, at)["policy"]) == [f"00{n}" for n in range(123, 128)]
    assert "policy" not in api.extract(maps, at, keep_columns=False)


def test_no_place_is_taken_for_units_or_a_total(maps, tmp_path):
    at = table(tmp_path, "name,lat,lon", "Akora,,", "Belim,9.4,-0.3", "Sum,9.6,0.2", "Total,,")
    np.testing.assert_equal(rain(api.extract(maps, at)), {"Akora": NAN, "Belim": 2, "Sum": 6})


def test_season_tells_apart_places_that_share_a_name(maps, tmp_path):
    at = table(tmp_path, "name,lat,lon,time,temp", "A,9.4,-0.3,noon,hot", "A,9.6,0.2,dawn,1")
    api.extract(maps, at, tmp_path / "t.csv", by="day")
    totals = api.season(tmp_path / "t.csv")["overall"]["rain_mm"]
    assert totals.to_series().to_dict() == {"A #1": 2, "A #2": 6}


@pytest.mark.parametrize(
    "lines",
    [
        ("name,lat,N/S,lon,E/W", "A,9.4,N,0.3,W", "B,9.6,N,0.2,E"),
        ("name,Lat Deg,Lat Min,Lon Deg,Lon Min,E/W", "A,9,24,0,18,W", "B,9,36,0,12,E"),
        ("name,lat_min,lat_deg,lon_min,lon_deg", "A,24,9,18,-0", "B,36,9,12,0"),
        ("name,lat,min,sec,lon,min,sec,hem", "A,9,23,59.999,0,18,,west", "B,9,36,0,0,12,0,east"),
        ("name,Lat,,Long,,", ",deg,min,deg,min,", "A,9,24,0,18,W", "B,9,36,0,12,E"),
        ("name,lat,lat_dir,lon,lon_dir", "A,9.4,n,-0.3,O", "B,9.6,n,0.2,e"),
        ("name,lat,zone,lon,tmin", "A,9.4,South,-0.3,21", "B,9.6,North,0.2,22"),
    ],
)
def test_a_position_in_several_columns(maps, tmp_path, lines):
    rows = api.extract(maps, table(tmp_path, *lines))
    np.testing.assert_allclose(rows[["lat", "lon", "rain_mm"]], [[9.4, -0.3, 2], [9.6, 0.2, 6]])


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (("name,lat,lon,E/W", "A,9.4,-0.3,E"), "leaves the sign of 'lon' in doubt"),
        (("name,lat,lon,E/W", "A,9.4,0.3,W", "B,9.4,0.3,"), "line 3 has nothing under 'E/W'"),
        (("name,lat,lon,E/W", "A,9.4,0.3,X"), "not E or W"),
        (("name,lat,lon,side", "A,9.4,0.3,W"), "hemisphere of 'lon' under 'side'"),
        (("name,lat,lat min,lon", "A,9,75,0.3"), "not from 0 to 60"),
        (("name,lat,lat min,lon", "A,9.4,24,0.3"), "Give whole degrees"),
    ],
)
def test_a_position_in_doubt_is_refused(maps, tmp_path, lines, words):
    with pytest.raises(RainmapError, match=words):
        api.extract(maps, table(tmp_path, *lines))


def test_a_feature_without_a_shape_is_kept(maps, tmp_path, caplog):
    at = polygons(tmp_path / "a.gpkg", (WEST, None, EAST), ["A", "B", "C"])
    np.testing.assert_equal(rain(api.extract(maps, at)), {"A": 2, "B": NAN, "C": 6})
    assert "whose values are blank: B" in caplog.text


def test_several_layers(maps, tmp_path):
    polygons(tmp_path / "a.gpkg", [WEST], ["A"], layer="West")
    at = polygons(tmp_path / "a.gpkg", [EAST], ["C"], layer="East")
    assert rain(api.extract(maps, at, where=["layer=West", "layer=East"])) == {"A": 2, "C": 6}
    with pytest.raises(RainmapError, match="2 layers"):
        api.extract(maps, at, where=["layer=West", "layer=North"])


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1"])
@pytest.mark.parametrize("stated", [None, "UTF-8", "1252"])
def test_a_zipped_shapefile_that_may_misstate_its_encoding(maps, tmp_path, encoding, stated):
    polygons(tmp_path / "a.shp", encoding=encoding)
    (tmp_path / "a.cpg").unlink()
    if stated:
        (tmp_path / "a.cpg").write_text(stated)
    with zipfile.ZipFile(tmp_path / "shared.zip", "w") as archive:
        for part in tmp_path.glob("a.*"):
            archive.write(part, f"districts/{part.name}")
    for name in ("a.shp", "shared.zip"):
        assert rain(api.extract(maps, tmp_path / name)) == {"Béléko": 2, "Ténéra": 6}


def test_a_shapefile_in_another_alphabet(maps, tmp_path):
    at = polygons(tmp_path / "a.shp", names=("الخرطوم", "سنار"), encoding="CP1256")
    assert rain(api.extract(maps, at)) == {"الخرطوم": 2, "سنار": 6}


def test_an_open_ring_and_its_fields(maps, tmp_path):
    ring = {"type": "Polygon", "coordinates": [list(WEST.exterior.coords)[:-1]]}
    fields = {"name": "A", "policy": "007", "plots": 3, "crops": ["maize", "yam"]}
    (at := tmp_path / "a.geojson").write_text(
        json.dumps({"type": "Feature", "properties": fields, "geometry": ring})
    )
    row = api.extract(maps, at).iloc[0]
    assert list(row[["rain_mm", "policy", "plots", "crops"]]) == [2, "007", "3", "maize, yam"]


def test_a_name_that_the_console_cannot_spell(maps, tmp_path):
    at = table(tmp_path, "name,lat,lon", "A,9.4,0.3")
    command = ["-c", "from rainmap.cli.main import main; main()", "extract", maps, "--at", at]
    printed = subprocess.check_output(
        [sys.executable, *command, "-o", tmp_path / "Akɔra.csv"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert rb"Ak\u0254ra.csv" in printed


def test_columns_keep_the_letters_that_the_user_wrote(maps, tmp_path):
    at = table(tmp_path, "name,lat,lon,№,size", "Plot № 1,9º24',-0.5,№ 7,2½ m²")
    vectors = polygons(tmp_path / "plots.gpkg", names=("№ 1", "№ 2"))

    (row,) = api.extract(maps, at).to_dict("records")

    assert (row["name"], row["№"], row["size"], row["lat"]) == ("Plot № 1", "№ 7", "2½ m²", 9.4)
    assert rain(api.extract(maps, vectors)) == {"№ 1": 2, "№ 2": 6}
