"""Numbers, durations, sizes, rates and times, as people write them."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterable

_QUANTITY = r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([^\d\s.]*)\s*"
_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-6: "us µs",
        1e-3: "ms",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w week weeks",
    }.items()
    for name in names.split()
}
# A bare letter is binary, as in Slurm, systemd and Docker.
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def parse_int(value: object, name: str, minimum: int | None = None) -> int:
    """A whole number, or its digits as text."""
    problem = f"{name} must be a whole number, not {value!r}"
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__index__")):
        raise TypeError(problem)
    try:
        number = int(value)
    except ValueError:
        raise ValueError(problem) from None
    if minimum is not None and number < minimum:
        bound = "greater than 0" if minimum == 1 else f"at least {minimum}"
        raise ValueError(f"{name} must be {bound}, not {number}")
    return number


def parse_number(value: object, name: str, expected: str = "a number") -> float:
    """A finite number that is not negative, or its digits as text."""
    problem = f"{name} must be {expected}, not {value!r}"
    if isinstance(value, bool) or not (isinstance(value, str) or hasattr(value, "__float__")):
        raise TypeError(problem)
    try:
        number = float(value)
    except ValueError:
        raise ValueError(problem) from None
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return number


def parse_duration(value: object, name: str) -> float:
    """Seconds, from a number, a `timedelta` or text such as "10s" or "1h 30min"."""
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(f"(?>{_QUANTITY})+", value.lower()):
        parts = re.findall(_QUANTITY, value.lower())
        if all(unit in _SECONDS for _, unit in parts):
            value = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return parse_number(value, name, "seconds or a duration such as '10s' or '5min'")


def parse_timeout(timeout: object) -> float | None:
    if timeout is None or timeout == float("inf"):
        return None
    if isinstance(timeout, int | float):
        return max(timeout, 0)  # what is left until a deadline may be less than nothing
    return parse_duration(timeout, "timeout")


def parse_size(value: object, name: str) -> int:
    """Bytes, from a number or text such as "500MB" or "2GiB"."""
    match = re.fullmatch(_QUANTITY, value.lower()) if isinstance(value, str) else None
    if match and match[2] in _BYTES:
        value = float(match[1]) * _BYTES[match[2]]
    return int(parse_number(value, name, "bytes or a size such as '500MB' or '2GiB'"))


def parse_rate(value: object, name: str) -> tuple[int, float]:
    """A count and a window in seconds, from "100/min", "5/10s" or a number per second."""
    try:
        if isinstance(value, tuple):
            count, window = value
        elif isinstance(value, str) and "/" in value:
            count, window = value.split("/")
            window = _SECONDS.get(window.strip().lower(), window)
        else:
            per_second = parse_number(value, name)
            whole = max(1, int(per_second))
            count, window = whole, whole / per_second
        rate = parse_int(count, name, 1), parse_duration(window, name)
        if rate[1] > 0:
            return rate
    except (TypeError, ValueError, ZeroDivisionError):
        pass
    raise ValueError(f"{name} must be a count per time, such as '100/min', not {value!r}")


def parse_time(value: object, name: str) -> float:
    """A Unix time, from one, a `datetime` or ISO 8601 text. Without a zone, time is local."""
    expected = "a datetime, a Unix time or text such as '2030-01-31T03:00'"
    if isinstance(value, str):
        from datetime import datetime

        try:
            value = datetime.fromisoformat(value.strip())
        except ValueError:
            pass
    if hasattr(value, "timestamp"):
        value = value.timestamp()
    return parse_number(value, name, expected)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"


def parse_exceptions(value: object, name: str) -> tuple[type[BaseException], ...]:
    """Exception types, from one or several, each a class or a name such as "socket.timeout"."""
    if isinstance(value, str):
        value = [part.strip() for part in value.split(",")]
    kinds = []
    for each in value if isinstance(value, list | tuple | set) else [value]:
        if isinstance(each, str):
            own = vars(sys.modules["procpool"]).get("__all__", ())
            home = "procpool." if each in own else "" if re.search("[.:]", each) else "builtins."
            each = import_named(home + each, name)
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise TypeError(f"{name} must be exception types, not {each!r}")
        kinds.append(each)
    return tuple(kinds)


def import_named(text: str, name: str) -> object:
    """The object that "module:attribute" or "module.attribute" names."""
    from pkgutil import resolve_name

    try:
        return resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{name} names {text!r}, which cannot be imported: {error}") from error


def nearest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the valid one that is most like it."""
    from difflib import get_close_matches

    names = sorted(valid)
    close = get_close_matches(word, names, 1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"valid names are {', '.join(names)}"
