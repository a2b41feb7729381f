"""Healthy networks of many kinds. Each builder gives a model and a function for its loss."""

import itertools
import random

import numpy as np
from sklearn.datasets import load_digits

import examples.attention
import examples.cnn
import examples.lstm
import examples.ode
import examples.scalars
import examples.vae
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


def one_hot_embedding():
    codes, table, rest = tx.randint(0, 7, 40).numpy(), nn.Linear(7, 8, False), nn.MLP([8, 16, 7])
    model = nn.Sequential(table, rest)
    return model, lambda: tx.cross_entropy(model(np.eye(7)[codes]), (3 * codes + 1) % 7)


def mean_of_one_hot_rows():
    codes, model = tx.randint(0, 7, (40, 2)).numpy(), nn.MLP([7, 4, 7], activation=None)
    return model, lambda: tx.cross_entropy(model(np.eye(7)[codes].mean(1)), codes.sum(1) % 7)


def symmetric_normalisation():
    (x, labels), model = moons(16), nn.MLP([2, 8, 2], nn.Tanh)

    def loss():
        z = model(x)
        weights = 1 / (1 + ((z[:, None] - z) ** 2).sum(2))
        root = np.sqrt(weights.sum(1))
        return tx.cross_entropy(weights / root / root[:, None] @ z, labels)

    return model, loss


def hinge():
    (x, labels), model = moons(), nn.MLP([2, 16, 16, 1], nn.Tanh)
    return model, lambda: np.maximum(0, 1 - (2 * labels - 1) * model(x).ravel()).mean()


def hinge_of_a_separable_class():
    x, model = tx.rand(16, 3).numpy(), nn.MLP([3, 8, 1])
    return model, lambda: tx.relu(1 - model(x)).mean() + 1e-4 * (model[0].weight ** 2).sum()


def margins_between_classes():
    (x, labels), model = moons(), nn.MLP([2, 16, 2])

    def loss():
        scores = model(x)
        right = scores[np.arange(len(x)), labels][:, None]
        return (np.maximum(0, scores - right + 1) * (1 - np.eye(2)[labels])).mean()

    return model, loss


def labels_by_hand():
    (x, labels), model = moons(), nn.MLP([2, 16, 2])
    return model, lambda: -np.log(tx.softmax(model(x))[np.arange(len(x)), labels]).mean()


def log_likelihood():
    (x, labels), model = moons(), nn.MLP([2, 16, 2], output=nn.LogSoftmax)
    return model, lambda: tx.nll_loss(model(x), labels)


def samples_in_columns():
    (x, labels), model = moons(), Xor()
    model.V, model.W = nn.Parameter(tx.randn(8, 2) / 2), nn.Parameter(tx.randn(2, 8) / 2)
    t = np.eye(2)[labels].T
    return model, lambda: -(t * tx.log_softmax(model.W @ np.tanh(model.V @ x.T), 0)).mean()


def policy_with_an_entropy_bonus():
    (x, actions), model = moons(), nn.MLP([2, 16, 2], nn.Tanh)
    costs = -1 - tx.rand(len(x)).numpy()

    def loss():
        log_p = tx.log_softmax(model(x))
        entropy = -(np.exp(log_p) * log_p).sum(1)
        return -(costs * log_p[np.arange(len(x)), actions] + entropy).mean()

    return model, loss


def generator_against_a_critic():
    noise, model = tx.randn(32, 4), nn.MLP([4, 16, 2], nn.Tanh, output=nn.Tanh)
    critic = nn.MLP([2, 16, 1], output=nn.Sigmoid).requires_grad_(False)
    return model, lambda: np.log(1 - critic(model(noise))).mean()


def attention_pooling():
    x, model = tx.randn(12, 4).numpy(), nn.ModuleList([nn.Linear(4, 1), nn.Linear(4, 1)])
    return model, lambda: ((tx.softmax(model[0](x), 0) * model[1](x)).sum() - 1) ** 2


