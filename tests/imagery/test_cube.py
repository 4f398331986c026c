import json
import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.grid import find_pixels
from rainmap.core.regions import parse_region
from rainmap.imagery.cube import contents as cropping
from rainmap.imagery.cube import store
from rainmap.imagery.cube.writer import writing_cube
from rainmap.imagery.opening import open_imagery
from tests.support.imagery import (
    NOON,
    QUARTER,
    cf_images,
    cut_short,
    random_counts,
    read_all,
    read_block,
    saved,
    slots_of,
)
from tests.support.seviri_forms import write_hrit
from tests.support.seviri_native import CORRUPT, write_native

AREA = "-1.5,9.5,0.5,10.5"  # inside `cf_images`, all of which its margin takes in
THREE = ("WV_062", "WV_073", "IR_108")


@pytest.fixture
def cube(tmp_path):
    return tmp_path / "cube.zarr"


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(cropping, "_MOST_SHARD_IMAGES", 4)


def test_keeps_water_vapour_and_200_km_without_loss(tmp_path, cube):
    counts = {name: random_counts(seed) for seed, name in enumerate([*THREE, "IR_120"])}
    path = write_native(tmp_path, NOON, counts)
    held = api.ingest(path, "north-ghana", cube)
    assert held.to_dict("list") == {name: [1] for name in THREE}

    kept = open_imagery(cube).description
    assert set(kept.channels) == set(THREE)
    # 200 km is 1.8° of latitude, and 1.83° of longitude here.
    lon, lat = np.array([-3 - 1.83, 0.6 + 1.83] * 2), np.repeat([7.9 - 1.8, 11.2 + 1.8], 2)
    assert find_pixels(kept.covered, lon, lat)[2].all()
    for name in THREE:
        ours, theirs = (read_block(source, channel=name) for source in (cube, path))
        inside = ~np.isnan(ours)
        assert inside.sum() == kept.covered.height * kept.covered.width
        assert np.array_equal(ours[inside], theirs[inside])
    assert np.isnan(read_block(cube, channel="IR_120")).all()


def test_appends_and_fills_gaps_in_any_order(cube, small_shards):
    images = cf_images(11)
    for some in ([9, 3, 4], [1], [0, 10, 5, 6, 7, 3], [2, 8]):
        api.ingest(images.isel(time=some), AREA, cube)
    assert slots_of(open_imagery(cube)) == list(images.indexes["time"])
    assert np.array_equal(read_all(cube), images["temperature"])


def test_a_few_images_do_not_settle_the_interval(cube):
    images = cf_images(4, every="15min")
    api.ingest(images.isel(time=[1, 3]), AREA, cube)
    api.ingest(images.isel(time=[0, 2]), AREA, cube)
    assert np.array_equal(read_all(cube), images["temperature"])


def test_a_second_run_opens_no_pixels_and_writes_nothing(tmp_path, cube):
    path = write_native(tmp_path, NOON, dict.fromkeys(THREE, random_counts()))
    api.ingest(tmp_path, "north-ghana", cube)  # the cube is inside the imagery's folder
    before = {file: file.stat().st_mtime_ns for file in cube.rglob("c.*")}
    status = path.stat()
    with path.open("r+b") as file:
        file.write(bytes(500_000))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    write_native(tmp_path, NOON + QUARTER, random_counts())
    held = api.ingest(tmp_path, "north-ghana", cube, end=NOON + QUARTER)
    assert (held["IR_108"].tolist(), held.attrs["added"], held.attrs["unreadable"]) == ([1], [], [])
    assert {file: file.stat().st_mtime_ns for file in cube.rglob("c.*")} == before


def test_a_late_segment_or_channel_joins_what_is_there(tmp_path, cube):
    counts = {"IR_108": random_counts(1), "WV_073": random_counts(2)}
    prologue, _, ir_5, ir_6, wv_5, wv_6 = write_hrit(tmp_path / "raw", NOON, counts)
    first = api.ingest([prologue, ir_5], "north-ghana", cube)
    assert 0.9 < first["IR_108"].item() < 1
    assert first["WV_073"].item() == 0
    before = open_imagery(cube).fingerprint([NOON], ["IR_108"])

    second = api.ingest([prologue, ir_6, wv_5, wv_6], "north-ghana", cube)
    assert second.to_dict("list") == {"WV_062": [0], "WV_073": [1], "IR_108": [1]}
    assert second.attrs["filled"] == [NOON]
    assert open_imagery(cube).fingerprint([NOON], ["IR_108"]) != before
    for name in counts:
        ours, theirs = (read_block(source, channel=name) for source in (cube, tmp_path / "raw"))
        assert np.array_equal(ours[20:-20, 20:-20], theirs[20:-20, 20:-20])


