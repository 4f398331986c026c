import datetime as dt
import pickle

import numpy as np
import pytest

from rainmap.core.errors import RainmapError
from rainmap.core.windows import Period
from rainmap.imagery.opening import open_imagery
from tests.support.imagery import (
    NOON,
    QUARTER,
    block,
    cf_images,
    cut_short,
    random_counts,
    read_block,
    saved,
    slots_of,
)
from tests.support.seviri_forms import write_hrit, write_netcdf, write_tailored
from tests.support.seviri_native import CORRUPT, kelvin_for, write_native

COUNTS = random_counts()
SLOTS = [NOON + n * QUARTER for n in range(4)]


def test_forms_mix_and_other_files_are_passed_over(tmp_path):
    writers = (write_native, write_hrit, write_netcdf, write_tailored)
    for write, slot in zip(writers, SLOTS, strict=True):
        write(tmp_path, slot, COUNTS)
    (tmp_path / "EOPMetadata.xml").write_text("<a/>")
    (tmp_path / "MSG4-SEVI-MSG15-0100-NA-20200701131243.000000000Z-NA.nat.part").touch()
    rain = cf_images().rename(temperature="precipitation").drop_attrs()
    saved(rain, tmp_path / "rain.nc")
    rain.to_zarr(tmp_path / "rain.zarr", consolidated=False)
    (tmp_path / "empty.zarr").mkdir()
    source = open_imagery(tmp_path)
    assert (slots_of(source), source.unreadable) == (SLOTS, [])
    kelvin = source.read(SLOTS, ["IR_108"], block(source.grid(NOON))).kelvin
    np.testing.assert_allclose(kelvin[:, 0], [kelvin_for(COUNTS)] * 4, atol=1e-3)


def test_duplicates_count_once_and_fill_each_others_holes(tmp_path):
    other = COUNTS.copy()
    write_native(tmp_path / "a", NOON, COUNTS, flags={1368: CORRUPT})
    write_native(tmp_path / "b", NOON, other)
    assert slots_of(open_imagery([tmp_path, tmp_path / "a"])) == [NOON]
    expected = kelvin_for(np.vstack([other[:1], COUNTS[1:]]))
    np.testing.assert_allclose(read_block(tmp_path), expected, atol=1e-3)


@pytest.mark.parametrize("satellite", [1, 4], ids=["another satellite", "the same one"])
@pytest.mark.parametrize("strays", [[0], [3], [1, 2, 3]])
def test_another_position_is_never_mixed_in(tmp_path, satellite, strays):
    for number, slot in enumerate(SLOTS):
        elsewhere = {"longitude": 41.5, "satellite": satellite} if number in strays else {}
        write_native(tmp_path, slot, COUNTS, **elsewhere)
    source = open_imagery(tmp_path)
    assert source.description.satellite_longitude == 0
    kelvin = source.read(SLOTS, ["IR_108"], block(source.description.grid)).kelvin
    assert np.flatnonzero(np.isnan(kelvin).all(axis=(1, 2, 3))).tolist() == strays
    assert source.grid(SLOTS[strays[0]]) is None


def test_rapid_scans_beside_the_full_disk(tmp_path):
    write_native(tmp_path, NOON, COUNTS)
    for minutes in (0, 5, 10):
        slot, scan = NOON + dt.timedelta(minutes=minutes), dt.timedelta(minutes=4)
        write_native(tmp_path, slot, random_counts(1), longitude=9.5, satellite=3, scan=scan)
    np.testing.assert_allclose(read_block(tmp_path), kelvin_for(COUNTS), atol=1e-3)


def test_rapid_scans_alone_are_thinned_to_quarter_hours(tmp_path):
    for minutes in (0, 5, 10, 20):
        slot, scan = NOON + dt.timedelta(minutes=minutes), dt.timedelta(minutes=4)
        write_native(tmp_path, slot, random_counts(minutes), longitude=9.5, scan=scan)
    np.testing.assert_allclose(read_block(tmp_path), kelvin_for(COUNTS), atol=1e-3)
    assert np.isnan(read_block(tmp_path, NOON + QUARTER)).all()


