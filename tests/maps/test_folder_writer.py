import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.maps.store import MapStore
from tests.support.folder_runs import contents, run, run_record, window

FIRST, SECOND = "2020-01-31 18:00", "2020-01-31 21:00"


def amounts(folder):
    return api.open_maps(folder)["rain_amount"].values[:, 0, 0]


def edit_run(folder, **changes):
    path = folder / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_the_files_of_one_window(tmp_path):
    assert sorted(contents(run(tmp_path, [window(FIRST)]))) == [
        "geotiff/2020/01/amount_20200131T1800Z_3h.qml",
        "geotiff/2020/01/amount_20200131T1800Z_3h.tif",
        "geotiff/2020/01/mask_20200131T1800Z_3h.qml",
        "geotiff/2020/01/mask_20200131T1800Z_3h.tif",
        "netcdf/rainmap_20200131.nc",
        "qgis/rainmap_202001.qgs",
        "rainmap.qgs",
        "records/2020/01/20200131.json",
        "records/2020/01/month.json",
        "records/model.safetensors",
        "run.json",
        "stac/2020/01/20200131T1800Z_3h.json",
        "stac/2020/01/catalog.json",
        "stac/catalog.json",
        "stac/collection.json",
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"digest": "b" * 16}, r"its model is model-a \(aaaaaaaa\), not model-b"),
        ({"bounds": (0, 0, 0.075, 0.05)}, "its region is"),
        ({"window": pd.Timedelta("1h")}, "its window is 3h, not 1h"),
        ({"satellite_longitude": 41.5}, "its satellite position is 0.0°E, not 41.5°E"),
        ({"simulated": True}, "its data is real, not simulated"),
        ({"grid": run_record().grid.model_copy(update={"kind": "native"})}, "its grid is latlon"),
    ],
)
def test_another_identity_is_refused_and_changes_nothing(tmp_path, changes, words):
    before = contents(run(tmp_path, [window(FIRST)]))
    with pytest.raises(RainmapError, match=f"{words}.*overwrite=True"):
        run(tmp_path, [window(SECOND)], run_record(**changes))
    assert contents(tmp_path) == before


def test_names_sensors_and_versions_are_no_part_of_the_identity(tmp_path):
    run(tmp_path, [window(FIRST, 1)])
    later = run_record(region="renamed", sensors=("other",), rainmap_version="9.0")
    run(tmp_path, [window(SECOND, 2)], later)
    assert amounts(tmp_path).tolist() == [1, 2]
    assert MapStore(tmp_path).run.sensors == ("other", "test")


def test_overwrite_replaces_all_of_rainmaps_files_and_no_others(tmp_path):
    folder = run(tmp_path / "maps", [window("2019-05-01"), window(FIRST)])
    (folder / "geotiff/2019/05/mask_20190501T0000Z_3h.tif.aux.xml").write_text("statistics")
    mine = [
        "notes.txt",
        "mine.qgs",
        "geotiff/2019/05/mask_20190501T0000Z_3h_clipped.tif",
        "geotiff/2019/05/mask_20190501T0000Z_edited.tif",
        "geotiff/2019/05/mine.qml",
        "netcdf/rainmap_total.nc",
        "qgis/rainmap_mine.qgs",
        "records/2019/05/notes.json",
        "stac/2019/05/mine.json",
        "season/.onset.tif.1234.rainmap-partial",
    ]
    for name in mine:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")
    other = run_record("b" * 16)
    new = [window("2019-05-01", 3), window(FIRST, 3), window(SECOND)]
    run(folder, new, other, overwrite=True)
    fresh = contents(run(tmp_path / "fresh", new, other))
    assert all((folder / name).read_text() == "mine" for name in mine)
    assert {name: data for name, data in contents(folder).items() if name not in mine} == fresh


