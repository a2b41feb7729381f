"""Eager forward plus backward of each family of ops, against PyTorch, at three sizes.

python -m tests.benchmarks.families
"""

import json
import sys

import numpy as np

from .measure import timed
from .steps import in_turns

SIDES = (4, 100, 1000)  # of square float32 matrices


def families(xp, nn, convert, n):
    rng = np.random.default_rng(0)
    labels, eye, filters = (
        convert(x)
        for x in (rng.integers(0, n, n), n * np.eye(n, dtype="f4"), rng.random((2, 1, 3, 3), "f4"))
    )
    return {
        "arithmetic": lambda x, y: x * y + x / y,
        "exp, log": lambda x, y: xp.exp(x) + xp.log(y),
        "activations": lambda x, y: nn.relu(x) + nn.tanh(y),
        "reductions": lambda x, y: x.sum(0) + y.mean(1),
        "shapes": lambda x, y: xp.concatenate([x.T, y]).reshape(-1),
        "indexing": lambda x, y: x[labels] + y[1],
        "matmul": lambda x, y: x @ y,
        "solve": lambda x, y: xp.linalg.solve(x + eye, y),
        "cross-entropy": lambda x, y: nn.cross_entropy(x, labels),
        "convolution": lambda x, y: nn.conv2d(x[None, None], filters),
    }


def prepare(side):
    """For each family and size: a function that runs it, and a number to check it by."""
    if side == "torch":
        import torch

        xp, nn, make = torch, torch.nn.functional, torch.tensor
    else:
        import tinygrad_xor as tx

        xp, nn, make = np, tx, tx.Tensor
    for n in SIDES:
        data = np.random.default_rng(1).random((2, n, n), "f4") + 1
        x, y = (make(array, requires_grad=True) for array in data)
        for name, function in families(xp, nn, make, n).items():

            def run(function=function, x=x, y=y):
                x.grad = y.grad = None
                function(x, y).sum().backward()

            run()
            yield name, run, float(abs(x.grad).sum())


def seconds(run):
    count = max(1, int(0.02 / timed(run)[0]))
    return timed(lambda: [run() for _ in range(count)])[0] / count


if __name__ == "__main__" and sys.argv[1:]:
    names, runs, checks = zip(*prepare(sys.argv[1]), strict=True)
    print(json.dumps({"names": names, "checks": checks}), flush=True)
    for _ in sys.stdin:
        print(json.dumps({"step": [seconds(run) for run in runs]}), flush=True)
elif __name__ == "__main__":
    ours, theirs = in_turns({side: ("families", side) for side in ("ours", "torch")}).values()
    np.testing.assert_allclose(ours["checks"], theirs["checks"], 1e-2)
    print(f"| | {' | '.join(f'{n * n:,} entries' for n in SIDES)} |\n{'|---' * 4}|")
    ratios = (theirs["step"] / ours["step"]).reshape(len(SIDES), -1).T
    for name, row in zip(ours["names"], ratios, strict=False):
        print(f"| {name} | {' | '.join(f'{ratio:.1f}x' for ratio in row)} |")
