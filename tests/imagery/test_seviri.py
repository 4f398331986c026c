"""The traps of SEVIRI's forms. Expected temperatures come from the published formula."""

import bz2
import datetime as dt
import shutil
import zipfile

import numpy as np
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.grid import find_pixels
from rainmap.imagery.opening import open_imagery
from rainmap.imagery.seviri import hrit, native
from tests.support.imagery import (
    NOON,
    QUARTER,
    block,
    cut_short,
    random_counts,
    read_all,
    read_block,
    slots_of,
)
from tests.support.seviri_forms import write_hrit, write_netcdf, write_tailored
from tests.support.seviri_native import GHANA_CORNER, kelvin_for, write_native, zip_native

COUNTS = random_counts()
KELVIN = kelvin_for(COUNTS)


def write_subset(folder, slot, counts, **options):
    return write_native(folder, slot, counts, subset=True, **options)


def write_zip(folder, slot, counts, **options):
    return zip_native(write_subset(folder, slot, counts, **options))


COUNT_FORMS = [write_native, write_subset, write_zip, write_hrit, write_netcdf]


def assert_kelvin(ours, expected=KELVIN):
    np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-3)


def problem_with(imagery, slot=NOON):
    """What is said about a slot that cannot be read, while the next one can."""
    source = open_imagery(imagery)
    reading = source.read([slot, slot + QUARTER], ["IR_108"], block(source.description.grid))
    assert np.isnan(reading.kelvin[0]).all()
    assert_kelvin(reading.kelvin[1, 0])
    (problem,) = reading.unreadable[slot]
    return problem


@pytest.mark.parametrize("write", COUNT_FORMS)
def test_any_one_bad_flag_masks_its_own_line(tmp_path, write):
    bad = {1370: (2, 1, 1), 1391: (3, 1, 1), 1392: (1, 4, 1), 1500: (1, 1, 4), 1600: (3, 4, 4)}
    write(tmp_path, NOON, COUNTS, flags=bad | {1450: (4, 3, 3)})  # that one is only suspect
    expected = KELVIN.copy()
    expected[np.array(list(bad)) - GHANA_CORNER[0]] = np.nan
    assert_kelvin(read_block(tmp_path), expected)


@pytest.mark.parametrize("write", COUNT_FORMS)
def test_counts_with_no_radiance_are_missing(tmp_path, write):
    counts, expected = COUNTS.copy(), KELVIN.copy()
    counts[7, :3], expected[7, :3] = (0, 1, 51), np.nan
    write(tmp_path, NOON, counts)
    assert_kelvin(read_block(tmp_path), expected)


@pytest.mark.parametrize("write", COUNT_FORMS)
def test_any_box_gives_the_same_pixels(tmp_path, write):
    write(tmp_path, NOON, COUNTS[:, :-1])  # a width that is not whole groups of four
    padded = np.pad(KELVIN[:, :-1], 10, constant_values=np.nan)
    for row, column, size in ((-10, -9, 13), (21, 1, 5), (22, 2, 1), (23, 3, 6), (270, 280, 17)):
        corner = GHANA_CORNER[0] + row, GHANA_CORNER[1] + column
        expected = padded[row + 10 :, column + 10 :][:size, :size]
        assert_kelvin(read_block(tmp_path, corner=corner, shape=(size, size)), expected)


def test_a_box_may_reach_past_the_disk(tmp_path):
    write_native(tmp_path, NOON, COUNTS[:4, :4], corner=(0, 0))
    expected = np.pad(KELVIN[:4, :4], (2, 0), constant_values=np.nan)
    assert_kelvin(read_block(tmp_path, corner=(-2, -2), shape=(6, 6)), expected)


def test_known_lines_of_the_grid(tmp_path):
    """At 1°W, 8, 10 and 11°N are lines 2149, 2222 and 2257, counted from 1 in the south."""
    grid = open_imagery(write_native(tmp_path, NOON, COUNTS)).description.grid
    rows, columns, _ = find_pixels(grid, np.array([0, -1, -1, -1]), np.array([0, 8, 10, 11]))
    assert (3712 - rows).tolist() == [1856, 2149, 2222, 2257]
    assert 3712 - columns[0] == 1856


@pytest.mark.parametrize("write", [write_native, write_hrit, write_netcdf])
def test_each_slot_has_its_own_side_of_december_2017(tmp_path, write):
    before, after = dt.datetime(2017, 12, 6, 9), dt.datetime(2017, 12, 6, 9, 15)
    write(tmp_path, before, COUNTS, earth_model=1)
    write(tmp_path, after, COUNTS)
    source = open_imagery(tmp_path)
    old, new = source.grid(before), source.grid(after)
    np.testing.assert_allclose(old.boundingbox, [-5568748, -5568748, 5568748, 5568748], atol=1)
    np.testing.assert_allclose(new.boundingbox, [-5570248.5, -5567248, 5567248, 5570248.5], atol=1)
    assert source.description.grid == new
    kelvin = source.read([before, after], ["IR_108"], block(new)).kelvin
    assert np.isnan(kelvin[0]).all()
    assert_kelvin(kelvin[1, 0])


