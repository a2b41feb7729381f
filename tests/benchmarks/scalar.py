"""Forward and backward through a 2-16-16-1 network of scalars, against micrograd and `Lean`.

python -m tests.benchmarks.scalar
"""

import itertools
import json
import math
import random
import sys

from .measure import timed
from .steps import in_turns


class Lean:
    """The baseline: as little as a scalar engine can do. Each op stores its slopes, and no more."""

    __slots__ = ("data", "grad", "inputs", "slopes")

    def __init__(self, data, inputs=(), slopes=()):
        self.data, self.grad, self.inputs, self.slopes = data, 0.0, inputs, slopes

    def __add__(self, other):
        other = other if isinstance(other, Lean) else Lean(other)
        return Lean(self.data + other.data, (self, other), (1.0, 1.0))

    def __mul__(self, other):
        other = other if isinstance(other, Lean) else Lean(other)
        return Lean(self.data * other.data, (self, other), (other.data, self.data))

    def __pow__(self, p):
        return Lean(self.data**p, (self,), (p * self.data ** (p - 1),))

    def relu(self):
        return Lean(max(self.data, 0.0), (self,), (float(self.data > 0),))

    def __sub__(self, number):
        return self + -number

    def __truediv__(self, number):
        return self * (1 / number)

    __radd__ = __add__

    def backward(self):
        order, seen = [], set()

        def visit(node):
            if node not in seen:
                seen.add(node)
                for parent in node.inputs:
                    visit(parent)
                order.append(node)

        visit(self)
        self.grad = 1.0
        for node in reversed(order):
            for parent, slope in zip(node.inputs, node.slopes, strict=False):
                parent.grad += slope * node.grad


def network(side):
    if side == "micrograd":
        from micrograd.engine import Value
    elif side == "lean":
        Value = Lean
    else:
        from tinygrad_xor import Value
    draw = random.Random(0).uniform
    layers = [
        [([Value(draw(-1, 1)) for _ in range(n_in)], Value(0.0)) for _ in range(n_out)]
        for n_in, n_out in itertools.pairwise([2, 16, 16, 1])
    ]
    rows = [([draw(-1, 1), draw(-1, 1)], draw(-1, 1)) for _ in range(100)]

    def predict(x):
        for layer in layers:
            x = [
                sum((w * xi for w, xi in zip(weights, x, strict=True)), bias)
                for weights, bias in layer
            ]
            x = x if layer is layers[-1] else [u.relu() for u in x]
        return x[0]

    def step():
        loss = sum((predict(x) - y) ** 2 for x, y in rows) / len(rows)
        loss.backward()
        return loss.data

    return step, lambda: step() * layers[0][0][1].grad


if __name__ == "__main__" and sys.argv[1:]:
    step, check = network(sys.argv[1])
    print(json.dumps({"check": check()}), flush=True)
    for _ in sys.stdin:
        print(json.dumps({"step": timed(lambda: [step() for _ in range(3)])[0] / 3}), flush=True)
elif __name__ == "__main__":
    sides = in_turns({side: ("scalar", side) for side in ("ours", "micrograd", "lean")})
    ours = sides.pop("ours")
    for name, theirs in sides.items():
        assert math.isclose(ours["check"], theirs["check"])
        mine, other = 1e3 * ours["step"], 1e3 * theirs["step"]
        print(f"{other / mine:.1f}x ({mine:.0f} ms; {name} {other:.0f} ms)")
