import datetime as dt

import numpy as np
import pandas as pd

from rainmap import api
from rainmap.core.provenance import Provenance, Split, Station
from rainmap.core.rain import Places
from rainmap.core.windows import HOUR, Windows
from rainmap.models.model import load_model
from tests.support.training import QUICK, world

MORNING = [(dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, 6))]
PLAIN = Provenance(
    stations=[Station(name="Navrongo", lat=10.8947, lon=-1.0921)],
    training=Split(by_station={"Navrongo": MORNING}),
    test=Split(by_station={"Bolga East.": MORNING}),
)


def places(lon, lat):
    return Places(np.full(len(lon), "any", object), np.asarray(lon), np.asarray(lat))


def test_marks_tell_nothing_to_a_reader_and_never_vary():
    marked = PLAIN.anonymised()
    text = marked.model_dump_json().lower()
    assert not any(secret in text for secret in ("navrongo", "bolga", "10.89", "1.09"))
    assert marked.anonymised() is marked
    assert Provenance.model_validate_json(PLAIN.model_dump_json()).anonymised() == marked
    other = PLAIN.model_copy(update={"test": Split()}).anonymised()
    assert other.station_marks != marked.station_marks


def test_a_marked_station_is_known_by_its_position():
    generator = np.random.default_rng(0)
    for lon, lat in [(-1.0921, 10.8947), (0.0, 0.0), (36.02, -1.005)]:
        marked = Provenance(stations=[Station(name="a", lon=lon, lat=lat)]).anonymised()
        east, north = generator.uniform(-0.03, 0.03, (2, 1000))
        found = marked.trained_at(places(lon + east, lat + north))
        assert found[np.hypot(east, north) < 0.01].all()
        assert not found[np.hypot(east, north) > 0.0171].any()


def test_a_marked_split_is_known_by_name():
    windows = Windows(pd.date_range("2020-01-01", periods=3, freq="3h"), 3 * HOUR)
    for provenance in (PLAIN, PLAIN.anonymised()):
        test = provenance.named(["BOLGA  east", "Navrongo"]).test
        assert test.overlaps(windows, "BOLGA  east").tolist() == [True, True, False]
        assert not test.overlaps(windows, "Navrongo").any()


def test_a_shared_model_can_be_tuned_and_keeps_its_marks(tmp_path):
    gauges = world().gauges(across=3).assign(station=lambda rows: "Secret" + rows["station"])
    first, second = gauges[gauges["lat"] > gauges["lat"].min()], gauges[gauges["lat"] < 9.2]
    split = {"method": "stations", "cross_validate": False}
    config = QUICK | {"notes": "Secret gauges", "split": split, "augment": False}
    start = load_model("west-africa-v1")
    start.name = "Secret"
    own = api.train(world().imagery, gauges=first, from_model=start, config=config).model
    own.shareable().save(path := tmp_path / "shared.safetensors")
    assert b"Secret" not in path.read_bytes()
    assert load_model(path).digest == own.digest
    assert len(own.card.provenance.stations) == 6

    tuned = api.train(world().imagery, gauges=second, from_model=path, config=config).model
    everywhere = gauges.drop_duplicates("station")
    for model in (tuned, tuned.shareable()):
        assert model.card.provenance.trained_at(places(everywhere["lon"], everywhere["lat"])).all()
    assert len(tuned.shareable().card.provenance.station_marks) == 9


def test_the_digest_follows_weights_changed_in_place():
    model = load_model("west-africa-v1")
    before = model.digest
    model.network.heads.bias.data -= 5
    assert model.digest != before
