import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.rain import is_rain
from rainmap.core.windows import DAY, HOUR, Windows
from rainmap.rain.gauges.reader import read_gauges
from tests.support.gauge_files import plain, rows, save, totals

DAILY = {"reading_hour": 9, "dated": "start"}


@pytest.mark.parametrize("minutes", [1, 2, 3, 5, 6, 10, 12, 15, 20, 30, 36, 45, 60, 90, 180])
def test_any_step_that_divides_the_window(tmp_path, minutes):
    step, count = pd.Timedelta(minutes=minutes), 180 // minutes
    lines = rows([0.1] * count + [0] * 2 * count, pd.Timestamp("2020-08-12") + step, step)
    expected = {"12 00": round(0.1 * count, 6), "12 03": 0, "12 06": 0}
    assert totals(read_gauges(plain(tmp_path, lines))) == expected


def test_five_tips_are_rain(tmp_path):
    gauges = read_gauges(plain(tmp_path, rows([0.2] * 5 + [0], "2020-08-12 00:30", "30min")))
    assert is_rain(gauges.depth_at(Windows.touching(gauges.period))).tolist() == [[1]]


@pytest.mark.parametrize("absent", [None, "", "NA", -9999, -0.1, 999.9, 9999, 77, 600])
def test_missing_is_never_dry(tmp_path, absent):
    path = plain(tmp_path, rows([0, 0, 0, 0, absent, 0, 0, 0, 0]))
    assert totals(read_gauges(path, form={"fill": 77})) == {"12 00": 0, "12 06": 0}


