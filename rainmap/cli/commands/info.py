"""For finding one's way: `demo` and `info`."""

import json
from typing import Any

import click

from rainmap import api
from rainmap.cli import options, output
from rainmap.cli.output import exit_if_unreadable
from rainmap.core.text import format_bounds, listed


@click.command()
@click.argument("folder", metavar="[DIR]", default="rainmap-demo")
def demo(folder: str) -> None:
    """Try everything on simulated storms, with no download.

    It makes SEVIRI imagery and eight noisy gauges, trains a model, maps northern Ghana, verifies
    the maps and draws one. DIR is rainmap-demo by default.
    """
    about = api.demo(folder).attrs
    click.echo(f"All of this is SIMULATED.\n{about['training']}")
    for name, path in about["files"].items():
        click.echo(f"{name.capitalize()}: {path}")


_TABLES = {
    "scores": output.of_scores,
    "station_table": lambda rows: output.of_rows(rows, digits=2),
    "products": output.of_rows,
    "positions": lambda rows: output.of_rows(rows, digits=4),
}
_ONLY_IN_JSON = ("settings", "unreadable", "validated_squares")


@click.command()
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print every detail, as JSON.")
@options.stations
@options.gauge_form
def info(as_json: bool, **arguments: Any) -> None:
    """Describe imagery, a model, maps or gauges.

    PATH is a file, folder or glob of imagery, IMERG or gauge readings; a cube; a folder of maps;
    or a model, by its file or its built-in name.
    """
    facts = api.info(**arguments)
    click.echo(json.dumps(facts, indent=1, ensure_ascii=False) if as_json else _as_text(facts))
    exit_if_unreadable(facts.get("unreadable", []))


def _as_text(facts: dict[str, Any]) -> str:
    shown = {
        name: value
        for name, value in facts.items()
        if name not in _ONLY_IN_JSON and value is not False and value not in (None, "", [])
    }
    lines = [
        f"{name.replace('_', ' ').capitalize()}: {_in_words(name, value)}"
        for name, value in shown.items()
        if name not in _TABLES
    ]
    lines += [f"\n{table(shown[name])}" for name, table in _TABLES.items() if name in shown]
    return "\n".join(lines)


def _in_words(name: str, value: Any) -> str:
    if name == "extent":
        return format_bounds(value)
    match value:
        case {"start": start, "end": end}:
            return f"{start} to {end}" + (f" ({value['reason']})" if "reason" in value else "")
        case dict():
            return ", ".join(f"{key} {part}" for key, part in value.items())
        case list():
            return listed((_in_words(name, item) for item in value), 12)
        case True:
            return "YES"
        case float():
            return f"{value:.4g}"
    return str(value)


COMMANDS = (demo, info)
