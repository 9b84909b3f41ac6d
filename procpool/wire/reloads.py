"""Noticing that the caller has reloaded a module, which warm workers would go on using as it was.

Importing or reloading a module leaves it last in `sys.modules` with a new `__spec__`. So while the
last entry and its spec stay the same nothing has been reloaded, and the rest need not be looked at.
"""

from __future__ import annotations

import sys
from time import time
from types import ModuleType
from typing import Any

_specs: dict[str, object] = {}
_file_times: dict[str, float] = {}
_generation = 0
_generation_began = time()


def namespace_of(module: object) -> dict[str, Any]:
    """Without `getattr`, which would make a lazy module load itself."""
    return object.__getattribute__(module, "__dict__") if ModuleType in type(module).__mro__ else {}


def last_module() -> object:
    try:
        return next(reversed(sys.modules.values()))
    except RuntimeError:
        return None  # another thread has just imported one


def shell() -> Any:
    """The IPython shell that this process runs, or None."""
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def generation() -> int:
    """A number that rises when a module has been reloaded."""
    global _generation, _generation_began
    if _any_reimported() or any_patched():
        _generation, _generation_began = _generation + 1, time()
    _file_times.update(_autoreload_times())
    return _generation


def _any_reimported() -> bool:
    found = False
    for name, module in sys.modules.copy().items():
        spec = namespace_of(module).get("__spec__")
        if spec is not None and name != "__main__" and _specs.setdefault(name, spec) is not spec:
            _specs[name], found = spec, True
    return found


def any_patched() -> bool:
    """`%autoreload` may patch functions in place. The one trace is in its table of file times."""
    times = _autoreload_times()
    return times != _file_times and any(
        changed != _file_times[name] if name in _file_times else changed > _generation_began
        for name, changed in times.copy().items()
    )


def _autoreload_times() -> dict[str, float]:
    magics = shell() and shell().magics_manager.registry.get("AutoreloadMagics")
    return getattr(getattr(magics, "_reloader", None), "modules_mtimes", {})
