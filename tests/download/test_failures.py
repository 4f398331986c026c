"""What every source does when its service misbehaves."""

import logging
import sys
import traceback
from dataclasses import dataclass

import pytest

from rainmap import api
from rainmap.core.errors import RainmapError, UsageError
from rainmap.download import service, transfer
from tests.support import services
from tests.support.web import ALWAYS, CUT, ERROR_PAGE, HANG_UP, SECRETS, SILENCE

BOX = "-1.2,9.2,-0.8,9.6"


@dataclass
class Case:
    stand_in: type
    options: str
    files: int
    listing: str  # these three are parts of URLs
    any_file: str
    one_file: str


IMAGERY = f"--region {BOX} --margin-km 10"
CASES = {
    "seviri": Case(
        services.Eumetsat,
        f"{IMAGERY} --channels IR_108 --start 2020-08-02T00:00 --end 2020-08-02T00:15",
        *(3, "/os?", "/download?", "/download?path=job1/"),
    ),
    "seviri --no-subset": Case(
        services.Eumetsat,
        f"{IMAGERY} --channels IR_108 --start 2020-08-02T00:00 --end 2020-08-02T00:15",
        *(3, "/osdd", "Z-NA$", "20200802001243"),
    ),
    "mergir": Case(
        services.Earthdata,
        f"{IMAGERY} --start 2016-08-02T00:00 --end 2016-08-02T00:30",
        *(2, "/search/", "merg_", "merg_2016080200"),
    ),
    "imerg": Case(
        services.Earthdata,
        f"--region {BOX} --start 2016-08-02T00:00 --end 2016-08-02T01:00",
        *(2, "/search/", "3B-HHR", "S003000"),
    ),
    "tahmo": Case(
        services.Tahmo,
        "--region north-ghana --start 2020-02-02 --end 2020-02-02",
        *(2, "/assets/", "/measurements/", "TA00002"),
    ),
    "power": Case(
        services.Power,
        "--at five-cities --start 2020-01-01 --end 2020-01-31",
        *(5, "", "/point", "latitude=9.06"),
    ),
}
every_source = pytest.mark.parametrize("source", CASES)
with_a_login = pytest.mark.parametrize("source", list(CASES)[:-1])


@pytest.fixture
def case(source, web):
    CASES[source].stand_in(web)
    return CASES[source]


@pytest.fixture
def download(rainmap, source, case, tmp_path, caplog):
    """Run the command with --debug and all logging on, and check that no secret gets out."""
    caplog.set_level(1)

    def run(*more):
        words = f"{source} {case.options}".split()
        result = rainmap("--debug", "download", *words, "-o", tmp_path / "out.zarr", *more)
        error, seen = result.exception, [result.output, caplog.text]
        result.message = str(error)
        if error is not None:
            seen += traceback.format_exception(error)
            assert isinstance(error, RainmapError | SystemExit), seen[2:]
        seen += [path.read_bytes().decode("latin-1") for path in kept(tmp_path)]
        assert not [secret for secret in SECRETS if secret in "".join(seen)]
        assert not list(tmp_path.rglob(".downloading"))
        return result

    return run


