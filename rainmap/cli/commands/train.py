"""`train` and `tune`, which share their options and their closing words."""

from typing import TYPE_CHECKING, Any

import click

from rainmap import api
from rainmap.cli import options
from rainmap.cli.output import exit_if_unreadable, of_scores

if TYPE_CHECKING:
    from rainmap.api._train import Trained

_training_options = options.combined(
    options.imagery,
    options.output("MODEL", "The model file to write, such as my.safetensors."),
    options.gauge_files,
    options.flags,
    click.option(
        "--imerg", multiple=True, metavar="PATH", help="Take labels from half-hourly IMERG."
    ),
    click.option("--from", "from_model", metavar="MODEL", help="Fine-tune this model."),
    click.option(
        "--arch",
        metavar="A",
        help="cloud-stats, rainrunner, rainrunner-r, cold-cloud, or one that an installed package "
        "registers.  [default: cloud-stats]",
    ),
    click.option(
        "--config", metavar="NAME_OR_FILE", help="Settings: a TOML file, or a name such as paper."
    ),
    click.option("--region", metavar="R", help="Use only the labels in this region."),
    options.period,
    options.device,
    options.seed,
    options.overwrite,
    options.gauge_form,
)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    """Leave out repeatable options that were not used."""
    return {name: value for name, value in arguments.items() if value != ()}


def _report(trained: "Trained", output: str) -> None:
    model, card = trained.model, trained.model.card
    mark = "SIMULATED " if card.provenance.simulated else ""
    click.echo(
        f"Trained {card.arch} ({model.parameter_count:,} parameters) on {mark}"
        f"{card.provenance.sensor} imagery, with labels from "
        f"{' and '.join(card.provenance.label_sources)}"
    )
    if card.scores:
        click.echo(f"Held out: {card.settings['held_out']}\n\n{of_scores(card.scores)}\n")
    click.echo(f"{trained.verdict}\nModel: {output}")
    if trained.trials is not None:
        click.echo(f"Trials and their plot: {trained.trials.attrs['folder']}")
    exit_if_unreadable(trained.unreadable)


@click.command()
@_training_options
def train(**arguments: Any) -> None:
    """Train a model on rain gauges or IMERG.

    IMAGERY is any mix of files, folders, globs and cubes from one sensor. The model's held-out
    scores are printed beside those of a cold-cloud threshold fitted on the same labels.
    """
    _report(api.train(**_given(arguments)), arguments["output"])


@click.command()
@_training_options
def tune(**arguments: Any) -> None:
    """Search for the best training settings.

    It takes what `train` takes, tries the choices in the config's [search] section, and saves the
    model with the best validation F1. Run it again to resume a search that was stopped.
    """
    _report(api.tune(**_given(arguments)), arguments["output"])


COMMANDS = (train, tune)
