"""The JSON files of an output folder: `run.json`, and a record of each month and day."""

import datetime as dt
import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

from affine import Affine
from odc.geo.geobox import GeoBox
from pydantic import BaseModel

from rainmap import __version__
from rainmap.core.evidence import Evidence, PlaceScores
from rainmap.core.provenance import Provenance
from rainmap.core.text import format_bounds
from rainmap.core.windows import format_duration

FORMAT_VERSION = 1
RECORDS_TAG = "rainmap_records"
MERGED = "+gauges"  # ends the name of the model of merged maps

Format = Literal["geotiff", "netcdf"]
GridKind = Literal["latlon", "native"]


class ModelRecord(BaseModel, frozen=True):
    name: str
    digest: str
    arch: str
    outputs: tuple[str, ...]  # keys of `BANDS`
    rain_threshold_mm: float
    decision_threshold: float | None


class RegionRecord(BaseModel, frozen=True):
    name: str
    bounds: tuple[float, float, float, float]
    outline_digest: str | None = None


class GridRecord(BaseModel, frozen=True):
    kind: GridKind
    crs: str
    shape: tuple[int, int]
    transform: tuple[float, float, float, float, float, float]

    @classmethod
    def of(cls, kind: GridKind, grid: GeoBox) -> Self:
        return cls(kind=kind, crs=str(grid.crs), shape=grid.shape.yx, transform=grid.affine[:6])

    def geobox(self) -> GeoBox:
        return GeoBox(self.shape, Affine(*self.transform), self.crs)


class Gap(BaseModel, frozen=True):
    start: dt.datetime
    end: dt.datetime
    reason: str


class Coverage(BaseModel, frozen=True):
    """From the first mapped window to the last."""

    start: dt.datetime | None = None
    end: dt.datetime | None = None
    windows_mapped: int = 0
    windows_partly_nodata: int = 0
    windows_missing: int = 0
    missing: list[Gap] = []
    interpolated_images: list[dt.datetime] = []
    screened_images: dict[dt.datetime, str] = {}


class CoverageRun(BaseModel, frozen=True):
    """Some windows in a row, with why those before its first map and after its last failed."""

    coverage: Coverage = Coverage()
    problems_before: list[str] = []
    problems_after: list[str] = []


class MonthRecord(BaseModel, frozen=True):
    """A summary of a month's day records, which saves reading them all on every run."""

    days: int
    stretch: CoverageRun


class MergeRecord(BaseModel, frozen=True):
    """The gauges that went into merged maps, none of them named or placed."""

    salt: str
    gauge_marks: list[str] = []  # one-way marks of where they stand
    months: list[tuple[int, int]] = []  # that were merged, each with its year first
    scores: list[PlaceScores] = []

    def after(self, earlier: "MergeRecord", *, overwrite: bool) -> "MergeRecord":
        """With what a folder's earlier runs knew of other gauges and months.

        A month's scores stay if they rest on over twice as many readings, as its maps do, unless
        those are overwritten.
        """
        new, old = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        for readings, record in ((new, self), (old, earlier)):
            for one in record.scores:
                readings[one.year, one.month] += one.amounts.count
        months = {month for month in self.months if overwrite or 2 * new[month] >= old[month]}
        scores = [one for one in earlier.scores if (one.year, one.month) not in months]
        scores += [one for one in self.scores if (one.year, one.month) in months]
        return MergeRecord(
            salt=self.salt,
            gauge_marks=sorted({*self.gauge_marks, *earlier.gauge_marks}),
            months=sorted({*self.months, *earlier.months}),
            scores=sorted(scores, key=lambda one: (one.year, one.month)),
        )


