"""The one exception for input that cannot be used."""

_QUOTE_LIMIT = 60


class InputError(ValueError):
    """Input that breaks a rule. The message names the value and the rule, and is fit to show a user."""


def quote(value: object) -> str:
    """A user's value for a message: escaped, and cut short."""
    text = repr(value)
    return text if len(text) <= _QUOTE_LIMIT else text[:_QUOTE_LIMIT] + "..."
