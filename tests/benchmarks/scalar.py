"""Forward and backward through a 2-16-16-1 network of scalars, against micrograd.

python -m tests.benchmarks.scalar
"""

import itertools
import json
import math
import random
import statistics
import sys

from .measure import timed
from .steps import in_own_process


def measure(side):
    if side == "micrograd":
        from micrograd.engine import Value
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

    times = [timed(step)[0] for _ in range(15)]
    return {"step": statistics.median(times), "check": step() * layers[0][0][1].grad}


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(sys.argv[1])))
elif __name__ == "__main__":
    ours, theirs = (in_own_process("scalar", side) for side in ("ours", "micrograd"))
    assert math.isclose(ours["check"], theirs["check"])
    print(
        f"{theirs['step'] / ours['step']:.1f}x ({1e3 * ours['step']:.0f} ms; micrograd {1e3 * theirs['step']:.0f} ms)"
    )
