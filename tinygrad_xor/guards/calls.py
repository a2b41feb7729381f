"""Sees every call that a traced function makes, and has it followed, trusted or refused."""

import gc
import os
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from ..autograd.mode import using
from ..places import PACKAGE, is_users, package_in, users_place
from . import purity
from .checks import Subject
from .events import Listener, are_heard, heard_by, is_chore
from .reach import Reach

_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__
_COMMON = set(map(id, (isinstance, len, hasattr, getattr, id, any, all)))  # to save time on
_DO_IT_OUTSIDE = "Do it outside, and pass the result in. For random numbers use tx.rand."


class Calls:
    def __init__(self, reach: Reach, refuse: Callable[..., Any]) -> None:
        self._reach, self._stop = reach, refuse
        self._trusted: dict[int, Any] = {}  # code, by its id
        self._followed: dict[int, Any] = {}
        self._pure: set[tuple[Any, str, str]] = set()  # native calls, and the files that make them
        self.chore: FrameType | None = None  # the housekeeping that is going on
        self.library: str | None = None  # the first call into another package

    def watch[T](self, function: Callable[[], T], outer: tuple[Listener, ...] = ()) -> T:
        """`function()`. `outer` are the watches of the traces round it, which go on seeing."""

        def call() -> T:
            if not are_heard(self):
                cause = "it is first called from a debugger's prompt, which hides what it reads"
                self._stop(cause, "Call the plain function here.", is_final=True)
            return function()

        was_collecting = gc.isenabled()
        self._refuse_what_was_reached()
        try:
            gc.disable()  # a collection runs other people's code, which would be blamed on the user
            return heard_by((*outer, self), call)
        finally:
            if was_collecting:
                gc.enable()

    def chore_ends(self, frame: FrameType, result: Any) -> None:
        if frame is self.chore:
            self.chore = None
            if frame.f_code.co_name == "_find_and_load" and result is not None:
                self._reach.follow(result, Subject(getattr(result, "__name__", "a module")))
                self._settle(None)

    def python_call(self, frame: FrameType) -> None:
        code, caller = frame.f_code, frame.f_back
        if self.chore is not None or id(code) in self._trusted:
            return
        is_led_here = caller is not None and id(caller.f_code) in self._followed
        package = package_in(frame.f_globals)
        if is_led_here and package not in (PACKAGE, "numpy") and not is_users(code.co_filename):
            self.library = self.library or f"{package}'s {code.co_qualname}"
        if is_chore(code):
            self.chore = frame
        elif code is _READ_ENVIRONMENT:
            self._refuse("reads os.environ, which a compiled program would not do again", frame)
        elif purity.is_trusted(code, frame.f_globals):
            self._trusted[id(code)] = code
        # What only trusted code calls, for its own ends, is trusted with it.
        elif is_led_here or id(code) in self._reach.known or is_users(code.co_filename):
            self._followed[id(code)] = code
            self._settle(frame)

    def native_call(self, frame: FrameType, called: Any) -> None:
        owner = getattr(called, "__self__", None)
        if (
            self.chore is not None
            or type(owner) in (dict, list, set)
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
