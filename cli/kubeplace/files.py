"""The text of a file that a user names. It is below both the commands and the simulator, which share it."""

import os
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bs4.dammit import UnicodeDammit

from kubeplace.placement.errors import InputError

MAX_BYTES = 256 * 2**20

# Tried in this order without a byte-order mark. A statistical detector would garble some valid UTF-8.
_UNMARKED = ["utf-8", "windows-1252"]
# The library takes an empty result for a failure.
_EMPTY = b"", BOM_UTF8, BOM_UTF16_LE, BOM_UTF16_BE, BOM_UTF32_LE, BOM_UTF32_BE

_Parsed = TypeVar("_Parsed")


def read_text(path: Path) -> str:
    """Return the file's text. `-` is standard input, which may be a socket that no path opens."""
    try:
        with os.fdopen(os.dup(0), "rb") if str(path) == "-" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is above the limit of {MAX_BYTES >> 20} MiB")
    if data in _EMPTY:
        return ""
    decoded = UnicodeDammit(data, user_encodings=_UNMARKED)
    text, mark = decoded.unicode_markup or "", decoded.detector.sniffed_encoding
    guessed = decoded.original_encoding not in ([mark] if mark else _UNMARKED)
    if guessed or decoded.contains_replacement_characters or "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252")
    return text.lstrip("\ufeff").rstrip("\x1a")


def parse_file(path: Path, parse: Callable[[str], _Parsed]) -> _Parsed:
    """Return what `parse` makes of the file's text. Its errors name the file."""
    text = read_text(path)
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
