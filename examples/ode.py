"""A network solves the damped oscillator u'' + u' + 4u = 0, with u(0) = 1 and u'(0) = 0.

It never sees the solution. Its loss is how far it is from satisfying the equation, so the loss
holds a second derivative, and training differentiates through that.
"""

import numpy as np

import tinygrad_xor as tx

END = 4.0


class Solution(tx.nn.Module):
    """u(t), for a column of times."""

    def __init__(self, width=16):
        self.network = tx.nn.MLP([1, width, width, 1], tx.nn.Tanh)

    def forward(self, t):
        # The factor and its slope are 0 at the start, so both initial conditions always hold.
        return 1 + np.tanh(t) ** 2 * self.network(t - END / 2)


def derivative(f):
    """Each row of f(t) depends on its own t alone, so one gradient holds all their slopes."""
    return tx.grad(lambda t: f(t).sum())


def loss_fn(u, t):
    velocity = derivative(u)
    acceleration = derivative(velocity)
    return ((acceleration(t) + velocity(t) + 4 * u(t)) ** 2).mean()


def exact(t):
    frequency = np.sqrt(15) / 2
    return np.exp(-t / 2) * (np.cos(frequency * t) + np.sin(frequency * t) / (2 * frequency))


def main(seed=0, steps=5000):
    tx.manual_seed(seed)
    u = Solution()
    optimizer = tx.optim.Adam(u.parameters(), lr=0.02)
    schedule = tx.optim.CosineAnnealingLR(optimizer, steps)

    @tx.compile
    def step(t):
        optimizer.zero_grad()
        loss = loss_fn(u, t)
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss

    losses = step.scan(END * tx.rand(steps, 32, 1)).numpy()  # new times at every step

    t = np.linspace(0, END, 200)[:, None]
    error = np.abs(u(t).numpy() - exact(t)).max()
    print(f"The loss fell from {losses[0]:.3g} to {losses[-1]:.3g}.")
    print(f"On [0, {END:g}] the network is within {error:.2g} of the exact solution.")
    return error


if __name__ == "__main__":
    main()
