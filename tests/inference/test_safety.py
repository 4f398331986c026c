"""No run makes a folder worse."""

import json
import os
import shutil
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from tests.inference.test_interruptions import before_each_change
from tests.support.mapping import clouds, contents, region_of, save_images, stamps, untrained

# Six windows, from 15:00 on 30 June to 09:00 on 1 July.
IMAGERY = clouds(18, (40, 44), start="2020-06-30T15:00", interval="1h")
REGION = region_of(IMAGERY, 16, 15)
MODEL = untrained(minutes=60)


@pytest.fixture
def predict(rainmap, tmp_path):
    """Run the command on some imagery, saved afresh."""
    MODEL.save(tmp_path / "ours.safetensors")

    def run(imagery, *options, model=tmp_path / "ours.safetensors", status=0):
        imagery.to_netcdf(tmp_path / "in.nc")
        chosen = ("--model", model) if model else ()
        where = (f"--region={REGION}", "-o", tmp_path / "maps")
        result = rainmap("predict", tmp_path / "in.nc", *where, *chosen, *options)
        assert result.exit_code == status, result.output
        return result

    return run


def spoilt(steps, value, pixels=np.s_[:]):
    imagery = IMAGERY.copy()
    imagery[steps, pixels] = value
    return imagery


POORER = {
    "narrower": IMAGERY.isel(lon=slice(4, None)),
    "too narrow for any map": IMAGERY.isel(lon=slice(10, 30)),
    "with a lost line": spoilt(np.s_[:], np.nan, 2),
    "with a lost image": spoilt([4], np.nan),
    "with saturated images": spoilt([3, 4], 335),
    "with a saturated line": spoilt([4], 335, 20),
}


@pytest.mark.parametrize("overwrite", [(), ("--overwrite",)])
@pytest.mark.parametrize("kind", POORER)
def test_poorer_imagery_leaves_the_better_maps(predict, tmp_path, kind, overwrite):
    predict(IMAGERY)
    before = api.open_maps(tmp_path / "maps").load()

    result = predict(POORER[kind], *overwrite)

    assert "which this imagery would have made worse" in result.stdout
    xr.testing.assert_allclose(api.open_maps(tmp_path / "maps"), before, atol=1e-6)


def test_imagery_of_two_overlapping_areas_adds_up(predict, tmp_path):
    predict(IMAGERY.isel(lon=slice(36)))  # 5 columns of the 13
    predict(IMAGERY.isel(lon=slice(4, None)))  # the last 9

    whole = api.predict(IMAGERY, REGION, model=MODEL)
    xr.testing.assert_allclose(api.open_maps(tmp_path / "maps"), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("imagery", "options"),
    [
        (IMAGERY, ("--start", "2020-07-01")),
        (IMAGERY[:9], ()),
        (IMAGERY.drop_isel(time=range(6, 9)), ()),
        (IMAGERY[:16], ()),
    ],
)
@pytest.mark.parametrize("without", [None, "run.json", "records"])
def test_overwrite_deletes_no_map_that_it_cannot_replace(
    predict, tmp_path, imagery, options, without
):
    predict(IMAGERY)
    if without:
        (tmp_path / "maps" / without).rename(tmp_path / without)
    before = stamps(tmp_path / "maps")

    result = predict(imagery, "--overwrite", *options, model="cold-cloud", status=1)

    assert "that this run does not cover" in result.stderr
    assert "Write to a new folder" in result.stderr
    assert stamps(tmp_path / "maps") == before


@pytest.mark.parametrize(
    "imagery", [spoilt(np.s_[12:15], 335), spoilt(np.s_[12:], np.nan, np.s_[:20])]
)
def test_overwrite_deletes_no_map_whose_imagery_turns_out_poor(predict, tmp_path, imagery):
    predict(IMAGERY)
    before = stamps(tmp_path / "maps")

    result = predict(imagery, "--overwrite", model="cold-cloud", status=1)

    assert "that this run does not cover, from 2020-07-01T03:00Z" in result.stderr
    assert stamps(tmp_path / "maps") == before


def test_a_folder_can_be_cut_down_in_place(tmp_path):
    imagery = clouds(24 * 6, (20, 20), interval="1h")
    maps = api.predict(imagery, region_of(imagery), tmp_path, model="cold-cloud")
    part = maps.isel(lon=slice(2, None))
    expected = part["rain_amount"].to_numpy()

    written = api.write_maps(part, tmp_path, overwrite=True)

    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(written["rain_amount"], expected)


