from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from rainmap.core.evidence import Evidence
from rainmap.core.files import (
    PathLike,
    Paths,
    output_path,
    refuse_to_replace,
    sole_writer,
)
from rainmap.core.regions import RegionLike
from rainmap.core.windows import TimeLike
from rainmap.imagery.opening import Imagery
from rainmap.models.model import Model, ModelLike, load_model
from rainmap.models.search import import_optuna
from rainmap.rain.checks import FlagsLike
from rainmap.rain.gauges.reader import GaugesLike
from rainmap.rain.tables.reader import TableLike
from rainmap.training.config import ConfigLike, TrainingConfig, load_config
from rainmap.training.job import Job, open_job
from rainmap.training.labels import GAUGES
from rainmap.training.splits import verdict
from rainmap.training.trainer import plan_stages, train_model


class Trained(NamedTuple):
    model: Model  # which `predict` takes as it is
    scores: pd.DataFrame  # held-out: the model, a cold-cloud threshold and any starting model
    verdict: str
    unreadable: list[str]  # files that had to be left out
    trials: pd.DataFrame | None = None  # from `tune`


def train(
    imagery: Imagery,
    output: PathLike | None = None,
    *,
    gauges: GaugesLike | None = None,
    stations: TableLike | None = None,
    gauge_form: Mapping[str, Any] | None = None,
    flags: FlagsLike = None,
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
    """Train a model on rain gauges, on IMERG, or on IMERG and then gauges.

    Args:
        imagery: Files, folders, globs and cubes of one sensor, or an xarray object in kelvin.
        output: The model file to write, if any.
        gauges: Gauge files, or a frame of `station,time,rain_mm`. Windows with a gap get no label.
        stations: A table of `station,lat,lon`, if the gauges lack coordinates.
        gauge_form: What the gauge files cannot tell, such as `{"stamp": "start"}`.
        flags: A table of flags that overrules the checks of the gauges, or "none" for no checks.
        imerg: Half-hourly IMERG files of one run and version.
        from_model: A model to fine-tune: a built-in name, a file or a trained model.
        arch: "cloud-stats" (the default), "rainrunner", "rainrunner-r", "cold-cloud", or one
            that an installed package registers.
        config: A named config, a TOML file or a mapping. Other arguments outrank it.
        region: Use only the labels in this region.
        start: Use windows that start at or after this time, in UTC.
        end: Use windows that start before this time. A bare date includes that day.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        seed: Fixes every random choice.
        overwrite: Replace `output` if it exists.
    """
    if output is not None:
        refuse_to_replace(output, overwrite=overwrite)
    base, settings = _choose_settings(
        from_model, config, arch=arch, region=region, start=start, end=end, gauges=gauge_form
    )
    job = open_job(
        imagery,
        settings,
        gauges=gauges,
        stations=stations,
        flags=flags,
        imerg=imerg,
        base=base,
        device=device,
        seed=seed,
    )
    return _finish(train_model(job, plan_stages(job)), output, job)


def _choose_settings(
    from_model: ModelLike | None, config: ConfigLike | None, **options: Any
) -> tuple[Model | None, TrainingConfig]:
    base = None if from_model is None else load_model(from_model)
    return base, load_config(config, options, base.card if base else None)


def _finish(model: Model, output: PathLike | None, job: Job) -> Trained:
    if output is not None:
        model.save(output)
        model = load_model(output)
    card = model.card
    alone = card.provenance.label_sources == [GAUGES] and not card.settings["from"]
    words = verdict(card.scores, from_gauges_alone=alone)
    if job.sources[-1][0].are_gauges and "amount" in model.outputs:
        words += " " + Evidence(card.provenance.amount_scores).summary()
    return Trained(model, pd.DataFrame(card.scores), words, sorted(job.unreadable))


def tune(
    imagery: Imagery,
    output: PathLike,
    *,
    gauges: GaugesLike | None = None,
    stations: TableLike | None = None,
    gauge_form: Mapping[str, Any] | None = None,
    flags: FlagsLike = None,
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
    from rainmap.training.tuning import Tuner, save_trials, search_space  # it loads matplotlib

    refuse_to_replace(output, overwrite=overwrite)
    base, settings = _choose_settings(
        from_model, config, arch=arch, region=region, start=start, end=end, gauges=gauge_form
    )
    import_optuna()
    search_space(settings, has_base=bool(base))  # so that a typing error costs no reading
    folder = output_path(output).with_suffix(".search")
    with sole_writer(folder / "lock", folder):
        job = open_job(
            imagery,
            settings,
            gauges=gauges,
            stations=stations,
            flags=flags,
            imerg=imerg,
            base=base,
            device=device,
            seed=seed,
        )
        model, trials = Tuner(job, folder / "journal.log").run()
        save_trials(trials, model, folder)
        trials.attrs["folder"] = str(folder)
        return _finish(model, output, job)._replace(trials=trials)
