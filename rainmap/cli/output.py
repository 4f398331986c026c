"""What commands print, and their exit statuses. Failures are mapped in `main`."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from rainmap.core.text import counted

SOME_INPUT_UNREADABLE = 3
BELOW_MINIMUM_SCORE = 4
_MOST_SHOWN = 10


def exit_if_unreadable(problems: Sequence[str]) -> None:
    """Name the files that a run had to do without, and exit with status 3 if there are any."""
    if not problems:
        return
    click.echo(f"Warning: went on without {counted(len(problems), 'unreadable file')}:", err=True)
    for problem in problems[:_MOST_SHOWN]:
        click.echo(f"  {problem}", err=True)
    if len(problems) > _MOST_SHOWN:
        click.echo(f"  and {len(problems) - _MOST_SHOWN:,} more", err=True)
    click.get_current_context().exit(SOME_INPUT_UNREADABLE)


_SCORES = ("split", "product", "hits", "misses", "false_alarms", "pod", "far", "fbias", "f1", "csi")


def of_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = (), digits: int = 3) -> str:
    """Text stands to the left and numbers to the right. None is blank."""
    texts = []
    for name in columns or rows[0]:
        cells = [name, *(_cell(row[name], digits) for row in rows)]
        align = str.ljust if isinstance(rows[0][name], str) else str.rjust
        texts.append([align(cell, max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*texts, strict=True))


def of_scores(scores: Sequence[Mapping[str, Any]]) -> str:
    """Older models have no scores of amounts."""
    amounts = [name for name in ("bias_mm", "rmse_mm") if scores[0].get(name) is not None]
    return of_rows(scores, [*_SCORES, *amounts])


def _cell(value: object, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:.{digits}f}" if isinstance(value, float) else str(value)
