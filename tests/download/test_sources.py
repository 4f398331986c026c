"""Each source's files hold the right values, and the other commands take them as they are."""

import eumdac.request
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.grid import locate, positions
from rainmap.core.rain import Places
from rainmap.core.windows import Period, Windows
from rainmap.download import eumetsat, tahmo
from rainmap.imagery.cube.store import CubeRecord
from rainmap.imagery.opening import open_imagery
from rainmap.imagery.seviri.level15 import full_disk
from rainmap.rain.daily import read_daily
from rainmap.rain.gauges.reader import read_gauges
from rainmap.rain.imerg import open_imerg
from tests.support import services
from tests.support.seviri_native import kelvin_for
from tests.support.web import ALWAYS, PASSWORD, TOKEN, USER

BOX = (-1.2, 9.2, -0.8, 9.6)
ONE_WINDOW = {"region": BOX, "start": "2016-08-02T00:00", "end": "2016-08-02T03:00"}
ONE_SLOT = {"region": BOX, "start": "2020-08-02T00:15", "end": "2020-08-02T00:30"}


def in_cube(path):
    """The slots, the box that the cube keeps, and IR_108 over all of it."""
    source, box = open_imagery(path), CubeRecord.read(path).parts[0].box
    slots = source.slots(Period())
    return slots, box, source.read(list(slots.to_pydatetime()), ["IR_108"], box).kelvin[:, 0]


@pytest.mark.parametrize("subset", [True, False])
def test_seviri_fills_the_cube_and_leaves_nothing_else(web, credentials, tmp_path, subset):
    store, cube = services.Eumetsat(web), tmp_path / "cube.zarr"
    period = {"start": "2020-08-02T00:00", "end": "2020-08-02T01:00"}
    api.download("seviri", cube, region=BOX, **period, subset=subset)
    slots, box, kelvin = in_cube(cube)
    assert slots.tolist() == pd.date_range("2020-08-01 23:45", periods=6, freq="15min").tolist()
    texture = np.mgrid[locate(box, full_disk())].sum(axis=0) % 3
    expected = kelvin_for(400 + slots.minute.to_numpy()[:, None, None] + texture)
    np.testing.assert_allclose(kelvin, expected, atol=1e-3)
    assert (store.jobs, store.most_jobs <= 3, len(store.chains)) == ({}, True, 6 * subset)
    assert (list(tmp_path.iterdir()), list(cube.rglob("MSG*"))) == ([cube], [])
    maps = api.predict(cube, BOX, model="cold-cloud", window="1h", **period)
    assert maps["valid_fraction"].values.tolist() == [1]


def test_data_tailor_is_asked_for_unprojected_counts(web, credentials, tmp_path):
    store = services.Eumetsat(web)
    api.download("seviri", tmp_path / "a.zarr", **ONE_SLOT, margin_km=0)
    chain = store.chains[0]
    assert chain.pop("roi")["NSWE"] == pytest.approx([9.6, 9.2, -1.2, -0.8], abs=0.2)
    bands = {"bands": ["channel_5", "channel_6", "channel_9"]}
    assert chain == {"product": "HRSEVIRI", "format": "msgnative", "filter": bands}


@pytest.mark.parametrize(("status", "message"), [("FAILED", "failed"), ("QUEUED", "took too long")])
def test_jobs_that_do_not_finish_are_removed(
    web, credentials, tmp_path, monkeypatch, status, message
):
    store = services.Eumetsat(web)
    store.final_status = status
    if status == "QUEUED":
        monkeypatch.setattr(eumetsat, "LONGEST_JOB_S", 0)
    with pytest.raises(RainmapError, match=f"Data Tailor job {message}.*subset=False"):
        api.download("seviri", tmp_path / "a.zarr", **ONE_SLOT)
    assert (len(store.chains), store.jobs) == (3, {})


def test_a_failed_job_names_the_flag_that_avoids_it(web, credentials, rainmap, tmp_path):
    services.Eumetsat(web).final_status = "FAILED"
    period = ("--start", ONE_SLOT["start"], "--end", ONE_SLOT["end"])
    region = ("--region", ",".join(map(str, BOX)))
    result = rainmap("download", "seviri", *period, *region, "-o", tmp_path / "a.zarr")
    assert "adding --no-subset" in " ".join(result.stderr.split())


def test_a_saved_login_serves(web, credentials, monkeypatch, tmp_path):
    services.Eumetsat(web)
    api.download("seviri", tmp_path / "a.zarr", **ONE_SLOT, margin_km=0)
    monkeypatch.delenv("EUMDAC_PW")
    files = api.download("seviri", tmp_path / "b.zarr", **ONE_SLOT, margin_km=0)
    assert (set(files["status"]), len(web.asked("/cas/login"))) == ({"fetched"}, 1)


