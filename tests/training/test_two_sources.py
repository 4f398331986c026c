"""IMERG and gauges together."""

import numpy as np
import pytest

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.training.config import load_config
from rainmap.training.job import open_job
from tests.support.rain_grids import write_imerg
from tests.support.training import START, world

INNER = (-1.1, 8.9, 0.1, 10.1)
COUNTS = ["hits", "misses", "false_alarms", "correct_negatives"]


@pytest.fixture(scope="module")
def imerg(tmp_path_factory):
    """The first of the world's three days."""
    folder, cells = tmp_path_factory.mktemp("imerg"), 0.1 * np.arange(29)
    mm = world().hourly_mm[:24].coarsen(time=3).sum().interp(lat=10.95 - cells, lon=cells - 1.95)
    write_imerg(folder, mm.to_numpy(), START, corner=(-2, 11))
    return folder


def test_imerg_for_another_period_is_not_passed_over(imerg):
    arguments = {"gauges": world().gauges(2), "imerg": imerg, "start": "2021-07-03"}

    with pytest.raises(RainmapError, match=r"imerg-final-v07 \(2021-07-01.* share no window"):
        api.train(world().imagery, arch="cold-cloud", **arguments)


def test_gauges_that_give_no_label_are_not_passed_over(imerg):
    at_the_edge = world().gauges(1).assign(lat=10.99)

    with pytest.raises(RainmapError, match="No window has a label from gauges"):
        api.train(world().imagery, gauges=at_the_edge, imerg=imerg, arch="rainrunner")


def test_a_longer_gauge_record_does_not_thin_the_labels_from_imerg(imerg):
    config = load_config({"arch": "cold-cloud", "imerg_labels": 1000}, {})
    job = open_job(world().imagery, config, gauges=world().gauges(2), imerg=imerg, device="cpu")

    assert len(job.sources[0][1]) == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize("method", ["time", "paper"])
def test_verify_finds_the_test_set_that_training_scored(imerg, tmp_path, method):
    gauges, split = world().gauges(2), {"method": method, "test_share": 0.3, "rainy_windows": 2}
    config = {"arch": "cold-cloud", "split": split, "end": "2021-07-01"}
    trained = api.train(world().imagery, gauges=gauges, imerg=imerg, config=config)
    where = {"grid": "native", "format": "netcdf", "end": "2021-07-01"}
    api.predict(world().imagery, INNER, tmp_path, model=trained.model, **where)
    verified = api.verify(tmp_path, gauges=gauges, split="test").iloc[0]

    assert list(verified[COUNTS]) == list(trained.scores.query("split == 'test'").iloc[0][COUNTS])