class RunRecord(BaseModel, frozen=True):
    """`run.json`. The model, region, grid and window are the folder's identity."""

    format_version: int = FORMAT_VERSION
    rainmap_version: str = __version__
    model: ModelRecord
    region: RegionRecord
    grid: GridRecord
    window: dt.timedelta
    offset: dt.timedelta = dt.timedelta(0)  # from midnight UTC to the start of the next window
    formats: tuple[Format, ...]
    sensors: tuple[str, ...]
    satellite_longitude: float | None = None
    simulated: bool = False  # whether the imagery, or the model's training data, was
    provenance: Provenance = Provenance()
    merge: MergeRecord | None = None  # if gauges were merged into the model's maps
    coverage: Coverage = Coverage()

    @property
    def title(self) -> str:
        return f"{'SIMULATED rain' if self.simulated else 'Rain'} maps of {self.region.name}"

    @property
    def is_merged(self) -> bool:
        """By its name, which NetCDF files that are opened alone keep, though not `merge`."""
        return self.model.name.endswith(MERGED)

    @property
    def evidence(self) -> Evidence:
        """Merged maps stand on their own scores, since their amounts are no longer the model's."""
        scores = self.merge.scores if self.merge else self.provenance.amount_scores
        return Evidence(scores if "amount" in self.model.outputs else [])

    @property
    def tags(self) -> dict[str, str]:
        """What every raster carries, so that it still makes sense outside its folder."""
        return {
            "title": self.title,
            "model": self.model.name,
            "model_digest": self.model.digest,
            "window": format_duration(self.window),
            "rain_threshold_mm": f"{self.model.rain_threshold_mm:g}",
            "simulated": str(self.simulated).lower(),
        }

    @property
    def identity_digest(self) -> str:
        parts: tuple = (self.model.digest, self.region.outline_digest, self.grid.model_dump_json())
        if self.merge:
            parts += ("merged",)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

    def with_formats(self, formats: Iterable[str]) -> Self:
        return self.model_copy(update={"formats": tuple(sorted({*self.formats, *formats}))})

    def has_area_of(self, other: "RunRecord") -> bool:
        return (self.grid, self.region.outline_digest) == (other.grid, other.region.outline_digest)

    def differences(self, wanted: "RunRecord") -> list[str]:
        """Say why maps like `wanted` do not belong in this folder; nothing if they do."""
        mine, theirs = self._identity(), wanted._identity()
        if self.window != wanted.window and self.model.name == wanted.model.name:
            del mine["model"]  # the window is part of the model, and is the clearer thing to name
        if mine["region"][0] != theirs["region"][0] and self.grid.kind == wanted.grid.kind:
            del mine["grid"]  # which follows from the region
        if self.window != wanted.window:
            del mine["first window's start"]
        if None in (self.satellite_longitude, wanted.satellite_longitude):
            del mine["satellite position"]
        return [
            f"its {part} is {words}, not {theirs[part][1]}"
            for part, (value, words) in mine.items()
            if value != theirs[part][0]
        ]

    def _identity(self) -> dict[str, tuple[object, str]]:
        """Each part as something to compare, and in words."""
        region, grid = self.region, self.grid
        return {
            "model": (self.model.digest, f"{self.model.name} ({self.model.digest[:8]})"),
            "region": (
                (tuple(round(edge, 6) for edge in region.bounds), region.outline_digest),
                f"{region.name} ({format_bounds(region.bounds)})",
            ),
            "grid": (grid, f"{grid.kind} ({grid.shape[1]} × {grid.shape[0]})"),
            "window": (self.window, format_duration(self.window)),
            "first window's start": (self.offset, f"{dt.datetime.min + self.offset:%H:%M} UTC"),
            "rain": (not self.merge, "merged with gauges" if self.merge else "the satellite's"),
            "satellite position": (self.satellite_longitude, f"{self.satellite_longitude}°E"),
            "data": (self.simulated, "simulated" if self.simulated else "real"),
        }


class WindowRecord(BaseModel, frozen=True):
    start: dt.datetime
    fingerprint: str | None = None  # of its images; None if some were unreadable, so try again
    sensor: str = ""
    images_found: float = 0.0  # the share of its images that could be read
    valid_fraction: float = 0.0  # of the region's pixels
    problem: str | None = None  # why some or all of them are nodata
    interpolated_images: list[dt.datetime] = []
    repaired_images: list[dt.datetime] = []  # in which some pixels were interpolated
    screened_images: dict[dt.datetime, str] = {}  # why each was left out, whole or in part
    screening: int = 0  # the version of the screening that its images went through
    gauges: int = 0  # that were merged into it
    left_out: str = ""  # what it would have had at each without that gauge; see maps/merged.py

    @property
    def is_mapped(self) -> bool:
        return self.valid_fraction > 0

    @property
    def is_worth_keeping(self) -> bool:
        """A day has a record only if some window of it is."""
        return self.is_mapped or bool(self.screened_images)


class DayRecord(BaseModel, frozen=True):
    """Written last, so a window counts as done only when all of its files are in place."""

    windows: list[WindowRecord] = []
    sizes: dict[str, int] = {}  # of its rasters, in bytes


NO_IMAGERY = "no imagery"


def coverage_run_of(records: Iterable[WindowRecord], window: dt.timedelta) -> CoverageRun:
    """Records must come in order of time."""
    return joined((_one_window(record, window) for record in records), window)


def joined(runs: Iterable[CoverageRun], window: dt.timedelta) -> CoverageRun:
    """Join runs of windows that come in order of time, noting the gaps between them."""
    parts: list[Coverage] = []
    gaps: list[Gap] = []
    before: set[str] = set()
    reasons: set[str] = set()
    screened: dict[dt.datetime, str] = {}
    end = None
    for run in runs:
        part = run.coverage
        reasons.update(run.problems_before)
        screened |= part.screened_images
        if part.start is None:
            continue
        if end is None:
            before = reasons
        elif part.start > end:
            reason = "; ".join(sorted(reasons)) or NO_IMAGERY
            gaps.append(Gap(start=end, end=part.start, reason=reason))
        parts.append(part)
        gaps += part.missing
        end, reasons = part.end, set(run.problems_after)
    if not parts:
        return CoverageRun(
            coverage=Coverage(screened_images=screened), problems_before=sorted(reasons)
        )
    coverage = Coverage(
        start=parts[0].start,
        end=end,
        windows_mapped=sum(part.windows_mapped for part in parts),
        windows_partly_nodata=sum(part.windows_partly_nodata for part in parts),
        windows_missing=sum((gap.end - gap.start) // window for gap in gaps),
        missing=gaps,
        interpolated_images=[image for part in parts for image in part.interpolated_images],
        screened_images=screened,
    )
    return CoverageRun(
        coverage=coverage, problems_before=sorted(before), problems_after=sorted(reasons)
    )


def _one_window(record: WindowRecord, window: dt.timedelta) -> CoverageRun:
    if not record.is_mapped:
        coverage = Coverage(screened_images=record.screened_images)
        return CoverageRun(coverage=coverage, problems_before=[record.problem or NO_IMAGERY])
    return CoverageRun(
        coverage=Coverage(
            start=record.start,
            end=record.start + window,
            windows_mapped=1,
            windows_partly_nodata=int(record.valid_fraction < 1),
            interpolated_images=record.interpolated_images,
            screened_images=record.screened_images,
        )
    )