def test_a_worse_copy_takes_nothing_away(tmp_path, cube):
    api.ingest(write_native(tmp_path / "a", NOON, random_counts()), "north-ghana", cube)
    before = read_block(cube)
    worse = write_native(tmp_path / "b", NOON, random_counts(), flags={1500: CORRUPT})
    api.ingest(worse, "north-ghana", cube, overwrite=True)
    assert np.array_equal(read_block(cube), before, equal_nan=True)


def test_other_values_replace_the_cubes_only_on_request(cube):
    old, new = cf_images(seed=1), cf_images(seed=2)
    api.ingest(old, AREA, cube)
    for _ in range(2):
        assert len(api.ingest(new, AREA, cube).attrs["different"]) == 6
    assert np.array_equal(read_all(cube), old["temperature"])
    assert len(api.ingest(new, AREA, cube, overwrite=True).attrs["replaced"]) == 6
    assert np.array_equal(read_all(cube), new["temperature"])


def test_claims_only_the_slots_that_it_holds(tmp_path, cube):
    counts = dict.fromkeys(THREE, random_counts())
    slots = [NOON + n * QUARTER for n in range(6)]
    cut_short(write_native(tmp_path, slots[0], counts))
    write_native(tmp_path, slots[1], counts, longitude=41.5)
    write_native(tmp_path, slots[2], counts, corner=(100, 1800))
    write_native(tmp_path, slots[3], counts["IR_108"])
    write_native(tmp_path, slots[4], counts)
    write_native(tmp_path, slots[5], counts)
    with writing_cube(cube, parse_region("north-ghana")) as writer:
        receipt = writer.add(tmp_path)
        assert list(writer.slots()) == slots[4:]
        assert list(writer.slots(["IR_108"])) == slots[3:]
    assert receipt.held.sum(axis=1).tolist() == [0, 0, 0, 1, 3, 3]
    assert (list(receipt.outcomes.values()).count("added"), len(receipt.unreadable)) == (3, 1)
    assert slots_of(open_imagery(cube)) == slots[3:]


def test_a_channel_can_be_added_later(tmp_path, cube):
    counts = {"IR_108": random_counts(1), "IR_120": random_counts(2)}
    api.ingest(write_native(tmp_path, NOON, counts), "north-ghana", cube, channels="ir108")
    write_native(tmp_path, NOON + QUARTER, counts)
    assert api.ingest(tmp_path, "north-ghana", cube, channels="IR_120")["IR_120"].tolist() == [1, 1]
    assert np.isnan(read_block(cube, NOON + QUARTER)).all()
    assert api.ingest(tmp_path, "north-ghana", cube).to_numpy().tolist() == [[1, 1], [1, 1]]


def test_files_complete_what_came_from_a_smaller_cube(tmp_path, cube):
    path = write_native(tmp_path, NOON, random_counts())
    api.ingest(path, "north-ghana", tmp_path / "small.zarr", margin_km=0)
    assert api.ingest(tmp_path / "small.zarr", "north-ghana", cube)["IR_108"].item() < 0.3
    assert api.ingest(path, "north-ghana", cube)["IR_108"].item() == 1


def test_a_kill_at_any_write_loses_nothing_and_claims_nothing(tmp_path, small_shards, monkeypatch):
    images, write = cf_images(5), store.write_whole
    truth = dict(zip(images.indexes["time"], images["temperature"].to_numpy(), strict=True))
    allowed = 0

    def write_until_killed(path, value):
        nonlocal allowed
        if (allowed := allowed - 1) < 0:
            path.parent.mkdir(exist_ok=True)
            path.with_name(f".{path.name}.0.rainmap-partial").write_bytes(b"half")
            raise OSError("killed")
        write(path, value)

    for writes in range(100):
        cube, allowed, finished = tmp_path / f"{writes}.zarr", writes, []
        with monkeypatch.context() as patch:
            patch.setattr(store, "write_whole", write_until_killed)
            try:
                for some in ([0, 1], [2, 3, 4]):
                    finished += list(api.ingest(images.isel(time=some), AREA, cube).index)
                break
            except OSError:
                pass
        if finished:
            claimed = slots_of(open_imagery(cube))
            assert set(claimed) >= set(finished)
            assert np.array_equal(read_all(cube), [truth[slot] for slot in claimed])
        api.ingest(images.isel(time=slice(None, None, -1)), AREA, cube)
        assert np.array_equal(read_all(cube), images["temperature"])
        assert not list(cube.rglob("*partial"))
    assert 20 < writes < 99


