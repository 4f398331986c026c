"""`season`, `extract` and `plot` on Datasets, stray years and odd names, and how they colour."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from matplotlib.colors import to_rgb

from rainmap import api
from rainmap.core.errors import UsageError
from rainmap.maps.bands import BANDS, DRY_COLOUR, style_file
from rainmap.products.plot import key_for_period
from tests.products.season.test_maps import SHORT
from tests.support.map_folders import in_windows, write_maps

FARM = pd.DataFrame({"name": ["farm"], "lat": [9.99], "lon": [-0.99]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Showers from 15 March, with a missing window, and a last day that is not over."""
    random = np.random.default_rng(0)
    mm = random.integers(1, 30, (197, 2, 3)) * (random.random((197, 2, 3)) < 0.15) * 1.0
    mm[50, 0] = np.nan
    return write_maps(tmp_path_factory.mktemp("maps"), mm, "2020-03-15")


@pytest.mark.parametrize("form", ["lazy", "loaded", "days"])
def test_a_dataset_gives_what_its_folder_does(folder, tmp_path, form):
    maps = api.open_maps(folder)
    if form == "loaded":
        maps = maps.load()
    elif form == "days":
        maps = api.aggregate(maps, "day", day_start=6)
    expected, found = (api.season(one, day_start=6, **SHORT) for one in (folder, maps))
    assert expected["seasonal"]["onset"].notnull().any()
    for scale in expected.children:
        xr.testing.assert_equal(found[scale].to_dataset(), expected[scale].to_dataset())
    for by in ("day", "dekad"):
        tables = (api.extract(one, FARM, by=by, day_start=6) for one in (folder, maps))
        pd.testing.assert_frame_equal(*tables)
    period = {"start": "2020-03-16T06:00", "end": "2020-04-05T06:00", "overwrite": True}
    drawn = [api.plot(one, tmp_path / "a.png", **period) for one in (folder, maps)]
    np.testing.assert_array_equal(*drawn)
    assert drawn[0].notnull().all()


def test_results_in_memory_equal_those_on_disk(folder, tmp_path):
    held, written = api.season(folder, **SHORT), api.season(folder, tmp_path, **SHORT)
    for scale in held.children:
        pair = (tree[scale].to_dataset().drop_vars("crs") for tree in (held, written))
        xr.testing.assert_equal(*pair)


def test_a_stray_year_is_named_and_the_decades_between_are_left_out(tmp_path, rainmap, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for start in ("1974-01-01", "2020-07-01"):
        write_maps("maps", in_windows(np.full((2, 1, 1), 3)), start)
    FARM.to_csv("farm.csv", index=False)
    for command in ("season -o s", "extract --at farm.csv -o t.csv", "plot -o a.gif"):
        result = rainmap(*command.split(), "maps")
        assert result.exit_code == 0
        assert "2 days up to 1974-01-02, and then none until 2020-07-01" in result.stderr
    assert len(pd.read_csv("t.csv")) == 32
    found = api.season("maps")
    assert list(found["monthly"]["observed_mm"].to_numpy().ravel()) == [6, 6]
    overall = found["overall"]
    assert np.isnan(overall["rain_mm"].item())
    gap = pd.Timestamp("2020-07-01") - pd.Timestamp("1974-01-03")
    assert overall["longest_dry_spell_at_most"].item() == gap.days
    assert api.plot("maps", "a.png").isnull().all()


def test_a_url_is_no_output(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: api.season(folder, "s3://bucket/season"),
        lambda: api.extract(folder, FARM, "s3://bucket/t.csv"),
        lambda: api.plot(folder, "gs://bucket/a.png"),
    ):
        with pytest.raises(UsageError, match="is a URL"):
            call()
    assert not list(tmp_path.iterdir())


def stops(style):
    items = ElementTree.fromstring(style).iter("item")
    return [(float(item.get("value")), item.get("label"), item.get("color")) for item in items]


def looks_dry(value, ramp):
    values, *_, colours = zip(*ramp, strict=True)
    blended = [np.interp(value, values, part) for part in np.array(list(map(to_rgb, colours))).T]
    return np.abs(np.subtract(blended, to_rgb(DRY_COLOUR))).max() < 0.08


def test_only_dry_looks_dry_and_dates_read_as_dates(tmp_path):
    daily = np.zeros((25, 1, 4))
    daily[3, 0, :2], daily[4:19, 0, :2], daily[8, 0, 2] = (92, 400), 2, 0.3
    mm = in_windows(daily)
    mm[-9, 0, 3] = np.nan
    maps = write_maps(tmp_path / "maps", mm, "2020-03-15", name="odd\x01<name>\x00")
    api.season(maps, out := tmp_path / "out", **SHORT)
    for path in out.glob("*/*.tif"):
        with rasterio.open(path) as raster:
            values = raster.read(1)
            assert raster.tags()["model"] == "odd<name>"
        if ramp := stops(path.with_suffix(".qml").read_text()):
            dry = {value for value in values[~np.isnan(values)] if looks_dry(value, ramp)}
            is_rain = path.name.startswith(("rain_", "observed"))
            assert dry <= ({0} if is_rain else set()), path
    assert looks_dry(0, stops((out / "dekadal/rain_mm_20200321.qml").read_text()))
    assert not looks_dry(0, stops((out / "overall/observed_mm.qml").read_text()))
    assert stops((out / "seasonal/onset_2020.qml").read_text())[0][:2] == (78, "18 Mar 2020")
    assert "\x01" not in (out / "season.html").read_text()


def test_a_little_rain_never_looks_dry():
    assert not looks_dry(0.1, stops(style_file(BANDS["amount"])))
    assert not looks_dry(0.01, stops(style_file(BANDS["probability"])))
    for variable, little, most in (("amount", 0.1, 900), ("mask", 1 / 2920, 0.8)):
        key = key_for_period(variable, most)
        ramp = list(zip(key.stops, key.legend.colours, strict=True))
        assert looks_dry(0, ramp)
        assert not looks_dry(little, ramp)
