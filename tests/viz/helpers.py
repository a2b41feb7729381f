import itertools
import operator
import re
import xml.etree.ElementTree as ElementTree

import numpy as np

import tinygrad_xor as tx

X = np.array([[1.0, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
T = np.array([[0.0], [1], [1], [0]])


def xor_graph():
    """The nodes of the XOR network by name, before any backward pass."""
    rng = np.random.default_rng(0)
    V = tx.Tensor(rng.uniform(-1, 1, (3, 4)), requires_grad=True)
    W = tx.Tensor(rng.uniform(-1, 1, (4, 1)), requires_grad=True)
    H = tx.sigmoid(X @ V)
    U = H @ W
    Y = tx.sigmoid(U)
    L = tx.binary_cross_entropy(Y, T, reduction="sum")
    return {"X": X, "T": T, "V": V, "W": W, "H": H, "U": U, "Y": Y, "L": L}


class ScalarNet:
    """A student's own network of Values, which is no Module."""

    def __init__(self, sizes, activation=tx.tanh):
        rng, self.activation = np.random.default_rng(0), activation
        self.layers = [
            [[*map(tx.Value, row)] for row in rng.uniform(-1, 1, (m, n + 1))]
            for n, m in itertools.pairwise(sizes)
        ]

    def __call__(self, x):
        for layer in self.layers:
            sums = (sum(map(operator.mul, ws, x, strict=False), b) for *ws, b in layer)
            x = list(map(self.activation, sums))
        return x[0] if len(x) == 1 else x

    def parameters(self):
        return [weight for layer in self.layers for neuron in layer for weight in neuron]


def xor_of_values(net):
    return sum((net(x[1:]) - t) ** 2 for x, (t,) in zip(X.tolist(), T.tolist(), strict=True))


def line_of(drawing, name):
    """The line of the text tree that describes `name`."""
    lines = (line.lstrip("│├└─ ") for line in str(drawing).splitlines())
    return next(line for line in lines if line.startswith(f"{name} "))


def numbers_in(text):
    return [float(x) for x in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]


def gradient_of(drawing, name):
    return numbers_in(line_of(drawing, name).split("  grad ")[1])


def svg_texts(drawing):
    root = ElementTree.fromstring(drawing.render("svg"))
    return ["".join(text.itertext()) for text in root.iterfind(".//{*}text")]


def statements(drawing, kind):
    """The DOT statements of the boxes, or of the arrows."""
    pattern = {"boxes": r"n\d+ \[", "arrows": r"n\d+ -> n\d+ \["}[kind]
    return [
        line for line in drawing.source.splitlines() if re.match(rf"\s*{pattern}(?!.*invis)", line)
    ]
