"""Telling the user's code from libraries', and pointing at a line of it."""

import functools
import linecache
import site
import sys
import sysconfig
from pathlib import Path
from types import FrameType

Place = tuple[str, int]  # a file and a line in it

PACKAGE = __name__.partition(".")[0]
_OURS = str(Path(__file__).parents[1] / "_")[:-1]
_INSTALLED = (
    "<frozen",
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *(path for path in site.getsitepackages() if path != sys.prefix),
)


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


@functools.lru_cache(maxsize=1024)
def is_users(filename: str) -> bool:
    return not is_ours(filename) and not filename.startswith(_INSTALLED)


def users_place(frame: FrameType | None = None) -> Place | None:
    """The innermost line of the user's code that is running."""
    frame = frame or sys._getframe()
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


def quote(place: Place | None) -> str:
    """A place as a traceback would show it."""
    if place is None:
        return ""
    text = linecache.getline(*place).strip()
    return f'\n  File "{place[0]}", line {place[1]}' + f"\n    {text}" * bool(text)
