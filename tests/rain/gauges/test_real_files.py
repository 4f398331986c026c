"""Counts come from the data's own README, or are worked out here in plain Python."""

import csv
import datetime as dt
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.rain import is_rain
from rainmap.core.windows import Windows
from rainmap.rain.daily import read_daily
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.gauges.stations import read_places
from tests.support.gauge_files import NOT_PLAIN

MINUTE = dt.timedelta(minutes=1)


def complete(gauges):
    depths = gauges.depth_at(Windows.touching(gauges.period))
    return depths[~np.isnan(depths)]


def by_hand(readings):
    """Total (UTC start, minutes, mm) by 3-hour window, keeping those with all 180 minutes."""
    minutes, mm = defaultdict(int), defaultdict(float)
    for start, length, depth in readings:
        minutes[start.date(), start.hour // 3] += length
        mm[start.date(), start.hour // 3] += depth
    return [mm[window] for window in sorted(mm) if minutes[window] == 180]


def lines(path):
    return list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.parametrize(
    ("station", "windows", "rainy", "mm"),
    [("TA00061", 263, 38, 290.55), ("TA00394", 148, 17, 192.33)],
)
def test_tahmo_replies(real_data, station, windows, rainy, mm):
    depths = complete(read_gauges(real_data / "gauges/tahmo-api" / f"*{station}*"))
    assert (len(depths), is_rain(depths).sum(), round(depths.sum(), 2)) == (windows, rainy, mm)


@pytest.mark.parametrize(
    ("name", "windows", "rainy"), [("train", 16000, 1531), ("test", 8000, 779)]
)
def test_stand_in_points(west_africa, name, windows, rainy):
    gauges = read_gauges(west_africa / f"points/{name}.csv", west_africa / "points/stations.csv")
    depths = complete(gauges)
    assert (len(gauges.places), len(depths), is_rain(depths).sum()) == (1000, windows, rainy)


@pytest.mark.parametrize(("stamp", "rainy"), [("end", 22), ("start", 16)])
def test_south_ghana_depends_on_what_a_stamp_means(real_data, stamp, rainy):
    folder = real_data / "gauges/tahmo-south-ghana"
    form = NOT_PLAIN | {"stamp": stamp}
    gauges = read_gauges(folder / "TAHMO_20180422.csv", folder / "coord_20180422.csv", form)
    depths = complete(gauges)
    assert (len(depths), is_rain(depths).sum()) == (65 * 8, rainy)
    first = gauges.places[gauges.places.names == "TA00119"]
    assert (len(gauges.places), first.lat[0], first.lon[0]) == (65, 5.1611293, -2.6414389)


def test_south_ghana_is_not_guessed_at(real_data):
    with pytest.raises(RainmapError, match="starts or ends its interval"):
        read_gauges(real_data / "gauges/tahmo-south-ghana/TAHMO_20180422.csv")


def test_imerg_at_the_south_ghana_stations(real_data):
    path = real_data / "gauges/tahmo-south-ghana/IMERG_20180422.csv"
    hourly = np.array([row[1:] for row in lines(path)[1:25]], float)
    depths = complete(read_gauges(path, form=NOT_PLAIN | {"stamp": "start"}))
    assert len(depths) == 65 * 8
    assert np.sort(depths) == pytest.approx(
        np.sort(hourly.reshape(8, 3, 65).sum(1), None), abs=1e-5
    )


def test_two_products_in_one_folder_are_not_mixed(real_data):
    with pytest.raises(RainmapError, match="two different values"):
        read_gauges(real_data / "gauges/tahmo-south-ghana", form=NOT_PLAIN)


def test_limpopo_with_its_changing_step(real_data):
    path = real_data / "gauges/Limpopo_Resilience_Lab__Mutale_Weir_Dataset.csv"
    readings = []
    for row in lines(path)[1:]:
        end = dt.datetime(*map(int, row[:5]))
        length = 30 if end <= dt.datetime(2019, 8, 14, 9) else 15
        if float(row[5]) >= 0:
            readings.append((end - (120 + length) * MINUTE, length, float(row[5])))
    depths = complete(read_gauges(path, form=NOT_PLAIN | {"zone": "Africa/Johannesburg"}))
    assert len(depths) == 3542
    assert depths == pytest.approx(by_hand(readings), abs=1e-5)


def test_hobo_logger(real_data, caplog):
    path = real_data / "gauges/hobo-first-6000-lines.csv"
    with pytest.raises(RainmapError, match=r"gauge_form=..date_order"):
        read_gauges(path)
    # Stamps are three seconds early, and seven hours behind UTC.
    starts = [
        dt.datetime.strptime(row[1], "%y-%m-%d %H:%M:%S").replace(second=0) + 420 * MINUTE
        for row in lines(path)[2:]
        if row[5]
    ]
    gauges = read_gauges(path, form={"date_order": "ymd", "stamp": "end"})
    assert complete(gauges).tolist() == by_hand((start, 1, 0) for start in starts) == [0] * 32
    assert gauges.period.start == starts[0]
    assert "Moved 5,998 readings" in caplog.text


def test_campbell_logger_gives_its_rain_and_not_the_gauge_height(real_data):
    path = real_data / "gauges/WIGOS_0-454-2-AWSNAMITAMBO_2021-07-07.csv"
    gauges = read_gauges(path, form={"stamp": "end", "zone": "+02:00"})
    # Sixteen hours from 14:00 UTC hold the windows from 15:00 to 06:00.
    assert complete(gauges).tolist() == [0] * 5
    assert (gauges.places.lat[0], gauges.places.lon[0]) == (-15.84, 35.27)


def test_stations_known_by_name_only(real_data):
    places = read_places(real_data / "gauges/north-ghana-stations.csv")
    assert (len(places), places.names[0], places.lon[0]) == (12, "Bimbilla SHS, Bimbilla", 0.05191)


@pytest.mark.parametrize(
    ("name", "date", "rain"),
    [
        ("stations-long/daily_niger_raw", "date", "rain"),
        ("stations-long/kumasi", "DOY", "P"),
        ("stations-long/senegal_gsod_2015_2024", "Date", "PRCP"),
    ],
)
def test_long_daily_records(real_data, name, date, rain):
    expected = pd.read_csv(real_data / f"{name}.csv", parse_dates=[date]).dropna(subset=rain)
    found = pd.concat(site.rain.dropna() for site in read_daily(real_data / f"{name}.csv"))
    assert found.index.tolist() == expected[date].tolist()
    np.testing.assert_allclose(found, expected[rain], atol=1e-6)


def test_niger_has_degrees_and_minutes(real_data):
    form = {"reading_hour": 6, "dated": "start", "units": "mm"}
    places = read_gauges(real_data / "stations-long/*niger*", form=form).places
    assert (len(places), places.names[0]) == (4, "Agades")
    assert (places.lat[0], places.lon[0]) == pytest.approx((16 + 59 / 60, 7 + 59 / 60))


def test_colombias_raw_table_keeps_its_doubtful_days(real_data):
    form = {"reading_hour": 5, "dated": "start"}
    gauges = read_gauges(real_data / "colombia-2019/gauges", form=form)
    assert (len(gauges.places), gauges.readings.mm.max() > 1000) == (72, True)
