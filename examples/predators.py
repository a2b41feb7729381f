"""The four rates of a predator and prey model, fitted to noisy counts through an ODE solver."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import least_squares

import tinygrad_xor as tx

RATES = np.array([1.5, 1.0, 1.0, 3.0])
STEPS, STEP, EVERY = 1000, 0.005, 25


def slope(y, rates):
    prey, predators = y
    meetings = prey * predators
    return np.stack(
        [rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators]
    )


def path(rates):
    """By Runge and Kutta's method, from one of each."""

    def step(y, _):
        k1 = slope(y, rates)
        k2 = slope(y + STEP / 2 * k1, rates)
        k3 = slope(y + STEP / 2 * k2, rates)
        k4 = slope(y + STEP * k3, rates)
        return y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    return tx.scan(step, np.ones(2), length=STEPS)[1]


def main(seed=0):
    solve = tx.compile(path)
    counts = solve(RATES)[::EVERY]
    counts += 0.2 * np.random.default_rng(seed).normal(size=counts.shape)
    slopes = tx.compile(tx.jacobian(lambda rates: path(rates)[::EVERY].ravel()))
    start = np.array([1.2, 0.8, 1.3, 2.6])
    rates = least_squares(lambda rates: (solve(rates)[::EVERY] - counts).ravel(), start, slopes).x
    print(f"Found {rates.round(2)}, where the true rates are {RATES}.")

    figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
    times = STEP * np.arange(STEPS)
    for name, curve, points in zip(("prey", "predators"), solve(rates).T, counts.T, strict=True):
        (line,) = ax.plot(times, curve, label=name)
        ax.plot(times[::EVERY], points, ".", color=line.get_color())
    ax.set(xlabel="time", ylabel="count")
    ax.legend(frameon=False)
    return figure, rates


if __name__ == "__main__":
    main()[0].savefig("predators.png")
    print("Wrote predators.png")
