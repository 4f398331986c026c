"""Coverage, the STAC catalogue and the QGIS projects follow the maps, whatever befalls a run."""

import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from rainmap.maps import index
from rainmap.maps import qgis as qgis_project
from rainmap.maps.store import MapStore
from tests.support.folder_runs import contents, project_sources, run, run_record, stac_items, window

STARTS = ["2019-12-31 21:00", "2020-01-01 00:00", "2020-01-01 06:00", "2020-03-05 12:00"]
WINDOWS = [window(start) for start in STARTS]
GEOTIFF = run_record(formats=("geotiff",))


def listed(folder):
    return [item["id"] for item in stac_items(folder / "stac/catalog.json")]


def test_a_folder_grown_in_any_order_equals_one_made_at_once(tmp_path):
    for number in (2, 3, 0, 1):
        run(tmp_path / "grown", [WINDOWS[number]])
    assert contents(tmp_path / "grown") == contents(run(tmp_path / "once", WINDOWS))
    assert listed(tmp_path / "grown") == [
        f"{pd.Timestamp(start):%Y%m%dT%H%M}Z_3h" for start in STARTS
    ]


def test_a_window_that_becomes_nodata_leaves_every_index(tmp_path):
    run(tmp_path / "a", WINDOWS)
    run(tmp_path / "a", [replace(window(STARTS[3], None), discredits=lambda *old: True)])
    assert contents(tmp_path / "a") == contents(run(tmp_path / "b", WINDOWS[:3]))
    assert not (tmp_path / "a/stac/2020/03").exists()


def test_a_rerun_writes_nothing_and_a_new_window_reads_only_recent_months(tmp_path, monkeypatch):
    run(tmp_path, WINDOWS)
    stamps = {path: path.stat().st_ino for path in tmp_path.rglob("*.*")}
    run(tmp_path, WINDOWS)
    assert {path: path.stat().st_ino for path in tmp_path.rglob("*.*")} == stamps

    monkeypatch.setattr(index, "MOST_LAYERS", 2)
    (tmp_path / "records/2019/12/20191231.json").write_text("would fail if read")
    run(tmp_path, [window("2020-03-05 15:00")])
    assert MapStore(tmp_path).run.coverage.windows_mapped == 5


@pytest.mark.parametrize("lost", ["stac", "qgis", "rainmap.qgs", "records/2020/01/month.json"])
def test_a_deleted_index_comes_back(tmp_path, lost):
    before = contents(run(tmp_path, WINDOWS))
    (shutil.rmtree if (tmp_path / lost).is_dir() else Path.unlink)(tmp_path / lost)
    assert contents(run(tmp_path, [])) == before


def test_a_year_deleted_by_hand_leaves_the_index(tmp_path):
    run(tmp_path / "a", WINDOWS, GEOTIFF)
    for kind in ("geotiff", "records"):
        shutil.rmtree(tmp_path / "a" / kind / "2019")
    expected = contents(run(tmp_path / "b", WINDOWS[1:], GEOTIFF))
    assert contents(run(tmp_path / "a", [], GEOTIFF)) == expected


@pytest.mark.parametrize("digest", ["a" * 16, "b" * 16], ids=["growing", "overwriting"])
def test_a_run_killed_at_any_step_is_made_good_by_the_next(tmp_path, monkeypatch, digest):
    """A copy taken before each rename or deletion is what a kill at that moment would leave."""
    folder, copies = run(tmp_path / "maps", WINDOWS[:2], GEOTIFF), []
    record = run_record(digest, formats=("geotiff",))

    def copying(change):
        def copy_first(path, *arguments, **options):
            if path.exists() and ".rainmap-staging" not in str(arguments[0] if arguments else path):
                copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
            return change(path, *arguments, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, copying(getattr(Path, name)))
        run(folder, WINDOWS, record, overwrite=digest[0] == "b")
    assert len(copies) > 20
    for copy in copies:
        if (copy / "stac/catalog.json").exists():
            assert listed(copy)  # it may lag, but no link is broken
        run(copy, WINDOWS, record, overwrite=digest[0] == "b")
        assert contents(copy) == contents(folder), copy.name