@pytest.mark.parametrize("write", [*COUNT_FORMS, write_tailored])
def test_the_slot_is_the_start_of_the_scan(tmp_path, write):
    slot = dt.datetime(2020, 12, 31, 23, 45)
    write(tmp_path, slot, COUNTS)
    assert slots_of(open_imagery(tmp_path)) == [slot]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (write_subset, "MSG4-SEVI-MSG15-0201-NA-20200701121243.123000000Z-20200701122-1234.nat"),
        (write_subset, "MSG4-SEVI-MSG15-0100-NA-20200701121243.000000000Z-NA (1).NAT"),
        (write_subset, "noon.nat"),
        (write_zip, "order.zip"),
        (write_netcdf, "noon.nc"),
    ],
)
def test_files_under_other_names(tmp_path, write, name):
    assert_kelvin(read_block(write(tmp_path, NOON, COUNTS).rename(tmp_path / name)))


@pytest.mark.parametrize("write", [write_subset, write_netcdf, write_tailored])
def test_a_file_named_for_another_slot_is_refused(tmp_path, write):
    path = write(tmp_path, NOON, COUNTS)
    write(tmp_path, NOON + 4 * QUARTER, COUNTS).replace(path)
    write(tmp_path, NOON + QUARTER, COUNTS)
    if write is write_tailored:
        source = open_imagery(tmp_path)
        problem = source.read([NOON], ["IR_108"], source.description.grid).unreadable[NOON][0]
    else:
        problem = problem_with(tmp_path)
    assert "its name says" in problem


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 0.999])
@pytest.mark.parametrize("write", COUNT_FORMS)
def test_a_truncated_file_costs_only_its_slot(tmp_path, write, share):
    written = write(tmp_path, NOON, COUNTS)
    path = cut_short(written[2] if write is write_hrit else written, share)
    write(tmp_path, NOON + QUARTER, COUNTS)
    problem = problem_with(tmp_path)
    assert problem.startswith(f"{path}: damaged or cut short")
    assert "Download it again" in problem


