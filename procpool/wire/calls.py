"""Capturing one `submit` call as an item: the function's pickle, and the arguments' pickle.

Pickling a function costs more than all the rest of a `submit`. So when nothing that it uses can
change in place, its pickle is kept, with the list of what would have to be rebound to outdate it.
Any other function goes in the arguments' pickle, afresh each time.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import is_
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType
from typing import Any

from procpool.wire import captures, interop
from procpool.wire.pickling import SCALARS, cannot_pickle, dump_plain, modules_by_value, pack
from procpool.wire.segments import LARGE

Item = tuple[bytes | None, bytes]

_MAX_PICKLE = 1 << 15
_CACHE_SIZE = 256
_ABSENT = object()


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


class _Snapshot:
    """A function's pickle, or None if it cannot be reused, and what that depends on."""

    def __init__(self, function: FunctionType) -> None:
        self._code, self._globals = function.__code__, function.__globals__
        self._by_name = function if captures.is_importable(function) else None
        self._own = self._bound_values(function)
        self._names: list[tuple[dict[str, Any], str, object]] = []
        self._callees: list[tuple[FunctionType, list[object]]] = []
        self.data: bytes | None = None
        if self._by_name or self._is_frozen_function(function):
            data = pack(function)
            if type(data) is bytes and len(data) <= _MAX_PICKLE:
                self.data = data
        if self.data is None:
            self._own, self._names, self._callees = [], [], []  # they may be large

    @staticmethod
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

    def _is_frozen_function(self, function: FunctionType) -> bool:
        facts = captures.facts_of(function.__code__)
        names = function.__globals__
        used = [(names, name, names.get(name, _ABSENT)) for name in facts.globals]
        self._names += used
        values = self._bound_values(function)[2:] + [value for _, _, value in used]
        return not facts.changes_itself and all(map(self._is_frozen, values))

    def _is_frozen(self, value: Any) -> bool:
        kind = type(value)
        if kind in SCALARS or kind is bytes or value is _ABSENT:
            return True
        if kind is tuple or kind is frozenset:
            return len(value) < 100 and all(map(self._is_frozen, value))
        if kind is ModuleType:
            return captures.module_is_importable(value.__name__)
        if kind is BuiltinFunctionType:
            return isinstance(value.__self__, ModuleType)
        if kind is not FunctionType or captures.is_importable(value):
            return isinstance(value, type | FunctionType) and captures.is_importable(value)
        if any(value is callee for callee, _ in self._callees):
            return True
        self._callees.append((value, self._bound_values(value)))
        return self._is_frozen_function(value)

    def _has_values(self, function: FunctionType, values: list[object]) -> bool:
        now = self._bound_values(function)
        return len(now) == len(values) and all(map(is_, now, values))

    def describes(self, function: FunctionType) -> bool:
        if self._by_name:
            return function is self._by_name
        if self.data is None:
            return True
        if function.__globals__ is not self._globals or not self._has_values(function, self._own):
            return False
        for names, name, value in self._names:
            if names.get(name, _ABSENT) is not value:
                return False
        return not self._callees or all(self._has_values(*callee) for callee in self._callees)


_snapshots: dict[int, _Snapshot] = {}  # by the identity of the function's code


def _reusable_pickle(function: FunctionType) -> bytes | None:
    snapshot = _snapshots.get(id(function.__code__))
    if snapshot is None or not snapshot.describes(function):
        if len(_snapshots) >= _CACHE_SIZE:
            _snapshots.clear()
        snapshot = _snapshots[id(function.__code__)] = _Snapshot(function)
    return snapshot.data


def pack_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Item:
    """Raises `PicklingError`, naming the value."""
    try:
        if type(function) is FunctionType and (code := _reusable_pickle(function)):
            data = dump_plain((args, kwargs))
            if data is not None and len(data) < LARGE:
                return code, data
            if not modules_by_value():
                return code, pack((args, kwargs))
        return None, pack((args, kwargs, interop.independent(function, {})))
    except Exception as error:
        parts = {f"argument {index}": value for index, value in enumerate(args, 1)}
        parts |= {f"argument {name!r}": value for name, value in kwargs.items()}
        raise cannot_pickle(error, {"the function": function} | parts) from error
