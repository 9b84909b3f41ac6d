"""Parse Python files and report on each.

    procpool run examples/code_stats.py:analyse --glob '**/*.py'

A file that does not parse fails by itself, and the rest are still reported.
"""

import ast
from dataclasses import dataclass
from pathlib import Path

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
BRANCHES = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.match_case, ast.BoolOp)


@dataclass
class Report:
    lines: int
    classes: int
    functions: int
    branches: int
    longest_function: str | None
    imports: list[str]


def analyse(path: Path) -> Report:
    source = Path(path).read_bytes()  # Given bytes, the parser honours a coding comment.
    nodes = list(ast.walk(ast.parse(source, path)))
    functions = [node for node in nodes if isinstance(node, FUNCTIONS)]
    longest = max(functions, key=lambda node: node.end_lineno - node.lineno, default=None)
    return Report(
        lines=len(source.splitlines()),
        classes=sum(isinstance(node, ast.ClassDef) for node in nodes),
        functions=len(functions),
        branches=sum(isinstance(node, BRANCHES) for node in nodes),
        longest_function=longest.name if longest else None,
        imports=sorted({name.partition(".")[0] for node in nodes for name in imported(node)}),
    )


def imported(node: ast.AST) -> list[str]:
    """The modules that this node imports by absolute name."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and not node.level:
        return [node.module]
    return []
