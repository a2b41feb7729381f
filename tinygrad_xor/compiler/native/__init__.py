"""The native back end: lower, fuse, lay out memory, write LLVM IR, and run it."""

from dataclasses import replace

from ..numpy_backend import Binding, NumPyBackend
from ..program import Program
from .backend import NativeBackend
from .target import host

MAX_OPS = 20_000  # a longer program would take longer to compile than most runs last


def build(program: Program, binding: Binding, exact: bool = False) -> NumPyBackend:
    if len(program.instructions) > MAX_OPS:
        return NumPyBackend(program, binding)
    return NativeBackend(program, binding, replace(host(), exact=exact))
