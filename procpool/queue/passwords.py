"""Hiding the passwords that jobs carry in their arguments and errors, from whoever looks on."""

from __future__ import annotations

import re

LONGEST = 2048  # Some are signed tokens. Without a bound, the time would be quadratic.

# Not a port, nor the example in our own advice. A shortened value may end in its password.
_IN_URL = re.compile(
    rf"""(://[^\s:/@]{{0,256}}:)(?!\d{{1,5}}[/"']|password@host:)\S{{1,{LONGEST}}}(?=@|\.\.\.)"""
)
_BY_NAME = re.compile(
    r"""(?ix)
    (password (?: = | \\?['"]:\ ? ))
    (?: '(?:\\.|[^'\\\n])*' | "(?:\\.|[^"\\\n])*" | \\"[^\n]*?\\" | ['"]?[^\s&'",)]+ )
    """
)


def without_passwords(text: str) -> str:
    return _BY_NAME.sub(r"\1***", _IN_URL.sub(r"\1***", text))
