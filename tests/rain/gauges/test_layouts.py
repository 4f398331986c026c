import json

import numpy as np
import pandas as pd
import pytest

from rainmap.core.errors import RainmapError, UsageError
from rainmap.rain.gauges.reader import read_gauges
from tests.support.gauge_files import NOT_PLAIN, plain, rows, save, totals

HOURS = [0.5, 1.5, 0, 0, 0, 12.25]
EXPECTED = {"12 00": 2, "12 03": 12.25}
CLEAN = "\n".join(["station,time,rain_mm", *rows(HOURS, station="Tamale")]) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("station,time,rain_mm", "STATION,Time,Rain (mm)"),
        CLEAN.replace("Tamale", "TAMALE.", 1),
        CLEAN.replace("12.25", "12.25 mm"),
        "Rain at each station by date and time, 2020\n,,\n" + CLEAN,
        CLEAN + "Total,,14.25\n\nSource: the regional office\n",
        CLEAN + CLEAN,
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, text):
    (tmp_path / "rain.csv").write_bytes(text.encode())
    gauges = read_gauges(tmp_path / "rain.csv")
    assert (gauges.stations.names.tolist(), totals(gauges)) == (["Tamale"], EXPECTED)


def test_a_station_named_like_a_row_of_totals_is_kept(tmp_path):
    path = save(tmp_path, ["station,time,rain_mm", *rows(HOURS, station="Sum"), "Sum,,14.25"])
    gauges = read_gauges(path)
    assert (gauges.stations.names.tolist(), totals(gauges)) == (["Sum"], EXPECTED)


def test_a_station_named_like_rain_does_not_hide_the_others(tmp_path):
    path = save(tmp_path, ["time,Rain Valley,Wa", *rows(["1,2"] * 3, station=None)])
    with pytest.raises(RainmapError, match="may have a column for each station"):
        read_gauges(path, form=NOT_PLAIN)
    both = read_gauges(path, form=NOT_PLAIN | {"column": ["Rain Valley", "Wa"]})
    assert len(both.stations) == 2


def test_a_column_for_each_station(tmp_path):
    values = [f"{mm},{2 * mm}" for mm in HOURS]
    path = save(tmp_path, ["date,Wa (mm),65418", *rows(values, station=None)])
    gauges = read_gauges(path, form=NOT_PLAIN)
    assert gauges.stations.names.tolist() == ["65418", "Wa"]
    assert (totals(gauges, 1), totals(gauges, 0)) == (EXPECTED, {"12 00": 4, "12 03": 24.5})


@pytest.mark.parametrize(
    ("header", "form", "names"),
    [
        ("time,Long Ridge,Wa", {}, ["Long Ridge", "Wa"]),
        ("time,A_rain_mm,B rain", {"column": ["A_rain_mm", "B rain"]}, ["A", "B"]),
    ],
)
def test_headings_name_their_stations(tmp_path, header, form, names):
    path = save(tmp_path, [header, *rows(["1,2"] * 3, station=None)])
    assert read_gauges(path, form=NOT_PLAIN | form).stations.names.tolist() == names


@pytest.mark.parametrize("heading", ["Station No.", "ID", "code"])
def test_other_headings_for_the_station(tmp_path, heading):
    path = save(tmp_path, [f"{heading},time,rain_mm", *rows(HOURS), *rows([0] * 6, station="B")])
    gauges = read_gauges(path)
    assert (gauges.stations.names.tolist(), totals(gauges)) == (["A", "B"], EXPECTED)


def test_units_in_a_column_of_their_own(tmp_path):
    path = save(tmp_path, ["station,time,value,unit", *rows(["1,inches"] * 3)])
    assert totals(read_gauges(path, form=NOT_PLAIN)) == {"12 00": 76.2}


