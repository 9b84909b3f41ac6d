"""What the process's own life means for its pools: exit, fork, Ctrl-C and SIGTERM.

Nothing here is installed until a pool is made. The SIGTERM handler runs between any two lines of
the main thread, so it takes no lock: it sets flags and posts to result threads.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import sys
import threading
import time
import weakref
from functools import partial
from typing import Protocol

from procpool.errors import PoolClosed
from procpool.supervisor.log import logger
from procpool.supervisor.loop import Supervisor

INTERRUPTED = "the program was interrupted"

_STREAM_GRACE = 1.0  # after drain_timeout, for streams to yield what ended with it
_CALLBACK_GRACE = 1.0
_EXIT_LEAD = 0.02  # a main thread that waits for a job gets SystemExit, not that job's JobKilled


class LazyStream(Protocol):
    supervisor: Supervisor

    def cut_short(self) -> None: ...


_running: set[Supervisor] = set()
_drain_timeouts: weakref.WeakKeyDictionary[Supervisor, float] = weakref.WeakKeyDictionary()
_streams: dict[int, weakref.ref[LazyStream]] = {}
_hooked = _exiting = False
_drain: _Drain | None = None


def _on_main_thread() -> bool:
    return _thread.get_ident() == threading.main_thread().ident


def _hook() -> None:
    global _hooked
    if not _hooked:
        os.register_at_fork(after_in_child=_after_fork)
        _hooked = True


def finish_at_exit(supervisor: Supervisor) -> None:
    if _exiting:
        raise PoolClosed("cannot schedule new futures after interpreter shutdown")
    _hook()
    # Hooks run in reverse order, and jobs may need what earlier ones would remove.
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    _running.add(supervisor)
    supervisor.control.at_end(lambda: _running.discard(supervisor))


def join(supervisor: Supervisor) -> None:
    """Wait for a closed pool to end. Ctrl-C meanwhile kills its jobs."""
    try:
        supervisor.join()
    except KeyboardInterrupt:
        abort(supervisor, INTERRUPTED)
        raise
    _release_sigterm()


def abort(supervisor: Supervisor, reason: str) -> None:
    supervisor.post(lambda: supervisor.control.kill_at(0.0, reason))
    supervisor.close()
    supervisor.wait_until(lambda: supervisor.stopped)
    supervisor.join(_CALLBACK_GRACE)
    _release_sigterm()


def _at_exit() -> None:
    global _exiting
    _exiting = True
    last_error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    interrupted = isinstance(last_error, KeyboardInterrupt)
    if _drain:
        _drain.exit_raised = True
    try:
        for stream in _open_streams():
            stream.cut_short()  # nobody is left to read it
        for supervisor in [] if interrupted else list(_running):
            supervisor.close()
        for supervisor in [] if interrupted else list(_running):
            supervisor.join()
    except KeyboardInterrupt:
        interrupted = True
        vars(sys)["_procpool_last_word"] = _LastWord(signal.SIGINT)
    for supervisor in list(_running):
        abort(supervisor, INTERRUPTED)
    if _drain and not _drain.exiting_by_it and not interrupted:
        vars(sys)["_procpool_last_word"] = _LastWord(signal.SIGTERM)


class _LastWord:
    """Ends the process by a signal. `sys` is torn down last, so files have been flushed by then."""

    def __init__(self, number: int) -> None:
        self._number, self._pid = int(number), os.getpid()
        self._kill, self._exit = os.kill, os._exit

    def __del__(self) -> None:
        self._kill(self._pid, self._number)
        self._exit(128 + self._number)  # process 1 of a container outlives the signal


def _after_fork() -> None:
    global _drain
    for supervisor in _running:
        supervisor.forget_after_fork()
    _running.clear()
    _streams.clear()
    _drain_timeouts.clear()
    _drain = None
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# The drain


def drain_on_sigterm(supervisor: Supervisor, timeout: float) -> None:
    if _on_main_thread() and signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _on_sigterm):
        _hook()
        _drain_timeouts[supervisor] = timeout
        signal.signal(signal.SIGTERM, _on_sigterm)
        if _drain:
            supervisor.refusal = _drain.refusal


def _release_sigterm() -> None:
    if _on_main_thread() and not _drain and signal.getsignal(signal.SIGTERM) is _on_sigterm:
        if all(supervisor.stopped for supervisor in list(_drain_timeouts)):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def stream_opened(stream: LazyStream) -> None:
    key = id(stream)
    _streams[key] = weakref.ref(stream, lambda _: _streams.pop(key, None))


def stream_closed(stream: LazyStream) -> None:
    _streams.pop(id(stream), None)


def _open_streams() -> list[LazyStream]:
    return [stream for ref in list(_streams.values()) if (stream := ref())]


def is_draining(supervisor: Supervisor) -> bool:
    return _drain is not None and supervisor in _drain_timeouts


def exit_if_drained(supervisor: Supervisor, leaving_by: type[BaseException] | None) -> None:
    if _drain and leaving_by is None and is_draining(supervisor) and _on_main_thread():
        raise _drain.refusal()


class _Drained(SystemExit):
    """`SystemExit(143)`, which notices whether it is what ends the program."""

    @property
    def code(self) -> int:  # type: ignore[override]
        # Only the interpreter, on its way out, asks with no Python code above.
        if _drain and sys._getframe().f_back is None:
            _drain.exiting_by_it = True
        return 128 + signal.SIGTERM


class _Drain:
    def __init__(self, timeouts: dict[Supervisor, float]) -> None:
        self.exit_raised = self.exiting_by_it = self.expired = False
        self._timeouts = timeouts

    def begin(self) -> None:
        began = time.monotonic()
        for supervisor in self._timeouts:
            supervisor.refusal = self.refusal
        for stream in _open_streams():
            if stream.supervisor in self._timeouts:
                stream.cut_short()
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)
        for supervisor, timeout in self._timeouts.items():
            if supervisor in _running:
                reason = f"the drain after SIGTERM took longer than {timeout:g} s"
                supervisor.post(partial(logger.info, "SIGTERM: draining for up to %g s", timeout))
                deadline = began + timeout + _EXIT_LEAD
                supervisor.post(partial(supervisor.control.kill_at, deadline, reason))
        if not _exiting and (last := max(self._timeouts.values())) < threading.TIMEOUT_MAX:
            _thread.start_new_thread(self._expire, (began + last,))

    def _expire(self, deadline: float) -> None:
        time.sleep(max(0, deadline - time.monotonic()))
        if _streams:
            time.sleep(_STREAM_GRACE)
        if not self.exit_raised and threading.main_thread().is_alive():
            self.expired = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def refusal(self) -> BaseException:
        if not _on_main_thread():
            return PoolClosed("cannot schedule new futures: the pool is draining after SIGTERM")
        self.exit_raised = True
        return _Drained(128 + signal.SIGTERM)


def _on_sigterm(number: int, frame: object) -> None:
    global _drain
    if _drain:
        if _drain.expired and not _drain.exit_raised:
            raise _drain.refusal()
        return
    timeouts = dict(_drain_timeouts)
    streaming = any(stream.supervisor in timeouts for stream in _open_streams())
    if streaming or any(supervisor.has_jobs() for supervisor in timeouts):
        _drain = _Drain(timeouts)
        _drain.begin()
    else:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, _on_sigterm)  # still here, as process 1 of a container
