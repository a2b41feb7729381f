"""The native back end: lower, fuse, lay out memory, write LLVM IR, and run it."""

import warnings
from dataclasses import replace

from ...places import users_place
from ...staging.program import Program
from ..numpy_backend import Binding, NumPyBackend
from .backend import NativeBackend
from .target import host

MAX_OPS = 20_000  # a longer program would take longer to compile than most runs last


def build(program: Program, binding: Binding, beside_blas: bool = False) -> NumPyBackend:
    if (count := len(list(program.all_steps()))) > MAX_OPS:
        file, line = users_place() or (__file__, 0)
        message = (
            f"This program has {count:,} ops, and native code takes up to {MAX_OPS:,}, so it runs "
            "in NumPy. Write its loop with tx.scan, or map over its samples with tx.vmap."
        )
        warnings.warn_explicit(message, RuntimeWarning, file, line)
        return NumPyBackend(program, binding)
    return NativeBackend(program, binding, replace(host(), beside_blas=beside_blas))
