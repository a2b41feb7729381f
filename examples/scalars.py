"""A network built from single numbers, as in micrograd, learns which points lie inside a circle."""

import random

import tinygrad_xor as tx


class Neuron(tx.nn.Module):
    def __init__(self, inputs, rng):
        self.weights = [tx.Value(rng.uniform(-1, 1)) for _ in range(inputs)]
        self.bias = tx.Value(rng.uniform(-1, 1))

    def forward(self, xs):
        return sum((w * x for w, x in zip(self.weights, xs, strict=True)), self.bias)


class Network(tx.nn.Module):
    def __init__(self, width, rng):
        self.hidden = [Neuron(2, rng) for _ in range(width)]
        self.output = Neuron(width, rng)

    def forward(self, point):
        return self.output([neuron(point).tanh() for neuron in self.hidden])


def main(seed=0, steps=60):
    a, b = tx.Value(2.0), tx.Value(-3.0)
    c = a * b + a**2
    c.backward()
    print(f"c = ab + a² = {c.data}, so ∂c/∂a = {a.grad} and ∂c/∂b = {b.grad}")

    rng = random.Random(seed)
    points = [(rng.uniform(-2, 2), rng.uniform(-2, 2)) for _ in range(40)]
    signs = [1 if x**2 + y**2 < 2.5 else -1 for x, y in points]
    network = Network(8, rng)
    optimizer = tx.optim.Adam(network.parameters(), lr=0.1)
    for step in range(1, steps + 1):
        margins = [sign * network(point) for point, sign in zip(points, signs, strict=True)]
        loss = sum((1 - margin).relu() for margin in margins) / len(points)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        accuracy = sum(margin > 0 for margin in margins) / len(points)
        if step % 10 == 0:
            print(f"step {step}: hinge loss {loss.data:.3f}, {accuracy:.0%} right")
    return accuracy


if __name__ == "__main__":
    main()
