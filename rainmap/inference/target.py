"""What a run is to make: its grid, and the record that gives its folder an identity."""

from odc.geo.geobox import GeoBox

from rainmap.core.errors import RainmapError
from rainmap.core.grid import (
    cut,
    geographic_bounds,
    lattice_box,
    nominal_pixel_km,
    positions,
    satellite_longitude,
    tiles,
)
from rainmap.core.regions import Region
from rainmap.core.text import format_bounds
from rainmap.imagery.source import SensorInfo
from rainmap.inference.placement import Resampler, find_placement
from rainmap.maps.records import (
    Format,
    GridKind,
    GridRecord,
    ModelRecord,
    RegionRecord,
    RunRecord,
)
from rainmap.models.model import Model


class Target:
    """A region on a map grid, with the placement of each sensor grid that turns up."""

    def __init__(
        self, region: Region, kind: GridKind, imagery: SensorInfo, earlier: RunRecord | None
    ) -> None:
        self.region, self.kind, self._imagery = region, kind, imagery
        self.grid = lattice_box(region.bounds)
        self._placements: dict[GeoBox, Resampler | None] = {}
        placement = self.placement(imagery.grid)
        if placement is None:
            raise self.outside_imagery() if self._has_pixels() else self._too_small()
        self.box_pixels = placement.needed.size
        if kind == "native":
            self.grid = self._earlier_grid(earlier) or placement.box
            self._placements.clear()

    def placement(self, sensor_grid: GeoBox) -> Resampler | None:
        if sensor_grid not in self._placements:
            if len(self._placements) >= 2:  # they are large, and grids seldom come back
                del self._placements[next(iter(self._placements))]
            self._placements[sensor_grid] = find_placement(sensor_grid, self.grid, self.region)
        return self._placements[sensor_grid]

    def outside_imagery(self) -> RainmapError:
        imagery = self._imagery
        covered = geographic_bounds(imagery.covered or imagery.grid)
        disk = "" if imagery.satellite_longitude is None else "the part of the disk within "
        return RainmapError(
            f"The region {self.region.name} has no pixel in the imagery, which covers {disk}"
            f"{format_bounds(covered)}. Check the region: the order is west,south,east,north."
        )

    def _has_pixels(self) -> bool:
        parts = (cut(self.grid, *part) for part in tiles(self.grid.shape.yx, 512))
        return any(self.region.holds(*positions(part)).any() for part in parts)

    def _too_small(self) -> RainmapError:
        return RainmapError(
            f"The region {self.region.name} is too small to hold the centre of a pixel, which is "
            "2.8 km across. Map a box around it, and use `rainmap extract` with the polygon."
        )

    def record(self, model: Model, formats: tuple[Format, ...]) -> RunRecord:
        card = model.card
        return RunRecord(
            model=ModelRecord(
                name=model.name,
                digest=model.digest,
                arch=card.arch,
                outputs=model.outputs,
                rain_threshold_mm=card.rain_threshold_mm,
                decision_threshold=card.decision_threshold
                if "probability" in model.outputs
                else None,
            ),
            region=self._region_record(),
            grid=GridRecord.of(self.kind, self.grid),
            window=card.needs.window,
            formats=formats,
            sensors=(self._imagery.sensor,),
            satellite_longitude=self._imagery.satellite_longitude,
            simulated=self._imagery.simulated or card.provenance.simulated,
            provenance=card.provenance,
        )

    def _region_record(self) -> RegionRecord:
        region = self.region
        return RegionRecord(
            name=region.name, bounds=region.bounds, outline_digest=region.outline_digest
        )

    def _earlier_grid(self, earlier: RunRecord | None) -> GeoBox | None:
        """A folder keeps its first native grid, though SEVIRI's has since moved half a pixel."""
        if (
            not earlier
            or earlier.grid.kind != "native"
            or earlier.region.bounds != self.region.bounds
        ):
            return None
        grid, imagery = earlier.grid.geobox(), self._imagery
        same_sensor = (nominal_pixel_km(grid), satellite_longitude(grid)) == (
            imagery.pixel_km,
            imagery.satellite_longitude,
        )
        return grid if same_sensor else None
