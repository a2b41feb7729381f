"""Keeps the ways in which native code rounds unlike NumPy from growing into another answer.

Plain arithmetic gives NumPy's very bits. Sums, products and our polynomials differ in the last
digits, which matters only beside a pole: `sqrt(a.sum() - b.sum())` may be 0 or NaN. So whatever
comes of such a meeting is checked, and a step that makes it infinite or NaN is left to NumPy.

Subnormal numbers are kept, since any factor may bring one back into sight. The exception is an
optimizer's running means, which would stay subnormal for good and slow an x86 processor sevenfold.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...ops import Op, arithmetic, indexing, linalg, logic, reductions, shapes
from ...ops.op import expect_finite
from ...staging.program import Instruction, Operand, Program, Var, varies
from ..numpy_backend import Binding
from .elementwise import APPROXIMATE

_REORDERED = (reductions.total, linalg.matmul, indexing.scatter_add, shapes.overlap_add)
_BOOL = np.dtype(bool)


def _at_poles(step: Instruction) -> list[Operand]:
    """The operands whose smallest change can change the result without bound."""
    if step.body:
        poles = (arg for inner in step.body.program.instructions for arg in _at_poles(inner))
        return list(step.args) if any(map(varies, poles)) else []
    if step.op is arithmetic.power and type(p := step.args[1]) in (int, float) and p in range(99):
        return []
    return [arg for i, arg in enumerate(step.args) if i in step.op.poles]


def with_checks(program: Program) -> Program:
    """The program, checking what leaves it or enters an update if rounding met a pole before."""
    rounded: set[Operand] = set()
    exposed: set[Operand] = set()
    watched = {var for step in program.instructions if step.is_update for var in step.reads}
    watched.update(program.outputs)
    steps = []
    for step in program.instructions:
        steps.append(step)
        if step.is_update or step.out.dtype.kind not in "fO":
            continue
        if _rounds_otherwise(step) or not rounded.isdisjoint(step.reads):
            rounded.add(step.out)
        meets = step.body and step.out in rounded and _at_poles(step)  # in one turn or the next
        if meets or not (rounded.isdisjoint(_at_poles(step)) and exposed.isdisjoint(step.reads)):
            exposed.add(step.out)
            if step.out in watched:
                steps.append(_step(expect_finite, step.out, dtype=_BOOL))
    return Program(program.inputs, steps, program.outputs)


def _rounds_otherwise(step: Instruction) -> bool:
    if step.body:
        return any(map(_rounds_otherwise, step.body.program.instructions))
    op = step.op
    return op.composite or op in _REORDERED or op.name in APPROXIMATE


def with_fading_means(program: Program, binding: Binding) -> Program:
    """The program, in which state that only an optimizer reads goes to zero when subnormal."""
    seen = {var for step in program.instructions if not step.is_update for var in step.reads}
    unseen = {i for var, i in zip(program.inputs, binding.inputs, strict=True) if var not in seen}
    pairs = zip(program.outputs, binding.outputs, strict=True)
    means = {var for var, i in pairs if i in unseen and var.shape and var.dtype.kind == "f"} - seen
    steps: list[Instruction] = []
    for step in program.instructions:
        steps += _flushed(step) if step.is_update and step.out in means else [step]
    return Program(program.inputs, steps, program.outputs)


def _flushed(step: Instruction) -> Iterator[Instruction]:
    """The same step, with the same variable for its result, so that all stay in one loop."""
    exact = Var(step.out.shape, step.out.dtype)
    yield replace(step, out=exact)
    yield (size := _step(arithmetic.absolute, exact))
    smallest = float(np.finfo(exact.dtype).smallest_normal)
    yield (is_tiny := _step(logic.less, size.out, smallest, dtype=_BOOL))
    yield replace(step, op=logic.where, args=(is_tiny.out, 0.0, exact), settings={})


def _step(op: Op, first: Var, *rest: Operand, dtype: np.dtype | None = None) -> Instruction:
    return Instruction(op, (first, *rest), {}, Var(first.shape, dtype or first.dtype))
