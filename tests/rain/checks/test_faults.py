"""Each kind of fault is found, and sound or made-up tables are left alone."""

import numpy as np
import pandas as pd
import pytest

from rainmap.rain.checks import check_gauges
from rainmap.rain.gauges.reader import read_gauges
from tests.support import gauge_faults as faults

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CHECK_OF = {
    **dict.fromkeys(("tenths", "inches"), "units"),
    **dict.fromkeys(("swapped position", "lost sign", "far position"), "position"),
    **dict.fromkeys(("repeated month", "repeated year"), "repeated"),
    "zero month": "false zeros",
}


@pytest.mark.parametrize("kind", faults.KINDS)
def test_a_planted_fault_is_named_and_the_rest_is_left_alone(kind):
    network = faults.simulated(25, 3 * 365)
    changed, touched = faults.plant(network, kind, 11, np.random.default_rng(1))

    flags, flagged = check_gauges(network.gauges()).flags, network.flagged()

    name = kind.split(",")[0]
    assert set(flags["station"]) == {"G0011"}
    assert set(flags["check"]) == {CHECK_OF.get(name, name)}
    assert flagged[11, changed].mean() > 0.9
    assert flagged[11, ~touched].sum() < 30


def test_a_lone_gauge_keeps_its_dry_seasons_even_when_it_dies():
    network = faults.simulated(9, 50 * 365, dry_season=True)[[4]]
    assert not network.flagged().any()
    dead = (network.dates >= "2020-01-01") & (network.dates < "2023-01-01")
    network.mm[0, dead] = 0

    flagged = network.flagged()[0]

    assert flagged[dead & np.isin(network.dates.month, (7, 8))].all()
    assert not flagged[np.isin(network.dates.month, (12, 1, 2, 3))].any()


def test_a_storm_that_the_neighbours_share_is_not_impossible():
    network = faults.simulated(25, 365)
    network.mm[[6, 7, 11, 12, 13], 100] = [180, 240, 160, 420, 210]
    network.mm[12, 200] = 420

    assert np.argwhere(network.flagged()).tolist() == [[12, 200]]


def test_a_gauge_at_another_gauges_end_of_the_network_is_found_by_its_rain():
    network = faults.simulated(400, 730)
    network.lon[21], network.lat[21] = network.lon[210] + 0.05, network.lat[210]

    flags = check_gauges(network.gauges()).flags

    assert flags[["station", "check"]].to_numpy().tolist() == [["G0021", "position"]]


def hourly(mm):
    ends = pd.date_range("2020-07-01 01:00", periods=mm.shape[1], freq="h", tz="UTC")
    return read_gauges(
        pd.concat(
            pd.DataFrame({"station": f"S{n:02}", "time": ends, "rain_mm": own}).assign(
                lat=9 + n // 5 * 0.3, lon=-1 + n % 5 * 0.3
            )
            for n, own in enumerate(mm)
        )
    )


def showers(seed=0):
    random = np.random.default_rng(seed)
    return (random.gamma(0.8, 4, (25, 96)) * (random.random(96) < 0.15)).round(1)


def test_a_recording_gauge_loses_only_its_faulty_hours():
    mm, wrong = showers(), np.random.default_rng(1).random((25, 96)) < 0.02
    mm[wrong] = 99.9
    mm[3, 10:30], mm[4, 50] = 2.2, 300
    wrong[3, 10:30] = wrong[4, 50] = True

    checked = check_gauges(hourly(mm))

    assert (checked.left_out == wrong.ravel()).all()
    assert checked.clean.readings.mm.sum() == pytest.approx(mm[~wrong].sum())
    assert set(checked.flags["check"]) == {"fill", "stuck", "impossible"}


@pytest.mark.parametrize(
    ("factor", "units"), [(1, None), (1 / 4.6, None), (10, '"0.1mm"'), (1 / 25.4, '"in"')]
)
def test_no_gauge_is_blamed_when_all_disagree_with_the_satellite(factor, units):
    mm = showers()
    daily = mm.reshape(25, 4, 24).sum(axis=2).T

    checked = check_gauges(hourly(mm * factor), satellite=lambda days, places: daily)

    assert checked.flags.empty
    assert checked.ratio == pytest.approx(factor, rel=1e-3)
    assert any("whole network" in note for note in checked.notes) == (factor != 1)
    assert units in checked.units_doubt if units else checked.units_doubt is None


def test_one_absurd_gauge_is_not_taken_for_a_network_in_tenths():
    network = faults.simulated(9, 3)
    mapped = network.mm.T + 2
    network.mm[4] = [900, 1500, 700]

    checked = check_gauges(network.gauges(), satellite=lambda days, places: mapped)

    assert checked.units_doubt is None
    assert checked.clean.readings.mm.max() < 100


def test_a_whole_network_dated_a_day_late_is_said_to_be():
    network = faults.simulated(25, 200)
    mapped = np.roll(network.mm, -1, axis=1).T

    checked = check_gauges(network.gauges(), satellite=lambda days, places: mapped)

    assert checked.flags.empty
    assert "a day after the satellite" in checked.notes[0]


def test_the_maps_alone_show_a_lone_gauge_to_be_dead_or_shifted():
    network = faults.simulated(9, 365)[[4]]
    mapped = 3 * network.mm.T
    network.mm[0, 30:90] = 0
    network.mm[0, 200:] = network.mm[0, 199:-1].copy()

    flags = check_gauges(network.gauges(), satellite=lambda days, places: mapped).flags

    assert flags[["check", "evidence"]].to_numpy().tolist() == [
        ["dead", "maps"],
        ["shifted", "maps"],
    ]
    assert not network.flagged().any()


DAYS = np.arange(800)
PATTERNS = {
    "dry": 0 * DAYS,
    "steady": 0 * DAYS + 5,
    "weekly": 12 * (DAYS % 7 == 0),
    "cycle": DAYS % 10 * 1.5,
    "long cycle": DAYS % 30 * 0.7,
    "yearly": np.resize(np.random.default_rng(0).gamma(0.3, 20, 365).round(1), 800),
    "seasons": 8 * (DAYS % 365 > 200),
    "ramp": DAYS / 20,
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(("stations", "days"), [(1, 1), (1, 800), (2, 3), (6, 70), (6, 800)])
def test_made_up_tables_are_left_alone(pattern, stations, days):
    network = faults.simulated(stations, days + 1)
    network.dates = network.dates[:days]
    network.mm = PATTERNS[pattern][:days] * (1 + np.arange(stations)[:, None] / 10)

    assert not network.flagged().any()


def test_gauges_without_positions_are_checked_alone():
    network = faults.simulated(6, 365)
    network.lon[:], network.lat[:] = np.nan, np.nan
    network.mm[2, 40] = 99.9

    assert np.argwhere(network.flagged(satellite=lambda *_: 1 / 0)).tolist() == [[2, 40]]


def test_a_mistyped_year_does_not_stretch_the_table_of_days():
    rows = faults.simulated(400, 10).frame()
    rows.loc[0, ["start", "end"]] -= pd.DateOffset(years=100)
    asked = []

    def satellite(days, places):
        asked.append(len(days))
        return np.ones((len(days), len(places)))

    check_gauges(read_gauges(rows), satellite=satellite)

    assert asked == [10]
