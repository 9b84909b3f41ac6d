"""What a code object does and which names it reads, apart from where its lines stand."""

from __future__ import annotations

import dis
import functools
import inspect
import re
from types import CodeType
from typing import Any, NamedTuple

# The compiler emits or fuses these according to line breaks.
_FILLERS = {"NOP", "EXTENDED_ARG", "NOT_TAKEN"}
_FUSED = re.compile(r"((?:LOAD|STORE)_FAST)_((?:LOAD|STORE)_FAST)")

_READS_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_READS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANTS = {"LOAD_CONST", "RETURN_CONST"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_NAMES = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_KIND = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)


class Import(NamedTuple):
    """`from <level dots><module> import <names>`, or `import <module>` without names."""

    level: int
    module: str
    names: tuple[str, ...]


class Use(NamedTuple):
    """A global as it is read in one place, and the few steps that follow."""

    names: tuple[str, ...]
    then: list[tuple[str, Any]]


class Reading(NamedTuple):
    """A code object and those nested in it."""

    listing: list[object]
    globals: set[tuple[str, ...]]  # `np.linalg.norm` is ("np", "linalg", "norm")
    imports: set[Import]
    names: set[str]
    constants: list[object]
    uses: list[Use]


@functools.lru_cache(maxsize=1024)
def read(code: CodeType) -> Reading:
    steps, handlers = _steps(code)
    reading = Reading([], set(), set(), set(code.co_names), [], [])
    for index, (operation, argument) in enumerate(steps):
        if isinstance(argument, CodeType):
            inner = read(argument)
            steps[index] = operation, inner.listing
            reading.globals.update(inner.globals)
            reading.imports.update(inner.imports)
            reading.names.update(inner.names)
            reading.constants.extend(inner.constants)
            reading.uses.extend(inner.uses)
        elif operation in _CONSTANTS:
            reading.constants.append(argument)
        elif operation in _READS_GLOBAL:
            end = index + 1
            while steps[end][0] in _READS_ATTRIBUTE:
                end += 1
            names = tuple(name for _, name in steps[index:end])
            reading.globals.add(names)
            reading.uses.append(Use(names, steps[end : end + 3]))
        elif operation == "IMPORT_NAME":
            reading.imports.add(Import(steps[index - 2][1], argument, steps[index - 1][1] or ()))
        elif operation == "STORE_NAME" and argument in ("__firstlineno__", "__doc__"):
            steps[index - 1] = "LOAD_CONST", None
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    flat = [part for step in steps for part in step]
    reading.listing.extend([counts, code.co_flags & _KIND, code.co_varnames, handlers, flat])
    return reading


def _steps(code: CodeType) -> tuple[list[tuple[str, Any]], list[object]]:
    """Operations with their arguments spelled out, and the exception table; offsets are indexes."""
    bytecode: Any = dis.Bytecode(code)
    steps: list[tuple[str, Any]] = []
    index_at = {}
    jumps = []
    for instruction in bytecode:
        index_at[instruction.offset] = len(steps)
        operation = instruction.opname.replace("_BORROW", "")
        if operation in _FILLERS:
            continue
        if fused := _FUSED.fullmatch(operation):
            steps.extend(zip(fused.groups(), instruction.argval, strict=True))
        elif instruction.opcode in dis.hasconst:
            steps.append((operation, code.co_consts[instruction.arg]))
        elif instruction.opcode in _JUMPS:
            jumps.append(len(steps))
            steps.append((operation, instruction.argval))
        else:
            by_name = instruction.opcode in _NAMES
            steps.append((operation, instruction.argval if by_name else instruction.arg))
    index_at[len(code.co_code)] = len(steps)
    for index in jumps:
        operation, target = steps[index]
        steps[index] = operation, index_at[target]
    return steps, [
        (index_at[entry.start], index_at[entry.end], index_at[entry.target], entry.depth)
        for entry in bytecode.exception_entries
        if index_at[entry.start] != index_at[entry.end]
    ]
