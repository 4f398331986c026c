import pytest

from rainmap.core.errors import RainmapError
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.gauges.stations import read_places
from tests.support.gauge_files import plain, rows, save


@pytest.mark.parametrize(
    "lines",
    [
        ["station,lat,lon", "Wa,10.5,-2.5", "Long Ridge,9.25,0.75"],
        ["Name;Longitude (°E);Latitude (°N)", "Wa;-2,5;10,5", "Long Ridge;0,75;9,25"],
        ["site,lat,lon", "Wa,10°30'N,2°30'W", "Long Ridge,9.25 N,0.75E"],
        ["Our sites", "", "x,y,town", "357.5,10.5,Wa", "0.75,9.25,Long Ridge", "0,0,Unset"],
        [",Wa,Long Ridge", "lat,10.5,9.25", "lon,-2.5,0.75"],
    ],
)
def test_lists_of_places(tmp_path, lines):
    places = read_places(save(tmp_path, lines))
    assert places.names.tolist() == ["Wa", "Long Ridge"]
    assert (places.lat.tolist(), places.lon.tolist()) == ([10.5, 9.25], [-2.5, 0.75])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["station,lat,lon", "A,1040000,720000"], "not on the Earth"),
        (["station,lat,lon", "A,9.4,-1.0", "a,9.6,-1.0"], "is both at"),
        (["station,lat,lon", "A,9.4W,1.0"], "line 2 has '9.4W'"),
        (["station,height", "A,191"], "no lat and lon"),
    ],
)
def test_wrong_places_are_refused(tmp_path, lines, message):
    with pytest.raises(RainmapError, match=message):
        read_places(save(tmp_path, lines))


def test_stations_without_coordinates_are_listed(tmp_path, caplog):
    rain = plain(tmp_path, *(rows([0] * 3, station=name) for name in ("TA1", "TA2", "007")))
    sites = save(tmp_path, ["name,code,lat,lon", "Wa,ta1,10.5,-2.5", "Bole,007,9,-2"], "sites.csv")
    gauges = read_gauges(rain, sites)
    assert (gauges.places.names.tolist(), gauges.unplaced) == (["007", "TA1"], ["TA2"])
    assert "No coordinates for 1 station: TA2" in caplog.text


def test_the_station_file_outranks_coordinates_beside_the_rain(tmp_path):
    rain = save(tmp_path, ["station,time,rain_mm,lat,lon", *rows(["0,9.0,-1.0"] * 3)])
    sites = save(tmp_path, ["station,lat,lon", "A,9.5,-1.0"], "sites.csv")
    assert (read_gauges(rain).places.lat[0], read_gauges(rain, sites).places.lat[0]) == (9, 9.5)
