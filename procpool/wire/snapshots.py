"""Knowing that a script's function or class is as it was, without pickling it again.

Pickling one costs far more than all the rest of a `submit`. So when nothing that it uses can change
in place, its pickle is kept, with the list of what would have to be rebound to outdate it.
"""

from __future__ import annotations

from operator import is_
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

from procpool.wire import captures
from procpool.wire.pickling import SCALARS

_ABSENT = object()
_LONGEST_CONSTANT = 100


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _bound_values(function: FunctionType) -> list[object]:
    values: list[object] = [function.__code__, function.__name__]
    if function.__closure__:
        values += map(_contents, function.__closure__)
    if function.__defaults__:
        values += function.__defaults__
    if function.__kwdefaults__:
        values += function.__kwdefaults__.values()
    if function.__dict__:
        values += (v for k, v in function.__dict__.items() if k != "_procpool_options")
    return values


def _same(now: Any, then: list[object]) -> bool:
    return len(now) == len(then) and all(map(is_, now, then))


def _is_generated(method: FunctionType, owner: type) -> bool:
    """By `dataclass`, `namedtuple` or `Enum`, from what the class said when it was defined."""
    while hasattr(method, "__wrapped__") and method.__globals__.get("__name__") != owner.__module__:
        method = method.__wrapped__
    if not isinstance(method, FunctionType):
        return False
    library = str(method.__globals__.get("__name__")).partition("_")[0]
    made_by = method.__code__.co_qualname
    return made_by.startswith("__create_fn__") or library in (
        "collections",
        "dataclasses",
        "enum",
        "namedtuple",
    )


class Snapshot:
    """`frozen` says whether rebinding is the only way in which the subject can change."""

    def __init__(self, subject: FunctionType | type) -> None:
        self._names: list[tuple[dict[str, Any], str, object]] = []
        self._functions: dict[FunctionType, list[object]] = {}
        self._classes: dict[type, list[object]] = {}
        self._own: list[object] = []
        if isinstance(subject, FunctionType):
            # Not the function itself: a lambda in a loop is a new one each time.
            self._globals, self._own = subject.__globals__, _bound_values(subject)
            self.frozen = self._is_frozen_function(subject)
        else:
            self.frozen = self._is_frozen(subject)
        if not self.frozen:
            self._own, self._names, self._functions, self._classes = [], [], {}, {}  # may be large

    def _is_frozen_function(self, function: FunctionType, method: bool = False) -> bool:
        facts = captures.facts_of(function.__code__)
        names = function.__globals__
        used = [(names, name, names.get(name, _ABSENT)) for name in facts.globals]
        self._names += used
        if facts.changes_itself or (facts.sets_attributes and not method):
            return False
        return all(map(self._is_frozen, _bound_values(function)[2:] + [each[2] for each in used]))

    def _is_frozen(self, value: Any, method: bool = False) -> bool:
        kind = type(value)
        if kind in SCALARS or kind is bytes or value is _ABSENT:
            return True
        if kind is tuple or kind is frozenset:
            return len(value) < _LONGEST_CONSTANT and all(map(self._is_frozen, value))
        if kind is ModuleType:
            return captures.module_is_importable(value.__name__)
        if kind is BuiltinFunctionType:
            return isinstance(value.__self__, ModuleType)
        if not isinstance(value, type | FunctionType):
            return False
        if captures.is_importable(value) or value in self._functions or value in self._classes:
            return True
        if isinstance(value, FunctionType):
            self._functions[value] = _bound_values(value)
            return self._is_frozen_function(value, method)
        members = vars(value)
        self._classes[value] = list(members.values())
        return all(map(self._is_frozen, (type(value), *value.__bases__))) and all(
            self._is_frozen_member(value, *each) for each in list(members.items())
        )

    def _is_frozen_member(self, owner: type, name: str, member: Any) -> bool:
        if isinstance(member, property):
            parts = member.fget, member.fset, member.fdel
            return all(self._is_frozen(part, method=True) for part in parts)
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if isinstance(member, FunctionType):
            return _is_generated(member, owner) or self._is_frozen(member, method=True)
        machinery = name[0] == name[-1] == "_" or name in ("_abc_impl", "_field_defaults")
        field = type(member).__name__ in ("member_descriptor", "_tuplegetter")
        return machinery or field or self._is_frozen(member)

    def still_describes(self, subject: FunctionType | type) -> bool:
        if isinstance(subject, FunctionType):
            if subject.__globals__ is not self._globals:
                return False
            if not _same(_bound_values(subject), self._own):
                return False
        for names, name, value in self._names:
            if names.get(name, _ABSENT) is not value:
                return False
        for function, values in self._functions.items():
            if not _same(_bound_values(function), values):
                return False
        for kind, values in self._classes.items():  # noqa: SIM110 (a generator costs 0.3 µs)
            if not _same(vars(kind).values(), values):
                return False
        return True
