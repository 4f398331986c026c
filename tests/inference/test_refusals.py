"""Each mistake gets one clear message, and leaves nothing behind."""

import datetime as dt
import json
import os

import pytest

from rainmap import api
from rainmap.core.errors import UsageError
from tests.support import seviri_native as native
from tests.support.mapping import clouds, region_of, save_images, untrained
from tests.support.skies import clear_sky


def warm(seed=0):
    return native.counts_for(clear_sky(native.GHANA_SHAPE, seed))


def write_hour(folder):
    slots = (dt.datetime(2020, 7, 1, 0, minute) for minute in range(0, 60, 15))
    return [native.write_native(folder, slot, warm(slot.minute)) for slot in slots]


@pytest.fixture(scope="module")
def seviri(tmp_path_factory):
    return write_hour(tmp_path_factory.mktemp("seviri"))[0].parent


@pytest.fixture
def refusal(rainmap, tmp_path):
    def run(imagery, *options, status=1):
        defaults = ("--region", "north-ghana", "--model", "cold-cloud")
        result = rainmap("predict", imagery, *defaults, "-o", tmp_path / "new/maps", *options)
        lines = [line for line in result.stderr.splitlines() if "Mapping windows" not in line]
        assert (result.exit_code, result.stdout) == (status, "")
        assert len(lines) == 1
        assert "Unexpected" not in lines[0]
        assert not (tmp_path / "new").exists()
        return lines[0]

    return run


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--region", "120,-10,130,0"), 1, "120,-10,130,0 has no pixel in the imagery"),
        (("--region", "20,-10,22,-8"), 1, "20,-10,22,-8 has no pixel in the imagery"),
        (("--region", "0.6,11.2,-3,7.9"), 2, "swapped corners"),
        (("--region", "-3,11.2,0.6,7.9"), 2, "as in -3,7.9,0.6,11.2"),
        (("--region", "-180,-90,180,90"), 2, "the limit is 80 million"),
        (("--region", "ghanna"), 2, "north-ghana, ghana, west-africa"),
        (("--model", "absent.safetensors"), 1, "There is no model absent.safetensors"),
        (("--window", "7h"), 2, "divides a day"),
        (("--window", "20min"), 1, "its window is 20min, and they come every 15min"),
        (("--window", "3h"), 1, "too many images are missing"),
        (("--start", "2021-01-01"), 1, "run from 2020-07-01T00:00Z"),
        (("--start", "2020-07-01T00:10"), 1, "widen --start and --end"),
        (("--device", "cuda:99"), 1, "cuda:99 is not available"),
        (("--device", "tpu"), 2, "Use auto, cpu, cuda"),
    ],
)
def test_bad_options(refusal, seviri, options, status, words):
    assert words in refusal(seviri, *options, status=status)


def test_an_empty_folder(refusal, tmp_path):
    assert f"No imagery was found in {tmp_path}" in refusal(tmp_path)


def test_a_truncated_file(refusal, tmp_path):
    path = native.write_native(tmp_path, dt.datetime(2020, 7, 1), warm())
    os.truncate(path, 100_000_000)

    message = refusal(path)

    assert path.name in message
    assert "cut short" in message


def test_a_model_that_does_not_fit(refusal, tmp_path):
    imagery = clouds(6)
    save_images(imagery, tmp_path / "in", per_file=6)
    untrained(minutes=15, pixel_km=(4, 5)).save(tmp_path / "other.safetensors")

    options = ("--region", region_of(imagery), "--model", tmp_path / "other.safetensors")
    message = refusal(tmp_path / "in", *options)

    assert "The model other does not fit" in message
    assert "an image every 15min, and they come every 30min" in message
    assert "pixels of 4.0 to 5.0 km, and theirs are 2.8 km" in message


def test_imagery_too_small_for_the_models_margin(refusal, tmp_path):
    imagery = clouds(6)
    save_images(imagery, tmp_path / "in", per_file=6)
    untrained().save(tmp_path / "model.safetensors")

    options = ("--region", region_of(imagery), "--model", tmp_path / "model.safetensors")
    message = refusal(tmp_path / "in", *options)

    assert "the model's margin around it. Give imagery of a wider area" in message


def test_a_polygon_smaller_than_a_pixel(refusal, seviri, tmp_path):
    corners = [[-1, 9], [-0.999, 9], [-1, 9.001], [-1, 9]]
    field = tmp_path / "field.geojson"
    field.write_text(json.dumps({"type": "Polygon", "coordinates": [corners]}))

    assert "too small" in refusal(seviri, "--region", field)


def test_one_truncated_file_costs_only_its_own_slot(rainmap, tmp_path):
    paths = write_hour(tmp_path / "in")
    os.truncate(paths[1], 100_000_000)
    options = ("--region", "north-ghana", "--model", "cold-cloud", "--window", "1h")
    command = ("predict", tmp_path / "in", *options, "-o", tmp_path / "maps")

    first, again = rainmap(*command), rainmap(*command)
    write_hour(tmp_path / "in")
    repaired = rainmap(*command)

    assert [run.exit_code for run in (first, again, repaired)] == [3, 3, 0]
    assert "Mapped: 1 of 1 window" in first.stdout
    assert "Interpolated: 1 missing image" in first.stdout
    assert first.stderr.count(paths[1].name) == 1
    assert "Interpolated" not in repaired.stdout


@pytest.mark.parametrize("option", [{"format": "png"}, {"grid": "utm"}, {"tile": 0}])
def test_bad_choices_from_python(option):
    with pytest.raises(UsageError, match=str(*option.values())):
        api.predict(clouds(6), "north-ghana", **option)
