"""Forward and backward through a 2-16-16-1 network of scalars, against micrograd.

python -m tests.benchmarks.scalar
"""

import itertools
import json
import math
import random
import sys

from .measure import timed
from .steps import in_turns


def network(side):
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

    return step, lambda: step() * layers[0][0][1].grad


if __name__ == "__main__" and sys.argv[1:]:
    step, check = network(sys.argv[1])
    print(json.dumps({"check": check()}), flush=True)
    for _ in sys.stdin:
        print(json.dumps({"step": timed(lambda: [step() for _ in range(3)])[0] / 3}), flush=True)
elif __name__ == "__main__":
    ours, theirs = in_turns({side: ("scalar", side) for side in ("ours", "micrograd")}).values()
    assert math.isclose(ours["check"], theirs["check"])
    mine, other = 1e3 * ours["step"], 1e3 * theirs["step"]
    print(f"{other / mine:.1f}x ({mine:.0f} ms; micrograd {other:.0f} ms)")
