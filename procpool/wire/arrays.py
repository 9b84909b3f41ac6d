"""NumPy arrays as joblib's tasks expect them: a mapped file stays one, and a large array that many
tasks are given is captured once."""

from __future__ import annotations

import mmap
import os
import sys
import weakref
from _pickle import PickleBuffer, dumps, loads
from operator import getitem
from typing import Any

from procpool.wire.by_value import ByValuePickler
from procpool.wire.parcels import Bundle, Call, Parcel, Shared, load_with_buffers
from procpool.wire.pickling import pack

_LARGE = 1 << 20  # from this size joblib's own back ends capture an array once a call


class Capturer:
    """For one call of `Parallel`."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Any], Shared | None]] = {}

    def capture(self, value: object) -> object:
        """What to give a pool, for the worker to get `value`."""
        buffers: list[PickleBuffer] = []
        pickler = _Pickler(self, buffers)
        try:
            data = pickler.dumps(value)
        except Exception:
            return value  # submitting it says what is wrong
        handles = [Shared(None, parcel) for parcel in dict.fromkeys(pickler.take_needs()[0])]
        captured = Call(getitem, (Call(load_with_buffers, data, *buffers), *handles), 0)
        vars(captured)["value"] = value  # results refer to its classes
        return captured

    def reduce(self, array: Any) -> Any:
        if mapped := _reduce_mapped(array):
            return mapped
        if array.nbytes < _LARGE or array.dtype.hasobject:
            return NotImplemented
        key, seen = id(array), self._seen
        if key not in seen:
            seen[key] = weakref.ref(array, lambda _: seen.pop(key, None)), None
            return NotImplemented  # most come once, and are not to be kept
        watch, handle = seen[key]
        if handle is None:
            # The parcel is the array's pickle, so that each batch loads a copy of its own.
            data = Bundle.of(pack(array), ())
            handle = Shared(None, Parcel(Bundle.of(dumps(bytes(data)), data.needs)))
            seen[key] = watch, handle
        return loads, (handle,)

    def clear(self) -> None:
        self._seen.clear()


class _Pickler(ByValuePickler):
    def __init__(self, capturer: Capturer, buffers: list[PickleBuffer]) -> None:
        super().__init__(lambda buffer: bool(buffers.append(buffer)))  # type: ignore[func-returns-value]
        numpy: Any = sys.modules.get("numpy")
        self._arrays = getattr(numpy, "ndarray", None), getattr(numpy, "memmap", None)
        self._capturer = capturer

    def reducer_override(self, value: Any) -> Any:
        if type(value) in self._arrays:
            return self._capturer.reduce(value)
        return ByValuePickler.reducer_override(self, value)


def _reduce_mapped(array: Any) -> tuple[Any, ...] | None:
    """For a `numpy.memmap`, or a view of one, whose file has a name and all that was written."""
    whole = array
    while whole is not None and not isinstance(getattr(whole, "base", None), mmap.mmap):
        whole = getattr(whole, "base", None)
    path = getattr(whole, "filename", None)
    if not path or whole.mode == "c" or not array.size or not os.path.exists(path):
        return None
    mode = "r+" if array.flags.writeable else "r"
    start = array.ctypes.data - whole.ctypes.data
    view = type(array), array.shape, array.dtype, start, array.strides
    return _open_mapped, (os.fspath(path), mode, whole.offset, whole.nbytes, *view)


def _open_mapped(path: str, mode: Any, offset: int, size: int, kind: Any, *view: Any) -> Any:
    import numpy

    whole = numpy.memmap(path, numpy.uint8, mode, offset, size)
    shape, dtype, start, strides = view
    array = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if kind is numpy.memmap:
        vars(array).update(vars(whole))
    return array
