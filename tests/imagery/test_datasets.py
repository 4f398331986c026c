"""xarray and Zarr sources are sliced and resumed as files are, and files open as one."""

import datetime as dt
import pickle

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.grid import cut
from rainmap.imagery.opening import open_imagery
from tests.support.imagery import NOON, QUARTER, cf_images, cut_short, random_counts, saved
from tests.support.seviri_native import kelvin_for, write_native

IMAGES = cf_images(96)
TIMES = list(IMAGES.indexes["time"].to_pydatetime())
IR = ["IR_108"]
REGION = "-1.5,9.5,0.5,10.5"


def in_zarr(images, path):
    images.to_zarr(
        path, mode="w", consolidated=False, encoding={"temperature": {"chunks": (5, 40, 60)}}
    )
    return path


FORMS = {
    "memory": lambda images, _: images,
    "one chunk": lambda images, _: images.chunk(),
    "chunks": lambda images, _: images.chunk(time=7, lat=16) + 0,
    "lazy NetCDF": lambda images, path: xr.open_dataset(saved(images, path / "a.nc")),
    "dask NetCDF": lambda images, path: xr.open_dataset(saved(images, path / "a.nc"), chunks=9),
    "not decoded": lambda images, path: xr.open_dataset(
        saved(
            images,
            path / "a.nc",
            encoding={"temperature": {"dtype": "u1", "add_offset": 75.0, "_FillValue": 0}},
        ),
        decode_cf=False,
    ),
    "Zarr path": lambda images, path: in_zarr(images, path / "a.zarr"),
    "Zarr URL": lambda images, path: in_zarr(images, f"memory://{path.name}/a"),
}


def fingerprints(imagery):
    source = open_imagery(imagery)
    assert source.fingerprints_read_pixels
    return [source.fingerprint([time], IR) for time in TIMES[:48]]


@pytest.mark.parametrize("form", FORMS)
def test_a_worker_is_sent_only_its_images(tmp_path, form):
    source = open_imagery(FORMS[form](IMAGES, tmp_path))
    sent = cloudpickle.dumps(source.only(TIMES[20:28]))
    assert len(sent) < IMAGES.nbytes / 6
    part = pickle.loads(sent)
    assert part.fingerprint(TIMES[20:28], IR) == source.fingerprint(TIMES[20:28], IR)
    for one in (part, pickle.loads(sent)):  # with the images that it has fingerprinted, and without
        kelvin = one.read(TIMES[20:28:2], IR, cut(one.description.grid, slice(3, 9), slice(5, 20)))
        assert np.array_equal(kelvin.kelvin[:, 0], IMAGES["temperature"][20:28:2, 3:9, 5:20])


@pytest.mark.parametrize("form", FORMS)
def test_only_a_changed_image_has_a_new_fingerprint(tmp_path, form):
    before = fingerprints(IMAGES.isel(time=slice(48)))
    longer = IMAGES.copy(deep=True)
    longer["temperature"][30, 5, 5] -= 1
    after = fingerprints(FORMS[form](longer, tmp_path))
    assert [index for index in range(48) if before[index] != after[index]] == [30]


def test_opening_reads_nothing_and_a_task_reads_once():
    computed = []

    def note(block, block_id=None):
        computed.append(block_id[0])
        return block

    array = (
        IMAGES["temperature"].chunk(time=4).data.map_blocks(note, meta=np.empty((0, 0, 0), "f4"))
    )
    source = open_imagery(IMAGES["temperature"].copy(data=array))
    assert (source.holds(NOON, "IR_108"), source.grid(NOON).shape, computed) == (True, (40, 60), [])
    settings = dict(dask.config.config)
    part = source.only(TIMES[8:16])
    part.fingerprint(TIMES[8:16], IR)
    part.read(TIMES[8:16], IR, source.description.grid)
    assert (sorted(computed), dask.config.config) == ([2, 3], settings)


def test_fingerprints_of_an_area_pass_over_the_rest():
    changed = IMAGES.copy(deep=True)
    changed["temperature"][0, 30, 30] -= 1
    sources = [open_imagery(images) for images in (IMAGES, changed)]
    for size, count in ((10, 1), (31, 2)):
        area = cut(sources[0].description.grid, slice(-2, size), slice(0, size))
        assert len({one.only([NOON], area).fingerprint([NOON], IR) for one in sources}) == count


def test_a_damaged_chunk_costs_only_its_images(tmp_path):
    cut_short(in_zarr(IMAGES, tmp_path / "a.zarr") / "temperature/c/1/0/0")
    source = open_imagery(tmp_path).only(TIMES[:12])
    source.fingerprint(TIMES[:12], IR)
    assert list(source.read(TIMES[:12], IR, source.description.grid).unreadable) == TIMES[5:10]


