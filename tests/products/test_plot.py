import json

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image, ImageSequence

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.windows import Period
from rainmap.products.plot import describe, key_for_period
from tests.support.map_folders import write_maps

DRY, RAIN, GREY, RED = (247, 243, 232), (31, 111, 196), (154, 154, 154), (192, 57, 43)
NAN = np.nan


def where_is(colour, image):
    """The share of a picture in that colour, and its middle row and column."""
    found = (np.abs(np.asarray(image.convert("RGB"), int) - colour) <= 4).all(axis=2)
    rows, columns = np.nonzero(found)
    return found.mean(), *(np.median(axis) if len(axis) else NAN for axis in (rows, columns))


def share(colour, path):
    with Image.open(path) as image:
        return where_is(colour, image)[0]


def quarters():
    """Rain in the north-west, nodata in the south-east."""
    return np.kron([[5, 0], [0, NAN]], np.ones((10, 10)))


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    amounts = [quarters(), quarters() * NAN, np.zeros((20, 20))]
    return write_maps(tmp_path_factory.mktemp("maps"), amounts)


def test_a_window_is_drawn_north_up_in_three_colours(maps, tmp_path, rainmap):
    result = rainmap("plot", maps, "-o", tmp_path / "map.png", "--end", "2020-01-01T03:00")
    assert result.exit_code == 0, result.stderr
    assert "Rain or no rain, 1 Jan 2020, 00:00 to 03:00 UTC" in result.stdout
    with Image.open(tmp_path / "map.png") as image:
        rain, dry, grey = (where_is(colour, image) for colour in (RAIN, DRY, GREY))
    assert rain[0] == pytest.approx(grey[0], rel=0.05)
    assert rain[0] == pytest.approx(dry[0] / 2, rel=0.05)
    assert rain[1] < grey[1]
    assert rain[2] < grey[2]
    assert share(RED, tmp_path / "map.png") == 0


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("amount", [0, 6, 6, NAN, NAN]), ("mask", [0, 2 / 10, 2 / 9, NAN, NAN])],
)
def test_a_period_never_shows_a_gap_as_dry(tmp_path, variable, expected):
    amounts = np.zeros((10, 1, 5))  # whole and dry, whole, one gap, two gaps, one gap and dry
    amounts[:2, 0, 1:4] = 3
    amounts[9, 0, 2:] = amounts[8, 0, 3] = NAN
    drawn = api.plot(write_maps(tmp_path / "m", amounts), tmp_path / "p.png", variable=variable)
    np.testing.assert_allclose(drawn[0], expected)
    np.testing.assert_allclose(drawn["valid_fraction"][0], [1, 1, 0.9, 0.8, 0.9])


def test_an_incomplete_total_is_hatched(tmp_path):
    amounts, ink = np.full((10, 8, 8), 2.0), []
    for name in ("whole", "incomplete"):
        api.plot(write_maps(tmp_path / name, amounts), tmp_path / f"{name}.png")
        with Image.open(tmp_path / f"{name}.png") as image:
            ink.append((np.asarray(image.convert("RGB"))[300:600, 300:600, 2] < 70).mean())
        amounts[4] = NAN
    assert ink[0] == 0
    assert ink[1] > 0.01


def test_an_animation_has_a_frame_for_each_window_and_a_grey_one_for_a_gap(maps, tmp_path):
    drawn = api.plot(maps, tmp_path / "storm.GIF")
    with Image.open(tmp_path / "storm.GIF") as gif:
        assert (gif.info["loop"], gif.info["duration"]) == (0, 400)
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(gif)]
    shown = [
        [where_is(colour, frame)[0] > 0.05 for colour in (RAIN, DRY, GREY)] for frame in frames
    ]
    assert shown == [[True, True, True], [False, False, True], [False, True, False]]
    assert len({frame.crop((0, 0, frame.width, 40)).tobytes() for frame in frames}) == 3  # titles
    assert drawn.shape == (3, 20, 20)


def test_an_animation_by_day(tmp_path):
    folder = write_maps(tmp_path / "m", np.ones((20, 4, 4)))
    assert api.plot(folder, tmp_path / "days.gif", by="day").attrs["long_name"] == "Total rain"
    with Image.open(tmp_path / "days.gif") as gif:
        assert gif.n_frames == 3


@pytest.mark.parametrize("name", ["map.png", "map.gif"])
def test_simulated_maps_are_marked(tmp_path, rainmap, name):
    folder = write_maps(tmp_path / "m", [quarters()], simulated=True, name=r"$\frac$ <model>")
    assert rainmap("plot", folder, "-o", tmp_path / name).stdout.startswith("SIMULATED")
    assert share(RED, tmp_path / name) > 0.001


