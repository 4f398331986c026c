import datetime as dt

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rainmap.core.errors import UnreadableFileError
from rainmap.rain.tables.dates import AmbiguousDatesError, find_times, parse_times
from rainmap.rain.tables.reader import table_from_frame

EVENING = dt.datetime(2016, 8, 22, 21, 30)


def parse(texts, order=None):
    return parse_times(table_from_frame(pd.DataFrame({"time": texts})), "time", order)


@pytest.mark.parametrize(
    ("text", "in_utc"),
    [
        ("2016-08-22 21:30", False),
        ("2016-08-22T22:30:00+01:00", True),
        ("2016/8/22 21:30 UTC", True),
        ("22.08.2016 21h30", False),
        ("8/22/2016 9:30 PM", False),
        ("22 August 2016, 21:30", False),
        ("Aug 22, 2016 21:30:00", False),
        ("201608222130", False),
        ("20160822T213000Z", True),
        ("42604.895833333", False),  # a spreadsheet's count of days
    ],
)
def test_spellings(text, in_utc):
    times = parse([text])
    assert (times.stamps.tolist(), times.in_utc.tolist()) == ([EVENING], [in_utc])


def test_the_end_of_a_day_is_the_next_midnight():
    assert parse(["2016-08-22 24:00"]).stamps.tolist() == [dt.datetime(2016, 8, 23)]


def test_one_late_day_settles_the_order_and_none_leaves_it_open():
    assert parse(["01/02/2020", "13/02/2020"]).stamps[0].item() == dt.datetime(2020, 2, 1)
    with pytest.raises(AmbiguousDatesError, match="as dmy or as mdy"):
        parse(["01/02/2020", "02/02/2020"])


@pytest.mark.parametrize("text", ["", "2019-02-29", "2016-08-22 25:00", "2016-08-22 noon", "soon"])
def test_what_is_no_date_names_its_line(text):
    with pytest.raises(UnreadableFileError, match=r"line 2 has .* not a date"):
        parse(["2016-08-22 21:30", text])


def test_dates_that_a_spreadsheet_half_converted_are_refused():
    with pytest.raises(UnreadableFileError, match="swapped their day and month"):
        parse(["2020-12-08", "13/08/2020"])


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": "22/08/2016", "Time": "21:30"},
        {"date": "2016-08-22", "hour": 2130},
        {"YEAR": 2016, "MONT": 8, "DAYN": 22, "HOUR": 21, "MINU": 30},
        {"year": 2016, "doy": 235, "time": "9:30 pm"},
        {"Local time": "2016-08-22 23:30", "Time (UTC)": "2016-08-22 21:30"},
    ],
)
def test_a_time_spread_over_columns(columns):
    assert find_times(table_from_frame(pd.DataFrame([columns]))).times.stamps.tolist() == [EVENING]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(
        st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2026, 1, 1)), min_size=1, max_size=4
    ),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y", "%y.%m.%d", "%Y%m%d", "%d %b %Y"]),
)
def test_a_date_is_read_rightly_or_called_ambiguous(times, spelled):
    times = [time.replace(microsecond=0) for time in times]
    try:
        stamps = parse([time.strftime(f"{spelled} %H:%M:%S") for time in times]).stamps
    except AmbiguousDatesError:
        order = "".join(filter(str.isalpha, spelled.lower().replace("b", "m")))
        stamps = parse([time.strftime(f"{spelled} %H:%M:%S") for time in times], order).stamps
    assert stamps.tolist() == times