def test_a_workbook_with_a_sheet_for_each_station(tmp_path):
    times = pd.date_range("2020-08-12 01:00", periods=6, freq="h")
    with pd.ExcelWriter(tmp_path / "rain.xlsx") as book:
        pd.DataFrame({"Notes": ["Exported on 2020-09-01"]}).to_excel(
            book, sheet_name="About", index=False
        )
        for name in ("Wa", "Yendi"):
            sheet = pd.DataFrame({"time": times, "rain_mm": HOURS})
            sheet.to_excel(book, sheet_name=name, index=False, startrow=2)
        places = pd.DataFrame({"station": ["wa"], "lat": [10.06], "lon": [-2.5]})
        places.to_excel(book, sheet_name="Sites", index=False)
    gauges = read_gauges(tmp_path / "rain.xlsx")
    assert totals(gauges, 0) == totals(gauges, 1) == EXPECTED
    assert (gauges.places.lat.tolist(), gauges.unplaced, gauges.unreadable) == (
        [10.06],
        ["Yendi"],
        [],
    )


def test_a_frame_with_zoned_times():
    times = pd.date_range("2020-08-12 02:00", periods=6, freq="h", tz="Africa/Lagos", name="time")
    frame = pd.DataFrame({"station": pd.Categorical([" A"] * 6), "rain_mm": HOURS}, times)
    gauges = read_gauges(frame)
    assert (gauges.stations.names.tolist(), totals(gauges)) == (["A"], EXPECTED)


def test_a_folder_goes_on_without_a_damaged_file(tmp_path):
    plain(tmp_path, rows(HOURS[:4]), name="first.csv")
    plain(tmp_path, rows(HOURS)[2:], name="second.csv")
    plain(tmp_path, rows([1, "wet", 3], station="B"), name="typo.csv")
    save(tmp_path, ["station,lat,lon", "a,9.4,-1.0"], "sites.csv")
    save(tmp_path, ["These are our gauges."], "README.txt")
    gauges = read_gauges(tmp_path)
    assert (totals(gauges), gauges.places.lat.tolist()) == (EXPECTED, [9.4])
    assert len(gauges.unreadable) == 1
    assert "typo.csv: line 3 has 'wet'" in gauges.unreadable[0]


@pytest.mark.parametrize(
    ("heading", "form", "factor"),
    [
        ("rain (in)", {}, 25.4),
        ("rain (0.1 mm)", {}, 0.1),
        ("rain", {"units": "cm"}, 10),
        ("rain rate (mm/h)", {}, 0.5),
    ],
)
def test_units(tmp_path, heading, form, factor):
    lines = rows([1] * 6, "2020-08-12 00:30", "30min", station=None)
    path = save(tmp_path, [f"time (UTC),{heading}", *lines])
    assert totals(read_gauges(path, form={"stamp": "end"} | form)) == {
        "12 00": round(6 * factor, 6)
    }


@pytest.mark.parametrize(
    ("heading", "spelled", "form"),
    [
        ("time", "%Y-%m-%dT%H:%M+01:00", {}),
        ('"Time, GMT+01:00"', "%Y-%m-%d %H:%M", {"stamp": "end"}),
        ("time", "%Y-%m-%d %H:%M", {"zone": "africa/lagos"}),
    ],
)
def test_zones(tmp_path, heading, spelled, form):
    lines = rows(HOURS, "2020-08-12 02:00", spelled=spelled)
    path = save(tmp_path, [f"station,{heading},rain_mm", *lines])
    assert totals(read_gauges(path, form=form)) == EXPECTED


def test_stamps_that_start_their_interval(tmp_path):
    path = save(tmp_path, ["site,date,rain", *rows(HOURS, "2020-08-12 00:00")])
    assert totals(read_gauges(path, form=NOT_PLAIN | {"stamp": "start"})) == EXPECTED


def test_a_table_that_states_start_and_end_needs_no_option(tmp_path):
    lines = ["name,start,end,rain_mm", "A,2020-08-12T03:00:00Z,2020-08-12T06:00:00Z,4.5"]
    assert totals(read_gauges(save(tmp_path, lines))) == {"12 03": 4.5}


