"""Merging's accuracy and speed.

python -m benchmarks.merging antioquia | stand-ins | year | references PYTHON_WITH_MERGEPLG
"""

import logging
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from benchmarks import seasons
from benchmarks.timing import Timing, compare, report, timed, timed_command
from rainmap import api
from rainmap.core.grid import centres, lattice_box
from rainmap.core.rain import is_rain
from rainmap.core.scores import Counts, rmse
from rainmap.core.windows import DAY, Windows
from rainmap.rain.imerg import open_imerg
from tests.support.map_folders import write_maps

DATA = Path(__file__).resolve().parents[2] / "shared/data"
AREA, DAYS = (-15, 4, 18, 16), pd.date_range("2016-08-01", periods=3, unit="ns")
DRAWS = 5
METRES_PER_DEGREE = 111e3


def csi(amounts, truth):
    return Counts.of(is_rain(amounts), is_rain(truth)).scores()["csi"]


def nearest_twelve(points, mm, targets):
    """Inverse distance squared, for one day."""
    held = ~np.isnan(mm)
    apart, which = KDTree(points[held]).query(targets, min(12, held.sum()))
    weights = np.maximum(apart, 1e-9) ** -2.0
    return (weights * mm[held][which]).sum(axis=1) / weights.sum(axis=1)


def at(maps, points):
    lon, lat = (xr.DataArray(axis, dims="point") for axis in points.T)
    return maps.sel(lon=lon, lat=lat, method="nearest")


def coverage(merged, truth):
    inside = (merged["rain_low"].values <= truth) & (truth <= merged["rain_high"].values)
    return 100 * inside[truth >= 1].mean()


def antioquia():
    """The raw table is merged without a fifth of its stations, and scored at the sound ones."""
    data = DATA / "colombia-2019"
    maps = api.predict(data / "mergir", "-76.5,5.2,-73.6,8.5").compute()
    stations = pd.read_csv(data / "gauges/stations.csv")
    table = pd.read_csv(data / "gauges/daily.csv")
    form = {"reading_hour": "5", "dated": "start"}
    daily = table.pivot_table("rain_mm", "date", "station").reindex(columns=stations["station"])
    december, mm = daily.loc["2019-12-01":], daily.loc["2019-12-28":"2019-12-30"].to_numpy()
    sound = ((december.sum() > 0) & (december.max() <= 200)).to_numpy()
    mm, points = np.where(sound, mm, np.nan), stations[["lon", "lat"]].to_numpy()
    rows = []
    for seed in range(DRAWS):
        folds = np.random.default_rng(seed).permutation(len(stations)) % 5
        merged, alone = [], np.empty_like(mm)
        for out in (folds == fold for fold in range(5)):
            given = table[table["station"].isin(stations["station"][~out])]
            result = api.merge(maps, given, stations=stations, gauge_form=form).compute()
            merged.append(
                at(result[["rain_amount", "rain_low", "rain_high"]], points[out]).assign_coords(
                    point=np.flatnonzero(out)
                )
            )
            alone[:, out] = [nearest_twelve(points[~out], day[~out], points[out]) for day in mm]
        merged = xr.concat(merged, "point", "minimal").sortby("point")
        amounts, held = merged["rain_amount"].to_numpy(), ~np.isnan(mm)
        rows.append(
            {
                "total over the gauges'": amounts[held].sum() / mm[held].sum(),
                "CSI": csi(amounts, mm),
                "CSI of the gauges alone": csi(alone, mm),
                "RMSE, mm": rmse(amounts[held], mm[held]),
                "RMSE over the gauges alone": rmse(amounts[held], mm[held])
                / rmse(alone[held], mm[held]),
                "rainy readings in the interval, %": coverage(merged, mm),
            }
        )
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).T.round(3))


@cache
def west_africa():
    """v1's days, and IMERG's cells with their days as (day, cell)."""
    maps = api.predict(DATA / "west-africa-2016/mergir", ",".join(map(str, AREA)))
    cells = lattice_box(AREA, 0.1)
    (imerg,) = open_imerg(DATA / "west-africa-2016/imerg")
    points = np.stack(np.meshgrid(*centres(cells)), axis=-1).reshape(-1, 2)
    truth = imerg.read(Windows(DAYS, DAY), cells).reshape(len(DAYS), -1)
    days = api.aggregate(maps, "day")[["rain_amount"]]
    return days.compute(), points + 0.001, truth  # a cell's centre is a corner of four pixels


def stand_ins_of(count, seed, faulty=True):
    """Their positions, readings and table. 2% are in tenths of a mm, and 5% are dead."""
    _, points, truth = west_africa()
    chosen = np.random.default_rng([count, seed]).choice(len(points), count, replace=False)
    mm, in_tenths = truth[:, chosen].astype(float).round(1), round(0.02 * count)
    if faulty:
        mm[:, :in_tenths] *= 10
        mm[:, in_tenths : in_tenths + round(0.05 * count)] = 0
    return points[chosen], mm, gauge_table(points[chosen], DAYS, mm)


