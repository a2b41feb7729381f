"""One use of the chain rule, as factors with their names and numbers."""

from typing import NamedTuple

import numpy as np

from ..autograd import Node
from ..ops import Array
from ..ops.linalg import linear, matmul
from ..ops.op import quiet
from .reading import pull, rule_of
from .style import fits


class Factor(NamedTuple):
    name: str
    value: Array  # None for a Jacobian that is too large to show


class Product(NamedTuple):
    left: Factor
    sign: str
    right: Factor
    remark: str = ""
    is_summed: bool = False

    def __str__(self) -> str:
        return f"{'Σ ' * self.is_summed}{self.left.name} {self.sign} {self.right.name}"


def slope_name(of: str, by: str) -> str:
    return f"∂{of}/∂{by}"


@quiet
def chain_rule(node: Node, position: int, g: Factor, name: str, operands: list[str]) -> Product:
    """How `g`, the gradient of `node`, reaches one operand, in the plainest form that is true."""
    assert node.op is not None
    out, *args = node.saved
    local = slope_name(name, operands[position])
    if node.op in (matmul, linear) and position < 2 and args[0].ndim == args[1].ndim == 2:
        other = Factor(operands[1 - position], args[1 - position])
        if node.op is linear:
            return Product(_transposed(g) if position else g, "@", other)
        return (
            Product(_transposed(other), "@", g) if position else Product(g, "@", _transposed(other))
        )
    if node.op is linear and position == 2 and out.ndim == 2 and args[2].shape == out.shape[1:]:
        remark = "The bias was added to every row, so the rows are added up."
        return Product(Factor("ones", np.ones(len(out))), "@", g, remark)
    if node.op.elementwise:
        slope = rule_of(node, position)(np.ones_like(out), *node.saved, **node.settings)
        product = Product(g, "⊙" if np.size(out) > 1 else "×", Factor(local, slope))
        if np.size(out) <= np.size(args[position]):
            return product
        remark = f"{operands[position]} was broadcast, so the products are added up."
        return product._replace(remark=remark, is_summed=True)
    if np.size(out) == 1:
        return Product(g, "×", Factor(local, pull(node, position, np.ones_like(out))))
    if not fits(out.size, np.size(args[position])):
        return Product(g, "·", Factor(local, None))
    units = np.eye(out.size, dtype=out.dtype).reshape(-1, *out.shape)
    jacobian = np.stack([np.ravel(pull(node, position, unit)) for unit in units])
    remark = f"The Jacobian has a row for each entry of {name}."
    return Product(Factor(g.name, g.value.ravel()), "·", Factor(local, jacobian), remark)


def _transposed(factor: Factor) -> Factor:
    name = f"({factor.name})" if "/" in factor.name else factor.name
    return Factor(f"{name}ᵀ", factor.value.T)
