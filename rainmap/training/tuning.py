"""Searching a job's settings by validation F1. Test rows play no part in the choice."""

import hashlib
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.ticker import LogLocator

from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.files import write_whole
from rainmap.models.architectures import complete_layout, find_architecture
from rainmap.models.model import Model
from rainmap.models.search import Search, Settings, Trial, best_of
from rainmap.rain.tables.table import write_csv
from rainmap.report import figures
from rainmap.training.config import TrainingConfig
from rainmap.training.job import Job
from rainmap.training.trainer import plan_stages, train_model

logger = logging.getLogger(__name__)

_SECTIONS = ("layout", "schedule", "balance")


def search_space(config: TrainingConfig, *, has_base: bool) -> dict[str, list[Any]]:
    """The choices for each setting, by its dotted name. Each is checked before any is tried."""
    architecture = find_architecture(config.arch)
    if architecture.recipe == "rule":
        raise UsageError(f"{config.arch} has no settings to search. `rainmap train` fits it all.")
    sections = _SECTIONS[1:] if has_base else _SECTIONS  # a fine-tuned model keeps its layout
    space = {
        f"{section}.{name}": choices
        for section in sections
        for name, choices in getattr(config.search, section).items()
    }
    if not space or not all(space.values()):
        raise UsageError(
            f"There is nothing to search for {config.arch}. In the config, list the choices for "
            "some settings, as in: search.schedule.learning_rate = [0.001, 0.01]"
        )
    if fixed := sorted({f"layout.{name}" for name in architecture.shapes_features} & set(space)):
        raise UsageError(
            f"{fixed[0]} cannot be searched, because the imagery is read only once. "
            "Run `rainmap train` with each value."
        )
    for name, choices in space.items():
        for choice in choices:
            _configured(config, {name: choice})
    return space


class Tuner:
    def __init__(self, job: Job, journal: Path | None = None) -> None:
        self.job, self.journal = job, journal
        self._stages = plan_stages(job)  # once, so that every trial is scored on the same rows
        self._best: tuple[Trial, Model] | None = None  # of this process, to save fitting it again

    def run(self) -> tuple[Model, pd.DataFrame]:
        """Give the winner, and a row for each trial."""
        job = self.job
        plan, space = job.config.search, search_space(job.config, has_base=bool(job.base))
        self._check_labels()
        search = Search(space, self._try, seed=job.seed, journal=self.journal, name=self._name())
        if search.trials:
            logger.info("Resuming after trial %d.", len(search.trials))
        search.explore(plan.method, plan.trials)
        explored = [one for one in search.trials if one.seed == job.seed]
        best = best_of(explored)
        if math.isnan(best.score):
            raise RainmapError(f"Every trial failed. The first: {best.facts['problem']}")
        near = [one for one in explored if one.score >= best.score - plan.f1_tolerance]
        chosen = min(near, key=lambda one: (one.facts["parameters"], -one.score))
        winner = best_of([search.run(chosen.settings, job.seed + n) for n in range(plan.repeats)])
        trials = pd.DataFrame(
            {**one.settings, "seed": one.seed, "f1": one.score, **one.facts}
            | {"selected": (one.settings, one.seed) == (winner.settings, winner.seed)}
            for one in search.trials
        )
        if self._best and self._best[0] == winner:
            return self._best[1], trials
        return train_model(self._trial_job(winner.settings, winner.seed), self._stages), trials

    def _check_labels(self) -> None:
        """Raise once what would fail every trial."""
        if not self._stages or not self.job.samples.rain[self._stages[-1][1].pool].any():
            raise RainmapError(
                "No window is labelled rainy, so trials cannot be scored. Give gauges that record "
                "within the day and saw rain, or use `rainmap train`."
            )

    def _try(self, settings: Settings, seed: int) -> tuple[float, dict[str, Any]]:
        described = ", ".join(f"{name} = {value}" for name, value in settings.items())
        try:
            model = train_model(self._trial_job(settings, seed), self._stages)
            if model.card.scores[0]["f1"] is None:
                raise RainmapError("no rainy window was held out to score it by.")
        except (RainmapError, ValueError) as error:
            logger.warning("The trial of %s failed: %s", described, error)
            return math.nan, {"problem": str(error)}
        own, baseline = model.card.scores[:2]  # validation comes before test
        facts = {"cold_cloud_f1": baseline["f1"], "parameters": model.parameter_count}
        logger.info("F1 %.3f with %s, seed %d", own["f1"], described, seed)
        if not self._best or own["f1"] > self._best[0].score:
            self._best = Trial(settings, seed, own["f1"], facts), model
        return own["f1"], facts

    def _trial_job(self, settings: Settings, seed: int) -> Job:
        job = self.job
        config = _configured(job.config, settings)
        layout = job.card.layout if job.base else complete_layout(config.arch, config.layout)
        recorded = job.card.settings | config.recorded() | {"seed": seed}
        card = job.card.model_copy(update={"layout": layout, "settings": recorded})
        return replace(job, card=card, config=config, seed=seed)

    def _name(self) -> str:
        """Equal only for searches whose trials can stand in for one another."""
        job, samples = self.job, self.job.samples
        may_grow = {"notes": True, "search": {"trials", "repeats", "f1_tolerance"}}
        described = job.config.model_dump_json(exclude=may_grow)  # type: ignore[arg-type]
        digest = hashlib.sha256(f"{described} {job.seed} {job.base and job.base.digest}".encode())
        for values in (samples.place, samples.start, samples.mm, samples.kelvin):
            digest.update(values.tobytes())
        return digest.hexdigest()[:16]


def _configured(config: TrainingConfig, settings: Settings) -> TrainingConfig:
    changes: dict[str, dict[str, Any]] = {}
    for dotted, value in settings.items():
        section, name = dotted.split(".", 1)
        changes.setdefault(section, {})[name] = value
    return config.changed(changes, "the search")


def save_trials(trials: pd.DataFrame, model: Model, folder: Path) -> None:
    """Write them as a table, and as a picture of validation F1 against the network's size."""
    title = f"{model.card.arch}, {len(trials)} trials"
    if model.card.provenance.simulated:
        title = f"SIMULATED: {title}"
    scored = trials.dropna(subset="f1")
    winner = scored[scored["selected"]]
    with figures.drawing(6.4, 4.2) as figure:
        axes = figure.subplots()
        axes.plot(scored["parameters"], scored["f1"], "o", alpha=0.6, label="trial")
        axes.plot(winner["parameters"], winner["f1"], "*", markersize=14, label="selected")
        baseline = winner["cold_cloud_f1"].iloc[0]
        axes.axhline(baseline, color=figures.MUTED, linestyle="--", label="fitted cold-cloud")
        axes.set(title=title, xlabel="Parameters", ylabel="Validation F1", xscale="log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        figures.plain_ticks(axes.xaxis)
        axes.legend()
    write_whole(folder / "trials.png", figures.to_png(figure))
    write_csv(trials, folder / "trials.csv")
