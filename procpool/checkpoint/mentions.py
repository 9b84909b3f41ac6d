"""What the user's code holds or spells out that may lead outside the program."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from procpool.checkpoint import methods
from procpool.checkpoint.bytecode import Reading, Use
from procpool.checkpoint.names import READS_ANY_ATTRIBUTE, names_within, own_name
from procpool.checkpoint.survey import bound_to

_READS_VARIABLE = re.compile(r"(?:^|\.)(?:environ|environ\.get|getenv)$")
# They say where and when a run takes place, so a job that is resubmitted always finds them changed.
_DIFFERS_BY_RUN = re.compile(
    r"TMPDIR|HOSTNAME|CUDA_VISIBLE_DEVICES|POD_(NAME|IP)|INVOCATION_ID|AWS_SESSION_TOKEN"
    r"|(SLURM_(ARRAY_)?|PBS_|LSB_|AWS_BATCH_|CI_)JOB_?ID|GITHUB_RUN_(ID|ATTEMPT)"
    r"|SLURM_(TMPDIR|RESTART_COUNT|(JOB_)?NODELIST)|SLURMD_NODENAME|AWS_BATCH_JOB_ATTEMPT"
)
_APPENDING = {"a", "ab", "at", "a+", "ab+", "a+b"}
_SUBSCRIPTS = (("BINARY_SUBSCR", None), ("BINARY_OP", 26))  # The second is Python 3.14's.


class Mentions:
    """`Reach` fills it in as it follows the code."""

    def __init__(self) -> None:
        self.values: list[object] = []
        self.variables: dict[str, object] = {}  # "$NAME" and "sys.argv", with their values
        self._readings: dict[FunctionType, Reading] = {}
        self._globals: list[tuple[str, object]] = []
        self._keys: dict[str, set[str | None]] = {}  # read of each global; None is any other use
        self._attributes: set[str] = set()
        self._logs: set[str] = set()

    def add_function(self, function: FunctionType, reading: Reading) -> None:
        # The methods that `dataclass` writes mention every field.
        if not function.__code__.co_qualname.startswith("__create_fn__"):
            self._readings[function] = reading

    def add_class(self, members: Mapping[str, object]) -> None:
        named = {name: value for name, value in members.items() if not name.startswith("__")}
        self.values.append(SimpleNamespace(**named))

    def add_global(self, name: str, value: object) -> None:
        # Code is judged by what it does, so of its file only the folder is of interest.
        self._globals.append((name, os.path.dirname(str(value)) if name == "__file__" else value))

    def names(self, bound: Sequence[object]) -> set[str]:
        """The text here and in `bound` that jobs may read a file by. It fills in `variables`."""
        jobs = list(methods.methods_among(bound))
        unused = methods.unused(jobs, self._readings)
        for function in self._readings.keys() - unused:
            self._take_in(function, self._readings[function])
        owners = [] if self._attributes & READS_ANY_ATTRIBUTE else [job.__self__ for job in jobs]
        values = [*bound, *self.values]
        values += [vars(owner).get(name) for owner in owners for name in self._attributes]
        aside = {name for function in unused for name in self._readings[function].names}
        for name, value in self._globals:
            if name in aside and name not in self._attributes:
                continue
            keys = self._keys.get(name, {None})
            # Settings name the program's input and output too, which the job has no part in.
            values += map(value.get, keys) if type(value) is dict and None not in keys else [value]
        return names_within(values, self._attributes, but=owners) - self._logs

    def _take_in(self, function: FunctionType, reading: Reading) -> None:
        self.values += reading.constants, bound_to(function)
        self._attributes |= reading.names
        for use in reading.uses:
            self._add_use(use, function.__globals__)

    def _add_use(self, use: Use, namespace: Mapping[str, Any]) -> None:
        """Recognise `SETTINGS["key"]`, `os.environ["NAME"]`, `open(LOG, "a")` and their like."""
        names, texts = use.names, list(_leading_texts(use, namespace))
        owner, key = _entry_read(use)
        for name in names:
            self._keys.setdefault(name, set()).add(key if name == owner else None)
        if names[:2] == ("sys", "argv"):
            self.variables["sys.argv"] = sys.argv[1:]
            self.values += sys.argv[1:]
        elif texts and _READS_VARIABLE.search(".".join(names)):
            if not _DIFFERS_BY_RUN.fullmatch(texts[0]):
                self.variables[f"${texts[0]}"] = os.environ.get(texts[0])
        elif names == ("open",) and _APPENDING.intersection(texts[1:2]):
            self._logs.add(texts[0])
        elif names[1:] == ("open",) and _APPENDING.intersection(texts[:1]):
            self._logs.update(own_name(namespace.get(names[0])))


def _entry_read(use: Use) -> tuple[str | None, str | None]:
    """The name and the key in `NAME["key"]` or `NAME.get("key")`."""
    match use.names, use.then:
        case (*_, name, "get"), [("LOAD_CONST", str(key)), ("PRECALL" | "CALL", 1), *_]:
            return name, key
        case (*_, name, "get"), [("LOAD_CONST", str(key)), _, ("PRECALL" | "CALL", 2)]:
            return name, key
        case (*_, name), [("LOAD_CONST", str(key)), step, *_] if step in _SUBSCRIPTS:
            return name, key
    return None, None


def _leading_texts(use: Use, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The first arguments, for as long as they are literals or globals that hold text."""
    for operation, argument in use.then:
        if operation != "PUSH_NULL":
            value = namespace.get(argument) if operation == "LOAD_GLOBAL" else argument
            if operation not in ("LOAD_GLOBAL", "LOAD_CONST") or not own_name(value):
                return
            yield from own_name(value)