def test_a_lost_file_is_reported_and_can_be_made_again(cube, small_shards):
    images = cf_images(8)
    api.ingest(images, AREA, cube)
    (cube / "grid-1/IR_108/c.0.0.0").unlink()
    source = open_imagery(cube)
    assert slots_of(source) == list(images.indexes["time"][4:])
    assert "c.0.0.0: this file of the cube is gone" in source.unreadable[0]

    api.ingest(images.isel(time=[1]), AREA, cube)
    assert slots_of(open_imagery(cube)) == list(images.indexes["time"][[1, 4, 5, 6, 7]])
    api.ingest(images, AREA, cube)
    assert np.array_equal(read_all(cube), images["temperature"])


def test_a_flipped_bit_costs_one_image_and_is_reported(cube):
    images = cf_images()
    api.ingest(images, AREA, cube)
    shard = cube / "grid-1/IR_108/c.0.0.0"
    content = bytearray(shard.read_bytes())
    content[1000] ^= 1
    shard.write_bytes(content)
    source = open_imagery(cube)
    reading = source.read(slots_of(source), ["IR_108"], source.description.grid)
    assert list(reading.unreadable) == [NOON]
    assert np.isnan(reading.kelvin[0]).all()
    assert np.array_equal(reading.kelvin[1:, 0], images["temperature"][1:])


def test_a_worker_is_sent_only_its_shard(cube, small_shards):
    images = cf_images(12)
    api.ingest(images, AREA, cube)
    source = open_imagery(cube)
    sent = pickle.loads(pickle.dumps(source.only([NOON])))
    assert [len(file.times) for file, _ in sent.copies[NOON]] == [4]
    kelvin = sent.read([NOON], ["IR_108"], source.description.grid).kelvin
    assert np.array_equal(kelvin[0, 0], images["temperature"][0])


def test_xarray_reads_a_cube(cube):
    images = cf_images()
    api.ingest(images, AREA, cube)
    opened = xr.open_zarr(cube, group="grid-1", consolidated=False)
    xr.testing.assert_allclose(opened["IR_108"], images["temperature"])
    assert opened["IR_108"].attrs["units"] == "K"


def test_a_day_of_a_channel_is_one_file(cube):
    api.ingest(cf_images(2 * 96, every="15min"), AREA, cube)
    assert len(list(cube.glob("grid-1/IR_108/c.*"))) == 2


def test_simulated_imagery_stays_marked_and_apart(tmp_path, cube):
    simulated = cf_images().assign_attrs(simulated="true")
    assert api.ingest(simulated, AREA, cube).attrs["simulated"]
    assert open_imagery(cube).description.simulated
    assert xr.open_zarr(cube, group="grid-1", consolidated=False).attrs["simulated"] == "true"
    with pytest.raises(RainmapError, match=r"holds simulated .* these are real"):
        api.ingest(cf_images(), AREA, cube)
    api.ingest(cf_images(), AREA, tmp_path / "real.zarr")
    with pytest.raises(RainmapError, match=r"holds real .* these are simulated"):
        api.ingest(simulated, AREA, tmp_path / "real.zarr")


