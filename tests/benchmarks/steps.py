"""Training steps against the peers, each side in its own process.

python -m tests.benchmarks.steps [--only scan call eager] [--chart FILE] [WORKLOAD ...]

A workload named `random7` is an MLP whose sizes are drawn with seed 7.
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import sys
import time

import numpy as np

from .workloads import WORKLOADS, workload

ROUNDS = 7
PEERS = {"scan": ["jax"], "call": ["jax", "torch"], "eager": ["torch", "mygrad", "autograd"]}
# No second derivatives in MyGrad or through torch.compile, and no convolution in autograd.
CANNOT = {("mygrad", "eager", "ode"), ("torch", "call", "ode"), ("autograd", "eager", "cnn")}
TITLES = {
    "scan": ".scan",
    "fit": "fit",
    "call": "one compiled call",
    "eager": "eager",
    "first": "first compiled step",
    "memory": "peak memory",
}


def _command(module, *args):
    return [sys.executable, "-m", f"{__package__}.{module}", *args]


def in_own_process(module, *args):
    return json.loads(subprocess.check_output(_command(module, *args)))


def in_turns(commands):
    """Start each process, then have them take rounds in turn, so that all meet the same noise."""
    with contextlib.ExitStack() as stack:
        processes, results, rounds = {}, {}, {key: [] for key in commands}
        for key, command in commands.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes[key] = stack.enter_context(subprocess.Popen(_command(*command), **pipes))
            results[key] = json.loads(processes[key].stdout.readline())
        for _, (key, process) in itertools.product(range(ROUNDS), processes.items()):
            time.sleep(0.1)  # for the last one's threads to stop spinning
            print(file=process.stdin, flush=True)
            results[key] |= json.loads(process.stdout.readline())
            rounds[key].append(results[key]["step"])
    return {key: results[key] | {"step": np.median(rounds[key], axis=0)} for key in commands}


def compare(name, interface, skipped):
    sides = {"ours": ("measure", "ours", interface, name)} | {
        peer: ("measure", f"with_{peer}", interface, name)
        for peer in PEERS[interface]
        if (peer, interface, name) not in CANNOT and f"{peer}.{interface}" not in skipped
    }
    if interface == "scan" and workload(name).optimizer:
        sides["fit"] = "measure", "ours", "fit", name
    peers = in_turns(sides)
    ours, fit = peers.pop("ours"), peers.pop("fit", None)
    for peer, theirs in peers.items():
        np.testing.assert_allclose(
            ours["losses"], theirs["losses"], 2e-3, err_msg=f"{name}, {peer}"
        )
    return {interface: (ours, peers)} | ({"fit": (fit, peers)} if fit else {})


def cell(ours, peers, measure, unit):
    best = min(peers, key=lambda peer: peers[peer][measure])
    mine, theirs = (float(f"{side[measure] * unit:.3g}") for side in (ours, peers[best]))
    ratio = peers[best][measure] / ours[measure]
    return ratio, f"**{ratio:.1f}x** ({mine:,g}; {best} {theirs:,g})"


def row(name, interfaces, skipped):
    """The ratio and the text of each column."""
    results = {}
    for interface in interfaces:
        results |= compare(name, interface, skipped)
    cells = {interface: cell(*pair, "step", 1e6) for interface, pair in results.items()}
    if "call" in results:
        ours, peers = results["call"]
        cells["first"] = cell(ours, {"jax": peers["jax"]}, "first", 1e3)
    heavy = {
        peer: x
        for _, peers in results.values()
        for peer, x in peers.items()
        if peer in ("jax", "torch")
    }
    cells["memory"] = cell(
        max((results[i][0] for i in interfaces), key=lambda x: x["memory"]), heavy, "memory", 1
    )
    return cells


def chart(table, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for ax, column in zip(figure.subplots(1, 4, sharey=True), [*PEERS, "first"], strict=True):
        ratios = np.array([cells[column][0] for cells in table.values()])
        bars = ax.barh(
            list(table), ratios - 1, left=1, color=np.where(ratios < 1, "#D55E00", "#0072B2")
        )
        ax.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=2, fontsize=8)
        ax.axvline(1, color="black", linewidth=0.8)
        ax.set(title=TITLES[column], xscale="log", xlim=(0.1, 70), ylim=(len(table) - 0.4, -0.6))
        ax.set_xticks([0.5, 1, 2, 5, 10], ["½", "1", "2", "5", "10"])
        ax.minorticks_off()
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("times as fast as the fastest peer", fontsize=10)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", default=list(PEERS), choices=PEERS)
    parser.add_argument(
        "--skip", nargs="+", default=[], help="such as torch.call, which compiles slowly"
    )
    parser.add_argument("--chart")
    options, table = parser.parse_args(), {}
    for name in options.workloads:
        table[name] = cells = row(name, options.only, options.skip)
        if len(table) == 1:
            print(f"| | {' | '.join(TITLES.values())} |\n{'|---' * (len(TITLES) + 1)}|")
        label = f"{name} {workload(name).layers[0]}" if name.startswith("random") else name
        texts = [cells[column][1] if column in cells else "" for column in TITLES]
        print(f"| {label} | {' | '.join(texts)} |", flush=True)
    if options.chart:
        chart(table, options.chart)


if __name__ == "__main__":
    main()
