"""Corrupt imagery is missing, and weather is not corrupt."""

import datetime as dt
import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.grid import cut
from rainmap.core.input_spec import InputSpec, Margin
from rainmap.core.windows import Period, Windows
from rainmap.imagery import screening
from rainmap.imagery.opening import open_imagery
from rainmap.imagery.plausibility import wrong_kind
from rainmap.imagery.prepare import prepare
from tests.support.faults import FAULTS
from tests.support.imagery import saved
from tests.support.training import QUICK, world

REGION = "-1.5,9,-0.5,10"
SLOTS = list(pd.date_range("2020-07-01", periods=12, freq="30min").to_pydatetime())
NEEDS = InputSpec(dt.timedelta(hours=3))


def storm(images=6, seed=0, sigma=2.0):
    """Kelvin over 440 km, with a storm to the north of the middle."""
    y, x = np.ogrid[:112, :112]
    cold = 95 * np.exp(-((y - 46) ** 2 + (x - 56) ** 2) / 1150)
    return 295 - cold + np.random.default_rng(seed).normal(0, sigma, (images, 112, 112))


def clear(mean, sigma=2.0, size=112):
    return np.random.default_rng(1).normal(mean, sigma, (6, size, size))


def imagery(kelvin, north=11.5):
    count, height, width = kelvin.shape
    lat, lon = north - 0.036 * np.arange(height), -3 + 0.036 * np.arange(width)
    axes = {"time": SLOTS[:count], "lat": lat, "lon": lon}
    return xr.DataArray(kelvin.astype("f4"), axes, name="Tb", attrs={"units": "K"})


def prepared(given, rows=None, columns=None, starts=SLOTS[:1], **options):
    source = open_imagery(imagery(given) if isinstance(given, np.ndarray) else given)
    box = cut(source.description.grid, rows, columns) if rows else source.description.grid
    return prepare(source, Windows(pd.DatetimeIndex(starts)), box, NEEDS, Margin(0, 0), **options)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_becomes_a_gap_and_spares_the_other_images(name):
    kelvin, sound = storm(), storm().astype("f4")
    FAULTS[name](kelvin, 2)
    batch = prepared(kelvin)

    assert list(batch.gaps[0].screened) == [SLOTS[2]]
    assert batch.valid.all()
    error = np.abs(batch.kelvin[0, :, 0] - sound)
    assert not np.delete(error, 2, axis=0).any()
    assert np.mean(error[2] > 12) < 0.0005  # what is left is the noise of three images


@pytest.mark.parametrize("name", ["image of 335", "row of 330", "noise of 25 K", "image 40 K cold"])
@pytest.mark.parametrize("images", [(0,), (5,), (2, 3)])
def test_a_fault_that_cannot_be_filled_is_nodata(name, images):
    kelvin = storm()
    for image in images:
        FAULTS[name](kelvin, image)
    batch = prepared(kelvin)
    assert list(batch.gaps[0].screened) == [SLOTS[image] for image in images]
    assert not batch.valid[0, 55].any()


def test_a_sound_image_between_two_jumps_is_spared():
    kelvin = storm()
    kelvin[[1, 3]] += 30
    assert list(prepared(kelvin).gaps[0].screened) == [SLOTS[1], SLOTS[3]]


@pytest.mark.parametrize("by", [-15, 15])
def test_a_small_offset_of_two_whole_images_is_found(by):
    kelvin = storm()
    kelvin[2:4] += by
    assert list(prepared(kelvin).gaps[0].screened) == SLOTS[2:4]


def test_a_window_that_leaps_to_great_heat_is_nodata_and_the_one_before_is_spared():
    kelvin = storm(12)
    kelvin[6:] += 35
    batch = prepared(kelvin, starts=SLOTS[::6])
    assert [list(gaps.screened) for gaps in batch.gaps] == [[], SLOTS[6:]]
    assert (batch.valid[0].all(), batch.valid[1].any()) == (True, False)
    under_the_storm = prepared(kelvin, slice(44, 48), slice(54, 58), starts=SLOTS[6:7])
    assert not under_the_storm.valid.any()


def test_a_warm_band_that_lasts_is_nodata():
    kelvin = storm()
    kelvin[:, 40:52] += 30
    assert not prepared(kelvin).valid[0, 40:52].any()


def test_a_clear_spell_within_a_storm_is_not_weather():
    kelvin = storm()
    kelvin[2:4] = clear(295)[2:4]
    assert list(prepared(kelvin).gaps[0].screened) == SLOTS[2:4]


