"""Tells a thread's listeners of the calls that it makes, by way of `sys.monitoring`.

A trace runs mostly our own code. Places where nothing can matter are switched off as they are met,
so that they run at full speed.
"""

import dis
import functools
import os
import sys
import threading
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
)
from typing import Any, Protocol

from ..errors import CompileError
from ..places import PACKAGE, is_ours, is_users, package_in
from . import purity

# What is no part of the function: an import or a warning, which happens once in any case, and
# our own work on messages and on Ctrl-C.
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
    "are_heard",
}
_SPREAD_CALL = dis.opmap["CALL_FUNCTION_EX"]
_NAMED = (FunctionType, MethodType, BuiltinFunctionType, MethodDescriptorType, type)
_EVENTS, _OFF = sys.monitoring.events, sys.monitoring.DISABLE


class Listener(Protocol):
    chore: FrameType | None  # the one that is going on

    def python_call(self, frame: FrameType) -> None: ...
    def native_call(self, frame: FrameType, called: Any) -> None: ...
    def chore_ends(self, frame: FrameType, result: Any) -> None: ...


_listeners: dict[int, tuple[Listener, ...]] = {}  # by thread
_switching = threading.RLock()


def is_chore(code: CodeType) -> bool:
    is_listed = code.co_qualname in _CHORES and not is_users(code.co_filename)
    return is_listed or code.co_name == "__del__"


def listeners() -> tuple[Listener, ...]:
    return _listeners.get(threading.get_ident(), ())


def heard_by[T](these: tuple[Listener, ...], function: Callable[[], T]) -> T:
    """`function()`, with just these listening. A `with` could be cut short by Ctrl-C."""
    thread, before = threading.get_ident(), listeners()
    try:
        _listeners[thread] = these
        _switch()
        return function()
    finally:
        _listeners[thread] = before
        _switch()


def are_heard(listener: Listener) -> bool:
    """Whether events reach it, as inside a debugger's callback none does. This call is a chore."""
    return listener.chore is not None


def _switch() -> None:
    """Events are on or off for all threads at once."""
    with _switching:
        is_wanted = any(_listeners.copy().values())
        if is_wanted or _tool.cache_info().currsize:
            sys.monitoring.set_events(_tool(), _ALL_EVENTS if is_wanted else 0)


@functools.cache
def _tool() -> int:
    for tool in 4, 3:  # Python sets the others aside for debuggers, profilers and the like
        if sys.monitoring.get_tool(tool) is None:
            sys.monitoring.use_tool_id(tool, PACKAGE)
            for event, callback in _CALLBACKS.items():
                sys.monitoring.register_callback(tool, event, callback)
            return tool
    raise CompileError("Cannot compile: other tools hold sys.monitoring's ids 3 and 4. Stop one.")


def _after_fork() -> None:
    """The other threads are gone, whatever they were in the middle of."""
    global _listeners, _switching
    _listeners, _switching = {threading.get_ident(): listeners()}, threading.RLock()
    _switch()


def _tell(event: str, *details: Any) -> None:
    """For the callbacks below, whose caller is the frame that the event is about."""
    try:
        for listener in listeners():
            getattr(listener, event)(sys._getframe(2), *details)
    except CompileError:
        _listeners[threading.get_ident()] = ()  # so that the clean-up is not refused in turn
        raise


def _starts(code: CodeType, offset: int) -> Any:
    scope = sys._getframe(1).f_globals
    is_known = package_in(scope) in (PACKAGE, "numpy") and purity.is_trusted(code, scope)
    if is_known and not is_chore(code):
        return _OFF
    _tell("python_call")


def _calls(code: CodeType, offset: int, called: Any, first: Any) -> Any:
    native = _as_native(called, first)
    is_fixed = is_ours(code.co_filename) and _is_called_by_name(called, code, offset)
    if is_fixed and (native is None or purity.is_pure(native, by_user=False)):
        return _OFF
    if native is not None:
        _tell("native_call", native)


def _is_called_by_name(called: Any, code: CodeType, offset: int) -> bool:
    """Unlike in `layer(x)` or `self.forward(*args)`, which may call anything the next time."""
    is_named = type(called) in _NAMED and getattr(called, "__name__", None) in code.co_names
    return is_named and code.co_code[offset] != _SPREAD_CALL


def _as_native(called: Any, first: Any) -> BuiltinFunctionType | None:
    """The built-in function or bound method that is called, if it is one."""
    if type(called) is MethodType:
        called, first = called.__func__, called.__self__
    if type(called) is MethodDescriptorType and issubclass(type(first), called.__objclass__):
        return called.__get__(first, type(first))
    return called if issubclass(type(called), BuiltinFunctionType) else None


def _returns(code: CodeType, offset: int, result: Any) -> Any:
    if not is_chore(code):
        return _OFF
    _tell("chore_ends", result)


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
_ALL_EVENTS = sum(_CALLBACKS)  # each is one bit

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
