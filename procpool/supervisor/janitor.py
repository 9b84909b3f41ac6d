"""Ending the workers' sessions if this process dies first, even of SIGKILL.

The kernel can be told to kill a process group then (`system.arm_lifeline`), but not a session. So
while there are workers, a shell waits for the end of a socket from here. It costs next to nothing
until that comes, and then becomes the Python that does the work.

Result threads call these functions, with `launching` held.
"""

from __future__ import annotations

import _socket
from _socket import socket, socketpair
from contextlib import suppress
from subprocess import DEVNULL, Popen

from procpool.supervisor import interpreter

# Each line lists all of the sessions, and the last one counts.
_SCRIPT = 'trap "" HUP INT TERM; while read -r line; do last=$line; done; exec "$@" $last'
_SWEEP = "from procpool.supervisor.family import kill_sessions as f; f(set(map(int, sys.argv[2:])))"

_sessions: set[int] = set()
_shell: tuple[Popen[bytes], socket] | None = None  # and the way to it


def watch(session: int) -> None:
    _sessions.add(session)
    _tell()


def forget(session: int) -> None:
    _sessions.discard(session)
    if _sessions:
        _tell()
    else:
        _dismiss()


def _tell() -> None:
    global _shell
    if _shell and _shell[0].poll() is not None:
        _dismiss()  # somebody has killed it
    with suppress(OSError):  # where there is no shell, the lifeline has to do
        _shell = _shell or _start()
        line = f"{' '.join(map(str, _sessions))}\n".encode()
        try:
            complete = _shell[1].send(line, getattr(_socket, "MSG_NOSIGNAL", 0)) == len(line)
        except OSError:
            complete = False
        if not complete:
            _dismiss()  # it is stopped, and must not act on an old list


def _start() -> tuple[Popen[bytes], socket]:
    command = ["/bin/sh", "-c", _SCRIPT, "janitor", *interpreter.command(_SWEEP)]
    theirs, ours = socketpair()
    try:
        theirs.setblocking(True)  # whatever the program's default timeout
        ours.setblocking(False)
        streams = {"stdin": theirs.fileno(), "stdout": DEVNULL, "stderr": DEVNULL}
        return interpreter.spawn(command, cwd="/", **streams), ours
    except BaseException:
        ours.close()
        raise
    finally:
        theirs.close()


def _dismiss() -> None:
    global _shell
    if _shell:
        (process, ours), _shell = _shell, None
        process.kill()
        process.wait()
        ours.close()


def forget_after_fork() -> None:
    _sessions.clear()
    if _shell:
        _shell[0].returncode = 0  # not this process's child, so it is not killed
        _dismiss()
