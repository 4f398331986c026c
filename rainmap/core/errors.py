"""Errors that a user can act on. Each message names the input, the problem and the remedy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, get_args

from rainmap.core.text import counted

Item = TypeVar("Item")
Result = TypeVar("Result")


class RainmapError(Exception):
    """Nothing could be done. The command prints the message and exits with status 1."""


class UsageError(RainmapError, ValueError):
    """An argument makes no sense whatever the data. The command exits with status 2."""


class UnreadableFileError(RainmapError):
    """One file is damaged or unusable. A run over many files goes on without it."""

    def __init__(self, path: object, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class Unreadable(set[str]):
    """A message for each file that a run went on without. Workers' reports join with `|=`."""

    def summary(self) -> str:
        """The first file's problem, and how many more there are."""
        first, *others = sorted(self)
        if not others:
            return first
        return f"{first} ({counted(len(others), 'other file')} cannot be read either.)"


@contextmanager
def reading(path: str, remedy: str = "Download it again, or remove it.") -> Iterator[None]:
    """Blame the file for whatever its format's library raises: they share no error class."""
    try:
        yield
    except (RainmapError, ImportError, MemoryError):
        raise
    except Exception as error:
        detail = getattr(error, "strerror", None) or error
        raise UnreadableFileError(path, f"damaged or cut short ({detail}). {remedy}") from error


def read_each(
    read: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> Iterator[Result | UnreadableFileError]:
    """Read items together or, if that fails, each alone: damage may be confined to one."""
    try:
        yield from read(items)
    except UnreadableFileError as error:
        if len(items) == 1:
            yield error
        else:
            for item in items:
                yield from read_each(read, [item])


def check_choice(name: str, value: str | None, choices: Any) -> None:
    """Refuse a value that is neither None nor one of a `Literal` type's."""
    if value is not None and value not in get_args(choices):
        raise UsageError(f"There is no {name} {value!r}. Use {' or '.join(get_args(choices))}.")
