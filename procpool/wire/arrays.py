"""NumPy arrays as joblib's tasks expect them: a mapped file stays one, and a large array that many
tasks are given is captured once."""

from __future__ import annotations

import mmap
import os
import weakref
from _pickle import dumps, loads
from typing import Any

from procpool.wire.parcels import Bundle, Parcel, Shared
from procpool.wire.pickling import pack

_LARGE = 1 << 20  # from this size joblib's own back ends capture an array once a call


class Arrays:
    """Those that one call of `Parallel` has seen."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Any], Shared | None]] = {}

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
