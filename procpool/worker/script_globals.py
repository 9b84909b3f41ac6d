"""Making the globals that a script's initializer set visible to the script's jobs.

A function that travels by value brings its own copy of its globals. The names that the initializer
set are written over each such copy, and what a job assigns to one of them is carried to the next.
"""

from __future__ import annotations

from types import FunctionType

from procpool.wire import rebuild
from procpool.wire.parcels import open_parcel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Namespace = dict[str, Any]


def _content(value: object) -> object:
    """Something that differs once the value has been changed in place."""
    if isinstance(value, FunctionType | type):
        return None
    try:
        from procpool.wire.by_value import ByValuePickler

        return hash(ByValuePickler(returning=True).dumps(value))
    except Exception:
        return object()


class ScriptGlobals:
    def __init__(self) -> None:
        self.pinned: dict[str, Namespace] = {}  # by module
        self._initializers: list[Namespace] = []
        self._active: list[Namespace] = []
        self._new: list[Namespace] = []
        self._kept: dict[object, list[Namespace]] = {}

    def load_initializer(self, parcel_id: int) -> Callable[[], None]:
        rebuild.on_namespace = self._initializers.append
        function, args = open_parcel(parcel_id)
        rebuild.on_namespace = None

        def call() -> None:
            before = [
                {
                    name: (value, _content(value))
                    for name, value in names.items()
                    if name[:2] != "__"
                }
                for names in self._initializers
            ]
            function(*args)
            for names, old in zip(self._initializers, before, strict=True):
                self._pin(names, old, function)
            if self.pinned:
                rebuild.on_namespace = self._new.append

        return call

    def _pin(
        self, names: Namespace, old: dict[str, tuple[object, object]], function: object
    ) -> None:
        from procpool.wire.captures import facts_of

        # A name can be assigned the very value that it had, as in `count = 0`.
        assigned = (
            facts_of(function.__code__).assigned if isinstance(function, FunctionType) else ()
        )
        for name, value in names.items():
            if name[:2] != "__" and (
                name in assigned
                or name not in old
                or old[name][0] is not value
                or old[name][1] != _content(value)
            ):
                self.pinned.setdefault(names.get("__name__", ""), {})[name] = value

    def activate(self, function_key: object) -> None:
        """Before a job, once all of it is loaded. The key names a function that is loaded once."""
        changes = [
            (pinned, name, names[name])
            for names in self._active
            for pinned in [self.pinned.get(names.get("__name__", ""), {})]
            for name in pinned
            if name in names and names[name] is not pinned[name]
        ]
        for pinned, name, value in changes:
            pinned[name] = value
        kept = self._kept.setdefault(function_key, self._new[:]) if function_key else []
        self._active = self._initializers + kept + self._new
        self._new.clear()
        for names in self._active:
            names.update(self.pinned.get(names.get("__name__", ""), ()))

    def forget(self, function_key: object) -> None:
        self._kept.pop(function_key, None)
