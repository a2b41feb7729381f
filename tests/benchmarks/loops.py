"""Loops, batches and layers against the peers.

Run it as `python -m tests.benchmarks.loops [JOB:SIZE,SIZE ...]`.
Each side runs in its own process, and their results must agree.
"""

import sys

import numpy as np

from .layer_sides import LAYERS
from .steps import cell, in_turns

JOBS = [
    "rk4_gradient:1000,2", "rk4_gradient:5000,12", "rk4_jacobian:1000,2", "rk4_jacobian:300,6",
    "lstm:32,400,16", "lstm:50,100,5", "lstm:128,100,64", "seeds_vmap:1024,4", "seeds_vmap:200,9",
    "seeds_ensemble:1024,4", "seeds_ensemble:200,9", "per_example:64,32,256",
    "per_example:20,50,1000", "hessian:200", "hessian:600", "values:16,100", "values:7,60",
    "gaussian_process:200", "gaussian_process:500", "RNN:32,30,16", "RNN:128,100,64",
    "LSTM:32,30,16", "LSTM:128,100,64", "GRU:32,30,16", "GRU:128,100,64",
    "MultiheadAttention:32,16,16", "MultiheadAttention:128,64,32", "Conv1d:8,64,16",
    "Conv1d:64,256,32", "BatchNorm2d:8,8,32", "BatchNorm2d:32,32,32", "AvgPool2d:8,8,32",
    "AvgPool2d:32,32,32", "SiLU:32,1,64", "SiLU:256,4,128",
]  # fmt: skip
PEERS = {**{name: ["jax", "torch"] for name in ("lstm", *LAYERS)}, "values": ["micrograd"]}


def main(jobs):
    print("| Job | Later calls, ms | First call, ms |\n|---|---|---|")
    for job in jobs:
        sides = ["ours", *PEERS.get(job.partition(":")[0], ["jax"])]
        peers = in_turns({side: ("loop_sides", side, job) for side in sides})
        ours = peers.pop("ours")
        for peer, theirs in peers.items():
            np.testing.assert_allclose(ours["check"], theirs["check"], 5e-3, err_msg=peer)
        first = {peer: x for peer, x in peers.items() if peer != "torch"}
        texts = cell(ours, peers, "step", 1e3)[1], cell(ours, first, "first", 1e3)[1]
        print(f"| {job} | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or JOBS)
