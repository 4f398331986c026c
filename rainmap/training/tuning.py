"""Searching a job's settings by validation F1. Test rows play no part in the choice."""

import hashlib
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rainmap.core.errors import RainmapError, UsageError
from rainmap.models.architectures import complete_layout
from rainmap.models.model import Model
from rainmap.models.search import Search, Settings, Trial, best_of
from rainmap.training.config import TrainingConfig
from rainmap.training.job import Job
from rainmap.training.recipe import Task

logger = logging.getLogger(__name__)

_SECTIONS = ("layout", "schedule", "balance")
_FIXED_BY_READING = {"layout.box_km", "layout.texture_km"}


def search_space(config: TrainingConfig, *, has_base: bool) -> dict[str, list[Any]]:
    """The choices for each setting, by its dotted name. Each is checked before any is tried."""
    if config.arch == "cold-cloud":
        raise UsageError("cold-cloud has no settings to search. `rainmap train` fits all of it.")
    space = {
        f"{section}.{name}": choices
        for section in _SECTIONS[has_base:]  # a model that is being tuned keeps its layout
        for name, choices in getattr(config.search, section).items()
    }
    if not space or not all(space.values()):
        raise UsageError(
            f"There is nothing to search for {config.arch}. In the config, list the choices for "
            "some settings, as in: search.schedule.learning_rate = [0.001, 0.01]"
        )
    if fixed := sorted(_FIXED_BY_READING & set(space)):
        raise UsageError(
            f"{fixed[0]} cannot be searched, because the imagery is read only once. "
            "Run `rainmap train` with each value."
        )
    for name, choices in space.items():
        for choice in choices:
            _configured(config, {name: choice})
    return space


@dataclass
class Tuner:
    job: Job
    journal: Path | None = None
    _best: tuple[Trial, Model] | None = None  # of this process, to save fitting it again

    def run(self) -> tuple[Model, pd.DataFrame]:
        """Give the winner, and a row for each trial."""
        task = self.job.task
        plan, space = task.config.search, search_space(task.config, has_base=bool(task.base))
        self._check_labels()
        search = Search(space, self._try, seed=task.seed, journal=self.journal, name=self._name())
        if search.trials:
            logger.info("Resuming after trial %d.", len(search.trials))
        search.explore(plan.method, plan.trials)
        explored = [one for one in search.trials if one.seed == task.seed]
        best = best_of(explored)
        if math.isnan(best.score):
            raise RainmapError(f"Every trial failed. The first: {best.facts['problem']}")
        near = [one for one in explored if one.score >= best.score - plan.f1_tolerance]
        chosen = min(near, key=lambda one: (one.facts["parameters"], -one.score))
        winner = best_of([search.run(chosen.settings, task.seed + n) for n in range(plan.repeats)])
        trials = pd.DataFrame(
            {**one.settings, "seed": one.seed, "f1": one.score, **one.facts}
            | {"selected": (one.settings, one.seed) == (winner.settings, winner.seed)}
            for one in search.trials
        )
        if self._best and self._best[0] == winner:
            return self._best[1], trials
        return self.job.train(self._task(winner.settings, winner.seed)), trials

    def _check_labels(self) -> None:
        """Raise once what would fail every trial."""
        divisions = self.job.divisions
        if not divisions or not self.job.task.samples.rain[divisions[-1][1].pool].any():
            raise RainmapError(
                "No window is labelled rainy, so trials cannot be scored. Give gauges that record "
                "within the day and saw rain, or use `rainmap train`."
            )

    def _try(self, settings: Settings, seed: int) -> tuple[float, dict[str, Any]]:
        described = ", ".join(f"{name} = {value}" for name, value in settings.items())
        try:
            model = self.job.train(self._task(settings, seed))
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

    def _task(self, settings: Settings, seed: int) -> Task:
        task = self.job.task
        config = _configured(task.config, settings)
        layout = task.card.layout if task.base else complete_layout(config.arch, config.layout)
        recorded = task.card.settings | config.recorded() | {"seed": seed}
        card = task.card.model_copy(update={"layout": layout, "settings": recorded})
        return replace(task, card=card, config=config, seed=seed)

    def _name(self) -> str:
        """Equal only for searches whose trials can stand in for one another."""
        task, samples = self.job.task, self.job.task.samples
        may_grow = {"notes": True, "search": {"trials", "repeats", "f1_tolerance"}}
        described = task.config.model_dump_json(exclude=may_grow)  # type: ignore[arg-type]
        digest = hashlib.sha256(
            f"{described} {task.seed} {task.base and task.base.digest}".encode()
        )
        for values in (samples.place, samples.start, samples.mm, samples.kelvin):
            digest.update(values.tobytes())
        return digest.hexdigest()[:16]


def _configured(config: TrainingConfig, settings: Settings) -> TrainingConfig:
    changes: dict[str, dict[str, Any]] = {}
    for dotted, value in settings.items():
        section, name = dotted.split(".", 1)
        changes.setdefault(section, {})[name] = value
    return config.changed(changes, "the search")
