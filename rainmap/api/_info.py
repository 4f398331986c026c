from typing import Any

from rainmap.core.files import PathLike
from rainmap.inspection import imagery, maps, rain
from rainmap.inspection.kinds import kind_of
from rainmap.rain.gauges.form import FormLike
from rainmap.rain.tables.reader import TableLike


def info(
    path: PathLike, *, stations: TableLike | None = None, gauge_form: FormLike = None
) -> dict[str, Any]:
    """Describe imagery, a cube, a model, a folder of maps, gauge files or IMERG.

    Args:
        path: A file, folder or glob, or the name of a built-in model.
        stations: For gauges, a table of `station,lat,lon`.
        gauge_form: For gauges, what their files cannot tell.

    Returns:
        What `rainmap info --json` prints. `kind` says which of those it is. Times are UTC, an
        `end` is exclusive, and an `extent` is west, south, east and north.
    """
    match kind_of(path):
        case "model":
            from rainmap.inspection import model  # imports torch

            return model.describe(path)
        case "maps":
            return maps.describe(path)
        case "gauges":
            return rain.describe_gauges(path, stations, gauge_form)
        case "imerg":
            return rain.describe_imerg(path)
        case "imagery":
            return imagery.describe(path)
