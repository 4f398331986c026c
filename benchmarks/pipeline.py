"""From native files to written maps of northern Ghana, against satpy's Scene and batched patches.

The baseline is timed on one map, and is spared the writing. rainmap is timed on a day.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import satpy
import torch
import xarray as xr

from benchmarks.dense import best_batch_size
from benchmarks.native_archive import write_archive
from benchmarks.timing import Timing, compare, report, timed, timed_command
from rainmap import api
from rainmap.models.model import DEFAULT_MODEL, Model, ModelLike
from tests.support.mapping import FULL_RAINRUNNER, untrained
from tests.support.seviri_native import STEP_M

MERGIR = Path(__file__).resolve().parents[2] / "shared/data/west-africa-2016/mergir"
MAPS_A_DAY = 8


def read_with_satpy(paths: list[Path], like: xr.DataArray) -> torch.Tensor:
    """The pixels of a map on the native grid, with RainRunner's margin."""
    left, top = (round(1856 + float(edge) / STEP_M) for edge in (like["x"][0], -like["y"][0]))
    rows = slice(top - 16, top + like.sizes["y"] + 15)
    columns = slice(left - 16, left + like.sizes["x"] + 15)
    images = []
    for path in paths:
        scene = satpy.Scene([str(path)], reader="seviri_l1b_native")
        scene.load(["IR_108"], upper_right_corner="NE")
        images.append(scene["IR_108"][rows, columns].to_numpy())
    return torch.from_numpy(np.array(images, np.float32))[None, :, None]


@torch.inference_mode()
def time_baseline(paths: list[Path], model: Model) -> Timing:
    ours = api.predict(paths, "north-ghana", model=model, grid="native")["rain_probability"]
    size = best_batch_size(model.network, read_with_satpy(paths[:1], ours).repeat(1, 12, 1, 1, 1))
    theirs = {}
    timing = timed(lambda: theirs.update(model.network.slide(read_with_satpy(paths, ours), size)))
    difference = np.abs(theirs["logit"].sigmoid().numpy() - ours.to_numpy()).max()
    report("Largest difference from the baseline's probabilities", difference, "", at_most=1e-5)
    return timing


def time_predict(archive: Path, model: ModelLike, repeats: int) -> Timing:
    def predict() -> None:
        api.predict(archive, "north-ghana", tempfile.mkdtemp(dir=archive.parent), model=model)

    return timed(predict, repeats).per(MAPS_A_DAY)


def main() -> None:
    warnings.filterwarnings("ignore", "No orbit polynomial")  # the files are synthetic
    logging.getLogger("satpy").setLevel(logging.CRITICAL)
    rainrunner = untrained(minutes=15, **FULL_RAINRUNNER)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "native")
        baseline = time_baseline(write_archive(archive, 96)[:12], rainrunner)
        compare("RainRunner, per map", baseline, time_predict(archive, rainrunner, 2), at_least=50)
        default = time_predict(archive, DEFAULT_MODEL, 3)
        compare(f"{DEFAULT_MODEL}, per map", baseline, default, at_least=250)
        if MERGIR.is_dir():
            whole = timed_command("predict", MERGIR, "--region=-15,4,18,16", "-o", f"{scratch}/wa")
            report("Three days of MERGIR over West Africa", whole.seconds, "s", at_most=20)
            print(f"  whole process, {DEFAULT_MODEL}: {whole}")
        else:
            print(f"West Africa is not timed: {MERGIR} is absent.")


if __name__ == "__main__":
    main()
