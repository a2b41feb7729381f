"""One use of the chain rule, as factors with their names and numbers."""

from typing import NamedTuple

import numpy as np

from ..inspection.gradients import rule_of
from ..inspection.steps import Step
from ..ops import Array
from ..ops.linalg import linear, matmul
from ..ops.op import quiet
from .style import fits


class Factor(NamedTuple):
    name: str
    value: Array  # None for a Jacobian that is too large to show


class Multiplication(NamedTuple):
    left: Factor
    sign: str
    right: Factor
    remark: str = ""
    is_summed: bool = False

    def __str__(self) -> str:
        return f"{'Σ ' * self.is_summed}{self.left.name} {self.sign} {self.right.name}"


@quiet
def chain_rule(step: Step, position: int, g: Factor, names: list[str]) -> Multiplication:
    """How `g`, the gradient of a step's result, reaches one operand, in the plainest true form.

    `names` are the result's and then the operands'.
    """
    out, args, (name, *operands) = step.node.saved[0], step.values, names
    local, op = f"∂{name}/∂{operands[position]}", None if step.call else step.node.op
    if op in (matmul, linear) and position < 2 and args[0].ndim == args[1].ndim == 2:
        other = Factor(operands[1 - position], args[1 - position])
        if op is linear:
            return Multiplication(_transposed(g) if position else g, "@", other)
        return (
            Multiplication(_transposed(other), "@", g)
            if position
            else Multiplication(g, "@", _transposed(other))
        )
    if op is linear and position == 2 and out.ndim == 2 and args[2].shape == out.shape[1:]:
        remark = "The bias was added to every row, so the rows are added up."
        return Multiplication(Factor("ones", np.ones(len(out))), "@", g, remark)
    sign = "⊙" if np.size(out) > 1 else "×"
    if op and op.elementwise and np.size(out) > np.size(args[position]):
        slope = rule_of(step.node, position)(
            np.ones_like(out), *step.node.saved, **step.node.settings
        )
        remark = f"{operands[position]} was broadcast, so the products are added up."
        return Multiplication(g, sign, Factor(local, slope), remark, is_summed=True)
    if np.size(out) == 1 or (step.is_entrywise and np.shape(out) == np.shape(args[position])):
        return Multiplication(g, sign, Factor(local, step.shares(np.ones_like(out))[position]))
    if not fits(out.size, np.size(args[position])):
        return Multiplication(g, "·", Factor(local, None))
    units = np.eye(out.size, dtype=out.dtype).reshape(-1, *out.shape)
    jacobian = np.stack([np.ravel(step.shares(unit)[position]) for unit in units])
    remark = f"The Jacobian has a row for each entry of {name}."
    return Multiplication(Factor(g.name, g.value.ravel()), "·", Factor(local, jacobian), remark)


def _transposed(factor: Factor) -> Factor:
    name = f"({factor.name})" if "/" in factor.name else factor.name
    return Factor(f"{name}ᵀ", factor.value.T)