@pytest.mark.parametrize(
    ("header", "lines", "message"),
    [
        (
            "site,date,rain",
            rows(HOURS),
            '"stamp": "start".*"zone": "UTC".*"units": "mm"',
        ),
        ("station,time,rain_mm", rows(HOURS, spelled="%d/%m/%Y %H:%M"), "gauge_form=..date_order"),
        ("site,time,rain 1,rain 2", rows(["1,2"] * 6), "column.*. one of: rain 1, rain 2"),
        ("time,temp,level", rows(["1,2"] * 6, station=None), "no column named as rain"),
        ("station,time,rain_mm,flag", rows(["1,A", "1,B"]), "gauge_form=..good_flag"),
        ("station,time,rain_mm,sensor", rows(["1,S1"]) + rows(["2,S2"]), "gauge_form=..sensor"),
        ("station,time,rain_mm,quality_flag", rows(["1,1", "1,"]), "gauge_form=..good_flag"),
        ("station,time,rain_mm,timezone", rows(["1,UTC+1"] * 3), "gauge_form=..zone"),
        ("Times are GMT+01:00\nstation,time,rain_mm", rows(HOURS), "gauge_form=..zone"),
        ("station,time,cumulative rain (mm)", rows([1, 2, 3]), "gauge_form=..counter"),
        ("station,time,value,unit", rows(["1,mm", "1,in"]), "mixes units"),
        ("station,when,rain_mm", rows(HOURS), "gauge_form=..time_column"),
    ],
)
def test_ambiguity_is_named(tmp_path, header, lines, message):
    with pytest.raises(RainmapError, match=message):
        read_gauges(save(tmp_path, [header, *lines]))


@pytest.mark.parametrize(
    ("heading", "good", "bad", "form"),
    [
        ("quality", 1, 3, {}),
        ("rain_flag", "", "suspect", {}),
        ("status", "ok", "bad", {}),
        ("qc", "A", "B", {"good_flag": "a"}),
    ],
)
def test_a_flagged_reading_leaves_its_window_unlabelled(tmp_path, heading, good, bad, form):
    values = [f"{mm},{bad if hour == 4 else good}" for hour, mm in enumerate(HOURS)]
    path = save(tmp_path, [f"station,time,rain_mm,{heading}", *rows(values)])
    assert totals(read_gauges(path, form=form)) == {"12 00": 2}


def tahmo_reply(folder, values, station="TA00001", quality=None):
    stamps = pd.date_range("2020-08-12 00:05", periods=len(values), freq="5min")
    table = [
        [f"{stamp.isoformat()}Z", (quality or {}).get(row, 1), "S1", station, value, "pr"]
        for row, (stamp, value) in enumerate(zip(stamps, values, strict=True))
    ]
    columns = ["time", "quality", "sensor", "station", "value", "variable"]
    reply = {"results": [{"series": [{"columns": columns, "values": table}]}]}
    return save(folder, [json.dumps(reply)], "reply.json")


def test_a_tahmo_window_takes_the_stamp_at_its_end_and_only_quality_one(tmp_path):
    values = np.zeros(144)
    values[[35, 36]] = 1, 2  # 03:00 and 03:05
    path = tahmo_reply(tmp_path, values.tolist(), quality={80: 2, 120: None})
    save(tmp_path, ['{"results": [{"statement_id": 0}]}'], "empty.json")
    gauges = read_gauges(path.parent)
    assert (totals(gauges), gauges.unreadable) == ({"12 00": 1, "12 03": 2}, [])


def test_a_tahmo_event_counter_is_not_summed(tmp_path):
    values = [0] * 40 + [0.2, 0.6, 1.4, 1.4, 1.4] + [0] * 27
    assert totals(read_gauges(tahmo_reply(tmp_path, values, "TE00001"))) == {"12 03": 1.4}


def test_a_cut_reply_is_refused(tmp_path):
    path = tahmo_reply(tmp_path, [0] * 36)
    path.write_text(path.read_text()[:500])
    with pytest.raises(RainmapError, match="not a whole TAHMO API reply"):
        read_gauges(path)


def test_simulated_gauges_are_marked(tmp_path):
    path = save(tmp_path, ["station,time,rain_mm,simulated", *rows(["0,True"] * 3)])
    assert read_gauges(path).simulated
    assert not read_gauges(plain(tmp_path, rows(HOURS))).simulated


@pytest.mark.parametrize(
    "form", [{"zone": "Mars"}, {"stamp": "mid"}, {"reading_hour": 24}, {"x": 1}]
)
def test_senseless_options_are_refused(tmp_path, form):
    with pytest.raises(UsageError, match="gauge"):
        read_gauges(plain(tmp_path, rows(HOURS)), form=form)
