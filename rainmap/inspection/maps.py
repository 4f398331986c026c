"""An output folder of `predict`."""

from rainmap.core.files import PathLike
from rainmap.core.text import format_time
from rainmap.core.windows import format_duration
from rainmap.inspection.facts import Facts, extent, of_provenance, span
from rainmap.maps.store import MapStore


def describe(folder: PathLike) -> Facts:
    store = MapStore(folder)
    run = store.run
    coverage = run.coverage
    return {
        "kind": "maps",
        "model": run.model.name,
        "digest": run.model.digest,
        "simulated": run.simulated,
        "sensors": list(run.sensors),
        "region": run.region.name,
        "extent": extent(store.grid),
        "grid": {"kind": run.grid.kind, "columns": store.grid.width, "rows": store.grid.height},
        "window": format_duration(run.window),
        "outputs": list(store.outputs),
        "formats": list(run.formats),
        "period": span(store.period),
        "windows_mapped": coverage.windows_mapped,
        "windows_partly_nodata": coverage.windows_partly_nodata,
        "windows_missing": coverage.windows_missing,
        "gaps": [
            {"start": format_time(gap.start), "end": format_time(gap.end), "reason": gap.reason}
            for gap in coverage.missing
        ],
        "interpolated_images": [format_time(time) for time in coverage.interpolated_images],
        **of_provenance(run.provenance),
    }
