"""One side on one workload: `measure SIDE INTERFACE WORKLOAD` times a round per line of input."""

import functools
import importlib
import itertools
import json
import sys
import time
from pathlib import Path

from .workloads import workload

SECONDS = 0.08  # a round lasts from this to twice this


def peak_megabytes():
    # getrusage would also count the parent's memory at the time of the fork.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def prepare(side_name, interface, name):
    """Takes the first steps. Returns what they showed, and a function that times one round."""
    side, work = importlib.import_module(f".sides.{side_name}", __package__), workload(name)
    weights, xs, ys = work.setup()
    run = getattr(side, interface)(work, weights)
    if interface in ("scan", "fit"):
        data = side.convert(xs), side.convert(ys)
        first, losses = timed(lambda: run(*data))
        turns, steps = [data], len(xs) * (len(losses) if interface == "fit" else 1)
    else:
        rows = zip(xs[:2000], ys[:2000], strict=True)
        turns = [(side.convert(x), side.convert(y)) for x, y in rows]
        first, loss = timed(lambda: run(*turns[0]).item())
        losses, steps = [loss, *(run(*batch).item() for batch in turns[1:10])], 1

    def take(count):
        for batch in itertools.islice(itertools.cycle(turns), count):
            result = run(*batch)
        return result.sum().item()  # which waits for it

    count = 1
    while timed(functools.partial(take, count))[0] < SECONDS:  # this also warms it up
        count *= 2
    facts = {"first": first, "losses": [float(x) for x in losses[:10]]}
    return facts, lambda: timed(lambda: take(count))[0] / (count * steps)


if __name__ == "__main__":
    facts, one_round = prepare(*sys.argv[1:])
    print(json.dumps(facts), flush=True)
    for _ in sys.stdin:
        print(json.dumps({"step": one_round(), "memory": peak_megabytes()}), flush=True)