def test_a_key_and_secret_serve_and_their_token_stays_out_of_the_log(web, home, tmp_path, caplog):
    services.Eumetsat(web)
    (home / ".eumdac").mkdir()
    (home / ".eumdac/credentials").write_text(f"{USER},{PASSWORD}")
    web.fail("/customisations?", 502)
    caplog.set_level(1)
    files = api.download("seviri", tmp_path / "a.zarr", **ONE_SLOT, margin_km=0)
    assert set(files["status"]) == {"fetched"}
    assert web.asked("/customisations")[0].query == {"access_token": TOKEN}
    assert TOKEN not in caplog.text


def test_long_listings_are_paged_and_need_no_login(web, tmp_path):
    services.Eumetsat(web), services.Earthdata(web)
    asked = {"region": BOX, "subset": False, "dry_run": True}
    seviri = api.download(
        "seviri", tmp_path / "a.zarr", start="2020-08-02", end="2020-09-02", **asked
    )
    imerg = api.download("imerg", tmp_path, start="2016-08-02", end="2016-09-15", **asked)
    assert (len(seviri), len(imerg)) == (32 * 96 + 2, 45 * 48)
    assert (len(web.asked("/search/")), imerg["size_mb"].iloc[0]) == (2, 8 * 1.048576)


@pytest.mark.parametrize("opendap", ["/collections/C1/granules/", "/opendap/", None])
def test_mergir_pixels_land_in_their_places(web, credentials, tmp_path, opendap):
    services.Earthdata(web).opendap = opendap
    cube = tmp_path / "cube.zarr"
    api.download("mergir", cube, **ONE_WINDOW)
    slots, box, kelvin = in_cube(cube)
    assert slots.tolist() == pd.date_range("2016-08-01 23:00", periods=10, freq="30min").tolist()
    np.testing.assert_allclose(kelvin[2], services.kelvin_at(*positions(box)), atol=2e-3)
    assert box.boundingbox.left < BOX[0] - 200 / 111.2
    assert bool(web.asked("/data/")) == (opendap is None)
    maps = api.predict(cube, **ONE_WINDOW, model="cold-cloud")
    assert maps["valid_fraction"].values.tolist() == [1]


def test_real_files_pass_through_unchanged(web, credentials, tmp_path, west_africa):
    services.Earthdata(web)
    folder = west_africa / "mergir"
    web.routes["/data/(.+)"] = lambda _, name: (folder / f"{name}.nc4").read_bytes()
    asked = ONE_WINDOW | {"start": "2016-08-02T21:00", "end": "2016-08-02"}
    api.download("mergir", tmp_path / "a.zarr", **asked, subset=False)
    ours, direct = (
        api.predict(x, **asked, model="cold-cloud") for x in (tmp_path / "a.zarr", folder)
    )
    xr.testing.assert_equal(ours["rain_amount"], direct["rain_amount"])


def test_the_wrong_cube_or_region_is_refused_before_any_request(web, credentials, tmp_path):
    services.Earthdata(web)
    api.download("mergir", tmp_path / "a.zarr", **ONE_WINDOW | {"end": "2016-08-02T00:30"})
    web.requests.clear()
    with pytest.raises(RainmapError, match="holds real mergir images"):
        api.download("seviri", tmp_path / "a.zarr", **ONE_WINDOW)
    with pytest.raises(RainmapError, match="outside the imagery"):
        api.download("seviri", tmp_path / "b.zarr", **ONE_WINDOW | {"region": (120, 0, 125, 5)})
    assert web.requests == []


@pytest.mark.parametrize(
    ("opendap", "options", "name"),
    [
        ("/collections/C1/granules/", {}, "imerg-final-v07"),
        ("/opendap/", {"run": "Late", "version": "V6"}, "imerg-late-v06"),
        ("/opendap/", {"run": "early", "subset": False}, "imerg-early-v07"),
    ],
)
def test_imerg_cells_land_in_their_places(web, home, tmp_path, opendap, options, name):
    services.Earthdata(web).opendap = opendap
    (home / ".netrc").write_text(f"machine localhost login {USER} password {PASSWORD}")
    (home / ".netrc").chmod(0o600)
    files = api.download("imerg", tmp_path, **ONE_WINDOW, **options)
    (source,) = open_imerg(tmp_path)
    corners = Places(np.arange(2), np.array([-1.15, -0.85]), np.array([9.55, 9.25]))
    depth = source.depth_at(Windows.touching(source.period), corners)
    assert (source.name, len(files), source.grid.shape) == (name, 6, (6, 6))
    np.testing.assert_allclose(depth, [3 * services.rate_at(corners.lon, corners.lat)], rtol=1e-5)


def test_imerg_of_another_area_is_neither_kept_nor_taken_as_held(web, credentials, tmp_path):
    archive, asked = services.Earthdata(web), ONE_WINDOW | {"end": "2016-08-02T00:30"}
    api.download("imerg", tmp_path, **asked)
    archive.shift = 1
    with pytest.raises(RainmapError, match="another area"):
        api.download("imerg", tmp_path, **asked | {"region": "north-ghana"})
    assert len(list(tmp_path.rglob("*.nc4"))) == 1


