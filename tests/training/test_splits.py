import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.rain import Places
from rainmap.training.config import SplitConfig
from rainmap.training.recipes import choose_threshold
from rainmap.training.samples import RowStore, Samples
from rainmap.training.splits import split_rows


def record(days, stations=8, first="2018-07-01"):
    starts = pd.date_range(first, periods=days * 8, freq="3h").to_numpy().repeat(stations)
    rain = (np.random.default_rng(0).random(len(starts)) < 0.05).astype(np.float32)
    places = Places(np.arange(stations).astype(str), np.zeros(stations), np.zeros(stations))
    place = np.tile(np.arange(stations), days * 8)
    samples = Samples(places, pd.Timedelta("3h"), place, starts, rain, rain, rain, RowStore())
    return samples, np.arange(len(starts))


@pytest.mark.parametrize(
    ("days", "block", "tested"), [(2, "12h", 0), (40, "1D", 1), (3650, "7D", 1)]
)
def test_no_block_of_time_is_on_two_sides(days, block, tested):
    samples, rows = record(days)
    split = split_rows(samples, rows, SplitConfig(), seed=0)
    parts = [*split.folds, split.test]
    blocks = [set(pd.DatetimeIndex(samples.start[part]).floor(block)) for part in parts]

    assert len(split.folds) == 4
    assert sorted(np.concatenate(parts)) == list(rows)
    assert sum(map(len, blocks)) == len(set().union(*blocks))
    assert len(split.test) / len(rows) == pytest.approx(0.15 * tested, abs=0.03)


def test_leaving_out_stations_keeps_each_on_one_side():
    samples, rows = record(10)
    split = split_rows(samples, rows, SplitConfig(method="stations"), seed=0)

    assert [len(set(samples.place[fold])) for fold in split.folds] == [2, 2, 2, 2]
    assert {len(fold) for fold in split.folds} == {160}


def test_the_papers_split_takes_250_rainy_windows_twice_from_the_last_year():
    samples, rows = record(915)
    split = split_rows(samples, rows, SplitConfig(method="paper"), seed=0)
    years = pd.DatetimeIndex(samples.start).year

    for part in (split.folds[0], split.test):
        assert samples.rain[part].sum() == 250
        assert set(years[part]) == {2020}
        assert samples.rain[part].mean() == pytest.approx(samples.rain[years == 2020].mean(), 0.01)
    assert not set(split.test) & set(split.pool)
    assert set(years[split.without(split.folds[0])]) == {2018, 2019, 2020}


def test_the_papers_split_says_when_there_is_too_little_rain():
    with pytest.raises(RainmapError, match="takes 500 rainy windows"):
        split_rows(*record(30), SplitConfig(method="paper"), seed=0)


def test_thresholds_match_the_frequency_or_give_the_best_f1():
    random = np.random.default_rng(1)
    score = random.random(400)
    rain = random.random(400) < score**3

    def f1(threshold):
        return 2 * (rain & (score >= threshold)).sum() / (rain.sum() + (score >= threshold).sum())

    assert (score >= choose_threshold(score, rain, "frequency")).sum() == rain.sum()
    assert f1(choose_threshold(score, rain, "f1")) == max(map(f1, score))


@pytest.mark.parametrize("most_bytes", [100, 10**6])
def test_rows_come_back_the_same_from_memory_or_disk(most_bytes):
    rows, store = np.arange(120, dtype=np.float32).reshape(20, 2, 3), RowStore(most_bytes)
    for part in np.split(rows, [3, 11]):
        store.append(part)

    np.testing.assert_array_equal(store[np.array([19, 0, 7, 7])], rows[[19, 0, 7, 7]])
