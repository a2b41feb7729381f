"""Initial weights matter: zeros never part ways, and tiny ones starve every layer of signal."""

import matplotlib.pyplot as plt

import tinygrad_xor as tx
from tinygrad_xor import experiments

INITIALISERS = {
    "Xavier": tx.nn.init.xavier_uniform_,
    "U(-0.01, 0.01)": experiments.uniform(-0.01, 0.01),
    "zeros": tx.nn.init.zeros_,
}


def deep_loss(initialise):
    """The loss of a tanh network of eight layers, on random data."""
    tx.manual_seed(0)
    model = tx.nn.MLP([100] * 9, tx.nn.Tanh, bias=False)
    for weight in model.parameters():
        initialise(weight)
    return experiments.LOSSES["squared-error"](model(tx.randn(200, 100)), tx.randn(200, 100))


def main(seeds=200):
    curves = {}
    for name, initialise in INITIALISERS.items():
        experiment = experiments.xor(initialise=initialise)
        solved = sum(run.solved for run in experiment.study(range(seeds)))
        print(f"{name}: {solved} of {seeds} seeds solved")
        curves[name] = experiment.run(0).losses

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    tx.viz.plot_losses(curves, left).set_title("XOR under cross-entropy")
    left.lines[-1].set_linestyle((0, (4, 4)))  # it lies on top of the line before it
    losses = {name: deep_loss(INITIALISERS[name]) for name in ("Xavier", "U(-0.01, 0.01)")}
    tx.viz.plot_variances(losses, right).set_title("A deep tanh network, before training")
    return figure


if __name__ == "__main__":
    main().savefig("initialisation.png")
    print("Wrote initialisation.png")
