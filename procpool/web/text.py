"""Figures and job text, as the page shows them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from procpool.wire.pickling import describe

# A long value is shown with "..." for its middle, which may fall in or before a URL's password.
_IN_URL = re.compile(r"(://[^\s:/@]{0,256}:)(?!\d{1,5}/)\S{1,256}(?=@|\.\.\.)")
_AFTER_CUT = re.compile(r"(\.\.\.)\S{1,256}(?=@)")
_BY_NAME = re.compile(r"""(?i)(password(?:=|['"]: ?))(?:'[^'\n]*'|"[^"\n]*"|[^\s&'",)]+)""")
_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "µs": 1e-6}


def job_text(text: str, limit: int) -> str:
    """Without passwords, which jobs carry in their arguments and errors, and cut to length."""
    for pattern in (_IN_URL, _AFTER_CUT, _BY_NAME):
        text = pattern.sub(r"\1***", text)
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[-limit // 2 :]}"


def call(name: str, args: Iterable[object], kwargs: Mapping[str, object]) -> str:
    keywords = (f"{key}={describe(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(describe, args), *keywords])})"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= size), "µs")
    return f"{number(seconds / _UNITS[unit])} {unit}"


def roughly(seconds: float) -> str:
    """An age or a wait, in whole units."""
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size >= 2), "s")
    return f"{max(seconds, 0) / _UNITS[unit]:,.0f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
