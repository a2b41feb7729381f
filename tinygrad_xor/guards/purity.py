"""What a trace may take on trust. Everything else is followed, or refused."""

import sys
import types
from typing import Any

from ..places import PACKAGE, is_ours, is_users, package_in
from .mentions import package_of

# Packages whose results depend on their arguments alone, so that their globals need no guards.
TRUSTED = {PACKAGE, "numpy", "pandas", "abc", "re", "typing", "warnings", "_py_warnings"}

# The same for compiled code, which cannot be read at all. A leading underscore does not count.
_PURE_NATIVE = TRUSTED | {
    "scipy", "sklearn", "array", "ast", "binascii", "bisect", "blake2", "builtins", "cmath",
    "codecs", "collections", "contextvars", "datetime", "functools", "hashlib", "heapq",
    "itertools", "json", "math", "opcode", "operator", "pickle", "random", "sre", "stat",
    "statistics", "string", "struct", "symtable", "thread", "types", "unicodedata", "weakref",
    "zlib", "uarray",
}  # fmt: skip
CLOCKS = {"now", "today", "utcnow"}
_IMPURE = CLOCKS | {
    "breakpoint", "input", "print", "fromfile", "tofile", "seed", "start_new_thread",
    "start_joinable_thread",
}  # fmt: skip
_PURE_ELSEWHERE = {"fspath", "_path_normpath", "_path_splitroot_ex"}
# What libraries ask of the interpreter for their own bookkeeping, and users to fetch a value.
_INTROSPECTION = {"globals", "get_ident", "get_native_id", "copy_context"}

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_trusted(code: types.CodeType, scope: dict[str, Any]) -> bool:
    """Whether this code, running with these globals, is ours or of a trusted package."""
    package = package_in(scope)
    if str(scope.get("__name__")).startswith("pandas._config"):  # its options
        return False
    is_generated = code.co_filename == "<string>"  # as a dataclass's methods are
    return is_ours(code.co_filename) or (
        package in TRUSTED and (is_generated or not is_users(code.co_filename))
    )


def is_pure_package(package: str) -> bool:
    return package.lstrip("_") in _PURE_NATIVE


def is_pure(called: Any, by_user: bool) -> bool:
    """Whether a built-in function or method touches nothing but what it is given."""
    name, owner = called.__name__, getattr(called, "__self__", None)
    if owner is None or isinstance(owner, types.ModuleType):
        package = package_of(called) or getattr(owner, "__name__", "builtins").partition(".")[0]
    else:
        kind = owner if isinstance(owner, type) else type(owner)
        package = package_of(next((base for base in kind.__mro__ if name in vars(base)), type))
    if package == "sys" or name in _INTROSPECTION:
        return not by_user
    return name in _PURE_ELSEWHERE or (is_pure_package(package) and name not in _IMPURE)


def is_native_class(kind: type) -> bool:
    """Whether it was written in C or the like, and not by a `class` statement."""
    is_fixed = kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & _HEAP_TYPE
    return bool(is_fixed) or getattr(vars(kind).get("__new__"), "__self__", None) is kind


def native_base(kind: type) -> type | None:
    """The class that gives such objects a state beyond their attributes, if one does."""
    larger = (base for base in kind.__mro__ if base.__basicsize__ > object.__basicsize__)
    return next(filter(is_native_class, larger), None)


def is_users_module(module: types.ModuleType | None) -> bool:
    names = {} if module is None else vars(module)
    if names.get("__spec__") is None and "__file__" not in names:
        return names.get("__name__") not in sys.stdlib_module_names  # made on the spot
    return is_users(names.get("__file__") or "<frozen")


def is_users_class(kind: type) -> bool:
    return is_users_module(sys.modules.get(kind.__module__))
