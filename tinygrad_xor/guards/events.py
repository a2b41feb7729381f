"""Tells a thread's listeners of the calls that it makes, by way of `sys.monitoring`.

A trace runs mostly our own code. Places where nothing can matter are switched off as they are met,
so that they run at full speed.
"""

import contextlib
import dis
import functools
import sys
import threading
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FrameType, MethodDescriptorType, MethodType
from typing import Any, Protocol

from ..errors import CompileError
from ..places import PACKAGE, is_ours, is_users, package_in
from . import purity

# What is no part of the function: an import or a warning happens once in any case.
_CHORES = {
    "_find_and_load",
    "_get_module_lock.<locals>.cb",
    "_showwarnmsg",
    "refusal",
    "users_place",
    "is_users",
    "outermost_call",
    "_sigint_handler",
    "_Gate.__call__",
    "Calls._can_see",
}
_SPREAD_CALL = dis.opmap["CALL_FUNCTION_EX"]
_EVENTS, _OFF = sys.monitoring.events, sys.monitoring.DISABLE


class Listener(Protocol):
    def python_call(self, frame: FrameType) -> None: ...
    def native_call(self, frame: FrameType, called: Any) -> None: ...
    def chore_ends(self, frame: FrameType, result: Any) -> None: ...


class _Thread(threading.local):
    listeners: tuple[Listener, ...] = ()


_thread = _Thread()
_wanted_by: set[object] = set()  # events are on or off for all threads at once
_switching = threading.RLock()


def is_chore(code: CodeType) -> bool:
    is_listed = code.co_qualname in _CHORES and not is_users(code.co_filename)
    return is_listed or code.co_name == "__del__"


@contextlib.contextmanager
def heard_by(*listeners: Listener) -> Iterator[tuple[Listener, ...]]:
    """Within it, just these listen to this thread. Gives those that did before."""
    before, token = _thread.listeners, object()
    try:
        _thread.listeners = ()
        _switch(_wanted_by.add, token)
        _thread.listeners = listeners
        yield before
    finally:
        _thread.listeners = ()
        _switch(_wanted_by.discard, token)
        _thread.listeners = before


def _switch(change: Any, token: object) -> None:
    with _switching:
        change(token)
        sys.monitoring.set_events(_tool(), sum(_CALLBACKS) if _wanted_by else 0)


@functools.cache
def _tool() -> int:
    tool = next(i for i in (4, 3, 5) if sys.monitoring.get_tool(i) is None)  # 0 to 2 are spoken for
    sys.monitoring.use_tool_id(tool, PACKAGE)
    for event, callback in _CALLBACKS.items():
        sys.monitoring.register_callback(tool, event, callback)
    return tool


def _tell(event: str, *details: Any) -> Any:
    try:
        for listener in _thread.listeners:
            getattr(listener, event)(sys._getframe(2), *details)
    except CompileError:
        _thread.listeners = ()  # so that what cleans up after a refusal is not refused in turn
        raise


def _starts(code: CodeType, offset: int) -> Any:
    scope = sys._getframe(1).f_globals
    is_known = package_in(scope) in (PACKAGE, "numpy") and purity.is_trusted(code, scope)
    return _OFF if is_known and not is_chore(code) else _tell("python_call")


def _calls(code: CodeType, offset: int, called: Any, first: Any) -> Any:
    native = _as_native(called, first)
    # A call such as `fn(*args)` is how we call users' functions, so it may be another next time.
    is_routine = is_ours(code.co_filename) and code.co_code[offset] != _SPREAD_CALL
    if is_routine and (native is None or purity.is_pure(native, by_user=False)):
        return _OFF
    return native and _tell("native_call", native)


def _as_native(called: Any, first: Any) -> BuiltinFunctionType | None:
    """The built-in function or bound method that is called, if it is one."""
    if type(called) is MethodType:
        called, first = called.__func__, called.__self__
    if type(called) is MethodDescriptorType and issubclass(type(first), called.__objclass__):
        return called.__get__(first, type(first))
    return called if issubclass(type(called), BuiltinFunctionType) else None


def _returns(code: CodeType, offset: int, result: Any) -> Any:
    return _tell("chore_ends", result) if is_chore(code) else _OFF


def _unwinds(code: CodeType, offset: int, error: BaseException) -> None:
    if is_chore(code):  # this event cannot be switched off
        _tell("chore_ends", None)


_CALLBACKS: dict[int, Any] = {
    _EVENTS.PY_START: _starts,
    _EVENTS.PY_RESUME: _starts,
    _EVENTS.CALL: _calls,
    _EVENTS.PY_RETURN: _returns,
    _EVENTS.PY_UNWIND: _unwinds,
}
