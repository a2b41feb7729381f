"""Reading code without running it: which names it mentions, and on which lines."""

import dis
import functools
import inspect
import re
import types
from typing import NamedTuple

from ..places import PACKAGE

Lines = dict[str, int]  # each name's most telling line
WHOLE = "all of it"  # among the attributes, where code may compare an object or write it out
_TAKING_WHOLE = {"str", "ascii", "format", "index", "count", "eq", "ne", "contains", "array_equal"}
_CONSTANTS = ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "LOAD_SMALL_INT")


class Mentions(NamedTuple):
    variables: Lines  # globals
    attributes: Lines  # and any other word that may name one; `step()` if it is only called
    imports: Lines


@functools.lru_cache(maxsize=4096)
def mentions(code: types.CodeType) -> Mentions:
    found = Mentions({}, {}, {})
    instructions = list(dis.get_instructions(code))
    for position, instruction in enumerate(instructions):
        kind, text = instruction.opname, instruction.argval
        line = instruction.positions and instruction.positions.lineno
        if not line or "FAST" in kind or text == "__class__":
            continue
        if "GLOBAL" in kind and _is_plain_lookup(instructions[position : position + 12]):
            continue
        if _takes_whole(instruction, instructions[position - 1]):
            found.attributes.setdefault(WHOLE, line)
        if kind == "MATCH_CLASS" and text:  # the class says which attributes it reads
            lines, names = found.variables, ["getattr"]
        elif "GLOBAL" in kind or kind == "LOAD_NAME":
            lines, names = found.variables, [text]
        elif kind == "IMPORT_NAME":
            lines, names = found.imports, [text, text.partition(".")[0]]
            found.attributes.update(dict.fromkeys(text.split("."), line))
        elif kind == "LOAD_ATTR" and "NULL|self" in instruction.argrepr:
            lines, names = found.attributes, [f"{text}()"]
        else:
            lines, names = found.attributes, words(text)
        for name in names:
            if name not in lines or kind.startswith("STORE"):
                lines[name] = line
    return found


def _takes_whole(step: dis.Instruction, before: dis.Instruction) -> bool:
    is_equality = step.opname == "COMPARE_OP" and step.argval in ("==", "!=")
    is_percent = step.opname == "BINARY_OP" and step.argrepr == "%"
    if is_equality or is_percent or step.opname == "CONTAINS_OP":
        return before.opname not in _CONSTANTS
    is_word = isinstance(step.argval, str) and step.argval in _TAKING_WHOLE
    return is_word or step.opname.startswith("FORMAT_")


def _is_plain_lookup(code: list[dis.Instruction]) -> bool:
    """Whether it starts with a call like `getattr(a.b, "c", 0)`, which is no more than `a.b.c`."""
    if code[0].argval not in ("getattr", "hasattr"):
        return False
    steps = " ".join("TEXT" if _is_text(step) else step.opname for step in code[1:])
    return bool(
        re.match(r"LOAD_(?!FAST\w*LOAD)\w+( LOAD_ATTR)* TEXT( LOAD_\w+| TEXT)? CALL\b", steps)
    )


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def words(constant: object) -> list[str]:
    """The attributes that a constant may name, as in `getattr(x, "a")` or `"{0.a}".format(x)`."""
    if isinstance(constant, tuple | frozenset):
        return [word for part in constant for word in words(part)]
    if not isinstance(constant, str):
        return []
    is_path = "{" in constant or " " not in constant
    return [constant, *(re.findall(r"\w+", constant) if is_path and "." in constant else ())]


def package_of(thing: object) -> str:
    """The top-level package in which a class or a function was made."""
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


@functools.cache
def _own_names(kind: type) -> tuple[str, ...]:
    idle = ("__init__", "__post_init__", "__repr__", "_describe", "extra_repr")  # during a step
    members = [getattr(x, "fget", x) for name, x in vars(kind).items() if name not in idle]
    functions = [inspect.unwrap(x) for x in members if inspect.isfunction(x)]
    return (*vars(kind), *(name for function in functions for name in function.__code__.co_names))


def names_we_use(kind: type) -> set[str]:
    """The attributes and methods that our own base classes look up on such an object."""
    ours = [base for base in kind.__mro__ if package_of(base) == PACKAGE]
    return {name for base in ours for name in _own_names(base) if not name.startswith("__")}
