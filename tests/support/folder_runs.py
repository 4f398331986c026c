"""Runs of `FolderWriter` with chosen windows, and checks on the folders that they leave."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from rainmap.core.grid import lattice_box
from rainmap.core.windows import Windows
from rainmap.core.workers import Workers
from rainmap.maps.records import GridRecord, ModelRecord, RegionRecord, RunRecord, WindowRecord
from rainmap.maps.staging import WindowMap
from rainmap.maps.writer import writing

BOUNDS = (-1.0, 9.95, -0.925, 10.0)  # 2 rows of 3


def run_record(digest="a" * 16, bounds=BOUNDS, region="plot", **changes):
    fields = {
        "model": ModelRecord(
            name=f"model-{digest[0]}",
            digest=digest,
            arch="cold-cloud",
            outputs=("mask", "amount"),
            rain_threshold_mm=1.0,
            decision_threshold=None,
        ),
        "region": RegionRecord(name=region, bounds=bounds),
        "grid": GridRecord.of("latlon", lattice_box(bounds)),
        "window": pd.Timedelta("3h"),
        "formats": ("geotiff", "netcdf"),
        "sensors": ("test",),
        "satellite_longitude": 0.0,
    }
    return RunRecord(**fields | changes)


def window(start, mm=2.0, **record):
    """A map of `mm` everywhere or, given None, a window that could not be mapped."""
    known = {"fingerprint": str(mm), "images_found": 1.0, "valid_fraction": float(mm is not None)}
    made = WindowRecord(start=pd.Timestamp(start).to_pydatetime(), **known | record)
    if mm is None:
        return WindowMap(made)
    amount = np.full((2, 3), mm, np.float32)
    return WindowMap(made, {"mask": (amount >= 1).astype(np.uint8), "amount": amount})


def starts_of(maps, length):
    starts = pd.DatetimeIndex([made.record.start for made in maps], dtype="M8[ns]")
    return Windows(starts, pd.Timedelta(length))


def write_day(writer, maps):
    writer.write(
        starts_of(maps, writer.store.window),
        lambda pool: iter([maps]),
        lambda job, stage: map(stage.add, job),
        lambda work: Workers(work, 1),
    )


def run(folder, windows, record=None, *, overwrite=False):
    """Write those of the windows that are due, as `predict` does."""

    def is_due(made):
        old = None if overwrite else out.stage.earlier(made.record.start)
        return not old or old.fingerprint != made.record.fingerprint

    record = record or run_record()
    covered = starts_of([made for made in windows if made.record.is_mapped], record.window)
    with writing(folder, record, lambda path: path.write_text("model"), overwrite=overwrite) as out:
        out.prepare(starts_of(windows, record.window), covered)
        write_day(out, list(filter(is_due, windows)))
    return folder


def contents(folder):
    """Every file but the lock, by its path in the folder. NetCDF's bytes vary between runs."""
    return {
        path.relative_to(folder).as_posix(): b"" if path.suffix == ".nc" else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != "lock"
    }


def stac_items(path):
    """Follow a catalogue's links, all of which must lead to files."""
    node = json.loads(path.read_text())
    for asset in node.get("assets", {}).values():
        assert (path.parent / asset["href"]).exists(), asset
    below = [link["href"] for link in node["links"] if link["rel"] in ("child", "item")]
    own = [node] * (node["type"] == "Feature")
    return own + [item for href in below for item in stac_items(path.parent / href)]


def project_sources(path):
    return [source.text for source in ElementTree.parse(path).iter("datasource")]
