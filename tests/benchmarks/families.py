"""Eager forward plus backward of each family of ops, against PyTorch, at three sizes.

python -m tests.benchmarks.families
"""

import json
import statistics
import sys

import numpy as np

from .measure import timed
from .steps import in_own_process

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


def measure(side):
    if side == "torch":
        import torch

        xp, nn, make = torch, torch.nn.functional, torch.tensor
    else:
        import tinygrad_xor as tx

        xp, nn, make = np, tx, tx.Tensor
    results = {}
    for n in SIDES:
        x, y = (
            make(a, requires_grad=True)
            for a in np.random.default_rng(1).random((2, n, n), "f4") + 1
        )
        for name, function in families(xp, nn, make, n).items():

            def run(count, function=function, x=x, y=y):
                for _ in range(count):
                    x.grad = y.grad = None
                    function(x, y).sum().backward()

            run(2)
            count = max(1, int(0.03 / timed(lambda: run(1))[0]))
            seconds = (
                statistics.median(timed(lambda count=count: run(count))[0] for _ in range(7))
                / count
            )
            results.setdefault(name, []).append((seconds, float(abs(x.grad).sum())))
    return results


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(sys.argv[1])))
elif __name__ == "__main__":
    ours, theirs = (in_own_process("families", side) for side in ("ours", "torch"))
    print(f"| | {' | '.join(f'{n * n:,} entries' for n in SIDES)} |\n{'|---' * 4}|")
    for name in ours:
        mine, other = np.array(ours[name]), np.array(theirs[name])
        np.testing.assert_allclose(mine[:, 1], other[:, 1], 1e-2, err_msg=name)
        print(f"| {name} | {' | '.join(f'{ratio:.1f}x' for ratio in other[:, 0] / mine[:, 0])} |")