def damaged_zip(folder, damage, *, numbered):
    """Not compressed, so that `damage(bytes, offset of a line)` can aim at a line of 280."""
    path = write_subset(folder, NOON, COUNTS, bands=("IR_108",))
    content = bytearray(path.read_bytes())
    path.unlink()
    starts = [450_400 + line * (65 + 288 * 5 // 4) for line in range(280)]
    for line, start in enumerate(starts if numbered else (), 3712 - GHANA_CORNER[0] - 279):
        content[start + 51 : start + 55] = line.to_bytes(4, "big")
    with zipfile.ZipFile(path := path.with_suffix(".zip"), "w") as archive:
        archive.writestr("image.nat", content)
    content = bytearray(path.read_bytes())
    damage(content, [content.index(b"FormatName") + start for start in starts])
    path.write_bytes(content)
    return path


def flip_the_last_line(content, starts):
    content[starts[-1] + 100] ^= 1


def shift_all_lines(content, starts):
    content[starts[1] : starts[-1]] = content[starts[1] + 5 : starts[-1] + 5]


SOUTH = {"corner": (GHANA_CORNER[0] + 200, GHANA_CORNER[1]), "shape": (50, 288)}


@pytest.mark.parametrize(
    ("damage", "numbered"), [(shift_all_lines, True), (flip_the_last_line, False)]
)
def test_a_zip_whose_lines_are_not_in_place_has_its_checksum_tested(tmp_path, damage, numbered):
    source = open_imagery(damaged_zip(tmp_path, damage, numbered=numbered))
    reading = source.read([NOON], ["IR_108"], block(source.description.grid, **SOUTH))
    assert "CRC" in reading.unreadable[NOON][0]
    assert np.isnan(reading.kelvin).all()


def test_a_zip_is_inflated_as_far_as_a_map_needs_and_whole_for_a_cube(tmp_path):
    path = damaged_zip(tmp_path, flip_the_last_line, numbered=True)
    assert_kelvin(read_block(path, **SOUTH), KELVIN[200:250])
    with pytest.raises(RainmapError, match="CRC"):
        api.ingest(path, "-1,8,0,8.5", tmp_path / "cube.zarr", margin_km=0)


def test_an_unzipped_copy_is_read_in_place_of_its_zip(tmp_path):
    path = cut_short(write_zip(tmp_path, NOON, COUNTS))
    write_subset(path.with_suffix(""), NOON, COUNTS)
    assert_kelvin(read_block(tmp_path))


def test_a_zip_made_on_a_mac(tmp_path):
    with zipfile.ZipFile(path := write_zip(tmp_path, NOON, COUNTS), "a") as archive:
        archive.writestr(f"__MACOSX/._{path.stem}.nat", "resource fork")
    assert_kelvin(read_block(path))


def test_a_zip_of_several_images_is_refused(tmp_path):
    paths = [write_subset(tmp_path, slot, COUNTS) for slot in (NOON, NOON + QUARTER)]
    with zipfile.ZipFile(tmp_path / "order.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    with pytest.raises(RainmapError, match=r"holds 2 \.nat files, not one\. Unzip it"):
        open_imagery(tmp_path / "order.zip")


def test_files_that_unpack_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(hrit, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(RainmapError, match="unpacks to over 1 GiB"):
        open_imagery(write_zip(tmp_path, NOON, COUNTS))
    with pytest.raises(RainmapError, match="unpacks to over 64 MiB"):
        open_imagery([bzipped(path) for path in write_hrit(tmp_path, NOON, COUNTS[:2])])


def bzipped(path):
    packed = path.with_name(path.name + ".bz2")
    packed.write_bytes(bz2.compress(path.read_bytes(), 1))
    return packed


def test_hrit_in_bzip2_and_without_its_epilogue(tmp_path):
    prologue, _, *segments = write_hrit(tmp_path, NOON, COUNTS)
    assert_kelvin(read_block([bzipped(path) for path in (prologue, *segments)]))


def test_an_absent_hrit_segment_or_channel_is_missing(tmp_path):
    write_hrit(tmp_path, NOON, COUNTS)[-1].unlink()
    expected = KELVIN.copy()
    expected[: 3 * 464 - GHANA_CORNER[0]] = np.nan
    assert_kelvin(read_block(tmp_path), expected)
    assert np.isnan(read_block(tmp_path, channel="WV_062")).all()


def test_hrit_needs_its_own_prologue(tmp_path):
    prologue = write_hrit(tmp_path, NOON, COUNTS)[0]
    other = write_hrit(tmp_path, NOON + QUARTER, COUNTS)[0]
    shutil.copy(other, prologue)
    assert "its name says 2020-07-01 12:00 but it holds" in problem_with(tmp_path)
    prologue.unlink()
    assert "no prologue" in problem_with(tmp_path)


def test_an_hrit_segment_under_anothers_name_is_refused(tmp_path):
    *_, fifth, sixth = write_hrit(tmp_path, NOON, COUNTS)
    shutil.copy(sixth, fifth)
    write_hrit(tmp_path, NOON + QUARTER, COUNTS)
    assert "another channel or segment" in problem_with(tmp_path)


def test_a_second_copy_of_an_hrit_slot_stands_in_for_a_damaged_one(tmp_path):
    for damaged in "ab":
        for copy in "ab":
            paths = write_hrit(tmp_path / damaged / copy, NOON, COUNTS)
            if copy == damaged:
                cut_short(paths[0]), cut_short(paths[2])
        source = open_imagery(tmp_path / damaged)
        assert_kelvin(source.read([NOON], ["IR_108"], block(source.grid(NOON))).kelvin[0, 0])


@pytest.mark.parametrize("at", [20_000, 250_000, 404_033])
def test_damage_inside_real_compressed_hrit_is_noticed(real_data, tmp_path, at):
    for path in (real_data / "seviri-hrit/compressed").iterdir():
        content = bytearray(path.read_bytes())
        if path.name.endswith("C_"):
            content[at] ^= 16
        (tmp_path / path.name).write_bytes(content)
    source, slot = open_imagery(tmp_path), dt.datetime(2010, 1, 19, 12)
    reading = source.read([slot], ["IR_108"], source.description.covered)
    assert "compressed pixels end too soon" in reading.unreadable[slot][0]
    assert np.isnan(reading.kelvin).all()


def test_data_tailor_is_not_calibrated_twice(tmp_path):
    counts = COUNTS.copy()
    counts[:5] = 0
    assert_kelvin(read_all(write_tailored(tmp_path, NOON, counts))[0], kelvin_for(counts))


def test_data_tailor_in_kelvin_is_taken_as_it_is(tmp_path):
    assert_kelvin(read_all(write_tailored(tmp_path, NOON, COUNTS, values=KELVIN, units="K"))[0])


@pytest.mark.parametrize(("values", "units"), [(KELVIN, None), (COUNTS, None), (COUNTS / 10, "1")])
def test_data_tailor_in_doubtful_units_is_refused(tmp_path, values, units):
    source = open_imagery(write_tailored(tmp_path, NOON, COUNTS, values=values, units=units))
    reading = source.read([NOON], ["IR_108"], source.description.grid)
    assert "neither radiance nor kelvin" in reading.unreadable[NOON][0]
