"""Draw every picture of the manual: `python examples/gallery.py docs/images`."""

import sys
from pathlib import Path

import cnn
import initialisation
import numpy as np
import xnor
import xor_cross_entropy
import xor_linear
import xor_squared_error

import tinygrad_xor as tx
from tinygrad_xor import experiments


def neuron():
    x1, x2, w1, w2, b = map(tx.Value, (2.0, 0.0, -1.5, 1.0, 3.5))
    y = (x1 * w1 + x2 * w2 + b).tanh()
    y.backward()
    return tx.draw(y, names=locals())


def xor(**options):
    tx.manual_seed(0)
    X = np.array([[1.0, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
    T = np.array([[0.0], [1], [1], [0]])
    V = tx.Tensor(2 * tx.rand(3, 4) - 1, requires_grad=True)
    W = tx.Tensor(2 * tx.rand(4, 1) - 1, requires_grad=True)
    H = tx.sigmoid(X @ V)
    Y = tx.sigmoid(H @ W)
    L = tx.binary_cross_entropy(Y, T, reduction="sum")
    L.backward()
    return tx.draw(L, names=locals(), **options)


def scalars():
    """A 3-4-4-1 network of Values."""
    tx.manual_seed(0)
    layers = [
        [[*map(tx.Value, row)] for row in tx.randn(m, n + 1).numpy() / 2]
        for n, m in [(3, 4), (4, 4), (4, 1)]
    ]
    x1, x2, x3 = x = [tx.Value(2.0), tx.Value(1.0), tx.Value(-1.0)]
    for layer in layers:
        x = [
            sum((w * a for w, a in zip(weights, x, strict=True)), b).tanh() for *weights, b in layer
        ]
    loss = (x[0] - 1) ** 2
    loss.backward()
    return tx.draw(loss, names={"x1": x1, "x2": x2, "x3": x3, "y": x[0], "loss": loss})


def loop():
    tx.manual_seed(0)
    U, W = tx.nn.Parameter(tx.randn(2, 3)), tx.nn.Parameter(0.4 * tx.randn(3, 3))
    xs, h = tx.randn(30, 2), np.zeros(3)
    for x in xs:
        h = tx.tanh(x @ U + h @ W)
    loss = h.sum()
    loss.backward()
    return tx.draw(loss, names=locals())


def convolutions():
    model, images, labels = cnn.network(), np.zeros((32, 1, 8, 8), "float32"), np.zeros(32, int)
    loss = cnn.loss_fn(model(images), labels)
    return tx.draw(loss, names=locals(), values=False)


def badly_wrong(loss):
    """A neuron that says 0.998 where the target is 0."""
    x, w, t = tx.Tensor(2.0), tx.Tensor(3.0, requires_grad=True), tx.Tensor(0.0)
    u = x * w
    y = tx.sigmoid(u)
    L = loss(y, t)
    L.backward()
    return tx.draw(L, names=locals())


def modules(depth):
    tx.manual_seed(0)
    model = tx.nn.MLP([64, 32, 1], tx.nn.Tanh)
    x, y = tx.randn(100, 64), tx.randn(100, 1)
    loss = tx.mse_loss(model(x), y)
    loss.backward()
    return tx.draw(loss, names=locals(), depth=depth)


def deep():
    tx.manual_seed(0)
    model = tx.nn.MLP([16] * 50 + [1], tx.nn.Sigmoid)
    x = tx.randn(100, 16)
    loss = model(x).mean()
    loss.backward()
    return tx.draw(loss, names=locals())


@np.errstate(all="ignore")
def nan():
    p = tx.Tensor([0.6, 0.5, -0.1], requires_grad=True)
    entropy = -np.sum(p * np.log(p))
    entropy.backward()
    return tx.draw(entropy, names=locals())


def wrong_rule():
    cube = tx.primitive(lambda x: x**3, lambda g, out, x: g * 2 * x**2, name="cube")
    x = tx.Tensor([0.5, -1.0], requires_grad=True, label="x")
    try:
        tx.testing.check_gradients(lambda x: np.tanh(cube(2 * x)).sum(), x)
    except tx.testing.GradientError as error:
        return error.draw()


def neurons():
    experiment = experiments.xnor()
    experiment.run(seed=0)
    return tx.draw(experiment.model, at=[1, 0])


def main(folder, seeds=200):
    drawings = {
        "neuron": neuron(),
        "xor": xor(),
        "backward": xor(backward=True),
        "flow_cross_entropy": badly_wrong(tx.binary_cross_entropy),
        "flow_squared_error": badly_wrong(tx.mse_loss),
        "modules": modules(depth=None),
        "modules_folded": modules(depth=1),
        "scalars": scalars(),
        "loop": loop(),
        "convolutions": convolutions(),
        "deep": deep(),
        "nan": nan(),
        "wrong_rule": wrong_rule(),
        "neurons": neurons(),
    }
    for name, drawing in drawings.items():
        drawing.save(folder / f"{name}.svg")
    drawings["xor"].steps().save(folder / "steps.html")
    for example in (xnor, xor_cross_entropy, xor_squared_error, xor_linear, initialisation):
        print(example.__name__)
        example.main(seeds).savefig(folder / f"{example.__name__}.png", dpi=100)
    print(f"Wrote the gallery to {folder}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "gallery"))
