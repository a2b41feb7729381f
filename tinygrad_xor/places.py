"""Telling the user's code from libraries', and pointing at a line of it."""

import dis
import functools
import inspect
import linecache
import os
import site
import sys
import sysconfig
from annotationlib import Format
from types import FrameType
from typing import Any

Place = tuple[str, int]  # a file and a line in it

PACKAGE = __name__.partition(".")[0]

# A user's annotations may name what only their type checker imports.
signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)


def _real(*folders: str) -> tuple[str, ...]:
    """With links followed, since Homebrew reaches its standard library by one."""
    return tuple(os.path.join(os.path.normcase(os.path.realpath(x)), "") for x in folders)


_OURS = _real(os.path.dirname(__file__))
_INSTALLED = _real(
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *(path for path in site.getsitepackages() if path != sys.prefix),
)


@functools.lru_cache(maxsize=4096)
def is_ours(filename: str) -> bool:
    return not filename.startswith("<") and _real(filename)[0].startswith(_OURS)


@functools.lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    if filename.startswith("<"):  # no file: typed in, generated, or frozen into Python itself
        return not filename.startswith("<frozen")
    return not _real(filename)[0].startswith(_OURS + _INSTALLED)


def users_place(frame: FrameType | None = None) -> Place | None:
    """The innermost line of the user's code that is running."""
    frame = frame or sys._getframe()
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def package_in(scope: dict[str, Any]) -> str:
    """The top-level package of the module that has these globals."""
    return str(scope.get("__name__")).partition(".")[0]


def outermost_call(package: str) -> str | None:
    """The function of `package` that the user's innermost line has called, if it has."""
    frame, name = sys._getframe().f_back, None
    while frame is not None and not is_users(frame.f_code.co_filename):
        if package_in(frame.f_globals) == package:
            function = frame.f_locals.get("f") if frame.f_code.co_name == "wrapper" else None
            name = getattr(function, "__name__", frame.f_code.co_name)  # under SciPy's decorators
        frame = frame.f_back
    return name


def quote(place: Place | None) -> str:
    """A place as a traceback would show it."""
    if place is None:
        return ""
    text = linecache.getline(*place).strip()
    return f'\n  File "{place[0]}", line {place[1]}' + f"\n    {text}" * bool(text)


def _next_steps(frame: FrameType) -> bytes:
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 16]


def is_formatting() -> bool:
    """Whether what has called a node's `__float__` is a line such as `"%f" % node`."""
    return _next_steps(sys._getframe(3))[:2] == _PERCENT


def stores_result_back() -> bool:
    """Whether what has called an in-place operator is a line such as `t[i] += x`."""
    names = (dis.opname[code] for code in _next_steps(sys._getframe(2))[2::2])
    return next((name for name in names if name != "CACHE"), "") == "SWAP"


def is_method_call() -> bool:
    """Whether what has read a property is a line such as `t.size(0)`."""
    frame = sys._getframe(2)
    code, at = frame.f_code.co_code, frame.f_lasti
    return dis.opname[code[at]] == "LOAD_ATTR" and code[at + 1] % 2 == 1


_PERCENT = next(
    bytes((step.opcode, step.arg or 0))
    for step in dis.get_instructions(lambda a, b: a % b)
    if step.opname == "BINARY_OP"
)
