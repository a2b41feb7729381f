"""XOR with no activation: two linear layers are one linear map, and the best one says 0.5."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import experiments


def main(seeds=200):
    linear = experiments.xor("squared-error", linear=True)
    runs = [linear.run(seed, 300) for seed in range(seeds)]
    settled = sum(np.allclose(run.outputs, 0.5, atol=0.01) for run in runs)
    print(f"{sum(run.solved for run in runs)} of {seeds} seeds solved; {settled} settled at 0.5")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    curves = {"linear": linear.run(0).losses}
    curves["sigmoid"] = experiments.xor("squared-error").run(0).losses
    tx.viz.plot_losses(curves, left).set(title="Squared error on XOR", xscale="log")
    W = linear.model.W.named("W")
    tx.viz.plot_loss_surface(linear.loss, (W, (0, 0)), (W, (1, 0)), right)
    right.set_title("The linear network can get no lower")
    return figure


if __name__ == "__main__":
    main().savefig("xor_linear.png")
    print("Wrote xor_linear.png")
