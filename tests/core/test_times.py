"""CF times follow UDUNITS, whether rainmap or xarray decodes them first."""

import numpy as np
import pytest
import xarray as xr
from cf_units import _ud_system
from cf_units import _udunits2 as udunits

from rainmap.core.cf import decode_times, times_of

UNITS = [
    *(
        f"hours since {origin}"
        for origin in (
            *("2009-8-31 6", "2009-8-31T6", "2009-8-31 16", "2009-8-31 6:5", "2009-8-31  6:5:0.0"),
            *("2009-8-31 6 +1", "2009-8-31 6:00 -6:00", "2009-8-31 6:00-0630", "2009-8-31 6 1"),
            *("2009-8-31 6:00 +530", "2009-08-31 06:00:00 0:00", "2009-8-31 6 UTC", "2009-8-31Z"),
            *("2009-08-31T06:00:00Z", "2009-8-31 6 GMT", "2009-8-31 +1", "2009-08-31+01:00"),
            *("20090831", "20090831T06", "20090831T063000Z", "20090831 0630", "2009-8", "2009"),
        )
    ),
    *(f"{unit} since 2009-8-31 6" for unit in ("d", "day", "Days", "h", "hr", "min", "weeks")),
    *(f"minutes {word} 2009-8-31 6" for word in ("after", "from", "ref", "@", "SINCE")),
    "hours since 1-1-1 00:00:0.0",
]
SIX = np.datetime64("2009-08-31T06:00") + 30 * np.arange(6)


def by_udunits(number, units):
    """Not through `cf_units.Unit`, which hands dates to cftime."""
    given, wanted = (
        udunits.parse(_ud_system, text.encode(), udunits.UT_ASCII)
        for text in (units, "minutes since 1970-01-01 00:00:00")
    )
    return np.datetime64(
        round(udunits.convert_double(udunits.get_converter(given, wanted), number)), "m"
    )


@pytest.mark.parametrize("units", UNITS)
def test_units_are_read_as_udunits_reads_them(units):
    number = 17_600_000.0 if "1-1-1" in units else 3.0
    expected = [by_udunits(number, units)]
    assert decode_times(np.array([number]), {"units": units}) == expected
    try:
        decoded = xr.decode_cf(xr.Dataset({"time": ("time", [number], {"units": units})}))
    except ValueError:
        return
    assert times_of(decoded["time"]) == expected


@pytest.mark.parametrize(
    ("calendar", "expected"),
    [("standard", "2020-02-29"), ("julian", "2020-02-29"), ("noleap", "2020-03-01")],
)
def test_dates_are_taken_as_they_read_in_their_calendar(calendar, expected):
    stated = {"units": "hours since 2020-2-28 6", "calendar": calendar}
    assert decode_times(np.array([18]), stated) == [np.datetime64(expected)]


@pytest.mark.parametrize("units", ["months since 2020-1-1", "h since 2020-1-1 6:00 EST", "hours"])
def test_units_that_fix_no_time_are_refused(units):
    with pytest.raises(ValueError, match="cannot be understood"):
        decode_times(np.zeros(1), {"units": units})


def opened(path, origin, hours):
    units = {"units": f"hours since 2009-8-31 {origin}"}
    xr.Dataset({"time": ("time", hours, units)}).to_netcdf(path)
    return xr.load_dataset(path)


def test_times_that_the_user_has_corrected_are_not_shifted_again(tmp_path):
    time = opened(tmp_path / "a.nc", 6, np.arange(6) / 2)["time"]
    for axis in (time, time + np.timedelta64(6, "h"), time.copy(data=SIX.astype("M8[ns]"))):
        assert np.array_equal(times_of(axis), SIX)
    assert np.array_equal(times_of(time[2:]), SIX[2:])


@pytest.mark.parametrize("origins", [(0, 1), (6, 7), (9, 10)])
def test_files_that_xarray_has_misread_in_different_ways_are_refused(tmp_path, origins):
    parts = [opened(tmp_path / f"{hour}.nc", hour, [0, 0.5]) for hour in origins]
    with pytest.raises(ValueError, match="decode_times=False"):
        times_of(xr.concat(parts, "time")["time"])
