"""QGIS projects with a time slider. Before QGIS 3.38 that takes a layer for each window."""

import datetime as dt
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import pyproj

from rainmap.core.files import write_if_changed
from rainmap.core.windows import MINUTE
from rainmap.maps.bands import BANDS, NODATA_COLOUR, QGIS_VERSION, pipe
from rainmap.maps.store import MapStore, WindowFiles

logger = logging.getLogger(__name__)

MOST_LAYERS = 2000  # 250 days of 3-hourly masks. QGIS opens the file of every layer

# QGIS drops this line when it saves a project, which tells a user's work from ours.
_MARK = b"<!-- Written by rainmap, and rewritten as maps are added. -->\n"
# Ranges include both ends in QGIS 3.22, so a map would show in the frames on either side of it.
_SECOND = dt.timedelta(seconds=1)
_ANIMATED = 1  # the mode of QGIS's temporal controller that has a slider


class _Layer(NamedTuple):
    id: str
    in_tree: str
    definition: str


def write_project(path: Path, store: MapStore, windows: Sequence[WindowFiles]) -> None:
    """Show the masks of these windows. The other outputs are there, unticked, if there is room."""
    run = store.run
    outputs = store.outputs if len(windows) * len(store.outputs) <= MOST_LAYERS else ("mask",)
    to_folder = "../" * (len(path.relative_to(store.paths.root).parts) - 1) or "./"
    crs = _crs(run.grid.crs)
    groups = {
        name: [
            _layer(store, name, window, to_folder, crs, is_first=window is windows[0])
            for window in windows
            if name in window.geotiffs or window.netcdf
        ]
        for name in outputs
    }
    marked = "SIMULATED: " if run.simulated else ""
    tree = "\n".join(
        f"<layer-tree-group name={quoteattr(marked + BANDS[name].description)}"
        f' checked="Qt::{"Checked" if name == "mask" else "Unchecked"}" expanded="0">\n'
        f"{''.join(layer.in_tree for layer in groups[name])}</layer-tree-group>"
        for name in reversed(outputs)  # so that ticking another output covers the masks
    )
    definitions = "".join(layer.definition for layers in groups.values() for layer in layers)
    start, end = windows[0].record.start, windows[-1].record.start + run.window
    west, south, east, north = store.grid.boundingbox
    red, green, blue = bytes.fromhex(NODATA_COLOUR[1:])
    title = "".join(letter if letter.isprintable() else " " for letter in run.title)  # for XML
    project = f"""<qgis version="{QGIS_VERSION}" projectname={quoteattr(title)}>
<title>{escape(title)}</title>
<projectCrs>{crs}</projectCrs>
<layer-tree-group>
{tree}
</layer-tree-group>
<projectlayers>
{definitions}</projectlayers>
<properties>
<SpatialRefSys><ProjectionsEnabled type="int">1</ProjectionsEnabled></SpatialRefSys>
<Paths><Absolute type="bool">false</Absolute></Paths>
<Gui>
<CanvasColorRedPart type="int">{red}</CanvasColorRedPart>
<CanvasColorGreenPart type="int">{green}</CanvasColorGreenPart>
<CanvasColorBluePart type="int">{blue}</CanvasColorBluePart>
</Gui>
<TemporalControllerWidget>
<NavigationMode type="int">{_ANIMATED}</NavigationMode>
</TemporalControllerWidget>
</properties>
<ProjectViewSettings>
<DefaultViewExtent xmin="{west}" ymin="{south}" xmax="{east}" ymax="{north}">
{crs}
</DefaultViewExtent>
</ProjectViewSettings>
<ProjectTimeSettings timeStep="{run.window // MINUTE}" timeStepUnit="min" frameRate="2">
<TemporalRange><start>{start.isoformat()}Z</start><end>{end.isoformat()}Z</end></TemporalRange>
</ProjectTimeSettings>
</qgis>
"""
    write_if_changed(path, _MARK + project.encode())


def set_aside_if_edited(path: Path) -> None:
    """Keep a project that a user saved under one of our names."""
    try:
        with path.open("rb") as file:
            if file.read(len(_MARK)).strip(b"\0") in (_MARK, b""):  # a power cut leaves it blank
                return
    except FileNotFoundError:
        return
    saved = dt.datetime.fromtimestamp(path.stat().st_mtime, dt.UTC)
    kept = path.rename(path.with_stem(f"{path.stem}_saved_{saved:%Y%m%dT%H%M%SZ}"))
    logger.warning("%s was saved by another program. It is kept as %s.", path, kept.name)


def _layer(
    store: MapStore, name: str, window: WindowFiles, to_folder: str, crs: str, *, is_first: bool
) -> _Layer:
    start, run, band = window.record.start, store.run, BANDS[name]
    if name in window.geotiffs:
        source, number = to_folder + window.geotiffs[name], 1
    else:
        source = f'NETCDF:"{to_folder}{window.netcdf}":{band.name}'
        number = 1 + (start - dt.datetime.combine(start, dt.time())) // run.window
    # "Set to full range" counts frames from the first layer's start, so that one is exact.
    begins, ends = start if is_first else start + _SECOND, start + run.window - _SECOND
    stamp = start.isoformat(" ", "minutes")
    label = f"SIMULATED {name} {stamp} UTC" if run.simulated else f"{name} {stamp} UTC"
    identifier = f"{name}_{start:%Y%m%dT%H%M}"
    return _Layer(
        identifier,
        f'<layer-tree-layer id="{identifier}" name="{label}" checked="Qt::Checked" '
        f'expanded="{is_first:d}"/>\n',  # one legend is enough
        f'<maplayer type="raster"><id>{identifier}</id><datasource>{source}</datasource>'
        f"<layername>{label}</layername><srs>{crs}</srs><provider>gdal</provider>"
        f'<temporal enabled="1" mode="0"><fixedRange><start>{begins.isoformat()}Z</start>'
        f"<end>{ends.isoformat()}Z</end></fixedRange></temporal>"
        f"{pipe(band, number)}</maplayer>\n",
    )


def _crs(crs: str) -> str:
    wkt = pyproj.CRS(crs).to_wkt("WKT1_GDAL")  # the shortest form, as every layer repeats it
    return f"<spatialrefsys><wkt>{escape(wkt)}</wkt></spatialrefsys>"
