"""Wording shared by messages and summaries."""

import datetime as dt
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_FLAGS = {"from_model": "from"}  # `from` cannot name an argument

_on_command_line = False  # not a context variable, which worker threads would not see


@contextmanager
def command_line_wording() -> Iterator[None]:
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


def option(name: str, value: object = None) -> str:
    """Spell a setting as its user types it: `--model cold-cloud`, or `model="cold-cloud"`.

    A name such as `gauge_form.units` is a key of that argument, and the flag `--gauge-units`.
    """
    if _on_command_line:
        *group, word = _FLAGS.get(name, name).split("_form.")
        flag = "-".join(["-", *group, f"no-{word}" if value is False else word]).replace("_", "-")
        return flag if value is None or isinstance(value, bool) else f"{flag} {value}"
    typed = "..." if value is None else f'"{value}"' if isinstance(value, str) else value
    argument, _, key = name.partition(".")
    if key:
        return f'{argument}={{"{key}": {typed}}}'
    return f"`{name}`" if value is None else f"{name}={typed}"


def counted(number: int, noun: str) -> str:
    """Give "1 window" or "2,920 windows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items, and count the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def joined(items: Iterable[str], word: str = "and") -> str:
    """Give "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} {word} {last}" if others else last


def format_time(time: dt.datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%MZ}"


def format_bounds(bounds: Iterable[float]) -> str:
    """Write west, south, east and north as `--region` takes them."""
    return ",".join(f"{round(edge, 2) + 0:g}" for edge in bounds)
