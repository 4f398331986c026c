"""Maps given as Datasets, and the one pass through their days."""

import json
import re
from collections import Counter

import dask.array
import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core import workers
from rainmap.core.errors import UsageError
from rainmap.maps.dataset import Maps
from tests.support.map_folders import write_maps
from tests.support.rain_grids import daily_grid, write_imerg
from tests.support.verifying import counts_of, gauge_rows, in_pixels, plain_counts

PLACES = {"North": (-0.85, 9.95), "South": (-0.95, 9.85)}
PREDICTED, OBSERVED = np.random.default_rng(3).choice([0, 0, 0, 1.5, 6.0], (2, 32, 2, 2))


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    outputs = ("mask", "probability", "amount")
    return write_maps(tmp_path_factory.mktemp("maps"), in_pixels(PREDICTED), outputs=outputs)


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    """Days from 09:00, but for a daily grid whose own begin at 06:00."""
    folder = tmp_path_factory.mktemp("references")
    daily_grid(np.ones((4, 4, 4))).to_netcdf(folder / "daily.nc")
    return {
        "imerg": write_imerg(folder / "imerg", OBSERVED),
        "gauges": gauge_rows(OBSERVED[:, [0, 1], [1, 0]], PLACES),
        "reference": {"daily": folder / "daily.nc"},
        "reference_day_start": {"daily": 6},
        "day_start": 9,
    }


@pytest.fixture(scope="module")
def from_folder(maps, references):
    scores = api.verify(maps, **references)
    assert counts_of(scores, reference="imerg-final-v07") == plain_counts(
        PREDICTED > 0, OBSERVED > 0
    )
    return scores


@pytest.mark.parametrize(
    "change", [lambda d: d, lambda d: d.load(), lambda d: d.sortby("lat").chunk(time=-1)]
)
def test_a_dataset_scores_as_its_folder_does(maps, references, from_folder, change):
    scores = api.verify(change(api.open_maps(maps)), **references)
    pd.testing.assert_frame_equal(scores, from_folder, check_exact=True)
    assert scores.attrs == from_folder.attrs


@pytest.mark.parametrize("cores", [1, 5])
def test_the_number_of_cores_changes_nothing(maps, references, from_folder, monkeypatch, cores):
    monkeypatch.setattr(workers, "core_count", lambda: cores)
    pd.testing.assert_frame_equal(api.verify(maps, **references), from_folder, check_exact=True)


def test_processes_give_the_same_scores(maps, references, from_folder, monkeypatch):
    monkeypatch.setattr(workers, "core_count", lambda: 1)
    monkeypatch.setattr(workers.Workers, "_threads_fall_short", lambda self: bool(self._tasks))
    pd.testing.assert_frame_equal(api.verify(maps, **references), from_folder, check_exact=True)


def test_each_chunk_of_lazy_maps_is_computed_once_report_included(tmp_path, maps, references):
    dataset, runs = api.open_maps(maps).load(), Counter()
    names = ["rain_mask", "rain_probability", "rain_amount"]

    def model(block, block_id):
        runs[block_id] += 1
        return block

    stack = dask.array.from_array(dataset[names].to_dataarray().values, (3, 5, -1, -1))
    stack = stack.map_blocks(model, meta=np.empty((0,) * 4, np.float32))
    lazy = dataset.assign({name: dataset[name].copy(data=stack[i]) for i, name in enumerate(names)})
    api.verify(lazy, tmp_path, **references)
    assert list(runs.values()) == [1] * 7

    # The wettest windows at least 12 hours apart, by a plain search.
    volumes, expected = OBSERVED.sum(axis=(1, 2)), []
    for _ in range(3):
        expected.append(at := int(volumes.argmax()))
        volumes[max(at - 3, 0) : at + 4] = 0
    drawn = re.findall(
        r"<figcaption>.*rain from (\d) Jan 2020, (\d\d)", (tmp_path / "report.html").read_text()
    )
    assert [(int(day) - 1) * 8 + int(hour) // 3 for day, hour in drawn] == expected


def test_folders_and_datasets_mix_and_are_told_apart(maps, references):
    dry = api.open_maps(maps)[["rain_mask", "time_bounds"]]
    dry["rain_mask"] = dry["rain_mask"] * 0
    del dry.attrs["folder"]
    scores = api.verify([maps, dry], gauges=references["gauges"])
    assert [*scores["product"].unique()] == [f"test-model ({maps.name})", "test-model (Dataset 2)"]
    wet = int((OBSERVED[:, [0, 1], [1, 0]] > 0).sum())
    assert counts_of(scores, product="test-model (Dataset 2)") == (0, wet, 0, 64 - wet)


def test_daily_maps_keep_their_own_days(maps, references, from_folder):
    days = api.aggregate(maps, "day", day_start=9)
    scores = api.verify(days, gauges=references["gauges"])
    assert counts_of(scores, "1d") == counts_of(
        from_folder, "1d", product="test-model", reference="gauges"
    )
    with pytest.raises(UsageError, match="begin at 09:00"):
        api.verify(days, gauges=references["gauges"], day_start=6)


def test_years_without_maps_are_counted_but_not_read(tmp_path, monkeypatch):
    write_maps(tmp_path, in_pixels(PREDICTED[:1]), "1974-01-01")
    write_maps(tmp_path, in_pixels(PREDICTED[:8]))
    gauges = pd.concat(gauge_rows(np.ones((16, 2)), PLACES, start) for start in ("1974", "2020"))
    read, days = Maps.read, []

    def noting(self, windows, *rest):
        days.append(f"{windows.starts[0]:%F}")
        return read(self, windows, *rest)

    monkeypatch.setattr(Maps, "read", noting)
    scores = api.verify(tmp_path, gauges=gauges).set_index("period")
    assert sorted(days) == ["1974-01-01", "2020-01-01"]
    windows = 8 * len(pd.date_range("1974-01-01", "2020-01-01"))
    assert scores.loc["3h", ["samples", "dropped"]].tolist() == [18, 2 * windows - 18]


def test_a_url_is_refused(maps, references):
    with pytest.raises(UsageError, match="it is a URL"):
        api.verify(maps, "s3://bucket/results", **references)


def test_results_of_the_first_release_are_renewed_and_its_scratch_is_cleared(tmp_path, maps):
    gauges = gauge_rows(np.ones((8, 2)), PLACES)
    api.verify(maps, tmp_path, gauges=gauges)
    record = tmp_path / "verification.json"
    identity = json.loads(record.read_text())["identity"]
    record.write_text(json.dumps({"identity": identity, "rasters": ["old_vs_x_3h.nc"]}))
    for name in ("rasters/old_vs_x_3h.nc", ".rainmap-partial-1/scores.csv"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    api.verify(maps, tmp_path, gauges=gauges)
    found = sorted(path.name for path in tmp_path.rglob("*") if path.is_file())
    assert found == ["breakdown.csv", "dropped.csv", "report.html", "scores.csv", record.name]


def test_days_from_midnight_cannot_be_cut_either(maps, references):
    with pytest.raises(UsageError, match="begin at 00:00 UTC, and they cannot be cut"):
        api.verify(api.aggregate(maps, "day"), gauges=references["gauges"], day_start=6)


def test_the_report_gives_the_extent_of_a_subset(maps, references, tmp_path):
    api.verify(api.open_maps(maps).isel(lon=slice(4)), tmp_path, imerg=references["imerg"])

    assert "over -1,9.8,-0.9,10," in (tmp_path / "report.html").read_text("utf-8")
