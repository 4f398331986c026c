"""Write reference.md from the commands' help and the docstrings of `rainmap.api`."""

import inspect
import re
from pathlib import Path

import click

from rainmap import api
from rainmap.cli.main import main

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# Commands and Python functions

This page is made by `docs/make_reference.py`. Results go to standard output, and progress and
warnings to standard error. `--debug` adds a traceback to any error. The `--gauge-...` options are
in [gauges.md](gauges.md).

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Nothing could be done |
| 2 | An option makes no sense |
| 3 | Done, but some input was unreadable |
| 4 | Below `--min-csi` |
| 130 | Stopped by Ctrl-C |

In Python, `from rainmap import api`. Failures raise `api.RainmapError`, and
`with rainmap.core.progress.show_progress():` turns on the progress bars."""


def commands(group, context):
    for name, command in sorted(group.commands.items()):
        own = click.Context(command, context, name)
        yield from commands(command, own) if isinstance(command, click.Group) else [own]


def of_command(context):
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    rows = [
        "| `{}` | {} |".format(*(" ".join(text.split()).replace("|", r"\|") for text in record))
        for option in command.params
        if isinstance(option, click.Option)
        and (record := option.get_help_record(context))
        and not record[0].startswith(("--gauge-", "--debug"))
    ]
    table = "\n\n| Option | Meaning |\n|---|---|\n" + "\n".join(rows) if rows else ""
    text = inspect.cleandoc(command.help).replace("\b\n", "")
    return f"### {context.command_path}\n\n`{usage}`\n\n{text}{table}"


def of_function(name):
    function = getattr(api, name)
    if inspect.isclass(function):
        return f"### api.{name}\n\n{inspect.getdoc(function)}"
    signature = inspect.signature(function)
    bare = signature.replace(
        parameters=[one.replace(annotation=one.empty) for one in signature.parameters.values()],
        return_annotation=signature.empty,
    )
    text = re.sub(r"^(Args|Returns|Raises):$", r"**\1**\n", inspect.getdoc(function), flags=re.M)
    text = re.sub(r"^    (\*{0,2}\w+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^ {4,}", "", text, flags=re.M)
    return f"### api.{name}\n\n`{name}{bare}`\n\n{text}"


def reference():
    root = click.Context(main, info_name="rainmap")
    sections = [INTRODUCTION, "## Commands", *map(of_command, commands(main, root))]
    return "\n\n".join([*sections, "## Python", *map(of_function, api.__all__)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
