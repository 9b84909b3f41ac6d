"""Rows of cells become jobs: which column feeds which parameter, and which rows cannot run."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

from procpool.cli.call import Arguments
from procpool.cli.inputs.convert import USE_DEFAULT
from procpool.cli.inputs.notation import Unreadable
from procpool.cli.inputs.signature import Signature, spelling

brief = reprlib.Repr()
brief.maxstring = brief.maxother = 80
brief.maxlist = 30


@dataclass(frozen=True)
class BadRow:
    """A row that cannot be run. `cause` leaves out what differs from one such row to the next."""

    input: object
    line: int | None
    problem: str
    cause: str


@dataclass
class Rows:
    """For each row, its job's arguments and its `input` in the output; or None and a `BadRow`."""

    jobs: list[Arguments] = field(default_factory=list)
    inputs: list[object] = field(default_factory=list)

    def extend(self, more: Rows) -> None:
        self.jobs += more.jobs
        self.inputs += more.inputs

    def add(self, job: Arguments, shown: object) -> None:
        self.jobs.append(job)
        self.inputs.append(shown)


class Mismatch(ValueError):
    """The names do not fit the function. The message completes "the file ..." or "the line ..."."""


class Layout:
    """Converts rows that have the same columns.

    `taken` maps each parameter that a column feeds to that column's position. `keys` label the
    columns in the output; without them a row is a single value.
    """

    def __init__(
        self, signature: Signature, taken: dict[str, int], keys: list[str] | None, typed: bool
    ) -> None:
        self.names = tuple(taken)
        self.keys = keys
        self._taken = [(at, signature.converter(name, typed)) for name, at in taken.items()]

    @classmethod
    def of_value(cls, signature: Signature, typed: bool) -> Layout:
        return cls(signature, {signature.sole_argument(): 0}, None, typed)

    @classmethod
    def of_names(cls, signature: Signature, header: Sequence[str], typed: bool) -> Layout:
        taken = _match(signature, header, "key" if typed else "column")
        keys = _labels(header, taken)
        if signature.takes_any_name:
            named = set(taken.values())
            taken |= {keys[at]: at for at, name in enumerate(header) if name and at not in named}
        return cls(signature, taken, keys, typed)

    def convert(
        self, columns: list[Sequence[Any]], lines: Sequence[int] | None, names: tuple[str, ...]
    ) -> Rows:
        """Work goes column by column, which keeps the usual row out of Python's loop.

        A job is a tuple if its values are exactly those of `names`, and otherwise a dict.
        """
        for at, converter in self._taken:
            converter.learn(columns[at])
        shown = list(columns)
        problems: dict[int, tuple[str, str]] = {}
        defaulted: set[int] = set()
        for at, converter in self._taken:
            values = converter.all_at_once(columns[at])
            if values is None:
                values = list(columns[at])
                for row, cell in enumerate(values):
                    try:
                        values[row] = converter.one(cell)
                    except Unreadable as error:
                        where = f"{self.keys[at]} " if self.keys else ""
                        problem = f"{where}{brief.repr(cell)} {error}"
                        problems.setdefault(row, (problem, f"{where}{error}"))
                    if values[row] is USE_DEFAULT:
                        defaulted.add(row)
            shown[at] = values

        jobs: list[Any] = list(zip(*(shown[at] for at, _ in self._taken), strict=True))
        inputs: list[Any] = list(shown[0])
        if self.keys is not None:
            inputs = list(map(dict, map(zip, repeat(self.keys), zip(*shown, strict=True))))
        for row in defaulted if self.names == names else range(len(jobs)):
            pairs = zip(self.names, jobs[row], strict=True)
            jobs[row] = {name: value for name, value in pairs if value is not USE_DEFAULT}
        for row in defaulted:
            inputs[row] = _without_defaults(inputs[row])
        for row, (problem, cause) in problems.items():
            jobs[row] = None
            inputs[row] = BadRow(inputs[row], lines[row] if lines else None, problem, cause)
        return Rows(jobs, inputs)


def _without_defaults(shown: object) -> object:
    if isinstance(shown, dict):
        return {key: _without_defaults(value) for key, value in shown.items()}
    return None if shown is USE_DEFAULT else shown


def _match(signature: Signature, header: Sequence[str], noun: str) -> dict[str, int]:
    """Exact names are matched first, so that columns `n` and `N` can feed two parameters."""
    wanted = [*signature.parameters, *signature.set_names]
    taken: dict[str, int] = {}
    for name in wanted:
        places = [at for at, column in enumerate(header) if column == name] or [
            at
            for at, column in enumerate(header)
            if column and column not in wanted and spelling(column) == spelling(name)
        ]
        if len(places) > 1:
            twins = " and ".join(repr(header[at]) for at in places)
            raise Mismatch(f"has more than one {noun} for {name!r}: {twins}")
        if places and name in signature.set_names:
            raise Mismatch(f"has a {noun} {header[places[0]]!r}, and --set gives {name!r} too")
        if places and places[0] in taken.values():
            raise Mismatch(f"has a {noun} {header[places[0]]!r} that fits two parameters")
        if places:
            taken[name] = places[0]
    found = f"it has {brief.repr(list(header))}" if any(header) else "it has none"
    if missing := [name for name in signature.required if name not in taken]:
        names = ", ".join(map(repr, missing))
        raise Mismatch(f"has no {noun} {names}, which {signature.name} needs; {found}")
    if not taken and not (signature.takes_any_name and any(header)):
        takes = ", ".join(signature.parameters) or "none"
        raise Mismatch(f"has no {noun} that {signature.name} takes ({takes}); {found}")
    return taken


def _labels(header: Sequence[str], taken: dict[str, int]) -> list[str]:
    """A name for each column, its parameter's if it has one, and no two alike."""
    parameters = {at: name for name, at in taken.items()}
    used = set(taken)
    labels = []
    for at, column in enumerate(header):
        label = parameters.get(at) or column or f"column_{at + 1}"
        while at not in parameters and label in used:
            label += f"_{at + 1}"
        used.add(label)
        labels.append(label)
    return labels