@pytest.mark.parametrize("name", ["row of 255", "column of 335", "block of 300, 40 pixels"])
def test_a_fault_of_every_image_is_nodata_just_there(name):
    kelvin = storm()
    for image in range(6):
        FAULTS[name](kelvin, image)
    assert np.array_equal(prepared(kelvin).valid[0], kelvin[0] == storm()[0])


@pytest.mark.parametrize("name", FAULTS)
def test_a_tiny_region_gets_the_values_of_a_wide_one(name):
    kelvin, part = storm(), (slice(53, 58), slice(51, 60))
    FAULTS[name](kelvin, 2)
    assert np.array_equal(prepared(kelvin, *part).kelvin, prepared(kelvin).kelvin[..., *part])


def test_a_frame_stuck_on_the_window_before_is_found_alone_or_in_a_batch():
    kelvin = storm(12)
    kelvin[6] = kelvin[5]
    together, alone = (prepared(kelvin, starts=starts) for starts in (SLOTS[::6], SLOTS[6:7]))
    assert [gaps.screened for gaps in together.gaps] == [{}, {SLOTS[6]: "stuck frame"}]
    assert np.array_equal(together.kelvin[1:], alone.kelvin)


def test_a_trusted_slot_is_left_alone():
    kelvin = storm()
    kelvin[2] = 335
    batch = prepared(kelvin, trust=[SLOTS[2]])
    assert (batch.gaps[0].screened, batch.kelvin[0, 2].min()) == ({}, 335)


def with_cold(kelvin, *where):
    kelvin[where] = 200
    return kelvin


def over_still_ground():
    y, x = np.ogrid[:112, :112]
    clouds = [np.maximum(90 - ((y - 56) ** 2 + (x - 50 - 2 * t) ** 2) / 5, 0) for t in range(6)]
    return clear(295)[0] - np.array(clouds)


WEATHER = {
    "storm that appears": np.concatenate([clear(295)[:3], storm()[3:]]),
    "storm that comes and goes": np.concatenate([clear(295)[:2], storm()[2:4], clear(295)[4:]]),
    "cold box that appears": with_cold(clear(292), slice(3, 6), slice(30, 70), slice(30, 70)),
    "storm over still ground": over_still_ground(),
    "quiet storm": storm(sigma=0.5),
    "noisy storm": storm(sigma=3),
    "lone cold pixel": with_cold(clear(292), 2, 40, 40),
    "brief cold patch": with_cold(clear(292), 2, slice(40, 48), slice(40, 48)),
    "cold box": with_cold(clear(292), slice(None), slice(30, 70), slice(30, 70)),
    "calm sea in whole kelvin": clear(294.2, 0.15).round(),
    "tiny anvil in whole kelvin": clear(205, 0.3, 12).round(),
    "deep convection": storm()[:, 26:66, 36:76],
    "cold high ground": clear(262),
    "desert at the sensor's limit": np.minimum(405 - storm(sigma=2) / 3, 330),
}


@pytest.mark.parametrize("name", WEATHER)
def test_weather_passes_unchanged(name):
    batch = prepared(WEATHER[name])
    assert (batch.gaps[0].screened, batch.valid.all()) == ({}, True)
    assert np.array_equal(batch.kelvin[0, :, 0], WEATHER[name].astype("f4"))


@pytest.mark.parametrize(
    ("kelvin", "cause"),
    [
        (clear(240), "water vapour"),
        (165 + storm() / 4, "water vapour"),
        (clear(217), "offset"),
        (storm() - 75, "offset"),
        (storm() + 75, "offset"),
        (storm() - 273.15, "Celsius"),
        (np.round(5 * storm() - 850), "counts"),
        (np.round(np.minimum(660 - 2 * storm(), 418 - storm())), "counts"),
        (0 * storm(), "fill value"),
    ],
)
def test_other_imagery_is_refused_with_its_likely_cause(tmp_path, kelvin, cause):
    with pytest.raises(RainmapError, match=cause):
        api.predict(imagery(kelvin), REGION, tmp_path / "maps", model="cold-cloud")
    with pytest.raises(RainmapError, match=cause):
        api.ingest(imagery(kelvin), REGION, tmp_path / "cube.zarr")
    assert not list(tmp_path.iterdir())


