"""Turning the user's objects into bytes: plain pickle where that is right, by value where not."""

from __future__ import annotations

import sys
from _pickle import PickleBuffer, PicklingError, UnpicklingError, dumps

from procpool.wire.parcels import Bundle, Call, Parcel, Segment, load_with_buffers, open_segment
from procpool.wire.segments import LARGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Values that cannot change, so that holding one is as good as copying it.
SCALARS = frozenset({int, float, str, bool, type(None), complex})


class _HasLargeBuffer(Exception):
    pass


def _refuse_large(buffer: PickleBuffer) -> bool:
    if memoryview(buffer).nbytes >= LARGE:
        raise _HasLargeBuffer
    return True


def modules_by_value() -> set[str]:
    """What the program has passed to `cloudpickle.register_pickle_by_value`."""
    registry = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set)
    return registry()


def dump_plain(
    value: object, on_buffer: Callable[[PickleBuffer], bool] = _refuse_large
) -> bytes | None:
    """Plain pickle's bytes, or None if it fails or would mislead. It is four times as fast."""
    try:
        data = dumps(value, 5, buffer_callback=on_buffer)
    except Exception:
        return None
    # It refers to a script's objects by name, and to a multiprocessing pipe by its number.
    if data.find(b"__main__") >= 0 or data.find(b"multiprocessing") >= 0:
        return None
    return None if "cloudpickle" in sys.modules and modules_by_value() else data


def dump_apart(value: object, **mode: Any) -> tuple[bytes, list[memoryview], Any]:
    """A pickle, the large buffers left out of it, and the by-value pickler if it took one."""
    buffers: list[memoryview] = []

    def keep_in_band(buffer: PickleBuffer) -> bool:
        if memoryview(buffer).nbytes < LARGE:
            return True
        buffers.append(buffer.raw())
        return False

    if (data := dump_plain(value, keep_in_band)) is not None:
        return data, buffers, None
    from procpool.wire.by_value import ByValuePickler

    buffers.clear()
    pickler = ByValuePickler(keep_in_band, **mode)
    return pickler.dumps(value), buffers, pickler


def pack(value: object, class_parcels: dict[type, Parcel] | None = None) -> bytes:
    """Capture a value for a worker. Large parts go into segments.

    With `class_parcels`, each class that goes by value is put there once and referred to.
    """
    data, buffers, pickler = dump_apart(value, class_parcels=class_parcels)
    needs, classes = (pickler.needs, pickler.classes) if pickler else ([], [])
    weight = len(data) + sum(map(len, buffers))

    def set_aside(buffer: memoryview) -> object:
        segment = Segment.of(buffer) if len(buffer) >= LARGE else None
        if segment is None:
            return PickleBuffer(buffer)
        needs.append(segment)
        return Call(open_segment, segment.id)

    if weight >= LARGE:
        data = dumps(Call(load_with_buffers, *map(set_aside, [memoryview(data), *buffers])), 5)
    if not needs and not classes:
        return data
    bundle = Bundle(data)
    bundle.needs, bundle.classes, bundle.weight = tuple(needs), tuple(classes), weight
    return bundle


def dumps_for_storage(value: object) -> bytes:
    """Bytes for `pickle.loads` in another run of this program, whose own classes it then uses."""
    if type(value) in SCALARS:
        return dumps(value, 5)
    if not isinstance(value, BaseException):
        try:
            return dumps(value, 5)
        except Exception:
            pass
    from procpool.wire.by_value import ByValuePickler

    return ByValuePickler(main_by_name=True).dumps(value)


def describe(value: object) -> str:
    """A short repr that cannot fail."""
    from reprlib import Repr

    short = Repr()
    short.maxstring = short.maxother = 80
    try:
        return short.repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


def summarise(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "<unprintable>"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def cannot_pickle(error: BaseException, parts: dict[str, object]) -> PicklingError:
    """The error for a failed dump of `parts`, naming the innermost value that is to blame."""
    from procpool.wire.blame import find_unpicklable

    where, value = find_unpicklable(parts)
    failure = PicklingError(f"cannot pickle {where}, {describe(value)}: {summarise(error)}")
    failure.__cause__ = error.with_traceback(None)
    return failure


def cannot_unpickle(error: BaseException, what: str) -> UnpicklingError:
    failure = UnpicklingError(f"cannot unpickle {what}: {summarise(error)}")
    failure.__cause__ = error
    return failure
