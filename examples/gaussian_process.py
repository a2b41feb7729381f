"""A Gaussian process learns its length scale, height and noise, by L-BFGS on its likelihood."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import tinygrad_xor as tx

NOISE = 0.2


def kernel(logs, a, b):
    length, height = np.exp(logs[0]), np.exp(logs[1])
    return height**2 * np.exp(-0.5 * ((a[:, None] - b) / length) ** 2)


def covariance(logs, x):
    return kernel(logs, x, x) + np.exp(2 * logs[2]) * np.eye(len(x))


def surprise(logs, x, y):
    """Minus the log-likelihood, but for a constant."""
    root = np.linalg.cholesky(covariance(logs, x))
    return 0.5 * np.sum(np.linalg.solve(root, y) ** 2) + np.sum(np.log(np.diag(root)))


def main(seed=0, count=200):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-4, 4, count)
    y = np.sin(2 * x) + NOISE * rng.normal(size=count)
    both = tx.compile(tx.value_and_grad(surprise))
    logs = minimize(both, np.zeros(3), (x, y), "L-BFGS-B", jac=True, bounds=[(-5, 3)] * 3).x
    print("length scale {:.2f}, height {:.2f}, noise {:.3f}".format(*np.exp(logs)))

    grid = np.linspace(-6, 6, 300)
    weights = np.linalg.solve(covariance(logs, x), kernel(logs, x, grid))
    mean = y @ weights
    spread = np.sqrt(np.exp(2 * logs[1]) - np.sum(weights * kernel(logs, x, grid), axis=0))
    figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
    ax.fill_between(grid, mean - 2 * spread, mean + 2 * spread, alpha=0.25, label="two deviations")
    ax.plot(grid, mean, label="mean")
    ax.plot(x, y, ".", color="black", markersize=3, label="data")
    ax.set(xlabel="x", ylabel="y")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    error = np.abs(mean - np.sin(2 * grid))[abs(grid) < 3.5].max()
    return figure, np.exp(logs[2]), error


if __name__ == "__main__":
    main()[0].savefig("gaussian_process.png")
    print("Wrote gaussian_process.png")
