"""Time one side on one workload, in this process: `measure SIDE INTERFACE WORKLOAD`."""

import importlib
import json
import statistics
import sys
import time
from pathlib import Path

from .workloads import workload

ROUNDS, SECONDS = 7, 0.15


def peak_megabytes():
    # getrusage would also count the parent's memory at the time of the fork.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def measure(side_name, interface, name):
    side, work = importlib.import_module(f".sides.{side_name}", __package__), workload(name)
    weights, xs, ys = work.setup()
    run = getattr(side, interface)(work, weights)
    if interface in ("scan", "fit"):
        data = (xs, ys) if side_name == "ours" else (side.convert(xs), side.convert(ys))
        first, losses = timed(lambda: run(*data))
        steps, again = len(xs) * len(losses) ** (interface == "fit"), lambda: run(*data)
    else:
        pairs = [
            (side.convert(x), side.convert(y)) for x, y in zip(xs[:2000], ys[:2000], strict=True)
        ]
        first, loss = timed(lambda: run(*pairs[0]).item())
        losses = [loss, *(run(*pair).item() for pair in pairs[1:10])]
        each = timed(lambda: [run(*pair) for pair in pairs[:100]])[0] / len(pairs[:100])
        steps = max(10, int(SECONDS / each))
        turns = [pairs[i % len(pairs)] for i in range(steps)]

        def again():
            for x, y in turns:
                loss = run(x, y)
            loss.item()

    seconds = statistics.median(timed(again)[0] for _ in range(ROUNDS)) / steps
    return {
        "step": seconds,
        "first": first,
        "losses": [float(x) for x in losses[:10]],
        "memory": peak_megabytes(),
    }


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
