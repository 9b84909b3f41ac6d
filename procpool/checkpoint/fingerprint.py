"""All that a stream's results depend on besides their inputs, and how to tell what changed."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import NamedTuple

from procpool.checkpoint.content import digest_plain
from procpool.checkpoint.reach import Reach
from procpool.checkpoint.survey import Survey

_MOST_NAMES = 3
_SPOKEN = {
    "function": "the function or its bound values",
    "initializer": "the initializer",
    "fallback": "the fallbacks",
    "spread": "the number of iterables",
}


class Fingerprint(NamedTuple):
    """Results are filed under `code` and `bound`. The details only serve to explain."""

    code: str  # a digest, or the user's label
    bound: str
    code_details: dict[str, str]  # empty under a label
    bound_details: dict[str, str]

    def change_since(self, old: Fingerprint) -> str:
        if self.bound != old.bound:
            parts = _differences(old.bound_details, self.bound_details)
            return f"{_some([_SPOKEN.get(part, part) for part in parts])} changed"
        keep = f"to use them anyway, give {old.code!r} as the checkpoint's version"
        if not (self.code_details and old.code_details):
            return f"they are of version {old.code!r}, not {self.code!r}; {keep}"
        names = _differences(old.code_details, self.code_details)
        if "Python" in names:
            return f"they are from Python {old.code_details['Python']}; {keep}"
        # A name on one side only is reached through another, whose edit is the news.
        edited = [name for name in names if name in old.code_details and name in self.code_details]
        spoken = [name.removeprefix("__main__.") for name in edited or names]
        return f"{_some(spoken)} changed; {keep}"


def take_fingerprint(
    function: object, parts: Mapping[str, object], version: str | None, reach: Reach
) -> Fingerprint:
    survey = Survey()
    bound = {"function": survey.digest(function).hex()}
    for name, value in sorted(parts.items()):
        # A part that is not in use leaves no trace, so that a later release may add parts.
        if callable(value) or value:
            value = sorted(value.items()) if isinstance(value, Mapping) else value
            bound[name] = survey.digest(tuple(value) if type(value) is list else value).hex()
    code = {}
    if version is None:
        code = {"Python": "{}.{}".format(*sys.version_info), **reach.digests(survey.references)}
        version = combine(code)
    return Fingerprint(version, combine(bound), code, bound)


def combine(digests: Mapping[str, str]) -> str:
    return digest_plain(sorted(digests.items()))[:8].hex()


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]


def _some(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[:_MOST_NAMES], f"{len(names) - _MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