def test_two_positions_with_neither_at_zero_are_refused(tmp_path):
    write_native(tmp_path, NOON, COUNTS, longitude=41.5, satellite=1)
    write_native(tmp_path, NOON, COUNTS, longitude=45.5, satellite=2)
    with pytest.raises(RainmapError, match=r"mixes satellites at 41\.5°E, 45\.5°E"):
        open_imagery(tmp_path)


def test_two_sensors_are_refused(tmp_path):
    write_native(tmp_path, NOON, COUNTS)
    saved(cf_images(), tmp_path / "other.nc")
    with pytest.raises(RainmapError, match=r"mixes sensors: .*other\.nc"):
        open_imagery(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "MSG4-SEVI-MSG15-0100-NA-20190101121243.000000000Z-NA.nat",
        "MSG4-SEVI-MSG15-0100-NA-20190101121243.000000000Z-NA.zip",
        "H-000-MSG4__-MSG4________-IR_108___-000005___-201901011200-C_",
        "W_XX-EUMETSAT-Darmstadt,VIS+IR+HRV+IMAGERY,MSG4+SEVIRI_C_EUMG_20190101120010.nc",
        "HRSEVIRI_20190101T120010Z_20190101T121243Z_epct_0a1b2c3d_FC.nc",
        "Meteosat-11-seviri-20190101120000-20190101121500.nc",
        "merg_2019010112_4km-pixel.nc4",
    ],
)
def test_a_period_is_applied_by_name(tmp_path, name):
    """Opening the empty file would show it to be unreadable."""
    write_native(tmp_path, NOON, COUNTS)
    (tmp_path / name).touch()
    source = open_imagery(tmp_path, Period.parse("2020-07-01"))
    assert (slots_of(source), source.unreadable) == ([NOON], [])
    with pytest.raises(RainmapError, match="run from 2019-01-01T12:00Z to 2020-07-01T12:00Z"):
        open_imagery(tmp_path, Period.parse("2021-01-01"))


def test_the_slots_beside_a_period_stay_available(tmp_path):
    for slot in SLOTS:
        write_native(tmp_path, slot, COUNTS)
    source = open_imagery(tmp_path, period := Period.parse(SLOTS[1], SLOTS[3]))
    assert list(source.slots(period)) == SLOTS[1:3]
    assert slots_of(source) == SLOTS


def test_nothing_to_read_is_explained(tmp_path):
    with pytest.raises(RainmapError, match="no such file or folder"):
        open_imagery(tmp_path / "absent")
    with pytest.raises(RainmapError, match=f"No imagery was found in {tmp_path}"):
        open_imagery(tmp_path)
    path = cut_short(write_native(tmp_path, NOON, COUNTS))
    with pytest.raises(RainmapError, match=f"{path}: damaged .* calls for 271,175,723"):
        open_imagery(tmp_path)


def test_a_name_with_an_impossible_time_is_reported(tmp_path):
    write_native(tmp_path, NOON, COUNTS)
    (tmp_path / "merg_2019133112_4km-pixel.nc4").touch()
    assert "holds no real time" in open_imagery(tmp_path).unreadable[0]


def test_a_fingerprint_follows_the_files_of_its_slots_and_channels(tmp_path):
    def fingerprint(folder):
        return open_imagery(folder).fingerprint(SLOTS[:2], ["IR_108"])

    raw = tmp_path / "raw"
    *_, segment = write_hrit(raw, NOON, COUNTS)
    seen = [fingerprint(raw)]
    write_hrit(raw, SLOTS[2], COUNTS)
    write_hrit(raw, SLOTS[1], {"WV_062": COUNTS})
    assert fingerprint(raw.rename(tmp_path / "moved")) == seen[0]
    (tmp_path / "moved").rename(raw)
    for change in (lambda: cut_short(segment), lambda: write_native(raw, SLOTS[1], COUNTS)):
        change()
        assert fingerprint(raw) not in seen
        seen.append(fingerprint(raw))


def test_a_worker_is_sent_only_its_slots(tmp_path):
    for slot in SLOTS:
        write_native(tmp_path, slot, COUNTS)
    sent = pickle.loads(pickle.dumps(open_imagery(tmp_path).only(SLOTS[:1])))
    assert slots_of(sent) == [NOON]
    kelvin = sent.read([NOON], ["IR_108"], block(sent.description.grid)).kelvin
    np.testing.assert_allclose(kelvin[0, 0], kelvin_for(COUNTS), atol=1e-3)
