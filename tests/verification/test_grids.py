"""Maps against gridded references."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.grid import lattice_box
from rainmap.verification.comparison import cell_weights
from tests.support.map_folders import in_windows, write_maps
from tests.support.rain_grids import daily_grid, write_imerg, write_persiann_portal
from tests.support.verifying import counts_of, in_pixels, plain_counts, row_of

WET = np.full((2, 3), 6.0)


@pytest.fixture(scope="module")
def wet_imerg(tmp_path_factory):
    """A day of rain everywhere."""
    return write_imerg(tmp_path_factory.mktemp("imerg"), [WET] * 8)


def test_a_cell_needs_all_its_pixels_and_half_of_them_rainy(tmp_path, wet_imerg):
    mm = in_pixels(WET)
    mm[:2, :8] = 0  # 8 of 16 in two cells,
    mm[2, 4] = 0  # and then 7 in the second
    mm[7, 11] = np.nan
    scores = api.verify(write_maps(tmp_path, [mm]), imerg=wet_imerg)
    assert counts_of(scores) == (4, 1, 0, 0)
    assert scores["period"].tolist() == ["3h"]  # one window makes no day


def test_a_cell_that_reaches_past_the_maps_is_not_scored(tmp_path, wet_imerg):
    maps = write_maps(tmp_path, [np.full((7, 10), 6)], corner=(-0.975, 10))
    assert counts_of(api.verify(maps, imerg=wet_imerg)) == (1, 0, 0, 0)


def test_products_share_their_samples_and_namesakes_are_told_apart(tmp_path, wet_imerg):
    gappy = np.zeros((8, 8, 12))
    gappy[2] = gappy[:, 0, 0] = np.nan
    one = write_maps(tmp_path / "wet", in_pixels([WET] * 8))
    other = write_maps(tmp_path / "dry", gappy[1:], "2020-01-01 03:00")
    scores = api.verify([one, other, one], imerg=wet_imerg)
    assert counts_of(scores, product="test-model (wet)") == (6 * 5, 0, 0, 0)
    assert counts_of(scores, product="test-model (dry)") == (0, 6 * 5, 0, 0)
    assert scores["dropped"].tolist() == [8 * 6 - 6 * 5] * 2


def test_runs_are_separate_references_and_one_from_another_time_is_named(tmp_path, caplog):
    write_imerg(tmp_path / "imerg", [WET], run="E")
    write_imerg(tmp_path / "imerg", [WET * 0])
    write_imerg(tmp_path / "imerg", [WET], "2019-05-01", version="06B")
    scores = api.verify(write_maps(tmp_path / "maps", in_pixels([WET])), imerg=tmp_path / "imerg")
    assert counts_of(scores, reference="imerg-early-v07") == (6, 0, 0, 0)
    assert counts_of(scores, reference="imerg-final-v07") == (0, 0, 6, 0)
    assert len(scores) == 2
    assert "imerg-final-v06 2019-05-01T00:00Z" in caplog.text


def test_days_amounts_and_probabilities_equal_plain_numpy(tmp_path):
    generator = np.random.default_rng(0)
    predicted, observed = generator.choice([0, 0.75, 3], (2, 19, 2, 3), p=[0.8, 0.1, 0.1])
    outputs = ("mask", "amount", "probability")
    maps = write_maps(tmp_path / "maps", in_pixels(predicted), outputs=outputs)
    scores = api.verify(maps, imerg=write_imerg(tmp_path / "imerg", observed), day_start=9)
    windows, days = row_of(scores, period="3h"), row_of(scores, period="1d")
    assert counts_of(scores) == plain_counts(predicted >= 1, observed >= 1)
    assert windows["rmse_mm"] == pytest.approx(np.sqrt(np.mean((predicted - observed) ** 2)))
    assert windows["brier"] == pytest.approx(
        np.mean((predicted / (predicted + 1) - (observed >= 1)) ** 2)
    )
    predicted, observed = predicted[3:].reshape(2, 8, 6), observed[3:].reshape(2, 8, 6)
    assert counts_of(scores, "1d") == plain_counts((predicted >= 1).any(1), observed.sum(1) >= 1)
    assert days["bias_mm"] == pytest.approx((predicted - observed).sum(1).mean())
    assert (days["start"], days["days"]) == (pd.Timestamp("2020-01-01 09:00"), 2)
    assert np.isnan(days["brier"])


def test_a_day_with_one_window_missing_is_not_scored_even_if_it_rained(tmp_path, wet_imerg):
    mm = in_pixels([WET] * 8)
    mm[4, :4] = np.nan
    assert counts_of(api.verify(write_maps(tmp_path, mm), imerg=wet_imerg), "1d") == (3, 0, 0, 0)


def test_hourly_maps_are_scored_by_the_hour(tmp_path, wet_imerg):
    maps = write_maps(tmp_path, in_pixels([WET] * 2), window="1h", formats=("geotiff",))
    scores = api.verify(maps, imerg=wet_imerg)
    assert counts_of(scores, "1h") == (12, 0, 0, 0)
    assert scores["mean_observed_mm"].item() == 2


def test_persiann_cells_take_the_pixels_whose_centres_they_hold(tmp_path):
    predicted, observed = np.zeros((2, 8, 8)), np.zeros((2, 5, 5))
    predicted[0, :2, 3:5] = observed[0, 0, 2] = 5  # 0.08° to 0.12° holds 0.0875° and 0.1125°
    portal = write_persiann_portal(tmp_path / "CCS.nc", observed)
    scores = api.verify(write_maps(tmp_path / "maps", predicted), persiann=portal)
    assert counts_of(scores, reference="persiann-ccs") == (1, 0, 0, 49)


@pytest.mark.parametrize(("own_start", "expected"), [({}, (1, 0, 0, 7)), ({"x": 6}, (0, 1, 0, 3))])
def test_a_daily_grid_keeps_its_own_days_whatever_the_gauges_are(tmp_path, own_start, expected):
    days = np.zeros((2, 2, 2))
    days[0, 0, 1] = 9
    daily_grid(days, step=0.1).to_netcdf(tmp_path / "x.nc")
    maps = write_maps(tmp_path / "maps", in_windows(in_pixels(days), wet=0))
    scores = api.verify(
        maps, reference={"x": tmp_path / "x.nc"}, reference_day_start=own_start, day_start=9
    )
    assert scores["period"].tolist() == ["1d"]
    assert counts_of(scores, "1d", reference="x") == expected


def test_a_cell_finer_than_a_pixel_takes_the_pixel_under_it():
    pixels = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
    cells = lattice_box((0, 0, 0.3, 0.2), 0.025)
    found = cell_weights(lattice_box((0, 0, 0.2, 0.2), 0.1), cells).means(pixels)
    expected = np.hstack([in_pixels(pixels[0]), np.full((8, 4), np.nan)])
    np.testing.assert_array_equal(found.reshape(8, 12), expected)


def test_maps_on_the_satellites_own_grid_land_on_the_right_cells(tmp_path):
    geos = "+proj=geos +lon_0=0 +h=35785831 +a=6378169 +b=6356583.8"
    grid = GeoBox((20, 20), Affine(3000, 0, -120_000, 0, -3000, 1_110_000), geos)
    lon, lat = grid.crs.transformer_to_crs(lattice_box((0, 0, 1, 1)).crs)(
        *np.meshgrid(grid.coords["x"].values, grid.coords["y"].values)
    )
    observed = WET * [[0, 1, 0], [0, 0, 0]]
    maps = write_maps(tmp_path / "m", [6 * ((abs(lon + 0.85) < 0.05) & (lat > 9.9))], grid=grid)
    scores = api.verify(maps, imerg=write_imerg(tmp_path / "imerg", [observed]))
    assert counts_of(scores) == (1, 0, 0, 5)


@pytest.mark.parametrize(
    ("options", "extents"),
    [
        ({"start": "2021-03-04"}, ["2021-03-04T00:00Z to 2021-03-04T03:00Z", "2020-01-01T00:00Z"]),
        ({"corner": (30, 2)}, ["30,1.8,30.3,2", "-1,9.8,-0.7,10"]),
    ],
)
def test_no_overlap_gives_both_extents_and_writes_nothing(tmp_path, wet_imerg, options, extents):
    maps = write_maps(tmp_path / "maps", in_pixels([WET]), **options)
    with pytest.raises(RainmapError) as refusal:
        api.verify(maps, tmp_path / "out", imerg=wet_imerg)
    assert all(extent in str(refusal.value) for extent in extents)
    assert not (tmp_path / "out").exists()


def test_a_reference_with_no_whole_window_says_why(tmp_path):
    imerg = write_imerg(tmp_path / "imerg", [WET])
    next(imerg.glob("*S010000*")).unlink()
    with pytest.raises(RainmapError, match="6 missing in imerg-final-v07"):
        api.verify(write_maps(tmp_path / "maps", in_pixels([WET])), imerg=imerg)


def test_maps_with_different_windows_are_not_compared(tmp_path, wet_imerg):
    folders = [write_maps(tmp_path / w, in_pixels([WET]), window=w) for w in ("1h", "3h")]
    with pytest.raises(RainmapError, match=r"1 mm in 1h.*1 mm in 3h"):
        api.verify(folders, imerg=wet_imerg)


def test_real_counts_equal_plain_numpy(tmp_path, west_africa):
    api.predict(
        west_africa / "mergir", "north-ghana", tmp_path, model="cold-cloud", format="netcdf"
    )
    scores = api.verify(tmp_path, imerg=west_africa / "imerg")

    mask = np.concatenate(
        [xr.load_dataset(day)["rain_mask"] for day in sorted(tmp_path.glob("netcdf/*.nc"))]
    )
    predicted = mask.reshape(24, 33, 4, 36, 4).sum(axis=(2, 4)) >= 8
    rates = []
    for path in sorted((west_africa / "imerg").iterdir()):
        with xr.open_dataset(path, decode_times=False) as file:
            rates.append(file["precipitation"].sel(lon=slice(-3, 0.6), lat=slice(7.9, 11.2)).values)
    depth = np.reshape(rates, (24, 6, 36, 33)).astype(float).sum(axis=1) / 2
    observed = depth.transpose(0, 2, 1)[:, ::-1].round(4) >= 1
    assert counts_of(scores) == plain_counts(predicted, observed) == (2732, 732, 1409, 23639)
