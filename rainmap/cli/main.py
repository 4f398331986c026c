"""The command group: logging, and turning errors into messages and exit statuses."""

import atexit
import gc
import importlib
import io
import logging
import pkgutil
import sys
from collections.abc import Iterator
from typing import Any

import click

from rainmap import __version__, api
from rainmap.cli import commands
from rainmap.core.errors import RainmapError, UsageError
from rainmap.core.progress import show_progress
from rainmap.core.text import command_line_wording

_INTERRUPTED = 130


class _Rainmap(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as a program, which has its process to itself."""
        # Libraries leave a million objects, none of them garbage. Searching them again and again,
        # as they load and as Python exits, would take a quarter of a short command's time.
        atexit.register(gc.freeze)
        for words, command in _leaves(self):
            _load_first(command, words[0] if words[0] in dir(api) else "_".join(words))
        return super().__call__(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            with show_progress(), command_line_wording():
                return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            context.exit(_INTERRUPTED)
        except Exception as error:
            if context.meta.get("debug"):
                raise
            failure = click.ClickException(_explain(error))
            failure.exit_code = 2 if isinstance(error, UsageError) else 1  # type: ignore[misc]
            raise failure from error


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        click.echo(prefix + self.format(record), err=True)


def _explain(error: Exception) -> str:
    if isinstance(error, RainmapError | OSError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}. Add --debug to see where it happened."


def _leaves(command: click.Command, *words: str) -> Iterator[tuple[tuple[str, ...], click.Command]]:
    if not isinstance(command, click.Group):
        yield words, command
        return
    for name, subcommand in command.commands.items():
        yield from _leaves(subcommand, *words, name)


def _load_first(command: click.Command, function: str) -> None:
    """Have the command import its function from `api` out of the garbage collector's sight."""
    work = command.callback
    assert work is not None

    def load_and_work(**arguments: Any) -> Any:
        gc.disable()
        getattr(api, function)
        gc.freeze()
        gc.enable()
        return work(**arguments)

    command.callback = load_and_work


def _note_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    if debug:
        context.meta["debug"] = True


def _accept_debug(command: click.Command) -> None:
    """Let `--debug` stand anywhere on the command line."""
    click.option(
        "--debug", is_flag=True, expose_value=False, callback=_note_debug, help="Show tracebacks."
    )(command)
    for subcommand in getattr(command, "commands", {}).values():
        _accept_debug(subcommand)


@click.group(cls=_Rainmap, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rainmap")
def main() -> None:
    """Rain maps from Meteosat infrared imagery. Start with `rainmap demo`."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page lacks many names' letters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("rainmap")
    logger.handlers = [_StandardErrorHandler()]
    logger.setLevel(logging.INFO)


# A module holds the command that it is named for, or lists several as `COMMANDS`.
for _found in pkgutil.iter_modules(commands.__path__):
    _module = importlib.import_module(f"{commands.__name__}.{_found.name}")
    for _command in getattr(_module, "COMMANDS", None) or [getattr(_module, _found.name)]:
        main.add_command(_command)
_accept_debug(main)
