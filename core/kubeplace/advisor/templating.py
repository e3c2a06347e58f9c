"""The templates that the report and the console share, in which every name is escaped."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kubeplace.advisor import wording
from kubeplace.api.names import ANOTHER_TENANT


def environment(*packages: str) -> Environment:
    """Return the shared templates, with those in the folder `templates` of these packages."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_without_control_characters,
    )
    templates.filters |= {"number": _number, "percent": "{:.0%}".format, "blocks": _blocks}
    templates.globals |= {"wording": wording, "ANOTHER_TENANT": ANOTHER_TENANT}
    return templates


def _without_control_characters(value: object) -> object:
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _number(value: float, places: int = 2) -> str:
    return f"{value:,.{places}f}".rstrip("0").rstrip(".") if places else f"{value:,.0f}"


def _blocks(lines: Iterable[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the lines of an answer in groups, each a `table`, a `list` or `text`."""

    def kind(line: str) -> str:
        if isinstance(line, wording.Row):
            return "table"
        return "list" if line.startswith("  ") else line and "text"

    yield from ((name, list(group)) for name, group in groupby(lines, kind) if name)