def kept(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


@every_source
def test_passing_faults_are_ridden_out(web, case, download, credentials):
    for fault in (429, 500, HANG_UP, CUT, ERROR_PAGE):
        web.fail(case.listing or case.one_file, fault)
    if case.listing:
        for fault in (429, 503, HANG_UP, CUT, ERROR_PAGE):
            web.fail(case.any_file, fault)
    result = download()
    assert (result.exit_code, [left for _, _, left in web.faults if left]) == (0, [])
    assert f"{case.files} fetched" in result.stdout
    assert logging.getLogger("eumdac").isEnabledFor(logging.DEBUG)


@every_source
@pytest.mark.parametrize("fault", [429, 500, 404, CUT, ERROR_PAGE])
def test_a_lasting_fault_keeps_nothing(web, case, download, credentials, tmp_path, fault):
    web.fail(case.any_file, fault, ALWAYS)
    result = download()
    assert (result.exit_code, kept(tmp_path)) == (1, [])
    assert "Nothing could be downloaded" in result.message
    tries = {429: 6, 500: 6, 404: 1}.get(fault, 3)
    assert ALWAYS - web.faults[0][2] == tries * case.files


@every_source
def test_a_rerun_fetches_only_the_file_that_failed(web, case, download, credentials):
    web.fail(case.one_file, 500, ALWAYS)
    result = download()
    assert result.exit_code == 3
    assert "answered 500 Internal Server Error" in result.stderr
    assert "Would fetch 1 file" in download("--dry-run").stdout
    web.faults.clear()
    assert f"1 fetched, {case.files - 1} already there" in download().stdout
    web.fail(case.any_file, 500, ALWAYS)
    assert (download().exit_code, web.faults[0][2]) == (0, ALWAYS)


@every_source
def test_a_silent_service_is_not_waited_for(web, case, download, credentials, monkeypatch):
    monkeypatch.setattr(service, "TIMEOUT_S", 0.05)
    monkeypatch.setattr(service, "RETRIES", 0)
    web.fail(case.listing, SILENCE, ALWAYS)
    # A dry run goes straight to the listing. POWER has none.
    assert "did not answer" in download(*["--dry-run"] * bool(case.listing)).message


@every_source
def test_a_dry_run_fetches_and_writes_nothing(web, case, download, credentials, tmp_path):
    web.fail(case.any_file, 500)
    assert f"Would fetch {case.files} files, about" in download("--dry-run").stdout
    assert (web.faults[0][2], list(tmp_path.iterdir())) == (1, [])


@with_a_login
def test_without_credentials_the_message_says_where_to_register(web, download, tmp_path):
    result = download()
    assert "Found no credentials" in result.message
    assert " at https://" in result.message
    assert (web.requests, list(tmp_path.iterdir())) == ([], [])


@with_a_login
def test_a_wrong_password(download, credentials, monkeypatch):
    for name in ("EUMDAC_PW", "EARTHDATA_PASSWORD", "TAHMO_API_PASSWORD"):
        monkeypatch.setenv(name, SECRETS[0] + "-mistyped")
    message = download().message
    assert "did not accept the credentials" in message or "Could not sign in" in message


@with_a_login
def test_a_token_refused_later_stops_the_run(web, case, download, credentials):
    web.fail(case.any_file, 401, ALWAYS)
    assert "did not accept the credentials" in download().message


@pytest.mark.parametrize("source", ["seviri", "imerg"])
def test_a_licence_not_yet_accepted_is_named(web, case, download, credentials):
    web.fail(case.any_file, 403, ALWAYS)
    assert "does not let this account download" in download().message


@pytest.mark.parametrize("source", ["seviri", "mergir", "imerg"])
def test_an_empty_listing(download, credentials):
    assert "lists nothing for" in download("--start", "2015-01-01", "--end", "2015-01-01").message


@pytest.mark.parametrize("source", ["imerg"])
def test_a_token_that_is_no_valid_header_stays_secret(download, monkeypatch):
    monkeypatch.setenv("EARTHDATA_TOKEN", SECRETS[1] + "\nsecond line")
    assert "Nothing could be downloaded" in download().message


@pytest.mark.parametrize("source", ["imerg"])
def test_a_service_that_is_down_stops_the_run_early(web, download, credentials):
    web.fail("3B-HHR", 503, ALWAYS)
    assert download("--end", "2016-08-09").exit_code == 1
    assert len(web.asked("3B-HHR")) <= 6 * (transfer.MOST_FAILURES_IN_A_ROW + 3)


@pytest.mark.parametrize("source", ["imerg"])
def test_old_failures_do_not_block_new_files(web, download, credentials):
    download("--start", "2016-08-03T00:00", "--end", "2016-08-03T00:30")
    web.fail("3IMERG.20160802", 404, ALWAYS)
    result = download("--end", "2016-08-03T01:30")
    assert (result.exit_code, "2 fetched, 1 already there" in result.stdout) == (3, True)
    assert "not tried" in result.stdout


@pytest.mark.parametrize("source", ["power"])
def test_an_endless_reply_is_cut_off(download, monkeypatch):
    monkeypatch.setattr(service, "MOST_BYTES", 100)
    assert "sent more than" in download().message


def test_a_missing_client_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "rainmap.download.eumetsat")
    for name in [name for name in sys.modules if name.startswith("eumdac")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(RainmapError, match=r"needs eumdac.*\[download\] extra"):
        api.download("seviri", tmp_path / "a.zarr", region=BOX, start="2020-08-02")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("goes", {}, "There is no source"),
        ("imerg", {"region": BOX, "start": None}, "`start`"),
        ("imerg", {"region": BOX, "start": "2190-01-01"}, "has not come yet"),
        ("imerg", {}, "region"),
        ("imerg", {"region": BOX, "channels": "all"}, "channels"),
        ("imerg", {"region": BOX, "version": "new"}, "version"),
        ("mergir", {"region": BOX}, "ends in .zarr"),
        ("tahmo", {}, "either `region` or `stations`"),
    ],
)
def test_senseless_requests_reach_no_service(web, tmp_path, source, options, message):
    with pytest.raises(UsageError, match=message):
        api.download(source, tmp_path / "out", **{"start": "2020-08-02"} | options)
    assert web.requests == []


@pytest.mark.parametrize("source", ["imerg", "tahmo", "power"])
def test_a_file_that_a_power_cut_emptied_is_fetched_again(download, credentials, tmp_path):
    download()
    path = max(kept(tmp_path), key=lambda path: path.stat().st_size)
    path.write_bytes(b"")
    assert "1 fetched" in download().stdout
    assert path.stat().st_size
