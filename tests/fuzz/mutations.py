"""Seeded damage to an input: to its bytes, or to one value if it is JSON, so that the rest still reads."""

import json

MAX_BYTES = 65536

_PIECES = [
    *"(){}[]<>:,;=&*!%|?#-+._/$@\\\"' \t\r\n\0",
    *["", "0", "-1", "1024", "1025", "1e99", "1e999", "nan", ".inf", "0x", "9" * 19, "9" * 5000],
    *["0x" + "f" * 4000, "1:" * 200 + "1.5", "2001-13-45", "null", "true", "N/A", "---\n", "<<: "],
    *["&a ", "*a", "!!int ", "!!bool ", "!!timestamp ", "!!binary ", "!!set ", '"\\UFFFFFFFF"', '"\\ud800"'],
    *["\u00b2", "\u0663", "\u0130", "\u00a0", "\u2028", "\ufeff", "\x1c", "\x85", "%ff", "a" * 300],
]
_BYTES = [*(piece.encode() for piece in _PIECES), b"\xff", b"\xff\xfe", b"[" * 2000]
_VALUES = [None, True, 0, -1, 1.5, 2**31, 2**63, 10**30, 1e308, "", "x", [], [None], [[]], {}, {"a": None}]


def mutate(data, rng):
    try:
        document = json.loads(data)
        if isinstance(document, dict | list) and document and rng.random() < 0.8:
            _change_a_value(document, rng)
            return json.dumps(document).encode()[:MAX_BYTES]
    except (ValueError, RecursionError):
        pass
    return _change_bytes(data, rng)[:MAX_BYTES]


def stretch(data, rng):
    """Repeats a few bytes until the input is long, which shows a cost that grows faster than the length."""
    start = rng.randrange(len(data) + 1)
    part = data[start : start + rng.choice([1, 1, 2, 5, 20])] or b" "
    if rng.random() < 0.3:
        part = rng.choice([b" ", b"[", b"(", b"0", b"a,"])
    room = rng.choice([8000, 16000, MAX_BYTES - 1]) - len(data)
    return data[:start] + part * (room // len(part)) + rng.choice([b"", b"\\"]) + data[start:]


def _change_bytes(data, rng):
    start, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
    if rng.random() < 0.3:
        # After a separator, a piece stands for a whole value.
        start = data.find(b": ", start) + 2
    piece = rng.choice(_BYTES) if rng.random() < 0.8 else data[other : other + rng.randrange(80)]
    return data[:start] + piece + data[start + rng.choice([0, 0, 1, 2, 8, len(data)]) :]


def _places(part):
    for key in part if isinstance(part, dict) else range(len(part)):
        yield part, key
        if isinstance(part[key], dict | list):
            yield from _places(part[key])


def _change_a_value(document, rng):
    part, key = rng.choice(list(_places(document)))
    way = rng.choice(["remove", "copy", "replace", "piece", "edit", "edit"])
    if way == "remove":
        del part[key]
    elif way == "copy" and isinstance(part, list):
        part.append(part[key])
    elif way == "copy":
        part[_change_text(key, rng)] = part[key]
    elif way == "edit" and isinstance(part[key], str):
        part[key] = _change_text(part[key], rng)
    else:
        part[key] = rng.choice(_VALUES if way == "replace" else _PIECES)


def _change_text(text, rng):
    return _change_bytes(text.encode(errors="replace"), rng).decode(errors="replace")
