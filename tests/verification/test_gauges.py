"""Maps, and their rivals, at gauges. Also what a model saw in training."""

import numpy as np
import pandas as pd
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.provenance import Split, Station
from tests.support.map_folders import write_maps
from tests.support.rain_grids import write_granule, write_imerg
from tests.support.verifying import counts_of, gauge_rows, in_pixels, row_of, set_provenance

PLACES = {"North": (-0.85, 9.95), "South": (-0.95, 9.85)}
NORTH_WET = np.array([[0, 6.0], [0, 0]])


def span(first, end):
    """Of windows, counted from 1 January 2020."""
    return [tuple(pd.Timestamp("2020-01-01") + pd.Timedelta(hours=3 * n) for n in (first, end))]


@pytest.fixture
def maps(tmp_path):
    """A day of rain at the northern station only."""
    return write_maps(tmp_path / "maps", in_pixels([NORTH_WET] * 8))


@pytest.fixture
def wet_gauges():
    return gauge_rows(np.full((8, 2), 2.0), PLACES)


def test_imerg_is_scored_too_and_a_gap_in_any_source_counts_for_all(tmp_path, maps, caplog):
    depths = np.full((8, 3), 2.0)
    depths[0, 0] = np.nan
    imerg = np.full((8, 2, 2), 6.0)
    imerg[1, 1, 0] = np.nan
    scores = api.verify(
        maps,
        gauges=gauge_rows(depths, PLACES | {"Far": (5, 5)}),
        imerg=write_imerg(tmp_path / "imerg", imerg),
    )
    assert counts_of(scores, product="test-model", reference="gauges") == (7, 7, 0, 0)
    assert counts_of(scores, product="imerg-final-v07", reference="gauges") == (14, 0, 0, 0)
    assert counts_of(scores, reference="imerg-final-v07") == (8, 23, 0, 0)
    assert "not scored: 1 of 3 gauges (Far)" in caplog.text


def test_a_rival_that_would_leave_no_sample_is_left_out_aloud(tmp_path, maps, wet_gauges, caplog):
    write_imerg(tmp_path / "imerg", [NORTH_WET] * 2)
    write_imerg(tmp_path / "imerg", [NORTH_WET] * 2, "2020-01-01 12:00", run="E")
    scores = api.verify(maps, gauges=wet_gauges, imerg=tmp_path / "imerg")
    at_gauges = scores.query("reference == 'gauges' and period == '3h'")
    assert [*at_gauges["product"]] == ["test-model", "imerg-final-v07"]
    assert "imerg-early-v07 is not scored at the gauges by window" in caplog.text


def test_five_tips_are_rain(maps):
    tips = gauge_rows([[0.2, 0.2]] * 4 + [[0.2, 0], [0, 0]], PLACES, step="30min")
    assert counts_of(api.verify(maps, gauges=tips)) == (1, 0, 0, 1)


def test_daily_gauges_are_scored_on_their_own_days(tmp_path):
    mm = np.zeros((24, 2, 2))
    mm[9] = NORTH_WET  # 03:00 on 2 January: in the day that began at 09:00 on the 1st
    maps = write_maps(tmp_path, in_pixels(mm))
    gauges = gauge_rows([[5, 0], [0, 0]], PLACES, "2020-01-01 09:00", "1D")
    scores = api.verify(maps, gauges=gauges, day_start=9)
    assert scores["period"].tolist() == ["1d"]
    assert counts_of(scores, "1d") == (1, 0, 0, 3)
    assert counts_of(api.verify(maps, gauges=gauges), "1d") == (1, 0, 0, 3)
    assert counts_of(api.verify(maps, gauges=gauges, day_start=8), "1d") == (1, 0, 0, 3)


def test_gauges_elsewhere_or_at_another_time_get_both_extents(maps):
    swapped = {name: place[::-1] for name, place in PLACES.items()}
    with pytest.raises(RainmapError, match=r"9\.85,-0\.95,9\.95,-0\.85.*-1,9\.8,-0\.8,10"):
        api.verify(maps, gauges=gauge_rows(np.ones((8, 2)), swapped))
    with pytest.raises(RainmapError, match=r"2020-01-01T00:00Z.*2022-05-01T00:00Z"):
        api.verify(maps, gauges=gauge_rows(np.ones((8, 2)), PLACES, "2022-05-01"))


