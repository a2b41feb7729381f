"""A whole process that trains XNOR for 10,000 epochs, imports included, against the same in JAX.

python -m tests.benchmarks.process
"""

import importlib
import json
import math
import statistics
import sys

from .measure import peak_megabytes, timed
from .steps import in_own_process
from .workloads import WORKLOADS


def train(side):
    weights, xs, ys = WORKLOADS["xnor"].setup()
    losses = importlib.import_module(f".sides.{side}", __package__).scan(
        WORKLOADS["xnor"], weights
    )(xs, ys)
    return {"loss": float(losses[-1]), "memory": peak_megabytes()}


def measure(side):
    runs = [timed(lambda: in_own_process("process", side)) for _ in range(7)]
    return {"seconds": statistics.median(seconds for seconds, _ in runs), **runs[0][1]}


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(train(sys.argv[1])))
elif __name__ == "__main__":
    ours, theirs = measure("ours"), measure("with_jax")
    assert math.isclose(ours["loss"], theirs["loss"], rel_tol=1e-6)
    for key in ("seconds", "memory"):
        print(f"{key}: {theirs[key] / ours[key]:.1f}x ({ours[key]:.3g}; jax {theirs[key]:.3g})")