@pytest.mark.parametrize("seed", range(3))
def test_coverage_agrees_with_a_plain_loop(tmp_path, seed):
    starts = pd.date_range("2020-01-30", "2020-02-02", freq="3h")
    states = np.random.default_rng(seed).choice(["whole", "part", "cloudy", "lost"], len(starts))
    states[::8] = np.where(states[::8] == "part", "part", "whole")  # so every day has a record
    states[15] = "cloudy"  # a gap across the end of the month
    made = {"whole": {}, "part": {"valid_fraction": 0.5}}
    windows = [
        window(start, **made[state]) if state in made else window(start, None, problem=state)
        for start, state in zip(starts, states, strict=True)
    ]
    gaps = []
    for start, state, previous in zip(starts, states, ["whole", *states], strict=False):
        if state not in made:
            if previous in made:
                gaps.append([start, None, set()])
            gaps[-1][1:] = start + pd.Timedelta("3h"), gaps[-1][2] | {state}
    coverage = MapStore(run(tmp_path, windows, run_record(formats=("netcdf",)))).run.coverage
    assert [[gap.start, gap.end, set(gap.reason.split("; "))] for gap in coverage.missing] == gaps
    assert coverage.windows_mapped == np.isin(states, list(made)).sum()
    assert coverage.windows_missing == len(starts) - coverage.windows_mapped
    assert coverage.windows_partly_nodata == (states == "part").sum()


def test_only_files_that_exist_are_listed(tmp_path):
    run(tmp_path, WINDOWS[:1], run_record(formats=("netcdf",)))
    run(tmp_path, WINDOWS[1:2], GEOTIFF)
    assets = [list(item["assets"]) for item in stac_items(tmp_path / "stac/catalog.json")]
    assert assets == [["netcdf"], ["mask", "amount", "netcdf"]]
    assert project_sources(tmp_path / "rainmap.qgs")[:2] == [
        'NETCDF:"./netcdf/rainmap_20191231.nc":rain_mask',
        "./geotiff/2020/01/mask_20200101T0000Z_3h.tif",
    ]


def test_the_main_project_holds_the_latest_masks_and_each_month_has_its_own(tmp_path, monkeypatch):
    for module in (index, qgis_project):
        monkeypatch.setattr(module, "MOST_LAYERS", 2)
    run(tmp_path, WINDOWS)
    assert project_sources(tmp_path / "rainmap.qgs") == [
        "./geotiff/2020/01/mask_20200101T0600Z_3h.tif",
        "./geotiff/2020/03/mask_20200305T1200Z_3h.tif",
    ]
    assert project_sources(tmp_path / "qgis/rainmap_201912.qgs") == [
        "../geotiff/2019/12/mask_20191231T2100Z_3h.tif",
        "../geotiff/2019/12/amount_20191231T2100Z_3h.tif",
    ]


@pytest.mark.parametrize("digest", ["a" * 16, "b" * 16])
def test_a_project_that_a_user_saved_is_kept(tmp_path, caplog, digest):
    (run(tmp_path, WINDOWS[:1]) / "rainmap.qgs").write_text("<qgis>my layers</qgis>")
    run(tmp_path, WINDOWS[:2], run_record(digest), overwrite=True)
    (kept,) = tmp_path.glob("rainmap_saved_*.qgs")
    assert kept.read_text() == "<qgis>my layers</qgis>"
    assert kept.name in caplog.text
    assert project_sources(tmp_path / "rainmap.qgs")


def test_names_stay_text_and_simulated_maps_are_marked(tmp_path):
    name = 'a.gpkg name="Wa" & <Été>'
    run(tmp_path, WINDOWS[:1], run_record(region=name, simulated=True))
    project = ElementTree.parse(tmp_path / "rainmap.qgs")
    assert project.findtext("title") == f"SIMULATED rain maps of {name}"
    assert all(layer.text.startswith("SIMULATED") for layer in project.iter("layername"))
    (item,) = stac_items(tmp_path / "stac/catalog.json")
    assert item["properties"]["rainmap:simulated"] is True
    assert name in item["properties"]["title"]