def straight_through():
    (x, labels), model = moons(), nn.MLP([2, 16, 2], nn.Tanh)

    def loss():
        hidden = 4 * model[1](model[0](x))
        return tx.cross_entropy(model[2](hidden + (np.round(hidden) - hidden).detach()), labels)

    return model, loss


def positive_outputs():
    x, model = tx.randn(32, 2).numpy(), nn.MLP([2, 16, 1], output=nn.Softplus)
    t = x[:, :1] ** 2 + 0.1 * tx.randn(32, 1).numpy()
    return model, lambda: tx.mse_loss(model(x), t)


def sequence_model(layer, steps):
    x, model = tx.randn(steps, 8, 2).numpy(), nn.ModuleList([layer(2, 12), nn.Linear(12, 1)])
    return model, lambda: tx.mse_loss(model[1](model[0](x)[0][-1]), x[-3:, :, :1].sum(0))


def rnn():
    return sequence_model(nn.RNN, 12)


def lstm():
    return sequence_model(nn.LSTM, 25)


def gru():
    return sequence_model(nn.GRU, 25)


def next_step_of_a_long_sequence():
    x, model = tx.randn(80, 4, 2).numpy(), nn.ModuleList([nn.RNN(2, 8), nn.Linear(8, 2)])
    return model, lambda: tx.mse_loss(model[1](model[0](x)[0]), np.roll(x, 1, 0))


def example_attention():
    words = ["".join("abcdefgh"[i] for i in row) for row in tx.randint(0, 8, (8, 4)).tolist()]
    codes = examples.attention.encode([f"{word}>{word[::-1]}." for word in words])
    model = examples.attention.CharacterModel()
    return model, lambda: examples.attention.loss_fn(model(codes[:, :-1]), codes[:, 1:])


def example_lstm():
    rng, model = np.random.default_rng(tx.randint(0, 10**6).item()), examples.lstm.Reader()
    inputs, labels = examples.lstm.sequences(rng, 16)
    return model, lambda: tx.cross_entropy(model(*inputs), labels)


def some_digits():
    x, labels = load_digits(return_X_y=True)
    rows = tx.randint(0, len(x), 32).numpy()
    return x[rows] / 16, labels[rows]


def example_vae():
    (x, _), model = some_digits(), examples.vae.Autoencoder()
    return model, lambda: examples.vae.loss_fn(model(x), x)[0]


def example_ode():
    t, model = 4 * tx.rand(16, 1), examples.ode.Solution()
    return model, lambda: examples.ode.loss_fn(model, t)


def example_scalars():
    points = (4 * tx.rand(12, 2) - 2).tolist()
    model = examples.scalars.Network(6, random.Random(points[0][0]))
    signs = [1 if x**2 + y**2 < 2.5 else -1 for x, y in points]
    pairs = list(zip(points, signs, strict=True))
    return model, lambda: sum((1 - sign * model(point)).relu() for point, sign in pairs) / 12


def example_cnn():
    (x, labels), model = some_digits(), examples.cnn.network()
    return model, lambda: examples.cnn.loss_fn(model(x.reshape(-1, 1, 8, 8)), labels)


def example_digits():
    (x, labels), model = some_digits(), nn.MLP([64, 128, 10], dtype="float32")
    return model, lambda: tx.cross_entropy(model(x), labels)


HEALTHY = [
    xor_cross_entropy, xor_by_hand, xor_squared_error, relu_mlp, tanh_mlp, sigmoid_mlp,
    normalised_mlp, logistic_regression, regression, autoencoder, cnn, attention, recurrent, values,
    one_hot_embedding, hinge, hinge_of_a_separable_class, margins_between_classes, labels_by_hand,
    log_likelihood, samples_in_columns, policy_with_an_entropy_bonus, generator_against_a_critic,
    attention_pooling, straight_through, positive_outputs, rnn, lstm, gru,
    next_step_of_a_long_sequence, example_attention, example_lstm, example_vae, example_ode,
    example_scalars, example_cnn, example_digits, mean_of_one_hot_rows, symmetric_normalisation,
]  # fmt: skip


def train(optimizer, loss, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
