"""Reading code without running it: whose it is, and which names it mentions."""

import dis
import functools
import inspect
import sys
import types

from ..autograd.places import PACKAGE, Place, is_ours, is_users

Mentions = dict[str, Place]

# Methods that a model does not run while it trains.
NOT_RUN = {"__init__", "__post_init__", "__repr__", "_describe", "extra_repr"}


def mentions(code: types.CodeType) -> tuple[Mentions, Mentions]:
    """The globals, and all the other names, in some code: each with its most telling line."""
    return _mentions(code, code.co_filename)  # equal code in two files compares equal


@functools.lru_cache(maxsize=1024)
def _mentions(code: types.CodeType, filename: str) -> tuple[Mentions, Mentions]:
    variables: Mentions = {}
    others: Mentions = {}
    for instruction in dis.get_instructions(code):
        kind, name = instruction.opname, instruction.argval
        line = instruction.positions and instruction.positions.lineno
        if isinstance(name, types.CodeType):
            inner = mentions(name)
            variables, others = inner[0] | variables, inner[1] | others
        elif isinstance(name, str) and line and "FAST" not in kind and name != "__class__":
            found = variables if "GLOBAL" in kind or kind == "LOAD_NAME" else others
            if kind == "LOAD_METHOD" or (
                kind == "LOAD_ATTR" and "NULL|self" in instruction.argrepr
            ):
                name += "()"
            if name not in found or kind.startswith("STORE"):
                found[name] = filename, line
    return variables, others


def is_open(function: types.FunctionType) -> bool:
    """Whether guards look inside it: it is the user's, or from an installed module built on us."""
    filename = function.__code__.co_filename
    if is_users(filename) or is_ours(filename):
        return not is_ours(filename)
    modules = (x for x in function.__globals__.values() if inspect.ismodule(x))
    return any(module.__name__.partition(".")[0] == PACKAGE for module in modules)


def is_users_module(module: types.ModuleType | None) -> bool:
    if module is None or module.__spec__ is None:  # made on the spot, as a script or a notebook is
        return True
    return is_users(vars(module).get("__file__") or "<frozen")


def is_users_class(kind: type) -> bool:
    return is_users_module(sys.modules.get(kind.__module__))


def is_our_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == PACKAGE


@functools.cache
def _own_names(kind: type) -> tuple[str, ...]:
    members = [getattr(x, "fget", x) for name, x in vars(kind).items() if name not in NOT_RUN]
    functions = [inspect.unwrap(x) for x in members if inspect.isfunction(x)]
    return (*vars(kind), *(name for function in functions for name in function.__code__.co_names))


def names_we_use(kind: type) -> set[str]:
    """The attributes and methods that our own base classes look up on such an object."""
    return {name for base in kind.__mro__ if is_our_class(base) for name in _own_names(base)}
