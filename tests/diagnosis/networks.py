"""Healthy networks of many kinds. Each builder gives a model and a function for its loss."""

import itertools

import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import nn

X = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1.0]])
T = np.array([[0], [1], [1], [0.0]])


def moons(n=64):
    angle, side = tx.rand(n).numpy() * np.pi, np.arange(n) % 2
    x = np.stack([np.cos(angle) + side, np.sin(angle) * (1 - 2 * side) + side / 2], 1)
    return x + 0.15 * tx.randn(n, 2).numpy(), side


class Xor(nn.Module):
    def __init__(self, scale=1.0, activation=tx.sigmoid):
        self.V, self.W = (nn.Parameter(scale * (2 * tx.rand(s) - 1)) for s in [(3, 4), (4, 1)])
        self.activation = activation

    def forward(self, x):
        return self.activation(self.activation(x @ self.V) @ self.W)


class Attention(nn.Module):
    def __init__(self, width=8):
        self.embed, self.norm = nn.Embedding(5, width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.mlp, self.head = nn.MLP([width, 16, width], nn.GELU), nn.Linear(width, 5)

    def forward(self, tokens):
        x = self.embed(tokens)
        scores = self.query(x) @ self.key(x).mT / 8**0.5
        scores = np.where(np.tri(tokens.shape[1], dtype=bool), scores, -np.inf)
        x = self.norm(x + self.mix(tx.softmax(scores) @ self.value(x)))
        return self.head(x + self.mlp(x))


class Recurrent(nn.Module):
    def __init__(self):
        self.read, self.carry, self.head = nn.Linear(1, 8), nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        h = np.zeros((len(x), 8))
        for step in range(x.shape[1]):
            h = tx.tanh(self.read(x[:, step, None]) + self.carry(h))
        return self.head(h)


class Scalar(nn.Module):
    """A network of Values."""

    def __init__(self, sizes=(2, 4, 1), activation=tx.tanh, scale=1.0):
        self.activation = activation
        self.layers = [
            [[tx.Value(scale * (2 * w - 1)) for w in row] for row in tx.rand(m, n + 1).tolist()]
            for n, m in itertools.pairwise(sizes)
        ]

    def forward(self, x):
        for layer in self.layers:
            x = [sum((w * a for w, a in zip(ws, x, strict=True)), b) for b, *ws in layer]
            x = x if layer is self.layers[-1] else [self.activation(a) for a in x]
        return x[0]

    def loss(self):
        return sum((self(x[1:]) - t) ** 2 for x, (t,) in zip(X.tolist(), T.tolist(), strict=True))


def xor_cross_entropy():
    model = Xor()
    return model, lambda: tx.binary_cross_entropy(model(X), T, "sum")


def xor_by_hand():
    model = Xor(activation=lambda u: 1 / (1 + np.exp(-u)))
    return model, lambda: -(T * np.log(y := model(X)) + (1 - T) * np.log(1 - y)).sum()


def xor_squared_error():
    model = Xor()
    return model, lambda: 0.5 * ((model(X) - T) ** 2).sum()


def classifier(*layers):
    (x, labels), model = moons(), nn.Sequential(*layers)
    return model, lambda: tx.cross_entropy(model(x), labels)


def relu_mlp():
    return classifier(nn.MLP([2, 16, 16, 16, 2]))


def tanh_mlp():
    return classifier(nn.MLP([2, 16, 16, 2], nn.Tanh, dtype="float32"))


def sigmoid_mlp():
    return classifier(nn.MLP([2, 8, 8, 2], nn.Sigmoid))


def normalised_mlp():
    return classifier(
        nn.Linear(2, 16),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(16, 2),
        nn.LogSoftmax(),
    )


def logistic_regression():
    return classifier(nn.Linear(2, 2))


def regression():
    x, model = 4 * tx.rand(32, 1).numpy() - 2, nn.MLP([1, 32, 1], nn.Tanh)
    return model, lambda: tx.mse_loss(model(x), 10 * np.sin(2 * x))


def autoencoder():
    x, model = (
        tx.randn(32, 2).numpy() @ tx.randn(2, 6).numpy(),
        nn.Sequential(nn.MLP([6, 16, 2]), nn.MLP([2, 16, 6])),
    )
    return model, lambda: tx.mse_loss(model(x), x)


def cnn():
    x, labels = tx.rand(12, 1, 6, 6).numpy(), np.arange(12) % 3
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
    )
    return model, lambda: tx.cross_entropy(model(x), labels)


def attention():
    tokens, model = (5 * tx.rand(6, 5).numpy()).astype(int), Attention()
    return model, lambda: tx.cross_entropy(
        model(tokens).reshape(-1, 5), np.roll(tokens, 1, 1).ravel()
    )


def recurrent():
    x, model = tx.randn(8, 20).numpy(), Recurrent()
    return model, lambda: tx.mse_loss(model(x), x[:, -2:-1])


def values():
    model = Scalar()
    return model, model.loss


HEALTHY = [
    xor_cross_entropy, xor_by_hand, xor_squared_error, relu_mlp, tanh_mlp, sigmoid_mlp,
    normalised_mlp, logistic_regression, regression, autoencoder, cnn, attention, recurrent, values,
]  # fmt: skip


def train(optimizer, loss, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