def test_a_native_grid_is_drawn_north_up(tmp_path):
    crs = "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8"
    grid = GeoBox((20, 20), Affine(3000, 0, -3e5, 0, -3000, 1.2e6), crs)
    api.plot(write_maps(tmp_path / "m", [quarters()], grid=grid), tmp_path / "map.png")
    with Image.open(tmp_path / "map.png") as image:
        rain, grey = where_is(RAIN, image), where_is(GREY, image)
    assert rain[0] > 0.1
    assert rain[1] < grey[1]
    assert rain[2] < grey[2]


def test_boundaries_are_drawn_and_must_touch_the_maps(maps, tmp_path):
    lines = {"here": [[-0.9, 9.0], [-0.9, 11.0]], "away": [[30, 0], [31, 1]]}
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": {"type": "LineString", "coordinates": line},
        }
        for name, line in lines.items()
    ]
    path = tmp_path / "lines.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    api.plot(maps, tmp_path / "map.png", start="2020-01-01T06:00", boundaries=path)
    with Image.open(tmp_path / "map.png") as image:
        (dry,) = np.nonzero((np.asarray(image.convert("RGB"))[400] == DRY).all(axis=1))
    (line,) = dry[:-1][np.diff(dry) > 1]
    assert (line - dry[0]) / (dry[-1] - dry[0]) == pytest.approx(0.2, abs=0.01)
    with pytest.raises(RainmapError, match="no polygon or line within the maps"):
        api.plot(maps, tmp_path / "other.png", boundaries=path, where="name=away")


def test_a_damaged_day_is_named_and_is_nodata(tmp_path, rainmap):
    folder = write_maps(tmp_path / "m", np.zeros((16, 4, 4)))
    (folder / "netcdf/rainmap_20200102.nc").write_bytes(b"cut short")
    result = rainmap("plot", folder, "-o", tmp_path / "map.png")
    assert result.exit_code == 3
    assert "rainmap_20200102.nc" in result.stderr
    assert share(GREY, tmp_path / "map.png") > 0.4


@pytest.mark.parametrize(
    ("name", "options", "status", "words"),
    [
        ("map.jpg", [], 2, ".png"),
        ("map.png", ["--by", "day"], 2, "Use .gif"),
        ("map.png", ["--where", "a=b"], 2, "--boundaries"),
        ("map.png", ["--variable", "probability"], 1, "Use mask or amount"),
        ("map.png", ["--start", "2021-01-01"], 1, "It covers 2020-01-01T00:00Z"),
        ("map.png", ["--boundaries", "absent.gpkg"], 1, "absent.gpkg"),
    ],
)
def test_refusals_write_nothing(maps, tmp_path, rainmap, name, options, status, words):
    result = rainmap("plot", maps, "-o", tmp_path / name, *options)
    assert result.exit_code == status
    assert words in result.stderr
    assert not list(tmp_path.iterdir())


def test_too_long_an_animation_is_refused(tmp_path):
    for start in ("2018-01-01", "2020-01-01"):
        write_maps(tmp_path / "m", np.zeros((1, 2, 2)), start, window="1h")
    with pytest.raises(RainmapError, match=r'17,521 frames.*by="day"'):
        api.plot(tmp_path / "m", tmp_path / "long.gif")


def test_a_picture_is_replaced_only_on_request(maps, tmp_path):
    (path := tmp_path / "map.png").write_text("mine")
    with pytest.raises(RainmapError, match="overwrite=True"):
        api.plot(maps, path)
    assert path.read_text() == "mine"
    api.plot(maps, path, overwrite=True)
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        ("2016-08-02 21:00", "2016-08-03", "2 Aug 2016, 21:00 to 24:00 UTC"),
        ("2016-08-02", "2016-08-03", "2 Aug 2016 (UTC)"),
        ("2016-08-01", "2016-08-04", "1 Aug 2016 to 3 Aug 2016 (UTC)"),
        ("2016-08-02 15:00", "2016-08-03 06:00", "2 Aug 2016, 15:00 to 3 Aug 2016, 06:00 UTC"),
    ],
)
def test_periods_in_words(start, end, words):
    assert describe(Period(pd.Timestamp(start), pd.Timestamp(end))) == words


@pytest.mark.parametrize(
    ("variable", "highest"),
    [("amount", mm) for mm in (0, 3, 41, 99.9, 1234)] + [("mask", x) for x in (0, 0.13, 0.76, 1)],
)
def test_a_scale_rises_to_the_highest_value(variable, highest):
    stops = key_for_period(variable, highest).stops
    assert (np.diff(stops) > 0).all()
    assert highest <= stops[-1] <= (1 if variable == "mask" else max(2 * highest, 20))
