from pathlib import Path

import pandas as pd

from rainmap.api._plot import plot
from rainmap.api._predict import predict
from rainmap.api._train import train
from rainmap.api._verify import verify
from rainmap.core.errors import RainmapError
from rainmap.core.files import PathLike, output_path, write_whole
from rainmap.core.windows import DAY, DEFAULT_WINDOW
from rainmap.demo.inputs import FIRST_DAY, REGION, DemoInputs

_TRAINING_DAYS, _MAPPED_DAYS = 10, 5
_SEED = 1
_NOTICE = "SIMULATED.txt"


def demo(folder: PathLike = "rainmap-demo") -> pd.DataFrame:
    """Simulate imagery and gauges, then train, map northern Ghana, verify and draw.

    Args:
        folder: A new or empty folder, or that of an earlier demo.

    Returns:
        The scores of the mapped days, as `verify` gives them. `attrs["files"]` has the path of
        each thing made, and `attrs["training"]` the verdict on the model.
    """
    root = output_path(folder)
    _claim(root)
    inputs = DemoInputs(root / "inputs")
    files = {
        "inputs": inputs.folder,
        "model": root / "demo-model.safetensors",
        "maps": root / "maps",
        "picture": root / "rain.png",
        "report": root / "verification" / "report.html",
    }
    inputs.simulate(_TRAINING_DAYS + _MAPPED_DAYS, _SEED)
    unseen = FIRST_DAY + _TRAINING_DAYS * DAY
    trained = train(
        inputs.imagery, files["model"], gauges=inputs.gauges, end=unseen, overwrite=True
    )
    maps = predict(
        inputs.imagery, REGION, files["maps"], model=trained.model, start=unseen, overwrite=True
    )
    wettest = pd.Timestamp(maps["rain_amount"].sum(("lat", "lon")).idxmax().compute().item())
    plot(
        files["maps"],
        files["picture"],
        start=wettest,
        end=wettest + DEFAULT_WINDOW,
        variable="amount",
        overwrite=True,
    )
    scores = verify(
        files["maps"],
        files["report"].parent,
        gauges=inputs.gauges,
        reference={"simulated-rain": inputs.truth},
        overwrite=True,
    )
    scores.attrs |= {"files": files, "training": trained.verdict}
    return scores


def _claim(root: Path) -> None:
    """The demo replaces what it finds, so it must never be let into a folder of real work."""
    if root.exists() and not (root / _NOTICE).exists() and (root.is_file() or any(root.iterdir())):
        raise RainmapError(f"{root} already holds other things. Give the demo a new folder.")
    write_whole(
        root / _NOTICE,
        "Everything here comes from made-up storms, and says nothing about real rain.\n"
        "Running `rainmap demo` on this folder again replaces what it made.\n",
    )
