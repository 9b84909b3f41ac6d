"""Other libraries' objects that must not be copied as they are."""

from __future__ import annotations

import sys
from types import BuiltinMethodType, MethodType

from procpool.wire import rebuild
from procpool.wire.parcels import Call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


def if_imported(module: str, name: str, otherwise: Any) -> Any:
    """A module can be in `sys.modules` while another thread is still importing it."""
    return getattr(sys.modules.get(module), name, otherwise)


def independent(value: Any, stand_ins: dict[int, Call]) -> Any:
    """What to pickle for `value`, so that no two copies draw the same random numbers.

    That is itself, unless it is a generator or a method of one. Within one pickle, those that
    share a generator go on sharing it, by way of `stand_ins`.
    """
    is_method = type(value) in (MethodType, BuiltinMethodType)
    generator = value.__self__ if is_method else value
    if not is_random_generator(generator):
        return value
    if id(generator) not in stand_ins:
        stand_ins[id(generator)] = _stand_in(generator)
    stand_in = stand_ins[id(generator)]
    return Call(getattr, stand_in, value.__name__) if is_method else stand_in


def make_independent(
    attributes: dict[str, Any], variables: Iterable[dict[str, Any]], stand_ins: dict[int, Call]
) -> None:
    """Apply `independent` to the parts of a function: its defaults, globals and closure."""
    if defaults := attributes["__defaults__"]:
        attributes["__defaults__"] = tuple(independent(each, stand_ins) for each in defaults)
    if keywords := attributes["__kwdefaults__"]:
        attributes["__kwdefaults__"] = keywords = dict(keywords)
    for values in (*variables, keywords or {}):
        for name, value in values.items():
            values[name] = independent(value, stand_ins)


def _stand_in(generator: Any) -> Call:
    # `from random import random` means the module's own generator, which `random.seed` seeds.
    for module, name in (("random", "_inst"), ("numpy.random.mtrand", "_rand")):
        if generator is getattr(sys.modules.get(module), name, None):
            return Call(getattr, Call(rebuild.module, module), name)
    return Call(independent_copy, generator)


def is_random_generator(value: object) -> bool:
    if isinstance(value, if_imported("random", "Random", ())):
        return not isinstance(value, if_imported("random", "SystemRandom", ()))
    names = ("Generator", "RandomState", "BitGenerator")
    return isinstance(value, tuple(if_imported("numpy.random", name, ()) for name in names))


def independent_copy(generator: Any) -> Any:
    """A generator of the same kind, seeded afresh by the operating system."""
    if hasattr(generator, "bit_generator"):
        return type(generator)(type(generator.bit_generator)())
    if hasattr(generator, "_bit_generator"):
        return type(generator)(type(generator._bit_generator)())
    if hasattr(generator, "random_raw"):
        return type(generator)()
    from copy import copy

    generator = copy(generator)
    generator.seed()
    return generator


def _reducers() -> dict[type, Callable[[Any], Any]]:
    pickler = if_imported("multiprocessing.reduction", "ForkingPickler", None)
    return pickler._extra_reducers if pickler else {}


def is_from_multiprocessing(kind: type) -> bool:
    if issubclass(kind, if_imported("multiprocessing.managers", "BaseProxy", ())):
        return True
    return kind in _reducers() and kind.__module__.startswith(("multiprocessing", "ctypes"))


def reduce(value: Any) -> tuple[Any, ...]:
    """Reduce a pipe, a proxy or a shared value as multiprocessing would for a child of its own."""
    from multiprocessing import current_process

    reducer = _reducers().get(type(value))
    reduced = reducer(value) if reducer else value.__reduce__()
    return _with_authkey, (bytes(current_process().authkey), *reduced)


def _with_authkey(authkey: bytes, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    from multiprocessing import current_process

    current_process().authkey = authkey
    return make(*arguments)


class Inherited:
    """A descriptor that the worker was started with."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def detach(self) -> int:
        return self._descriptor


class Spawning:
    """While this is entered, queues, locks and values pickle as they do for a new child.

    `descriptors` are those that the child must then inherit.
    """

    DupFd = Inherited

    def __init__(self) -> None:
        self.descriptors: list[int] = []
        self._announce = if_imported("multiprocessing.context", "set_spawning_popen", None)

    def duplicate_for_child(self, descriptor: int) -> int:
        self.descriptors.append(descriptor)
        return descriptor

    def __enter__(self) -> Spawning:
        if self._announce:
            self._announce(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self._announce:
            self._announce(None)
