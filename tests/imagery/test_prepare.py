"""Gap filling, thinning and the mask of pixels whose context is whole."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.grid import cut
from rainmap.core.input_spec import InputSpec, Margin
from rainmap.core.windows import Period, Windows
from rainmap.imagery.opening import open_imagery
from rainmap.imagery.prepare import by_grid, check_fit, prepare, windows_with_imagery
from tests.support.imagery import NOON, QUARTER, cf_images, random_counts
from tests.support.seviri_native import write_native

EVERY_IMAGE = InputSpec(dt.timedelta(hours=3))
HALF_HOURLY = replace(EVERY_IMAGE, interval=2 * QUARTER)
WINDOW = Windows(pd.DatetimeIndex([NOON]))
# The window's twelve images are numbers 1 to 12, with one more on either side.
IMAGES = cf_images(14, NOON - QUARTER, "15min")
KELVIN = IMAGES["temperature"].to_numpy()
NO_MARGIN = Margin(0, 0)


def prepared(images, needs=EVERY_IMAGE, margin=NO_MARGIN):
    source = open_imagery(images)
    return prepare(source, WINDOW, source.description.grid, needs, margin)


def without(*numbers):
    return IMAGES.drop_isel(time=np.array(numbers, int))


def holed(*where):
    images = IMAGES.copy(deep=True)
    images["temperature"].data[where] = np.nan
    return images


@pytest.mark.parametrize("gone", [(), (5,), (1,), (12,), (3, 5), (0, 13)])
def test_single_gaps_become_the_mean_of_their_neighbours(gone):
    result, expected = prepared(without(*gone)), KELVIN.copy()
    filled = [number for number in gone if 1 <= number <= 12]
    for number in filled:
        expected[number] = (KELVIN[number - 1] + KELVIN[number + 1]) / 2
    assert result.valid.all()
    assert np.array_equal(result.kelvin[0, :, 0], expected[1:13])
    assert result.gaps[0].interpolated == [NOON + (number - 1) * QUARTER for number in filled]


@pytest.mark.parametrize("gone", [(5, 6), (0, 1), (12, 13), (3, 5, 7)])
def test_anything_worse_is_not_valid(gone):
    result = prepared(without(*gone))
    assert not result.valid.any()
    assert np.isfinite(result.kelvin).all()


def test_the_limit_is_for_each_pixel():
    result = prepared(holed([2, 4, 6, 8, 10], [7, 7, 7, 9, 9], [8, 8, 8, 9, 9]))
    assert np.argwhere(~result.valid[0]).tolist() == [[7, 8]]
    assert (len(result.gaps[0].repaired), result.gaps[0].absent) == (5, [])


@pytest.mark.parametrize("fill", [-9999, 0, 65535, 9.96921e36, np.inf])
def test_a_fill_is_missing_even_if_undeclared(fill):
    images = holed([3, 7], slice(5, 9))
    assert np.array_equal(prepared(images.fillna(fill)).kelvin, prepared(images).kelvin)


def test_interpolation_can_be_forbidden():
    assert not prepared(without(5), replace(EVERY_IMAGE, interpolate=False)).valid.any()


def test_thinning_comes_after_filling():
    result = prepared(without(3), HALF_HOURLY)
    expected = KELVIN[1:13:2].copy()
    expected[1] = (KELVIN[2] + KELVIN[4]) / 2
    assert np.array_equal(result.kelvin[0, :, 0], expected)


def test_images_that_the_model_skips_do_not_count_as_gaps():
    result = prepared(without(2, 4, 6, 8), HALF_HOURLY)
    assert result.valid.all()
    assert result.gaps[0].absent == []


def test_a_window_is_the_same_alone_or_with_its_neighbour():
    source = open_imagery(cf_images(24, every="15min").drop_isel(time=[2, 4, 11, 13, 15, 17]))
    windows = windows_with_imagery(source, Period(), pd.Timedelta("3h"))
    grid = source.description.grid
    together = prepare(source, windows, grid, EVERY_IMAGE, NO_MARGIN)
    for index in range(2):
        alone = prepare(source, windows[index : index + 1], grid, EVERY_IMAGE, NO_MARGIN)
        assert np.array_equal(alone.kelvin[0], together.kelvin[index])
        assert alone.gaps[0] == together.gaps[index]


@pytest.mark.parametrize("margin", [Margin(4, 3), Margin(2, 2), Margin(0, 1)])
def test_valid_pixels_are_those_whose_whole_context_was_seen(margin):
    result = prepared(holed(slice(None), 20, 30), margin=margin)
    seen = np.pad(np.ones((40, 60), bool), margin)
    seen[20 + margin.before, 30 + margin.before] = False
    contexts = np.lib.stride_tricks.sliding_window_view(seen, (margin.total + 1,) * 2)
    assert np.array_equal(result.valid[0], contexts.all(axis=(2, 3)))


def test_the_margin_is_read_from_outside_the_box():
    source = open_imagery(IMAGES)
    box = cut(source.description.grid, slice(10, 20), slice(15, 30))
    result = prepare(source, WINDOW, box, EVERY_IMAGE, Margin(4, 3))
    assert result.valid.all()
    assert np.array_equal(result.kelvin[0, :, 0], KELVIN[1:13, 6:23, 11:33])
    tile = result.tile(slice(2, 5), slice(0, 4))
    assert np.array_equal(tile.kelvin[0, :, 0], KELVIN[1:13, 8:18, 11:22])


def test_windows_are_split_where_the_grid_changes(tmp_path):
    for number, model in enumerate((1, 1, 2)):
        write_native(tmp_path, NOON + 12 * number * QUARTER, random_counts(), earth_model=model)
    source = open_imagery(tmp_path)
    runs = list(by_grid(source, windows_with_imagery(source, Period(), pd.Timedelta("3h")), 8))
    assert [len(windows) for _, windows in runs] == [2, 1]
    assert runs[0][0].affine.c - runs[1][0].affine.c == pytest.approx(1500.2, abs=0.1)


def test_a_model_that_does_not_fit_is_told_every_reason():
    needs = InputSpec(dt.timedelta(hours=3), ("IR_108", "WV_062"), QUARTER, (2.5, 3.5))
    with pytest.raises(RainmapError, match=r"mine .* WV_062.* every 15min.* every 30min.* 5\.6 km"):
        check_fit(open_imagery(cf_images()), needs, "mine")
