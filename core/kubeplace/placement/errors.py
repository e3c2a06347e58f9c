"""The one exception for input that cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager

_QUOTE_LIMIT = 60


class InputError(ValueError):
    """Input that breaks a rule. The message names the value and the rule, and is fit to show a user."""


def quote(value: object) -> str:
    """A user's value for a message: escaped, and cut short."""
    text = repr(value)
    return text if len(text) <= _QUOTE_LIMIT else text[:_QUOTE_LIMIT] + "..."


@contextmanager
def as_input_error() -> Iterator[None]:
    """Turn any exception into an InputError, so that what a reader trips over marks that input alone."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"unexpected {type(error).__name__}: {quote(str(error))}") from error
