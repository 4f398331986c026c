"""A model's gauges are not named in its maps, and `verify` must know them all the same."""

import pandas as pd
import pytest

from rainmap.models.model import load_model
from tests.support.training import world
from tests.support.verifying import set_provenance

REGION = "-1.1,8.9,0.1,10.1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, rainmap):
    """Maps of a model that held some of nine stations out, and what its own file says of them."""
    folder = tmp_path_factory.mktemp("trained")
    imagery, model = world().write_imagery(folder / "imagery"), folder / "model.safetensors"
    world().gauges(3).to_csv(folder / "gauges.csv", index=False)
    (folder / "split.toml").write_text('[split]\nmethod = "stations"\ntest_share = 0.3\n')
    options = ("--gauges", folder / "gauges.csv", "--config", folder / "split.toml")
    result = rainmap("train", imagery, *options, "--arch", "cold-cloud", "-o", model)
    assert result.exit_code == 0, result.stderr
    options = ("--region", REGION, "--model", model, "--end", "2021-07-01")
    result = rainmap("predict", imagery, *options, "-o", folder / "maps")
    assert result.exit_code == 0, result.stderr
    return folder / "maps", load_model(model).card.provenance


@pytest.mark.parametrize("folder", ["as written", "of the first release"])
def test_stations_are_known_by_position_and_by_name(tmp_path, rainmap, trained, folder):
    maps, provenance = trained
    if folder == "of the first release":  # which lists every name and position
        set_provenance(maps, **dict(provenance))
    gauges, seen = world().gauges(3), sorted(station.name for station in provenance.stations)
    assert 0 < len(seen) < 9

    def verify(names, *options):
        gauges.assign(station=names).to_csv(tmp_path / "gauges.csv", index=False)
        files = ("--gauges", tmp_path / "gauges.csv", "-o", tmp_path / "out", "--overwrite")
        return rainmap("verify", maps, *files, *options).stdout

    said = verify("New " + gauges["station"])
    assert f"trained at {len(seen)} of the 9 stations scored (New {seen[0]}," in said

    verify(gauges["station"].str.lower(), "--split", "test")
    scored = pd.read_csv(tmp_path / "out" / "breakdown.csv").query("by == 'station'")["group"]
    assert set(scored.str.upper()) == set(gauges["station"]) - set(seen)