def test_train_refuses_other_imagery_and_names_what_it_screens(caplog):
    images = world().imagery["IR_108"][:24].copy()
    options = {"gauges": world().gauges(), "arch": "cold-cloud", "config": QUICK}
    with pytest.raises(RainmapError, match="Celsius"):
        api.train(images.copy(data=images.data - 273.15), **options)
    images[14] = 335
    api.train(images, **options)
    assert "Screened: 1 image (2021-07-01T07:00Z: constant image)" in caplog.text


def test_the_command_maps_a_storm_through_a_saturated_image(rainmap, tmp_path):
    kelvin = storm()
    kelvin[2] = 335
    path = saved(imagery(kelvin), tmp_path / "a.nc")
    result = rainmap("predict", path, f"--region={REGION}", "-o", tmp_path / "maps")

    assert (result.exit_code, "2020-07-01T01:00Z" in result.stdout) == (0, True)
    kelvin[2] = np.nan
    declared = api.predict(imagery(kelvin), REGION)["rain_mask"]
    assert declared.sum() > 100
    np.testing.assert_array_equal(api.open_maps(tmp_path / "maps")["rain_mask"], declared)


@pytest.mark.parametrize(
    ("other", "note", "expected"),
    [
        (storm(), None, storm()),
        (storm().round(), None, (storm() + storm().round()) / 2),
        (storm(sigma=1.5), screening.DIFFER, storm(sigma=1.75)),
        (np.full_like(storm(), 335), screening.ONE_CORRUPT, storm()),
        (clear(292), screening.DISAGREE, None),
    ],
)
def test_two_files_for_one_time_give_the_same_under_any_names(tmp_path, other, note, expected):
    batches = []
    for names in ("ab", "ba"):
        for name, kelvin in zip(names, (storm(), other), strict=True):
            os.utime(saved(imagery(kelvin), tmp_path / names / f"{name}.nc"), (1, 1))
        batches.append(prepared(tmp_path / names, slice(40, 52), slice(50, 62)))

    assert np.array_equal(batches[0].kelvin, batches[1].kelvin)
    assert batches[0].gaps[0].screened == (dict.fromkeys(SLOTS[:6], note) if note else {})
    if expected is None:
        assert not batches[0].valid.any()
    else:
        np.testing.assert_allclose(batches[0].kelvin[0, :, 0], expected[:, 40:52, 50:62], atol=1e-3)


def whole(source, slots, channel="IR_108"):
    box = source.description.covered or source.description.grid
    return source.read(list(slots.to_pydatetime()), [channel], box).kelvin[:, 0], box


def test_real_storms_pass_whole_and_in_their_coldest_crops(west_africa):
    source = open_imagery(west_africa / "mergir")
    kelvin, grid = whole(source, source.slots(Period())[84:90])
    assert not screening.find_faults(kelvin, "IR_108", 1).any()
    for size in (8, 32, 96, 128):
        means = xr.DataArray(kelvin.mean(axis=0)).coarsen(dim_0=size, dim_1=size, boundary="trim")
        means = means.mean().to_numpy()
        for corner in zip(*np.unravel_index(means.argsort(None)[:5], means.shape), strict=True):
            part = [slice(first * size, (first + 1) * size) for first in corner]
            assert wrong_kind(kelvin[:, *part], cut(grid, *part)) is None
            assert not screening.find_faults(kelvin[:, *part], "IR_108", 1).any()


def test_real_water_vapour_is_sound_but_is_not_the_window(real_data):
    source = open_imagery(real_data / "seviri-hrit/2020-09-06")
    kelvin, box = whole(source, source.slots(Period()), "WV_073")
    assert not screening.find_faults(kelvin, "WV_073", 1).any()
    assert "water vapour" in wrong_kind(kelvin, box)

    with xr.open_dataset(next(real_data.glob("other-sensors/*C08*"))) as abi:
        band_8 = (abi.planck_fk2 / np.log(abi.planck_fk1 / abi.Rad + 1)).to_numpy()
    over_texas = imagery(np.array([band_8[400:1000:2, 400:1000:2]] * 6), north=38)
    assert "water vapour" in prepared(over_texas).gaps[0].wrong_kind


def test_space_stored_as_zero_is_not_reported(real_data):
    source = open_imagery(real_data / "seviri-hrit/2020-09-06")
    kelvin, box = whole(source, source.slots(Period())[:2])
    assert np.isnan(kelvin[:, :, 0]).all()
    interval = dt.timedelta(minutes=15)
    assert screening.review(np.nan_to_num(kelvin), "IR_108", box, interval) == ["", ""]
