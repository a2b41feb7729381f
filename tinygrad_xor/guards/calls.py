"""Sees every call that a traced function makes, and has it followed, trusted or refused."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

from ..autograd.mode import using
from ..places import PACKAGE, is_users, package_in, users_place
from . import purity
from .checks import Subject
from .reach import Reach

_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__
# What is no part of the function: an import or a warning happens once in any case.
_HOUSEKEEPING = {
    "_find_and_load",
    "_get_module_lock.<locals>.cb",
    "_showwarnmsg",
    "refusal",
    "users_place",
    "is_users",
    "outermost_call",
    "_sigint_handler",
    "_Gate.__call__",
}
_COMMON = set(map(id, (isinstance, len, hasattr, getattr, id, any, all)))  # to save time on
_DO_IT_OUTSIDE = "Do it outside, and pass the result in. For random numbers use tx.rand."


class Calls:
    def __init__(self, reach: Reach, refuse: Callable[..., Any]) -> None:
        self._reach, self._stop = reach, refuse
        self._trusted: dict[int, Any] = {}  # code, by its id
        self._followed: dict[int, Any] = {}
        self._pure: set[tuple[Any, str, str]] = set()  # native calls, and the files that make them
        self._chore: FrameType | None = None  # the housekeeping that is going on
        self.library: str | None = None  # the first call into another package

    @contextlib.contextmanager
    def watched(self, also: Any = None) -> Iterator[None]:
        """`also` is the hook of an outer watch, which must go on seeing."""

        def both(*event: Any) -> None:
            also(*event)
            self._see(*event)

        outer, was_collecting = sys.getprofile(), gc.isenabled()
        self._refuse_what_was_reached()
        gc.disable()  # a collection runs other people's code, which would be blamed on the user
        sys.setprofile(both if also else self._see)
        try:
            yield
        finally:
            _install(outer)
            if was_collecting:
                gc.enable()

    def _see(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._chore is not None:
            if frame is self._chore and event == "return":
                self._chore = None
                if frame.f_code.co_name == "_find_and_load" and arg is not None:
                    self._reach.follow(arg, Subject(getattr(arg, "__name__", "a module")))
                    self._settle(None)
        elif event == "call" and id(frame.f_code) not in self._trusted:
            self._python_call(frame)
        elif event == "c_call":
            self._native_call(frame, arg)

    def _python_call(self, frame: FrameType) -> None:
        code, caller = frame.f_code, frame.f_back
        is_led_here = caller is not None and id(caller.f_code) in self._followed
        package = package_in(frame.f_globals)
        if is_led_here and package not in (PACKAGE, "numpy") and not is_users(code.co_filename):
            self.library = self.library or f"{package}'s {code.co_qualname}"
        is_chore = code.co_qualname in _HOUSEKEEPING and not is_users(code.co_filename)
        if is_chore or code.co_name == "__del__":
            self._chore = frame
        elif code is _READ_ENVIRONMENT:
            self._refuse("reads os.environ, which a compiled program would not do again", frame)
        elif purity.is_trusted(code, frame.f_globals):
            self._trusted[id(code)] = code
        # What only trusted code calls, for its own ends, is trusted with it.
        elif is_led_here or id(code) in self._reach.known or is_users(code.co_filename):
            self._followed[id(code)] = code
            self._settle(frame)

    def _native_call(self, frame: FrameType, called: Any) -> None:
        owner = getattr(called, "__self__", None)
        if (
            type(owner) in (dict, list, set)
            or id(called) in _COMMON
            or id(owner) in self._reach.compared
        ):
            return
        kind = owner if isinstance(owner, type | ModuleType) else type(owner)
        key = kind, called.__name__, frame.f_code.co_filename
        if owner is not None and key in self._pure:
            return
        if purity.is_pure(called, by_user=is_users(frame.f_code.co_filename)):
            self._pure.add(key)
        else:
            cause = f"calls {called.__qualname__}(), which a compiled program would not repeat"
            self._refuse(cause, frame)

    def _settle(self, frame: FrameType | None) -> None:
        with using(watcher=None):  # looking at a Tensor here is no use of it
            self._reach.enter(frame) if frame else self._reach.settle()
        self._refuse_what_was_reached()

    def _refuse_what_was_reached(self) -> None:
        for cause, fix, place in self._reach.refusals:
            self._stop(cause, fix, place, is_final=True)

    def _refuse(self, action: str, frame: FrameType) -> None:
        self._stop(f"it {action}", _DO_IT_OUTSIDE, users_place(frame), is_final=True)


def _install(hook: Any) -> None:
    sys.setprofile(hook if callable(hook) else None)
    if hasattr(hook, "enable"):  # cProfile's hook is no function, and must install itself
        hook.enable()


@contextlib.contextmanager
def unwatched() -> Iterator[Any]:
    """For work of our own inside a traced function. Gives the hook that was watching, if any."""
    hook = sys.getprofile()
    is_watch = getattr(hook, "__module__", None) == __name__
    try:
        if is_watch:
            sys.setprofile(None)
        yield hook if is_watch else None
    finally:
        if is_watch:
            sys.setprofile(hook)
