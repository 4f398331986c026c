from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rainmap.api._train import Trained, choose_settings, finish
from rainmap.core.files import PathLike, Paths, refuse_to_replace, sole_writer, write_whole
from rainmap.core.regions import RegionLike
from rainmap.core.windows import TimeLike
from rainmap.imagery.opening import Imagery
from rainmap.models.model import ModelLike
from rainmap.rain.gauges.reader import GaugesLike
from rainmap.rain.tables.reader import TableLike
from rainmap.rain.tables.table import write_csv
from rainmap.report.figures import to_png
from rainmap.training.config import ConfigLike
from rainmap.training.inputs import Inputs, open_job
from rainmap.training.tuning import Tuner, search_space
from rainmap.training.tuning_plot import plot_trials


def tune(
    imagery: Imagery,
    output: PathLike,
    *,
    gauges: GaugesLike | None = None,
    stations: TableLike | None = None,
    gauge_form: Mapping[str, Any] | None = None,
    imerg: Paths | None = None,
    from_model: ModelLike | None = None,
    arch: str | None = None,
    config: ConfigLike | None = None,
    region: RegionLike | None = None,
    start: TimeLike | None = None,
    end: TimeLike | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> Trained:
    """Try the settings in the config's `search`, and keep the model with the best validation F1.

    The arguments are those of `train`. For an output `NAME.safetensors`, the folder `NAME.search`
    gets `trials.csv`, `trials.png` and a journal, from which a stopped search goes on.
    """
    refuse_to_replace(output, overwrite=overwrite)
    base, settings = choose_settings(
        from_model, config, arch=arch, region=region, start=start, end=end, gauges=gauge_form
    )
    search_space(settings, has_base=bool(base))  # so that a typing error costs no reading
    folder = Path(output).expanduser().with_suffix(".search")
    with sole_writer(folder / "lock", folder):
        job = open_job(Inputs(imagery, gauges, stations, imerg), settings, base, device, seed)
        model, trials = Tuner(job, folder / "journal.log").run()
        mark = "SIMULATED: " * model.card.provenance.simulated
        picture = plot_trials(trials, f"{mark}{settings.arch}, {len(trials)} trials")
        write_whole(folder / "trials.png", to_png(picture))
        write_csv(trials, folder / "trials.csv")
        trials.attrs["folder"] = str(folder)
        return finish(model, output, job.unreadable)._replace(trials=trials)
