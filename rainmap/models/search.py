"""Searching settings: a plain list of combinations, or a study that optuna can resume."""

import itertools
import json
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from rainmap.core.errors import RainmapError, UsageError

if TYPE_CHECKING:
    import optuna

MAX_GRID = 100_000

Settings = dict[str, Any]
Method = Literal["grid", "random", "tpe"]


@dataclass(frozen=True)
class Trial:
    settings: Settings
    seed: int
    score: float  # higher is better; NaN if the trial failed
    facts: dict[str, Any]  # whatever else the objective measured


# Given settings and a seed, gives the score and any other facts worth keeping.
Objective = Callable[[Settings, int], tuple[float, dict[str, Any]]]


def combinations(space: Mapping[str, Sequence[Any]], seed: int | None = None) -> list[Settings]:
    """Every combination of the choices: in order or, given a seed, shuffled.

    optuna's samplers would not do: its grid is always shuffled, and its random draws repeat.
    """
    if math.prod(map(len, space.values())) > MAX_GRID:
        raise UsageError(f"The search has over {MAX_GRID:,} combinations. Use the tpe method.")
    grid = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    if seed is not None:
        random.Random(seed).shuffle(grid)
    return grid


def import_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError as error:
        raise RainmapError(
            "Tuning needs optuna. Install rainmap's [search] extra: in its checkout, run "
            "pip install '.[search]'"
        ) from error
    return optuna


class Search:
    """Tries choices from `space`, a list of JSON values for each setting."""

    def __init__(
        self,
        space: Mapping[str, Sequence[Any]],
        objective: Objective,
        *,
        seed: int = 0,
        journal: Path | None = None,
        name: str = "search",
    ) -> None:
        self._optuna = optuna = import_optuna()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # optuna keeps only plain values, so each choice travels as its JSON.
        self._space = {
            key: [json.dumps(one) for at, one in enumerate(choices) if one not in choices[:at]]
            for key, choices in space.items()
        }
        self._objective, self._seed = objective, seed
        journals = optuna.storages.journal
        backend = journals.JournalFileBackend(str(journal)) if journal else None
        storage = journals.JournalStorage(backend) if backend else None
        self._study = optuna.create_study(
            study_name=name, storage=storage, direction="maximize", load_if_exists=True
        )

    @property
    def size(self) -> int:
        return math.prod(map(len, self._space.values()))

    @property
    def trials(self) -> list[Trial]:
        """Those that ran to the end, in this process or an earlier one."""
        return [
            Trial(
                {key: json.loads(value) for key, value in trial.params.items()},
                trial.user_attrs["seed"],
                math.nan if trial.value is None else trial.value,
                trial.user_attrs["facts"],
            )
            for trial in self._study.trials
            if trial.state.is_finished() and "facts" in trial.user_attrs
        ]

    def explore(self, method: Method, count: int | None = None) -> None:
        """Go on until `count` trials have run, or every combination has."""
        count = min(count or self.size, self.size)
        if method == "tpe":
            while (done := self._explored()) < count:
                self._propose(done, startup=max(count // 3, 2))
            return
        grid = combinations(self._space, self._seed if method == "random" else None)
        for chosen in grid[:count]:
            self.run({key: json.loads(value) for key, value in chosen.items()}, self._seed)

    def run(self, settings: Settings, seed: int) -> Trial:
        """Try these settings with this seed, unless that has been done."""
        if earlier := self._earlier(settings, seed):
            return earlier
        self._study.enqueue_trial({key: json.dumps(value) for key, value in settings.items()})
        self._run(self._study.ask(), seed)
        return self.run(settings, seed)

    def _explored(self) -> int:
        return sum(trial.seed == self._seed for trial in self.trials)

    def _propose(self, done: int, startup: int) -> None:
        """Run TPE's next choice or, where it repeats itself, a random new one."""
        seed = self._seed + done
        self._study.sampler = self._optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup)
        self._run(self._study.ask(), self._seed)
        draw = random.Random(seed).choice
        while self._explored() == done:
            self.run({key: json.loads(draw(some)) for key, some in self._space.items()}, self._seed)

    def _earlier(self, settings: Settings, seed: int) -> Trial | None:
        wanted = json.loads(json.dumps(settings)), seed
        return next((one for one in self.trials if (one.settings, one.seed) == wanted), None)

    def _run(self, trial: "optuna.Trial", seed: int) -> None:
        settings = {
            key: json.loads(str(trial.suggest_categorical(key, choices)))
            for key, choices in self._space.items()
        }
        if self._earlier(settings, seed):
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
            return
        score, facts = self._objective(settings, seed)
        trial.set_user_attr("seed", seed)
        trial.set_user_attr("facts", facts)
        if math.isnan(score):
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        else:
            self._study.tell(trial, score)


def best_of(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: -math.inf if math.isnan(trial.score) else trial.score)