def test_maps_that_were_opened_do_not_turn_into_those_that_replace_them(tmp_path):
    first = api.predict(IMAGERY, REGION, tmp_path, model=MODEL)
    api.predict(IMAGERY, REGION, tmp_path, model="cold-cloud", overwrite=True)

    with pytest.raises(RainmapError, match="overwritten after these maps were opened"):
        first["rain_mask"].load()


def test_a_dry_map_is_not_blamed_for_images_that_were_spoilt_later(predict, tmp_path):
    clear = 285 + (IMAGERY - IMAGERY.mean()) / 10
    clear.attrs = IMAGERY.attrs
    predict(clear, model="cold-cloud")
    clear[3:6] = 335

    predict(clear, model="cold-cloud")

    assert (api.open_maps(tmp_path / "maps")["rain_mask"] == 0).all()


@pytest.mark.parametrize("left", [0, 0.5])
def test_any_one_file_is_mended_without_its_imagery(predict, tmp_path, left):
    folder, later = tmp_path / "maps", save_images(IMAGERY[9:], tmp_path / "later", per_file=9)
    predict(IMAGERY[:9])
    api.predict(later, REGION, folder)
    expected = contents(folder)
    trusted = (".nc", ".tif", ".safetensors", "run.json", "month.json", "20200630.json")
    names = [name for name in expected if "T18" not in name and "T0" not in name]
    for name in (name for name in names if not left or name.endswith(trusted)):
        os.truncate(folder / name, int(left * (folder / name).stat().st_size))
        model = tmp_path / "ours.safetensors" if name.endswith("safetensors") else None

        api.predict(later, REGION, folder, model=model)

        assert contents(folder) == expected, name