def test_a_store_that_is_not_there_is_named_without_its_password():
    with pytest.raises(RainmapError, match=r"^memory://none/a: cannot be opened as a Zarr store"):
        open_imagery("memory://user:secret@none/a")


def storm(count=12, every="30min"):
    """A cold cloud that drifts, with some grain."""
    images = cf_images(count, every=every)
    step, lon = np.arange(count)[:, None, None], images["lon"].to_numpy()
    cloud = np.exp(-((lon + 1 - step / 20) ** 2) - (images["lat"].to_numpy()[:, None] - 10) ** 2)
    images["temperature"][:] = (290 - 85 * cloud + images["temperature"] / 100).round()
    return images


def mergir_files(folder, images):
    for first in range(0, images.sizes["time"], 2):
        name = f"merg_{images.indexes['time'][first]:%Y%m%d%H}_4km-pixel.nc4"
        saved(images.isel(time=slice(first, first + 2)), folder / name)
    return folder


def mapped(imagery, *output):
    return api.predict(imagery, REGION, *output, model="cold-cloud").load()


def test_an_opened_dataset_gives_the_maps_of_its_files(tmp_path):
    files = mergir_files(tmp_path / "files", storm().assign_attrs(simulated="true"))
    expected, images = mapped(files), api.open_imagery(files, REGION, margin_km=30)
    assert 0 < expected["rain_mask"].mean() < 1
    assert dask.is_dask_collection(images)
    assert images["IR_108"].dims == ("time", "lat", "lon")
    api.ingest(images, REGION, tmp_path / "cube.zarr", margin_km=20)
    for form in (
        images,
        (images["IR_108"] + 1) - 1,
        images.compute(),
        saved(images, tmp_path / "copy.nc"),
        api.open_imagery(tmp_path / "cube.zarr"),
    ):
        xr.testing.assert_equal(mapped(form)["rain_amount"], expected["rain_amount"])
        about = open_imagery(form).description
        assert (about.sensor, about.simulated) == ("mergir", True)
    later = mapped(images.sel(time=slice("2020-07-01T15", None)))
    xr.testing.assert_equal(later["rain_amount"], expected["rain_amount"][1:])
    assert open_imagery(images.isel(time=slice(None, None, 2))).interval == dt.timedelta(hours=1)
    assert open_imagery(images.isel(time=[0, 2, 6, 8])).interval == dt.timedelta(minutes=30)


def test_an_unreadable_file_is_a_reported_gap(tmp_path, caplog):
    files = mergir_files(tmp_path / "files", storm())
    damaged = cut_short(files / "merg_2020070113_4km-pixel.nc4")
    images = api.open_imagery(files, REGION)
    maps = mapped(images * 1, tmp_path / "maps")
    assert [str(damaged) in note for note in maps.attrs["unreadable"]] == [True]
    assert maps["rain_amount"].isnull().all(["lat", "lon"]).to_numpy().tolist() == [True, False]
    assert np.flatnonzero(images["IR_108"].isnull().all(["lat", "lon"])).tolist() == [2, 3]
    assert f"{damaged}: damaged" in caplog.text


def test_seviri_opens_on_one_grid_at_a_time(tmp_path):
    slots, counts = [dt.datetime(2017, 12, 6, 9) + n * QUARTER for n in range(5)], random_counts()
    for slot, model in zip(slots, (1, 1, 1, 2, 2), strict=True):
        write_native(tmp_path, slot, counts, earth_model=model, subset=True)
    with pytest.raises(RainmapError, match='end="2017-12-06T09:45Z"'):
        api.open_imagery(tmp_path, "north-ghana")
    old = api.open_imagery(tmp_path, "north-ghana", end=slots[3], channels="IR_108")
    new = api.open_imagery(tmp_path, "north-ghana", start=slots[3], channels="IR_108")
    assert (old["x"][0] - new["x"][0]).item() % 3000.403 == pytest.approx(1500.2, abs=0.1)
    for images, slot in ((old, slots[0]), (new, slots[3])):
        assert images["IR_108"].dims == ("time", "y", "x")
        box = open_imagery(images).description.grid
        from_files = open_imagery(tmp_path).read([slot], IR, box).kelvin[0, 0]
        assert np.array_equal(images["IR_108"][0], from_files, equal_nan=True)
        assert np.nanmax(from_files) == pytest.approx(kelvin_for(counts).max(), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"region": "30,0,31,1"}, "has no pixel in the imagery"),
        ({"channels": ["WV_062"]}, "has no WV_062, only IR_108"),
        ({"start": "2020-07-01T12:10", "end": "2020-07-01T12:20"}, "No image was taken"),
        ({"margin_km": -1}, "A margin cannot be"),
    ],
)
def test_what_cannot_be_opened_is_explained(arguments, message):
    with pytest.raises(RainmapError, match=message):
        api.open_imagery(IMAGES, **arguments)