def test_the_test_split_binds_an_untrained_rival_too(tmp_path, maps, wet_gauges):
    set_provenance(maps, training=Split(everywhere=span(0, 6)), test=Split(everywhere=span(5, 8)))
    rival = write_maps(tmp_path / "rival", np.zeros((8, 8, 8)), name="cold-cloud")
    imerg = write_imerg(tmp_path / "imerg", [NORTH_WET] * 8)
    scores = api.verify([maps, rival], gauges=wet_gauges, imerg=imerg, split="test")
    assert counts_of(scores, product="cold-cloud", reference="gauges") == (0, 4, 0, 0)
    assert counts_of(scores, product="test-model", reference="imerg-final-v07") == (2, 0, 0, 6)
    assert set(scores["period"]) == {"3h"}
    assert not any("was trained on" in caution for caution in scores.attrs["cautions"])


def test_the_papers_split_is_by_station_and_window(maps, wet_gauges):
    set_provenance(
        maps,
        training=Split(by_station={"NORTH": span(3, 8), "South": span(0, 7)}),
        test=Split(by_station={"NORTH": span(0, 3), "South": span(7, 8)}),
    )
    scores = api.verify(maps, gauges=wet_gauges, split="test")
    assert counts_of(scores) == (3, 1, 0, 0)
    assert "at other stations" in " ".join(scores.attrs["cautions"])


def test_a_model_with_no_test_set_cannot_be_kept_to_it(maps, wet_gauges):
    with pytest.raises(RainmapError, match="records none"):
        api.verify(maps, gauges=wet_gauges, split="test")


def test_training_windows_stations_and_labels_are_flagged(tmp_path, maps, wet_gauges):
    imerg = write_imerg(tmp_path / "imerg", [NORTH_WET] * 8)
    assert "trained" not in " ".join(api.verify(maps, imerg=imerg).attrs["cautions"])
    set_provenance(
        maps,
        label_sources=["imerg-late-v06", "gauges"],
        stations=[Station(name="TA001", lon=-0.851, lat=9.95), Station(name="South", lon=3, lat=3)],
        training=Split(everywhere=span(0, 2)),
        validation=Split(everywhere=span(2, 3)),
    )
    said = " ".join(api.verify(maps, gauges=wet_gauges, imerg=imerg).attrs["cautions"])
    assert "trained on 3 of the 8 windows" in said
    assert "trained at 1 of the 2 stations scored (North)" in said
    assert "IMERG also supplied the labels" in said
    assert "the gauges also supplied the labels" in said


def test_intervals_and_a_clear_winner_need_enough_days(tmp_path):
    generator = np.random.default_rng(0)
    truth = 5.0 * (generator.random((96, 2, 2)) < 0.3)
    folders = [
        write_maps(
            tmp_path / name, in_pixels(truth * (generator.random(truth.shape) < found)), name=name
        )
        for name, found in (("good", 0.9), ("poor", 0.4))
    ]
    at_gauges = truth[:, [0, 1], [1, 0]]
    scores = api.verify(folders, gauges=gauge_rows(at_gauges, PLACES))
    good = row_of(scores, product="good", period="3h")
    assert good["csi_low"] < good["csi"] < good["csi_high"]
    assert "better than poor" in scores.attrs["verdict"][0]
    assert (
        "worse than good"
        in (api.verify(folders[::-1], gauges=gauge_rows(at_gauges, PLACES)).attrs["verdict"][0])
    )
    short = api.verify(folders, gauges=gauge_rows(at_gauges[:24], PLACES))
    assert short["csi_low"].isna().all()
    assert "too few days" in short.attrs["verdict"][0]


def test_stray_half_hours_of_another_run_do_not_cost_the_gauge_scores(tmp_path, maps, wet_gauges):
    imerg = write_imerg(tmp_path / "imerg", [NORTH_WET] * 8)
    for start in ("2020-01-01 02:00", "2020-01-01 20:00"):
        write_granule(imerg, start, NORTH_WET, run="E")
    scores = api.verify(maps, gauges=wet_gauges, imerg=imerg)
    assert counts_of(scores, product="test-model", reference="gauges") == (8, 8, 0, 0)
    assert set(scores["product"]) == {"test-model", "imerg-final-v07"}


def test_a_rival_with_no_whole_day_does_not_cost_the_daily_scores(tmp_path, maps, wet_gauges):
    scores = api.verify(maps, gauges=wet_gauges, imerg=write_imerg(tmp_path / "i", [NORTH_WET] * 2))
    assert counts_of(scores, "1d", reference="gauges") == (1, 1, 0, 0)


def test_a_file_in_the_way_of_the_rasters_is_named_first(tmp_path, maps, wet_gauges):
    (tmp_path / "rasters").touch()
    with pytest.raises(RainmapError, match="rasters is a file"):
        api.verify(maps, tmp_path, gauges=wet_gauges)