def test_everything_but_the_netcdf_files_can_be_lost_at_once(predict, tmp_path):
    folder = tmp_path / "maps"
    predict(IMAGERY, model="cold-cloud")
    before = api.open_maps(folder).load()
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix != ".nc":
            path.write_bytes(b"")

    predict(IMAGERY[-3:], model=None)

    xr.testing.assert_identical(api.open_maps(folder), before)
    assert all(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("model", [MODEL, "cold-cloud"])
def test_the_copy_of_the_model_is_used_when_nothing_else_survives(tmp_path, model):
    before = api.predict(IMAGERY, REGION, tmp_path, model=model).load()
    for path in tmp_path.rglob("*"):
        if path.is_file() and path.suffix != ".safetensors":
            path.write_bytes(b"")

    after = api.predict(IMAGERY, REGION, tmp_path)

    xr.testing.assert_allclose(after, before)
    assert after.attrs["model_digest"] == before.attrs["model_digest"]


def test_a_netcdf_of_one_row_tells_what_run_made_it(tmp_path):
    west, south, east, _ = map(float, REGION.split(","))
    south = round(south * 40) / 40
    options = {"region": (west, south, east, south + 0.025), "format": "netcdf"}
    before = api.predict(IMAGERY, output=tmp_path, model="cold-cloud", **options).load()
    (tmp_path / "run.json").write_bytes(b"")

    api.predict(IMAGERY[-3:], output=tmp_path, **options)

    assert before.sizes["lat"] == 1
    xr.testing.assert_identical(api.open_maps(tmp_path).drop_attrs(), before.drop_attrs())


def test_what_a_rerun_trusts_is_on_the_disk_before_its_record(tmp_path, monkeypatch):
    forced, early, sync, replace = set(), [], os.fsync, os.replace

    def noting(handle):
        forced.add(os.fstat(handle).st_ino)
        sync(handle)

    def checking(source, target):
        name = os.path.basename(target)  # noqa: PTH119
        if name.endswith((".nc", ".tif", "run.json", ".safetensors")) or name[:-5].isdigit():
            is_final = ".rainmap-staging" not in str(target)
            early.extend([name] if is_final and os.stat(source).st_ino not in forced else [])  # noqa: PTH116
        replace(source, target)

    monkeypatch.setattr(os, "fsync", noting)
    monkeypatch.setattr(os, "replace", checking)
    api.predict(IMAGERY, REGION, tmp_path, model=MODEL)

    assert early == []
    assert (tmp_path / "records/2020/07/20200701.json").stat().st_ino in forced


@pytest.mark.parametrize("seed", range(6))
def test_no_history_costs_a_window_its_pixels(tmp_path, seed):
    random, folder = np.random.default_rng(seed), tmp_path / "maps"
    sound = spoilt(np.s_[6:8], np.nan, 2)  # so that one window is never whole
    files = save_images(sound, tmp_path / "sound", per_file=3)
    most = xr.zeros_like(api.predict(files, REGION, model=MODEL)["valid_fraction"].load())

    def count_pixels():
        with suppress(RainmapError):
            pixels = api.open_maps(folder)["rain_mask"].count(["lat", "lon"]).load()
            return pixels.reindex(time=most["time"], fill_value=0)
        return most * 0

    for step in range(10):
        imagery = [files, files[: random.integers(1, 6)], *POORER.values()][random.integers(8)]
        if isinstance(imagery, xr.DataArray):
            imagery = imagery.where(sound.notnull())
        options = {
            "overwrite": random.random() < 0.3,
            "format": random.choice([None, "netcdf", "geotiff"]),
            "start": random.choice([None, "2020-07-01"]),
        }
        killed, left = tmp_path / f"killed-{step}", [random.integers(40)]

        def kill(killed=killed, left=left):
            left[0] -= 1
            if left[0] == -1:
                with suppress(shutil.Error):
                    shutil.copytree(folder, killed)

        before = count_pixels()
        with before_each_change(kill), suppress(RainmapError):
            api.predict(imagery, REGION, folder, model=MODEL, **options)
        assert (count_pixels() >= before).all()
        most = np.maximum(most, count_pixels())
        if killed.exists() and random.random() < 0.5:
            shutil.rmtree(folder)
            killed.rename(folder)
        for path in sorted(folder.rglob("*")) if random.random() < 0.4 else ():
            if path.is_file() and random.random() < 0.25:
                path.write_bytes(b"")

    api.predict(files, REGION, folder, model=MODEL)

    assert most.any()
    assert (count_pixels() >= most).all()
    clean = api.predict(files, REGION, model=MODEL)
    xr.testing.assert_allclose(
        api.open_maps(folder)["rain_probability"], clean["rain_probability"], atol=1e-5
    )
    assert all(path.stat().st_size for path in folder.rglob("*.[!q]*") if path.is_file())


def test_screened_images_are_named_even_on_a_day_with_no_map(predict, tmp_path):
    result = predict(spoilt(np.s_[:9], 335), model="cold-cloud")

    assert "Screened: 9 images" in result.stdout
    assert "2020-06-30T15:00Z: " in result.stdout
    coverage = json.loads((tmp_path / "maps/run.json").read_text())["coverage"]
    assert len(coverage["screened_images"]) == 9
    assert (coverage["start"], coverage["windows_mapped"]) == ("2020-07-01T00:00:00", 3)
    assert api.open_maps(tmp_path / "maps").sizes["time"] == 3


def test_a_model_changed_in_memory_is_another_model(tmp_path):
    model = untrained(minutes=60)
    first = api.predict(IMAGERY, REGION, tmp_path, model=model).load()
    with torch.no_grad():
        model.network.window_mlp[-1].bias -= 5

    with pytest.raises(RainmapError, match="its model is"):
        api.predict(IMAGERY, REGION, tmp_path, model=model)
    second = api.predict(IMAGERY, REGION, tmp_path, model=model, overwrite=True)

    assert (second["rain_probability"] < first["rain_probability"]).all()


@pytest.mark.parametrize(
    "url", ["s3://bucket/maps", "gs://b/m", "https://host.invalid/m", "/vsis3/b/m"]
)
def test_a_url_is_no_output(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    maps = api.predict(IMAGERY, REGION, model=MODEL)
    for write in (lambda: api.predict(IMAGERY, REGION, url), lambda: api.write_maps(maps, url)):
        with pytest.raises(UsageError, match="it is a URL"):
            write()
    assert not list(tmp_path.iterdir())


def test_a_control_character_in_a_name_does_not_break_the_project(tmp_path):
    west, south, east, north = map(float, REGION.split(","))
    ring = [[west, south], [east, south], [east, north], [west, south]]
    shape = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "properties": {"name": "Upper\x0bEast"}, "geometry": shape}
    (tmp_path / "a.geojson").write_text(json.dumps(feature))

    api.predict(IMAGERY, tmp_path / "a.geojson", tmp_path, where="name=Upper\x0bEast", model=MODEL)

    assert "Upper" in ElementTree.parse(tmp_path / "rainmap.qgs").findtext("title")
