"""Running the same command again does only what is new or changed."""

import fnmatch

import numpy as np
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from tests.support.mapping import clouds, contents, region_of, save_images, stamps, untrained

# Four windows, from 18:00 on 1 July to 06:00 on 2 July.
IMAGERY = clouds(12, start="2020-07-01T18:00", interval="1h")


@pytest.fixture
def files(tmp_path):
    return save_images(IMAGERY, tmp_path / "in")


@pytest.fixture
def maps(tmp_path):
    return tmp_path / "maps"


@pytest.fixture
def run(tmp_path, files, maps):
    def predict(output=maps, region=region_of(IMAGERY), model="cold-cloud", **options):  # noqa: B008
        return api.predict(tmp_path / "in", region, output, model=model, **options).load()

    return predict


def rasters_written_since(before, folder):
    changed = dict(stamps(folder).items() - before.items())
    return {*fnmatch.filter(changed, "mask_*.tif"), *fnmatch.filter(changed, "*.nc")}


def test_a_second_run_touches_nothing(run, maps):
    first = run()
    before = stamps(maps)

    second = run()

    assert (first.attrs["windows_reused"], second.attrs["windows_reused"]) == (0, 4)
    assert stamps(maps) == before
    xr.testing.assert_equal(second, first)


def test_images_arriving_one_at_a_time_end_as_a_clean_run(run, files, maps, tmp_path):
    run(tmp_path / "clean")
    late = [files[index] for index in (3, 7, 6, 5, 11, 9, 10, 8, 4)]
    for path in late:
        path.rename(tmp_path / path.name)

    for path in late:
        run()
        (tmp_path / path.name).rename(path)
    run()

    assert contents(maps) == contents(tmp_path / "clean")


def with_a_new_cloud(number):
    """One of the images with a cold pixel, and where that is: the warmest place in its window."""
    first = number // 3 * 3
    coldest = IMAGERY[first : first + 3].min("time").to_numpy()
    where = np.unravel_index(coldest.argmax(), coldest.shape)
    image = IMAGERY[number : number + 1].copy()
    image[0, *where] = 200
    return image, where


def test_a_late_image_replaces_the_one_that_was_interpolated(run, files, maps):
    files[7].unlink()
    assert run()["interpolated_images"].to_numpy().tolist() == [0, 0, 1, 0]
    before = stamps(maps)

    image, where = with_a_new_cloud(7)
    save_images(image, files[7].parent)
    result = run()

    assert result.attrs["windows_reused"] == 3
    assert result["rain_mask"][2, *where] == 1
    assert not result["interpolated_images"].any()
    written = rasters_written_since(before, maps)
    assert written == {"mask_20200702T0000Z_3h.tif", "rainmap_20200702.nc"}


def test_a_corrected_file_is_noticed(run, files):
    image, where = with_a_new_cloud(1)
    assert run()["rain_mask"][0, *where] == 0
    save_images(image, files[1].parent)

    result = run()

    assert result.attrs["windows_reused"] == 3
    assert result["rain_mask"][0, *where] == 1


def test_a_moved_archive_is_not_new(run, maps, tmp_path):
    run()
    moved = (tmp_path / "in").rename(tmp_path / "moved")

    assert api.predict(moved, region_of(IMAGERY), maps).attrs["windows_reused"] == 4


@pytest.mark.parametrize("hole", [None, "image", "pixel"])
def test_deleting_the_oldest_images_never_costs_a_map(run, files, maps, hole):
    """The window at 21:00 may have needed the image at 20:00 to fill its own first one."""
    if hole == "image":
        files[3].unlink()
    elif hole == "pixel":
        save_images(IMAGERY[3:4].where(IMAGERY[3:4] > IMAGERY[3].min()), files[3].parent)
    expected = run()
    assert (expected["valid_fraction"] == 1).all()

    for path in files[:6]:
        path.unlink(missing_ok=True)
        run()
        xr.testing.assert_equal(api.open_maps(maps), expected)


def test_a_window_whose_images_were_thinned_out_is_not_made_again_and_again(run, files, maps):
    run()
    files[4].unlink()
    before = stamps(maps)

    assert run().attrs["windows_reused"] == 4
    assert stamps(maps) == before