@pytest.mark.parametrize(("before", "after"), [(30, 15), (15, 60), (60, 5), (10, 15), (30, 20)])
def test_a_step_that_changes(tmp_path, before, after):
    first = rows(
        [0.1] * (360 // before), f"2020-08-12 {before // 60}:{before % 60}", f"{before}min"
    )
    second = rows(
        [0.1] * (360 // after), f"2020-08-12 {6 + after // 60}:{after % 60}", f"{after}min"
    )
    found = totals(read_gauges(plain(tmp_path, first, second)))
    assert list(found.values()) == pytest.approx([18 / before] * 2 + [18 / after] * 2)


def test_rows_missing_in_a_pattern_are_not_a_longer_step(tmp_path):
    values = [0] * 24 + [None, 0] * 6 + [0] * 24
    found = totals(read_gauges(plain(tmp_path, rows(values, "2020-08-12 00:15", "15min"))))
    assert list(found) == ["12 00", "12 03", "12 09", "12 12"]


@pytest.mark.parametrize("first", ["00:55", "01:05", "00:59:57"])
def test_stamps_a_little_off_snap_and_are_reported(tmp_path, caplog, first):
    lines = rows([1, 2, 3, 0, 0, 0], f"2020-08-12 {first}", spelled="%Y-%m-%d %H:%M:%S")
    assert totals(read_gauges(plain(tmp_path, lines))) == {"12 00": 6, "12 03": 0}
    assert "Moved 6 readings by up to five minutes" in caplog.text


@pytest.mark.parametrize(("minutes", "most"), [(5, 2), (10, 3), (15, 4), (20, 5), (30, 5)])
def test_stamps_that_stray_both_ways_snap(tmp_path, minutes, most):
    regular = pd.date_range("2020-08-12", "2020-08-13", freq=f"{minutes}min")[1:]
    strays = np.random.default_rng(0).integers(-most, most + 1, len(regular))
    lines = [f"A,{stamp},0.1" for stamp in regular + pd.to_timedelta(strays, "min")]
    found = totals(read_gauges(plain(tmp_path, lines)))
    assert list(found.values()) == pytest.approx([18 / minutes] * 8)


def test_one_stray_row_does_not_stop_a_station_from_snapping(tmp_path):
    path = plain(tmp_path, rows([1] * 72, "2020-08-12 00:55"), ["A,2020-08-14 21:00,0"])
    assert totals(read_gauges(path))["12 00"] == 3


@pytest.mark.parametrize(
    "lines",
    [
        rows([0] * 12, "2020-08-12 00:54"),
        rows([0] * 6, step="2h"),
        rows([0, 0]),
        rows([-9999] * 6),
        rows([1]),
    ],
)
def test_no_labelled_window_is_an_error(tmp_path, lines):
    with pytest.raises(RainmapError, match="has no complete 3h window"):
        read_gauges(plain(tmp_path, lines))


def test_duplicates_count_once_and_conflicts_not_at_all(tmp_path, caplog):
    path = plain(tmp_path, rows([1, 0, 0, 0, 5, 0])[::-1], rows([1, 0, 0, 0, 6, 0]))
    assert totals(read_gauges(path)) == {"12 00": 1}
    assert "1 reading given twice with different values" in caplog.text


def test_a_running_counter(tmp_path):
    counted = [0, 0, 1, 3, 3, 3, 3, 4, 0, 0, 0, 0, 2, 5, *[5] * 11]
    path = plain(tmp_path, rows(counted, "2020-08-12 00:00"))
    with pytest.raises(RainmapError, match=r"gauge_form=..counter"):
        read_gauges(path)
    found = totals(read_gauges(path, form={"counter": True}))
    # The reset at 08:00 hides whatever fell just before it.
    assert found == {
        "12 00": 3,
        "12 03": 0,
        "12 09": 2,
        "12 12": 3,
        "12 15": 0,
        "12 18": 0,
        "12 21": 0,
    }


def test_a_counter_in_a_dry_spell_is_not_taken_for_steady_rain(tmp_path):
    with pytest.raises(RainmapError, match=r"gauge_form=..counter"):
        read_gauges(plain(tmp_path, rows([100] * 48)))


def daily_totals(gauges, hour=9):
    days = pd.date_range(f"2020-07-31 {hour}:00", periods=12, freq="D")
    return totals(gauges, windows=Windows(days, DAY))


def daily_file(folder, values, header="station,date,rain_mm"):
    return save(folder, [header, *rows(values, "2020-08-01", "1D", spelled="%Y-%m-%d")])


def test_daily_gauges_need_their_hour_and_date_convention(tmp_path):
    with pytest.raises(RainmapError, match=r"gauge_form=..reading_hour.*gauge_form=..dated"):
        read_gauges(daily_file(tmp_path, [1, 2]))


@pytest.mark.parametrize(
    ("form", "hour", "expected"),
    [
        (DAILY, 9, {"01 09": 1, "02 09": 2}),
        (DAILY | {"dated": "end"}, 9, {"31 09": 1, "01 09": 2}),
        (DAILY | {"zone": "+03:00"}, 6, {"01 06": 1, "02 06": 2}),
    ],
)
def test_the_hours_that_a_daily_total_covers(tmp_path, form, hour, expected):
    gauges = read_gauges(daily_file(tmp_path, [1, 2]), form=form)
    assert (daily_totals(gauges, hour), gauges.daily, totals(gauges)) == (
        expected,
        {"A": hour * HOUR},
        {},
    )


def test_a_midnight_that_is_written_out_ends_a_day_of_the_plain_form(tmp_path):
    gauges = read_gauges(plain(tmp_path, rows([1, 0, 3], "2020-08-02", "1D")))
    assert daily_totals(gauges, 0) == {"01 00": 1, "02 00": 0, "03 00": 3}


def test_the_dates_of_a_workbook_are_not_midnights(tmp_path):
    days = pd.DataFrame({"time": pd.date_range("2020-08-02", periods=3), "rain_mm": 1})
    days.to_excel(tmp_path / "rain.xlsx", index=False)
    for source in (days, tmp_path / "rain.xlsx"):
        with pytest.raises(RainmapError, match=r"gauge_form=..reading_hour"):
            read_gauges(source)


def test_trace_is_zero_and_days_read_together_are_missing(tmp_path):
    path = daily_file(tmp_path, ["TR", 4, "", "*", 31, 2, None, 12, "trace"])
    assert daily_totals(read_gauges(path, form=DAILY)) == {
        "01 09": 0,
        "02 09": 4,
        "06 09": 2,
        "09 09": 0,
    }


def test_a_column_can_say_how_many_days_were_read_together(tmp_path):
    path = daily_file(tmp_path, ["4,1", None, "9,2", None, "3,1"], "station,date,rain_mm,days")
    assert daily_totals(read_gauges(path, form=DAILY)) == {"01 09": 4, "05 09": 3}


def test_daily_and_hourly_gauges_together(tmp_path):
    daily_file(tmp_path, [1, 2])
    plain(tmp_path, rows([1, 1, 1], station="B"), name="automatic.csv")
    gauges = read_gauges(tmp_path, form=DAILY)
    assert (gauges.daily, totals(gauges, 1)) == ({"A": 9 * HOUR}, {"12 00": 3})


def test_the_station_table(tmp_path):
    # Twelve hours in each year. A dry hour ends an event, and 0.9 mm is too little for one.
    last_year = [0.5, 0.5, 0, 2, 0, 0.9, 0, 0, 0, 0, 0, 0]
    next_year = [None, None, None, 0, 0, 0, 0, 0, 0, 3, 3, 3]
    path = plain(
        tmp_path,
        rows(last_year + next_year, "2019-12-31 13:00"),
        rows([0] * 6, "2020-01-01 01:00", station="B"),
    )
    table = read_gauges(path).station_table().fillna({"rain_mm": -1})
    assert table.to_numpy().tolist() == [
        ["A", 2019, 0, 2, 3.9, 4, 2],
        ["A", 2020, 25, 1, 9, 3, 1],
        ["B", 2019, 100, 0, -1, 0, 0],
        ["B", 2020, 50, 0, 0, 2, 0],
    ]