def gauge_table(points, days, mm):
    names = [f"G{number}" for number in range(len(points))]
    return pd.DataFrame(
        {
            "station": np.tile(names, len(days)),
            "date": np.repeat(days.strftime("%Y-%m-%d"), len(points)),
            "rain_mm": mm.ravel(),
            "lon": np.tile(points[:, 0], len(days)),
            "lat": np.tile(points[:, 1], len(days)),
        }
    ).dropna()


def merge_stand_ins(table):
    form = {"reading_hour": "0", "dated": "start"}
    return api.merge(west_africa()[0], table, gauge_form=form).compute()


def stand_ins():
    """Scored at every IMERG cell on 3 August, on which v1 was not trained."""
    maps, cells, truth = west_africa()
    truth = truth[-1]
    satellite = rmse(at(maps, cells)["rain_amount"].values[-1], truth)
    rows = []
    for count in (8, 30, 100, 400, 1000):
        for seed in range(2 * DRAWS):
            points, mm, table = stand_ins_of(count, seed)
            merged = at(merge_stand_ins(table).isel(time=-1), cells)
            amounts = merged["rain_amount"].to_numpy()
            error, alone = rmse(amounts, truth), rmse(nearest_twelve(points, mm[-1], cells), truth)
            rows.append(
                {
                    "gauges": count,
                    "RMSE over the better input": error / min(satellite, alone),
                    "CSI": csi(amounts, truth),
                    "in the interval, %": coverage(merged, truth),
                }
            )
    print(f"The satellite alone has an RMSE of {satellite:.2f} mm.")
    print(pd.DataFrame(rows).groupby("gauges").agg(["mean", "min", "max"]).round(3).to_string())


def references(python):
    """Every program gets the same three daily maps in memory, and the same 400 sound gauges."""
    maps, cells, truth = west_africa()
    points, mm, table = stand_ins_of(400, 0, faulty=False)
    ours = timed(lambda: merge_stand_ins(table), repeats=3)
    results = {"rainmap": merge_stand_ins(table)["rain_amount"].to_numpy()}
    with tempfile.TemporaryDirectory() as scratch:
        given, found = Path(scratch, "given.npz"), Path(scratch, "found.npz")
        x, y = (maps[axis].to_numpy() * METRES_PER_DEGREE for axis in ("lon", "lat"))
        np.savez(
            given, x=x, y=y, satellite=maps["rain_amount"], points=points * METRES_PER_DEGREE, mm=mm
        )
        subprocess.run([python, "-m", "benchmarks.merge_reference", given, found], check=True)
        results |= np.load(found)
    for name in [name for name in results if not name.startswith("time of ")]:
        amounts = at(maps["rain_amount"].copy(data=results[name]), cells).to_numpy()[-1]
        report(f"{name}: RMSE", rmse(np.nan_to_num(amounts), truth[-1]), "mm")
        report("  CSI", csi(amounts, truth[-1]), "")
        if name != "rainmap":
            compare("  rainmap is", Timing(*results[f"time of {name}"]), ours, at_least=5)


def year(count=100):
    """Simulated maps of northern Ghana, and gauges read at 08:30 that lack a tenth of days."""
    random = np.random.default_rng(0)
    rows, columns = (random.integers(0, size, count) for size in seasons.SHAPE)
    points = np.c_[seasons.WEST + (columns + 0.5) / 40, seasons.NORTH - (rows + 0.5) / 40]
    mm = np.nan_to_num([window[rows, columns] for window in seasons.storms()])
    mm = np.roll(mm, -3, axis=0).reshape(365, 8, count).sum(axis=1)
    mm = (mm * random.gamma(3, 0.2, mm.shape)).round(1)
    mm[random.random(mm.shape) < 0.1] = np.nan
    first = f"{seasons.YEAR}-01-01"
    with tempfile.TemporaryDirectory() as scratch:
        folder, corner = Path(scratch), (seasons.WEST, seasons.NORTH)
        maps = write_maps(folder / "maps", seasons.storms(), first, corner=corner, simulated=True)
        gauges = folder / "gauges.csv"
        gauge_table(points, pd.date_range(first, periods=365), mm).to_csv(gauges, index=False)
        form = ("--gauge-reading-hour", "08:30", "--gauge-dated", "start")
        for what in ("a year of 144 × 132 maps", "the same again, with nothing new"):
            timing = timed_command("merge", maps, "--gauges", gauges, *form, "-o", folder / "out")
            report(f"merge, {count} gauges, {what}", timing.seconds, "s", at_most=30)
            report("  CPU time", timing.cpu_seconds, "s")
            report("  peak memory", timing.peak_bytes / 1e6, "MB", at_most=1000)


if __name__ == "__main__":
    logging.getLogger("rainmap").setLevel(logging.ERROR)
    parts = {"antioquia": antioquia, "stand-ins": stand_ins, "references": references, "year": year}
    parts[sys.argv[1]](*sys.argv[2:])