@pytest.mark.parametrize("lost", ["mask_20200701T2100Z_3h.tif", "rainmap_20200702.nc"])
def test_a_deleted_map_is_made_again(run, maps, lost):
    run()
    expected = contents(maps)
    next(maps.rglob(lost)).unlink()

    run()

    assert contents(maps) == expected


def test_periods_add_up_to_a_clean_run(run, maps, tmp_path):
    run(tmp_path / "clean")

    run(start="2020-07-02T03:00")
    run(end="2020-07-01T21:00")
    run(start="2020-07-01T21:00", end="2020-07-02T03:00")

    assert contents(maps) == contents(tmp_path / "clean")


def test_the_first_window_of_a_period_uses_the_image_before_it(run, files):
    files[6].unlink()

    result = run(start="2020-07-02", end="2020-07-02T03:00")

    midnight = (IMAGERY[5] + IMAGERY[7]) / 2
    cold_hours = (midnight < 235).astype(int) + (IMAGERY[7:9] < 235).sum("time")
    np.testing.assert_array_equal(result["rain_amount"][0], 3 * cold_hours)


def test_a_format_once_in_a_folder_is_kept_up(run, maps, tmp_path):
    run(tmp_path / "clean")
    run(format="geotiff", end="2020-07-01")
    assert not list(maps.rglob("*.nc"))

    run(format="netcdf")

    assert contents(maps) == contents(tmp_path / "clean")


def test_overwrite_redoes_only_the_period(run, maps):
    run()
    before, expected = stamps(maps), contents(maps)

    run(start="2020-07-02T03:00", overwrite=True)

    written = rasters_written_since(before, maps)
    assert written == {"mask_20200702T0300Z_3h.tif", "rainmap_20200702.nc"}
    assert contents(maps) == expected


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"region": region_of(IMAGERY, 1)}, "region"),
        ({"window": "6h"}, "window"),
        ({"grid": "native"}, "grid"),
        ({"model": untrained(minutes=60)}, "model"),
    ],
)
def test_other_maps_are_refused(run, maps, change, part):
    run()
    before = stamps(maps)

    with pytest.raises(RainmapError, match=f"its {part} is .*overwrite=True"):
        run(**change)

    assert stamps(maps) == before


def test_overwrite_replaces_other_maps_and_spares_the_users_files(run, maps, tmp_path):
    run(tmp_path / "clean", window="6h")
    run()
    (maps / "netcdf/notes.txt").write_text("mine")

    run(window="6h", overwrite=True)

    assert contents(maps) == contents(tmp_path / "clean") | {"netcdf/notes.txt": b"mine"}


def test_an_overwrite_that_maps_nothing_keeps_the_old_maps(run, maps):
    run()
    before = stamps(maps)

    with pytest.raises(RainmapError, match="No window could be mapped"):
        run(window="1d", overwrite=True)

    assert stamps(maps) == before


def test_a_rerun_takes_the_folders_model(maps, tmp_path):
    imagery, model = clouds(12, (35, 35)), untrained()
    region, path = region_of(imagery, 16, 15), tmp_path / "mine.safetensors"
    model.save(path)
    api.predict(imagery, region, maps, model=path, end="2020-07-01T03:00")
    path.unlink()

    result = api.predict(imagery, region, maps)

    assert (result.attrs["model"], result.attrs["windows_reused"]) == ("mine", 1)
    xr.testing.assert_allclose(result, api.predict(imagery, region, model=model))


def test_open_maps_takes_a_period(run, maps):
    expected = run()

    xr.testing.assert_equal(api.open_maps(maps, end="2020-07-01"), expected.isel(time=[0, 1]))
    with pytest.raises(RainmapError, match="It covers 2020-07-01T18:00Z to 2020-07-02T06:00Z"):
        api.open_maps(maps, start="2021-01-01")


def test_only_windows_with_a_map_count_as_already_done(run, files):
    for path in files[-2:]:
        path.unlink()
    run()

    again = run()

    assert (again.sizes["time"], again.attrs["windows_reused"]) == (4, 3)
