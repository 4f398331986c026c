"""Daily networks, real and simulated, and faults to plant in them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from rainmap.core.rain import Places
from rainmap.rain.checks import check_gauges
from rainmap.rain.gauges.record import DAY_S, Gauges, Readings


@dataclass
class Network:
    names: np.ndarray
    lon: np.ndarray
    lat: np.ndarray
    dates: pd.DatetimeIndex
    mm: np.ndarray  # (station, day)

    @classmethod
    def of(cls, rows, places):
        wide = rows.pivot(index="station", columns="date", values="mm")
        wide.columns = pd.to_datetime(wide.columns)
        wide = wide.reindex(columns=pd.date_range(wide.columns.min(), wide.columns.max()))
        lon, lat = places.loc[wide.index, ["lon", "lat"]].to_numpy().T
        return cls(wide.index.to_numpy(object), lon, lat, wide.columns, wide.to_numpy())

    def __getitem__(self, which):
        return Network(
            self.names[which], self.lon[which], self.lat[which], self.dates, self.mm[which]
        )

    def copy(self):
        return replace(self, lon=self.lon.copy(), lat=self.lat.copy(), mm=self.mm.copy())

    def gauges(self, steps_a_day=1):
        """A recording gauge has each day's rain in three steps of the afternoon."""
        shares = np.zeros(steps_a_day)
        shares[steps_a_day * 2 // 3 :][:3] = [0.5, 0.3, 0.2] if steps_a_day > 1 else 1
        mm = (self.mm[..., None] * shares).reshape(len(self.mm), -1)
        station, step = np.nonzero(mm >= 0)
        seconds = DAY_S // steps_a_day
        start = self.dates.as_unit("s").asi8[0] + step * seconds
        readings = Readings(station, start, start + seconds, mm[station, step])
        return Gauges(Places(self.names, self.lon, self.lat), readings)

    def flagged(self, **options):
        marked = np.zeros(self.mm.shape, bool)
        marked[self.mm >= 0] = check_gauges(self.gauges(), **options).left_out
        return marked

    def held_out(self):
        """The stations at which no fault was planted while the checks' limits were set."""
        return np.arange(1, len(self.mm), 2) if len(self.mm) > 1 else np.array([0])

    def sound(self):
        """Days with a reading, but for those on which Kumasi's gaps were filled with its mean."""
        return (self.mm >= 0) & ~np.isclose(self.mm, 3.80494, atol=1e-5)

    def frame(self):
        station, day = np.nonzero(self.mm >= 0)
        start = self.dates[day].tz_localize("UTC")
        return pd.DataFrame(
            {
                "station": self.names[station],
                "lat": self.lat[station],
                "lon": self.lon[station],
                "start": start,
                "end": start + pd.Timedelta(days=1),
                "rain_mm": self.mm[station, day],
            }
        )


def simulated(stations, days, seed=0, dry_season=False):
    """Gauges about 15 km apart in Ghana, under rain that is alike over some 60 km."""
    random = np.random.default_rng(seed)
    side = int(np.ceil(np.sqrt(stations)))
    row, column = np.divmod(np.arange(stations), side)
    noise = random.standard_normal((side, side, days), np.float32)
    field = ndimage.gaussian_filter(noise, (2, 2, 0), mode="wrap")[row, column]
    field = 0.9 * field / field.std() + 0.44 * random.standard_normal(field.shape)
    dates = pd.date_range("2001-01-01", periods=days)
    level = 1.8 + 1.8 * np.cos((dates.day_of_year.to_numpy() - 40) / 58.1) if dry_season else 0.2
    mm = (12 * (field - level).clip(0) ** 1.5).round(1)
    names = np.array([f"G{number:04}" for number in range(stations)], object)
    return Network(names, -2.5 + 0.14 * column, 7 + 0.14 * row, dates, mm)


def antioquia(data):
    folder = data / "colombia-2019/gauges"
    rows = pd.read_csv(folder / "daily.csv").rename(columns={"rain_mm": "mm"})
    return Network.of(rows, pd.read_csv(folder / "stations.csv", index_col="station"))


def real_networks(data):
    """Antioquia's sound gauges have a year of days, none over 200 mm, and no 30 without 1 mm."""
    folder = data / "stations-long"
    niger = pd.read_csv(folder / "daily_niger_raw.csv")
    at = pd.read_csv(folder / "stations_niger_raw.csv", index_col="Name")
    at = at.assign(lat=at.Latd + at.Latm / 60, lon=at.Longd + at.Longm / 60)
    niger = Network.of(niger.rename(columns={"Name": "station", "rain": "mm"}), at)
    senegal = pd.read_csv(folder / "senegal_gsod_2015_2024.csv").rename(columns=str.lower)
    kumasi = pd.read_csv(folder / "kumasi.csv").rename(columns={"DOY": "date", "P": "mm"})
    at = pd.DataFrame({"lon": [-1.6], "lat": [6.7]}, ["Kumasi"])
    andes = antioquia(data)
    driest = [pd.Series(own[own >= 0]).rolling(30).max().min() for own in andes.mm]
    sound = (np.array(driest) >= 1) & ~(andes.mm > 200).any(axis=1)
    return {
        "Niger": niger,
        "Zinder": niger[niger.names == "Zinder"],
        "Kumasi": Network.of(kumasi.assign(station="Kumasi"), at),
        "Senegal": Network.of(
            senegal.rename(columns={"prcp": "mm"}), senegal.groupby("station").first()
        ),
        "Antioquia": andes[sound & ((andes.mm >= 0).sum(axis=1) >= 365)],
    }


KINDS = (
    *("impossible", "fill", "stuck", "tenths, all", "tenths, a year", "inches, all"),
    *("inches, a year", "dead", "zero month", "repeated month", "repeated year"),
    *("shifted, all", "shifted, a year", "swapped position", "lost sign", "far position"),
)


def plant(network, kind, station, random):
    """Spoil the network, and give the days that were changed, or None if that cannot be done.

    A month is one with at least 50 mm and five wet days, and a year (half of one, in a record of
    under three) holds such a month. A lone gauge can show no shift or wrong position.
    """
    own, dates = network.mm[station], network.dates
    before = own.copy()
    months = (
        pd.DataFrame({"mm": own, "wet": own >= 1, "days": own >= 0})
        .groupby(number := (dates.year * 12 + dates.month).to_numpy())
        .sum()
    )
    wet = months.index[(months.mm >= 50) & (months.wet >= 5) & (months.days >= 28)]
    chosen = random.choice(wet[wet >= number[0] + 12] if kind == "repeated year" else wet[1:])
    month = np.flatnonzero(number == chosen)
    year = np.flatnonzero(dates.year == dates[month[0]].year)
    if len(dates) < 3 * 365 and kind != "repeated year":
        year = np.flatnonzero((number - 1) // 6 == (chosen - 1) // 6)
    span = year if kind.endswith("year") else np.arange(len(own))
    match kind.split(",")[0]:
        case "shifted" | "swapped position" | "lost sign" | "far position" if len(network.mm) == 1:
            return None
        case "impossible":
            own[random.choice(month)] = round(random.uniform(400, 1500), 1)
        case "fill":
            own[random.choice(year, 4)] = random.choice([99.9, 99.99, 888, 999, 88.8])
        case "stuck":
            own[month[0] :][: random.integers(6, 20)] = random.choice(own[own >= 2])
        case "tenths":
            own[span] = (own[span] * 10).round()
        case "inches":
            own[span] = (own[span] / 25.4).round(2)
        case "dead":
            own[month[0] :][: random.integers(60, 365)] = 0
        case "zero month":
            own[month] = 0
        case "repeated month":
            source = np.flatnonzero(number == random.choice(wet[wet < chosen]))
            own[month[: len(source)]] = own[source[: len(month)]]
        case "repeated year":
            source = dates.get_indexer(dates[year] - pd.DateOffset(years=1))
            if (own[source] > 0).sum() < 20:
                return None
            own[year] = own[source]
        case "shifted":
            own[span] = np.roll(own[span], random.choice([-1, 1]))
        case "swapped position":
            network.lon[station], network.lat[station] = network.lat[station], network.lon[station]
        case "lost sign":
            (network.lon if network.lon[station] < 0 else network.lat)[station] *= -1
        case "far position":
            network.lat[station] += random.choice([-20, 20])
    if kind.endswith(("position", "sign")):
        return own >= 0, own >= 0
    changed = (own >= 0) & (own != before)
    first, last = np.flatnonzero(changed)[[0, -1]]
    touched = changed.copy()
    if kind.endswith(("all", "year")):
        touched[span] = True
    elif kind != "fill":
        touched[first : last + 1] = True
        touched[month] |= kind.endswith("month")
    return changed, touched


class Trial(NamedTuple):
    kind: str
    found: bool  # at least half of the changed days were flagged
    sound_share: float  # of the scored stations' other days, that were flagged too


def trials(network, stations, rounds, seed):
    """Plant one fault at a time."""
    done = []
    for number, kind in enumerate(KINDS * rounds):
        random, spoilt = np.random.default_rng(seed + number), network.copy()
        station = random.choice(stations)
        if planted := plant(spoilt, kind, station, random):
            changed, touched = planted
            flagged, sound = spoilt.flagged(), network.sound()
            sound[station] &= ~touched
            share = flagged[stations][sound[stations]].mean() if sound[stations].any() else 0
            done.append(Trial(kind, bool(flagged[station, changed].mean() >= 0.5), share))
    return done
