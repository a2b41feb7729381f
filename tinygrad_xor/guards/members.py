"""Looking at the attributes of an object, a class or a module."""

import contextlib
import inspect
import sys
import threading
import types
from typing import Any

from ..autograd import Tensor
from ..places import PACKAGE
from . import purity
from .checks import is_lazy
from .mentions import package_of


def own_attributes(value: Any) -> dict[str, Any] | None:
    own = (
        getattr(value, "__dict__", None)
        if type(value).__dictoffset__ or isinstance(value, threading.local)
        else None
    )
    return own if isinstance(own, dict) else None


def slots_of(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in type(value).__mro__:
        if not purity.is_native_class(base) and (
            package_of(base) != PACKAGE or not isinstance(value, Tensor)
        ):
            slots = [n for n, x in vars(base).items() if inspect.ismemberdescriptor(x)]
            found |= {n: getattr(value, n) for n in slots if hasattr(value, n)}
    return found


def is_intercepted(kind: type, attribute: str) -> bool:
    """Whether reading it would run code, as a property of the same name does."""
    on_class = inspect.getattr_static(kind, attribute, None) if hasattr(kind, attribute) else None
    return inspect.isdatadescriptor(on_class) or inspect.isfunction(kind.__getattribute__)


def may_be_called(value: Any) -> bool:
    return callable(value) or hasattr(type(value), "__get__") or is_lazy(value)


def is_method(member: Any) -> bool:
    return may_be_called(member) and not inspect.isdatadescriptor(member)


def import_if_lazy(scope: dict[str, Any], name: str) -> None:
    """What an import brings must be guarded before the code that names it can change it."""
    if is_lazy(scope.get(name)):
        with contextlib.suppress(Exception):  # if the code gets there, it meets the error itself
            scope[name] = scope[name].resolve()


def is_submodule(owner: Any, name: str) -> bool:
    is_module = type(owner) is types.ModuleType
    return is_module and sys.modules.get(f"{owner.__name__}.{name}", owner) is vars(owner)[name]
