"""XOR under squared error: it works, but slowly, since a badly wrong output has little gradient."""

import matplotlib.pyplot as plt
import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import experiments


def main(seeds=200):
    experiment = experiments.xor("squared-error")
    for steps in (1000, 5000, 20_000):
        solved = sum(run.solved for run in experiment.study(range(seeds), steps))
        print(f"{steps:,} steps: {solved} of {seeds} seeds solved")

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
    curves = {name: experiments.xor(name).run(0, 10_000).losses for name in experiments.LOSSES}
    shares = {name: losses / losses[0] for name, losses in curves.items()}
    tx.viz.plot_losses(shares, left)
    left.set(title="XOR from the same initial weights", ylabel="loss / first loss")

    for (name, loss), line in zip(experiments.LOSSES.items(), left.lines, strict=True):
        u = tx.Tensor(np.linspace(-7, 7, 200), requires_grad=True)
        y = tx.sigmoid(u)
        loss(y, np.zeros(200)).backward()  # the target is 0, so y is the error
        right.plot(y.numpy(), u.grad.numpy(), label=name, color=line.get_color())
    right.set(title="The gradient before the sigmoid", xlabel="error, Y − T", ylabel="∂L/∂u")
    right.spines[["top", "right"]].set_visible(False)
    right.grid(alpha=0.25)
    right.legend(fontsize="small", edgecolor="none")
    return figure


if __name__ == "__main__":
    main().savefig("xor_squared_error.png")
    print("Wrote xor_squared_error.png")
