"""The terminal. Names and messages are printed as text: never as markup, and with no control characters."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

NO, BAD_INPUT = 1, 2
_MAX_PROBLEMS = 50


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def complain(message: str) -> None:
    tell(f"error: {message}")


def complain_of(problems: Sequence[str]) -> None:
    for problem in problems[:_MAX_PROBLEMS]:
        complain(problem)
    if len(problems) > _MAX_PROBLEMS:
        complain(f"and {len(problems) - _MAX_PROBLEMS} more")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


@contextmanager
def progress(*, transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of (stage, done, total) that draws one bar for each stage."""
    columns = TextColumn("{task.description:<9}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    screen = console(stderr=True)
    stages: dict[str, TaskID] = {}
    hidden = transient and not screen.is_terminal
    with Progress(
        *columns, console=screen, transient=transient, disable=hidden, refresh_per_second=4
    ) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=total)
            bars.update(stages[stage], completed=done)

        yield report