def test_overwrite_with_the_same_identity_keeps_other_windows(tmp_path):
    run(tmp_path, [window(FIRST, 1), window(SECOND, 2)])
    run(tmp_path, [window(SECOND, 5, fingerprint="2")], overwrite=True)
    assert amounts(tmp_path).tolist() == [1, 5]


def test_a_run_that_maps_nothing_destroys_nothing(tmp_path):
    before = contents(run(tmp_path / "old", [window(FIRST)]))
    for name in ("old", "new"):
        run(tmp_path / name, [window(FIRST, None)], run_record("b" * 16), overwrite=True)
    assert contents(tmp_path / "old") == before
    assert not (tmp_path / "new").exists()


def test_a_map_is_not_traded_for_one_from_fewer_images(tmp_path):
    run(tmp_path, [window(FIRST, 1)])
    run(tmp_path, [window(FIRST, None, images_found=0.5), window(SECOND, 2)])
    assert amounts(tmp_path).tolist() == [1, 2]


@pytest.mark.parametrize(
    "lost", ["netcdf/rainmap_20200131.nc", "geotiff/2020/01/amount_20200131T1800Z_3h.tif"]
)
def test_a_lost_file_is_made_again(tmp_path, lost):
    before = contents(run(tmp_path, [window(FIRST), window(SECOND)]))
    (tmp_path / lost).unlink()
    assert contents(run(tmp_path, [window(FIRST), window(SECOND)])) == before


def test_a_damaged_netcdf_is_rebuilt_from_the_geotiffs_when_its_day_grows(tmp_path):
    (run(tmp_path, [window(FIRST, 1)]) / "netcdf/rainmap_20200131.nc").write_text("damaged")
    assert amounts(run(tmp_path, [window(SECOND, 2)])).tolist() == [1, 2]


def test_a_format_once_in_a_folder_is_kept_up_to_date(tmp_path):
    run(tmp_path, [window(FIRST, 1)], run_record(formats=("geotiff",)))
    run(tmp_path, [window(SECOND, 2)], run_record(formats=("netcdf",)))
    assert len(list(tmp_path.rglob("mask*.tif"))) == 2
    np.testing.assert_array_equal(amounts(tmp_path), [1, 2])  # read from the NetCDF


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_later_format_is_neither_read_nor_replaced(tmp_path, overwrite):
    edit_run(run(tmp_path, [window(FIRST)]), format_version=2, model="changed since")
    before = contents(tmp_path)
    with pytest.raises(RainmapError, match="Upgrade rainmap"):
        MapStore(tmp_path)
    with pytest.raises(RainmapError, match="Upgrade rainmap"):
        run(tmp_path, [window(SECOND)], overwrite=overwrite)
    assert contents(tmp_path) == before


def test_a_field_added_within_the_format_is_passed_over(tmp_path):
    edit_run(run(tmp_path, [window(FIRST, 1)]), added_later=True)
    assert amounts(tmp_path).tolist() == [1]


def test_another_programs_run_json_is_never_replaced(tmp_path):
    (tmp_path / "run.json").write_text('{"epochs": 3}')
    with pytest.raises(RainmapError, match="not written by rainmap"):
        run(tmp_path, [window(FIRST)], overwrite=True)
    assert contents(tmp_path) == {"run.json": b'{"epochs": 3}'}


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(lambda path: path.write_text('{"format_ver'), "damaged"), (Path.unlink, "is gone")],
)
def test_a_folder_without_its_run_json_knows_its_maps_by_their_tags(tmp_path, spoil, words):
    spoil(run(tmp_path, [window(FIRST, 1)]) / "run.json")
    with pytest.raises(RainmapError, match=words):
        MapStore(tmp_path)
    for other in (run_record("b" * 16), run_record(bounds=(0, 0, 0.075, 0.05))):
        with pytest.raises(RainmapError, match="holds other maps"):
            run(tmp_path, [window(SECOND, 2)], other)
    assert amounts(run(tmp_path, [window(SECOND, 2)])).tolist() == [1, 2]
