"""Values as JSON and functions as names, refusing whatever would not come back the same."""

from __future__ import annotations

import functools
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from procpool import units

MAX_DEPTH = 100
MAX_SIZE = 64 << 20
LARGE = 8000
"""JSON longer than this goes as a parameter of its own, not quoted inside a chunk of rows."""

_ROWS_A_CHUNK = 2000
_EXACT = frozenset({str, int, bool, type(None)})
# An integer of about 4,300 digits can be written, and then not read back. Looking at every 50th
# byte finds any such run.
_LONG_NUMBER = b"0" * (4300 // 50 - 1)
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")

loads = msgspec.json.decode


def dumps(value: object) -> str:
    return msgspec.json.encode(value).decode()


def dumps_exactly(value: object, name: str) -> str:
    """JSON that gives back an equal value of the same types, or an error that says why not."""
    if problem := _find_change(value, MAX_DEPTH):
        path, kind, reason = problem
        raise kind(f"{name}{path:.80} cannot be stored as JSON: {reason}")
    try:
        encoded = msgspec.json.encode(value)
        if len(encoded) > 4300 and _LONG_NUMBER in encoded[::50].translate(_DIGITS_AS_ZERO):
            loads(encoded)
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"{name} cannot be stored as JSON: {error}") from None
    if len(encoded) > MAX_SIZE:
        size, limit = units.format_size(len(encoded)), units.format_size(MAX_SIZE)
        raise ValueError(f"{name} is {size} of JSON, and the limit is {limit}: pass a file's name")
    return encoded.decode()


def in_chunks(rows: Sequence[object]) -> Iterator[str]:
    """JSON arrays that together hold the rows, each small enough to be one parameter."""
    for start in range(0, len(rows), _ROWS_A_CHUNK):
        chunk = rows[start : start + _ROWS_A_CHUNK]
        text = dumps(chunk)
        if len(text) <= MAX_SIZE:
            yield text
        else:
            yield from (dumps([row]) for row in chunk)


def _find_change(value: Any, depth: int) -> tuple[str, type[Exception], str] | None:
    kind = type(value)
    if kind in _EXACT:
        return None
    if kind is float:
        return None if math.isfinite(value) else ("", ValueError, f"JSON has no {value}")
    if kind is tuple:
        return "", TypeError, "a tuple would come back as a list"
    if kind is not list and kind is not dict:
        return "", TypeError, f"JSON has no {kind.__name__}, as in {reprlib.repr(value)}"
    if not depth:
        return "", ValueError, f"it contains itself, or is nested more than {MAX_DEPTH} deep"
    for place, item in enumerate(value) if kind is list else value.items():
        if kind is dict and type(place) is not str:
            return "", TypeError, f"the key {reprlib.repr(place)} would come back as a str"
        if type(item) not in _EXACT and (problem := _find_change(item, depth - 1)):
            return f"[{place!r}]{problem[0]}", problem[1], problem[2]
    return None


def name_for_import(thing: Any, what: str) -> str:
    """The "module:name" by which a runner can import this function or class."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", None)
    if isinstance(thing, functools.partial):
        reason = "it is a partial; pass its arguments to enqueue"
    elif not (module and name):
        reason = "it has no name of its own; use a module's function"
    elif "<" in name:
        reason = "it is a lambda or is defined inside a function; define it at a module's top level"
    elif module in ("__main__", "__mp_main__"):
        reason = "it is defined in the running script; move it to a module"
    else:
        try:
            if units.import_named(f"{module}:{name}", what) == thing:
                return f"{module}:{name}"
            reason = f"{module}:{name} is another object"
        except ValueError as error:
            reason = str(error.__cause__)
    raise ValueError(f"{what} {name or thing!r} cannot be imported by name: {reason}")


def find_function(function: str | Callable[..., Any]) -> tuple[str, Callable[..., Any]]:
    """A function's name and the function, from either."""
    found = units.import_named(function, "function") if isinstance(function, str) else function
    if not callable(found):
        raise TypeError(f"a job needs a function or its 'module:name', not {function!r}")
    if isinstance(function, str) and ":" in function and not function.startswith("__main__"):
        return function, found
    return name_for_import(found, "function"), found


def check_text(value: object, name: str, limit: int) -> str:
    """Text that both databases can store and index."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {value!r}")
    if not 0 < len(value) <= limit:
        raise ValueError(f"{name} must have 1 to {limit} characters, not {len(value)}")
    if storable(value) != value:
        raise ValueError(f"{name} must not contain NUL or a lone surrogate, as {value!r} does")
    return value


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
