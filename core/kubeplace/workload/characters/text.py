"""The grammar of the text form, and of a TOSCA form's formula."""

from collections.abc import Mapping
from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.characters import Character, Condition, PerformanceUnit, joined
from kubeplace.workload.characters.units import NAME, NUMBER, checked_weight, in_own_unit, metric_name

MAX_NESTING = 32

_GRAMMAR = rf"""
character: (NAME (":" | _EQUALS))? any{{unit}}
formula: any{{property}}
any{{leaf}}: all{{leaf}} (_OR all{{leaf}})*
all{{leaf}}: term{{leaf}} (_AND term{{leaf}})*
?term{{leaf}}: leaf | "(" any{{leaf}} ")"
unit: NAME (COMPARISON | _EQUALS) NUMBER UNIT? (_WEIGHT WEIGHT)?
property: "{{" NAME "}}"
_EQUALS: "="
COMPARISON: /[<>]=?/
_OR.2: /or\b/i
_AND.2: /and\b/i
_WEIGHT.2: /weight\b/i
NAME: /{NAME}/
NUMBER: /{NUMBER}/
WEIGHT: /{NUMBER}/
UNIT: /%|[A-Za-z][A-Za-z\/]*/
%ignore /\s+/
"""
_WORDS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "WEIGHT": "a weight",
    "UNIT": "a unit",
    "COMPARISON": "a comparison",
    "_EQUALS": "=",
    "_AND": "AND",
    "_OR": "OR",
    "_WEIGHT": "weight",
    "COLON": ":",
    "LPAR": "(",
    "RPAR": ")",
    "LBRACE": "{",
    "RBRACE": "}",
    "$END": "the end",
}


def parse_text(text: str) -> Character:
    *name, condition = _parse(text, "character").children
    return Character(str(name[0]) if name else "", _condition(condition, {}))


def parse_formula(text: str, properties: Mapping[str, Condition]) -> Condition:
    return _condition(_parse(text, "formula").children[0], properties)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", start=["character", "formula"])


def _parse(text: str, start: str) -> Tree[Token]:
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth > MAX_NESTING:
            raise _error_at(position, f"brackets are nested past the limit of {MAX_NESTING}")
    try:
        return _parser().parse(text, start)
    except UnexpectedCharacters as error:
        position, expected = error.pos_in_stream or 0, error.allowed
    except UnexpectedToken as error:
        position = len(text) if error.token.type == "$END" else error.token.start_pos or 0
        expected = error.accepts or error.expected
    *others, last = (words for terminal, words in _WORDS.items() if terminal in expected)
    found = quote(text[position:].split()[0]) if text[position:].strip() else "the end"
    raise _error_at(position, f"expected {', '.join(others)}{' or ' * bool(others)}{last}, and found {found}")


def _condition(tree: Tree[Token] | Token, properties: Mapping[str, Condition]) -> Condition:
    assert isinstance(tree, Tree)
    if tree.data in ("any", "all"):
        return joined([_condition(child, properties) for child in tree.children], either=tree.data == "any")
    tokens = {token.type: token for token in tree.children if isinstance(token, Token)}
    culprit = tokens["NAME"]
    metric = metric_name(tokens["NAME"])
    try:
        if tree.data == "property":
            if metric not in properties:
                raise InputError(f"{quote(metric)} is not among the properties")
            return properties[metric]
        culprit = tokens.get("UNIT", culprit)
        value = in_own_unit(metric, tokens["NUMBER"], str(tokens.get("UNIT", "")))
        culprit = tokens.get("WEIGHT", culprit)
        number = float(tokens.get("WEIGHT", 0))
        weight = checked_weight(int(number) if number.is_integer() else number)
    except InputError as error:
        raise _error_at(culprit.start_pos or 0, str(error)) from None
    return PerformanceUnit(metric, str(tokens.get("COMPARISON", "=")), value, weight)


def _error_at(position: int, message: str) -> InputError:
    return InputError(f"at position {position + 1}: {message}")