def test_refuses_another_area_sensor_or_position(tmp_path, cube):
    path = write_native(tmp_path, NOON, random_counts())
    api.ingest(path, "north-ghana", cube)
    for region, margin in (("ghana", None), ("north-ghana", 100)):
        with pytest.raises(RainmapError, match=r'region="-3,7\.9,0\.6,11\.2" margin_km=200'):
            api.ingest(path, region, cube, margin_km=margin)
    with pytest.raises(RainmapError, match="these are real infrared images"):
        api.ingest(cf_images(), "north-ghana", cube)
    east = write_native(tmp_path / "east", NOON, random_counts(), longitude=45.5)
    with pytest.raises(RainmapError, match=r"from 0°E, and these are .* from 45\.5°E"):
        api.ingest(east, "north-ghana", cube)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"region": "30,0,31,1"}, RainmapError, "has no pixel in the imagery"),
        ({"channels": "IR_120"}, RainmapError, "has no IR_120, only IR_108"),
        ({"channels": "VIS006"}, UsageError, "cannot keep 'VIS006'"),
        ({"margin_km": -1}, UsageError, "0 to 5,000"),
        ({"margin_km": float("nan")}, UsageError, "0 to 5,000"),
        ({"start": "2021-01-01"}, RainmapError, "No image falls in the period"),
    ],
)
def test_a_refusal_leaves_nothing(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        api.ingest(cf_images(), **{"region": AREA} | arguments, output=tmp_path / "new/a.zarr")
    assert not list(tmp_path.iterdir())


def test_leaves_other_folders_alone(tmp_path, cube):
    with pytest.raises(UsageError, match=r"ends in \.zarr"):
        api.ingest(cf_images(), AREA, tmp_path / "cube")
    cf_images().to_zarr(cube, consolidated=False)
    before = sorted(cube.rglob("*"))
    with pytest.raises(RainmapError, match="not a rainmap cube"):
        api.ingest(cf_images(), AREA, cube, overwrite=True)
    assert sorted(cube.rglob("*")) == before


def test_refuses_a_second_writer(cube):
    with writing_cube(cube, parse_region(AREA)), pytest.raises(RainmapError, match="Another"):
        api.ingest(cf_images(), AREA, cube)


def test_refuses_a_newer_format(cube):
    api.ingest(cf_images(), AREA, cube)
    root = json.loads((cube / "zarr.json").read_text())
    root["attributes"]["rainmap_cube"] = {"format_version": 2}
    (cube / "zarr.json").write_text(json.dumps(root))
    for use in (lambda: open_imagery(cube), lambda: api.ingest(cf_images(), AREA, cube)):
        with pytest.raises(RainmapError, match=r"cube format 2.* Upgrade"):
            use()


def test_a_moved_cube_is_the_same_imagery(tmp_path, cube):
    path = saved(cf_images(), tmp_path / "images.nc")
    api.ingest(path, AREA, cube)
    moved = shutil.copytree(cube, tmp_path / "MOVED.ZARR", copy_function=shutil.copy)
    slots = list(pd.date_range(NOON, periods=8, freq="30min").to_pydatetime())
    assert len({open_imagery(one).fingerprint(slots, ["IR_108"]) for one in (path, moved)}) == 1


def test_the_command_says_what_it_leaves_out(rainmap, tmp_path, cube):
    counts = dict.fromkeys(THREE, random_counts())
    write_native(tmp_path, NOON, counts, flags={1500: CORRUPT})
    write_native(tmp_path, NOON + QUARTER, counts["IR_108"])
    broken = cut_short(write_native(tmp_path, NOON + 2 * QUARTER, counts))
    (tmp_path / "order.tar").touch()
    result = rainmap("ingest", tmp_path, "--region", "north-ghana", "-o", cube)
    assert result.exit_code == 3
    assert broken.name in result.stderr
    for line in (
        "Kept: WV_062, WV_073, IR_108 in 2 of 3 slots",
        "Not kept: 1 slot (2020-07-01T12:30Z)",
        "No WV_062: 1 slot (2020-07-01T12:15Z)",
        "Incomplete: 1 slot (2020-07-01T12:00Z)",
        "Left out: IR_039, IR_087, IR_097, IR_120, IR_134",
        "Left out: 1 file not known as imagery (order.tar)",
        "Left out: any visible or near-infrared channel",
        "Left out: everything beyond the margin",
    ):
        assert line in result.stdout


def files_of(cube):
    return sorted(path.relative_to(cube) for path in cube.rglob("*") if path.is_file())


def flip_last_byte(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 255
    path.write_bytes(content)


DAMAGES = {"emptied": lambda path: path.write_bytes(b""), "cut": cut_short, "gone": os.unlink}


@pytest.mark.parametrize("damage", [*DAMAGES.values(), flip_last_byte], ids=[*DAMAGES, "flipped"])
def test_a_plain_rerun_repairs_any_file(tmp_path, cube, small_shards, damage):
    images = cf_images(6)
    api.ingest(images, AREA, cube)
    for number, name in enumerate(files_of(cube)):
        copy = shutil.copytree(cube, tmp_path / f"{number}.zarr")
        damage(copy / name)
        held = api.ingest(images, AREA, copy)
        assert (held["IR_108"].all(), held.attrs["unreadable"]) == (True, []), name
        opened = xr.open_zarr(copy, group="grid-1", consolidated=False)
        xr.testing.assert_allclose(opened["IR_108"].sortby("time"), images["temperature"])
        assert np.array_equal(read_all(copy), images["temperature"]), name


def test_damage_beside_the_pixels_costs_no_image_whose_file_is_gone(tmp_path, cube, small_shards):
    images = cf_images(7)
    api.ingest(images.isel(time=slice(6)), AREA, cube)
    others = [name for name in files_of(cube) if not name.match("IR_108/c.*")]
    for number, name in enumerate(others):
        copy = shutil.copytree(cube, tmp_path / f"{number}.zarr")
        (copy / name).write_bytes(b"")
        api.ingest(images.isel(time=[6]), AREA, copy)
        assert np.array_equal(read_all(copy), images["temperature"]), name


def test_a_rerun_repairs_a_cube_whose_every_file_is_empty(cube):
    api.ingest(cf_images(), AREA, cube)
    for name in files_of(cube):
        (cube / name).write_bytes(b"")
    assert api.ingest(cf_images(), AREA, cube).attrs["unreadable"] == []
    assert np.array_equal(read_all(cube), cf_images()["temperature"])


def test_a_cube_with_no_record_is_not_taken_for_another_area(cube):
    api.ingest(cf_images(), AREA, cube, margin_km=0)
    (cube / "zarr.json").write_bytes(b"")
    with pytest.raises(RainmapError, match="has lost its record"):
        api.ingest(cf_images(), AREA, cube)
    assert api.ingest(cf_images(), AREA, cube, margin_km=0).attrs["added"] == []


def test_repair_keeps_the_rest_of_a_shard_and_names_what_is_lost(rainmap, tmp_path, cube):
    images = cf_images(7)
    api.ingest(images.isel(time=slice(6)), AREA, cube)
    shard = cube / "grid-1/IR_108/c.0.0.0"
    content = bytearray(shard.read_bytes())
    content[1000] ^= 1  # in the first image
    shard.write_bytes(content)

    last = saved(images.isel(time=[6]), tmp_path / "last.nc")
    result = rainmap("ingest", last, f"--region={AREA}", "-o", cube)
    assert result.exit_code == 3, result.output
    assert "cost it images of 1 slot, from 2020-07-01T12:00Z" in result.stderr
    assert np.array_equal(read_all(cube), images["temperature"][1:])


def test_the_command_repairs_an_empty_shard(rainmap, tmp_path, cube):
    command = ("ingest", saved(cf_images(), tmp_path / "a.nc"), f"--region={AREA}", "-o", cube)
    rainmap(*command)
    (cube / "grid-1/IR_108/c.0.0.0").write_bytes(b"")
    result = rainmap(*command)
    assert (result.exit_code, "(6 repaired)" in result.stdout) == (0, True)


def test_suspect_images_are_named_stored_unchanged_and_mended_by_sound_files(
    rainmap, tmp_path, cube
):
    images = cf_images()
    images["temperature"][2], images["temperature"][4, 7] = 335, 0
    result = rainmap("ingest", saved(images, tmp_path / "a.nc"), f"--region={AREA}", "-o", cube)
    assert result.exit_code == 0
    assert "2020-07-01T13:00Z: constant image, 2020-07-01T14:00Z: impossible" in result.stdout
    assert np.array_equal(read_all(cube), images["temperature"])
    assert api.predict(cube, AREA, model="cold-cloud")["interpolated_images"].sum() == 1

    assert api.ingest(cf_images(), AREA, cube).attrs["suspect"] == {}
    api.ingest(images, AREA, cube, overwrite=True)
    assert np.array_equal(read_all(cube), cf_images()["temperature"])


def test_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="it is a URL"):
        api.ingest(cf_images(), AREA, "s3://bucket/cube.zarr")
    assert not list(tmp_path.iterdir())