def test_tahmo_months_join_without_a_gap_and_have_coordinates(web, credentials, tmp_path):
    services.Tahmo(web)
    files = api.download(
        "tahmo", tmp_path, region="north-ghana", start="2019-12-31", end="2020-02-01"
    )
    assert files["status"].tolist() == ["empty"] * 2 + ["fetched"] * 4
    gauges = read_gauges(tmp_path)
    table = gauges.station_table()[["station", "windows", "rainy_windows", "rain_mm"]]
    assert table.to_numpy().tolist() == [[code, 60 * 8, 60, 90] for code in ("TA00001", "TA00002")]
    assert (gauges.places.lat.tolist(), gauges.unreadable) == ([9.4, 10.1], [])
    assert "'=School" in (tmp_path / "TA00001/station.csv").read_text()


def test_a_recent_month_is_fetched_again_until_it_has_settled(
    web, credentials, tmp_path, monkeypatch
):
    services.Tahmo(web)
    statuses = []
    for today in ("2020-02-10", "2020-03-05", "2020-04-05", "2020-04-06"):
        monkeypatch.setattr(tahmo, "now", lambda today=today: pd.Timestamp(today))
        files = api.download(
            "tahmo", tmp_path, stations="ta00001", start="2020-02-01", end="2020-02-05"
        )
        statuses += files["status"].tolist()
    assert statuses == ["fetched", "fetched", "fetched", "held"]
    assert [path.name for path in tmp_path.rglob("*.json")] == ["TA00001_2020-02.json"]


def test_a_closed_station_does_not_stop_the_others(web, credentials, tmp_path):
    services.Tahmo(web)
    web.fail("TA00001", 403, ALWAYS)
    files = api.download(
        "tahmo", tmp_path, region="north-ghana", start="2019-02-01", end="2020-01-31"
    )
    assert files["status"].value_counts().to_dict() == {"failed": 12, "empty": 11, "fetched": 1}


def test_an_error_in_a_tahmo_reply_is_not_an_empty_month(web, credentials, tmp_path):
    services.Tahmo(web)
    web.route(
        list(web.routes)[-1], lambda *_: {"results": [{"statement_id": 0, "error": "timeout"}]}
    )
    with pytest.raises(RainmapError, match="Nothing could be downloaded"):
        api.download("tahmo", tmp_path, stations="TA00001", start="2020-02-01", end="2020-02-05")


@pytest.mark.parametrize("options", [{"stations": ["TA00009"]}, {"region": "20,20,21,21"}])
def test_stations_that_the_account_lacks(web, credentials, tmp_path, options):
    services.Tahmo(web)
    with pytest.raises(RainmapError, match=r"lists no station .* This account has: TA00001"):
        api.download("tahmo", tmp_path, start="2020-02-01", **options)


def test_power_for_the_five_cities(web, tmp_path):
    services.Power(web)
    api.download("power", tmp_path, at="five-cities", end="1981-03-31")
    assert len(list(tmp_path.glob("*.csv"))) == 5
    (series,) = read_daily(tmp_path / "Nairobi.csv")
    assert (series.name, series.lat, series.lon, series.days.shape) == (
        "Nairobi",
        -1.29,
        36.82,
        (90, 11),
    )
    assert series.rain.tolist() == pd.date_range("1981-01-01", "1981-03-31").day.tolist()


def test_a_power_file_grows_and_never_shrinks(web, tmp_path):
    archive = services.Power(web)
    site = pd.DataFrame({"name": ["../Wa SHS"], "lat": [10.06], "lon": [-2.5]})

    def days_after(start, end):
        api.download("power", tmp_path, at=site, start=start, end=end)
        return read_daily(tmp_path / "Wa_SHS.csv")[0].rain.count(), len(web.requests)

    assert days_after("2021-12-01", "2022-01-10") == (31, 1)
    assert days_after("2021-12-05", "2021-12-31") == (31, 1)
    archive.last_day = pd.Timestamp("2022-01-31")
    assert days_after("2022-01-01", "2022-01-10") == (41, 2)
    archive.last_day = pd.Timestamp("2021-12-10")
    with pytest.raises(RainmapError, match="ends before the file that it would replace"):
        days_after("2022-01-01", "2022-01-20")


def test_power_does_not_replace_someone_elses_file(web, tmp_path):
    (tmp_path / "Abuja.csv").write_text("date,rain_mm\n2020-01-01,4\n")
    with pytest.raises(RainmapError, match=r"Abuja\.csv exists"):
        api.download("power", tmp_path, at="five-cities")
    assert web.requests == []


def test_the_eumdac_that_others_use_is_left_alone(web, credentials, tmp_path, monkeypatch):
    services.Eumetsat(web)
    own, answer, seen = eumdac.request._request, web.answer, set()

    def watching(request):
        seen.add(eumdac.request._request)
        return answer(request)

    monkeypatch.setattr(web, "answer", watching)
    api.download("seviri", tmp_path / "a.zarr", **ONE_SLOT, margin_km=0)
    assert seen == {own}
