"""What a job does to `sys.path` is not seen by the next, even in one batch."""

import copy
import importlib
import sys

import pytest

CHANGES = [
    "sys.path.append('/nowhere')",
    "sys.path.insert(0, '/nowhere'); import colorsys",
    "sys.path += ['/nowhere']",
    "sys.path[:0] = ['/nowhere']",
    "sys.path = ['/nowhere', *sys.path]",
    "sys.path.clear()",
    "del sys.path[0]",
    "import site; site.addsitedir('/nowhere')",
]


def path_before(change):
    before = hash(tuple(sys.path))
    if change:
        exec(change)
    return before


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_does_not_reach_a_batch_mate(pool, change):
    assert len(set(pool.imap(path_before, [change, *[None] * 99] * 20))) == 1


def test_a_module_keeps_the_entries_that_it_needs(pool, tmp_path):
    for name, source in {
        "plugins/plugin": f"import sys; sys.path.append({str(tmp_path / 'vendored')!r})",
        "plugins/neighbour": "",
        "vendored/library": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(source)
    first = f"sys.path.append({str(tmp_path / 'plugins')!r}); import plugin"
    list(pool.imap(path_before, [first, None]))
    for name in ("neighbour", "library"):
        assert pool.submit(lambda name: importlib.import_module(name).__name__, name).result()


def test_it_is_copied_and_returned_as_a_list(pool):
    path, kind = pool.submit(lambda: (sys.path, type(copy.copy(sys.path)))).result()
    assert (path, type(path), kind) == (list(dict.fromkeys(sys.path)), list, list)
