import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from rainmap.core.errors import RainmapError
from rainmap.models.fitting import Schedule, fit, seeded
from rainmap.models.search import Search, best_of


def fitted_line(training, validation, schedule):
    with seeded(0):
        line = torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(line.weight)
        torch.nn.init.zeros_(line.bias)
        history = fit(
            line, lambda x, y: (line(x) - y).square().mean(), training, validation, schedule
        )
    return line, history


def points(slope, noise=0.0):
    x = torch.linspace(-1, 1, 64)[:, None]
    return TensorDataset(x, slope * x + noise * torch.sin(50 * x))


def test_annealed_fitting_reaches_least_squares():
    data = points(2, noise=0.5)
    line, _ = fitted_line(
        data, None, Schedule(learning_rate=0.1, batch_size=16, max_epochs=60, anneal=True)
    )

    slope, _ = np.polyfit(*(tensor[:, 0] for tensor in data.tensors), 1)
    assert line.weight.item() == pytest.approx(slope, abs=0.01)


def test_early_stopping_keeps_the_epoch_that_validation_liked_best():
    line, history = fitted_line(
        points(2), points(1), Schedule(learning_rate=0.02, batch_size=32, patience=3)
    )

    assert line.weight.item() == pytest.approx(1, abs=0.05)
    assert len(history.validation) == history.best_epoch + 3


def test_a_loss_that_is_not_a_number_is_an_error():
    with pytest.raises(RainmapError, match="diverged"):
        fitted_line(points(float("nan")), None, Schedule(max_epochs=2))


@pytest.mark.parametrize("method", ["grid", "random", "tpe"])
def test_a_search_goes_on_from_where_it_was_stopped(tmp_path, method):
    space, tried = {"a": [1, 2, 3], "b": [[0], [5, 5]]}, []

    def objective(settings, seed):
        if len(tried) == 2 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        tried.append(str(settings))
        return settings["a"] + sum(settings["b"]), {}

    with pytest.raises(KeyboardInterrupt):
        Search(space, objective, journal=tmp_path / "journal").explore(method)
    search = Search(space, objective, journal=tmp_path / "journal")
    search.explore(method)

    assert len(tried) == len(set(tried))
    assert len(search.trials) == 6
    assert best_of(search.trials).settings == {"a": 3, "b": [5, 5]}
