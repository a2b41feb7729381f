"""XNOR with a 2-2-2 network, a row at a time: momentum gets there about nine times sooner."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import experiments


def main(seeds=200):
    curves = {}
    for momentum in (0.0, 0.9):
        experiment = experiments.xnor(momentum=momentum)
        solved = [run for run in experiment.study(range(seeds)) if run.solved]
        epochs = np.median([1 + np.argmax(np.append(run.losses, 0) < 0.05) for run in solved])
        print(
            f"momentum {momentum}: {len(solved)} of {seeds} seeds solved, "
            f"with the error under 0.05 after a median of {epochs:.0f} epochs"
        )
        curves[f"momentum {momentum}"] = experiment.run(seed=0).losses

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    tx.viz.plot_losses(curves, left).set_title("XNOR from the same initial weights")
    tx.viz.plot_decision_boundary(experiment.model, experiment.x, experiment.t, right)
    right.set_title("Equal inputs are class 0")
    return figure


if __name__ == "__main__":
    main().savefig("xnor.png")
    print("Wrote xnor.png")
