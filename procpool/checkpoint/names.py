"""The text in values and in code, any of which may name a file."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from types import CodeType, SimpleNamespace
from typing import Any

from procpool.checkpoint.content import SCALARS
from procpool.checkpoint.survey import Survey

_LONGEST_PATH = 4096
READS_ANY_ATTRIBUTE = {"getattr", "attrgetter", "vars", "__dict__", "asdict", "astuple"}


def names_among(values: Sequence[Any]) -> list[str]:
    return [
        each if type(each) is str else os.fsdecode(each)
        for each in values
        if (type(each) is str or type(each) is bytes) and 0 < len(each) < _LONGEST_PATH
    ]


def own_name(value: Any) -> list[str]:
    """The text of a path, or of an instance of a subclass of str."""
    if issubclass(type(value), str):
        return names_among([str.__str__(value)])
    try:
        return names_among([os.fspath(value)]) if hasattr(type(value), "__fspath__") else []
    except Exception:  # Paths to remote stores refuse.
        return []


def given_names(function: object, initargs: Any) -> set[str]:
    """The text that every job is given directly."""
    values = list(initargs or ())
    if isinstance(function, functools.partial):
        values += [*function.args, *function.keywords.values()]
    return {name for value in values for name in own_name(value)}


def names_within(values: Iterable[object], attributes: set[str], but: Iterable[object]) -> set[str]:
    """The text in these values, at any depth, for code that mentions these attributes."""
    survey, names = Survey(), set()
    seen = {id(each): each for each in but}  # It keeps each alive, so that no other gets its id.
    waiting = [list(values)]
    while waiting:
        children = waiting.pop()
        names.update(names_among(children))
        for each in [each for each in children if type(each) not in SCALARS]:
            if id(each) not in seen:
                seen[id(each)] = each
                names.update(own_name(each))
                waiting.append(list(_parts(each, survey, attributes)))
    return names


def _parts(value: Any, survey: Survey, attributes: set[str]) -> Sequence[object]:
    kind = type(value)
    if kind is CodeType or (kind.__name__ == "ndarray" and value.dtype.kind not in "OUT"):
        return ()
    # A program's options name its input and output too, which the job has no part in.
    is_record = kind is SimpleNamespace or kind.__module__ == "argparse"
    if (is_record or dataclasses.is_dataclass(kind)) and not attributes & READS_ANY_ATTRIBUTE:
        fields = getattr(value, "__dict__", {})
        if read := attributes & fields.keys():
            return [fields[name] for name in read]
    return survey.take_apart(value).children
