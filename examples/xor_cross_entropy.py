"""XOR with a 3-4-1 network under cross-entropy: what it learns, and the valley that it ends in."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import experiments


def main(seeds=200):
    experiment = experiments.xor("cross-entropy")
    for steps in (1000, 5000):
        solved = sum(run.solved for run in experiment.study(range(seeds), steps))
        print(f"{steps:,} steps: {solved} of {seeds} seeds solved")

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
    curves = {f"seed {seed}": experiment.run(seed).losses for seed in (0, 1, 2)}
    tx.viz.plot_losses(curves, left).set_title("Cross-entropy")

    def predict(x):  # the network takes a column of ones before x1 and x2
        return experiment.model(np.concatenate([np.ones((len(x), 1)), x], axis=1))

    tx.viz.plot_decision_boundary(predict, experiments.INPUTS, experiments.DIFFER, middle)
    middle.set_title("What seed 2 learned")
    V = experiment.model.V.named("V")
    unit = abs(experiment.model.W.numpy()).argmax()  # the hidden unit that matters most
    tx.viz.plot_loss_surface(experiment.loss, (V, (1, unit)), (V, (2, unit)), right, span=8)
    right.set_title("The loss round two weights")
    return figure


if __name__ == "__main__":
    main().savefig("xor_cross_entropy.png")
    print("Wrote xor_cross_entropy.png")
