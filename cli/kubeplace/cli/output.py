"""The terminal. Names and messages are printed as text: never as markup, and with no control characters."""

import codecs
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from kubeplace.advisor.wording import csv_text
from kubeplace.advisor.wording import printable as printable
from kubeplace.api.names import Json
from kubeplace.cli.options import Form

NO, BAD_INPUT = 1, 2
_MAX_PROBLEMS = 50
_IN_ASCII = str.maketrans("█░├└│─", "#.+`|-")


def write_in_any_locale() -> None:
    """Where standard output cannot encode a character, draw it in ASCII, or else escape it."""

    def in_ascii(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        drawn = error.object[error.start : error.end].translate(_IN_ASCII)
        return drawn.encode("ascii", "backslashreplace").decode(), error.end

    codecs.register_error("in_ascii", in_ascii)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="in_ascii")


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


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


def print_data(value: object, form: Form) -> bool:
    """Print the value as JSON or YAML, and return True. For any other form, only return False."""
    if form is Form.YAML:
        import yaml

        print(yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=False), end="")
    elif form is Form.JSON:
        print_json(value)
    return form in (Form.YAML, Form.JSON)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def print_csv(rows: Sequence[Json]) -> None:
    print(csv_text(rows), end="")


@contextmanager
def progress(*, transient: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function of (stage, done, total) that draws one bar for each stage."""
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
