"""A hundred steps of each layer, loss, optimizer and schedule, beside PyTorch's, in float64.

A row is text that both libraries can run.
"""

import functools

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.trees import flatten

pytestmark = pytest.mark.torch
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11)
STEPS = 100


class Ours:
    nn, functions, optim, schedules, tensor = tx.nn, tx, tx.optim, tx.optim, tx.Tensor
    clip_norm = staticmethod(tx.optim.clip_grad_norm)
    clip_value = staticmethod(tx.optim.clip_grad_value)


class Theirs:
    def __init__(self):
        import torch

        self.nn, self.functions, self.tensor = torch.nn, torch.nn.functional, torch.tensor
        self.optim, self.schedules = torch.optim, torch.optim.lr_scheduler
        self.clip_norm = torch.nn.utils.clip_grad_norm_
        self.clip_value = torch.nn.utils.clip_grad_value_


class Run:
    def __init__(self, library, layers, loss, optimizer, schedule=None, clip="None"):
        self.library, self.loss, self.clip = library, loss, clip
        self.model = eval(f"Sequential({layers})", dict(vars(library.nn)))
        self.model = self.model if library is Ours else self.model.double()
        self.names = {"p": list(self.model.parameters()), "F": library.functions, "lib": library}
        self.optimizer = eval(optimizer, vars(library.optim) | self.names)
        self.schedule = schedule and eval(schedule, vars(library.schedules) | {"o": self.optimizer})

    def step(self, **data):
        names = self.names | {name: self.library.tensor(x) for name, x in data.items()}
        self.optimizer.zero_grad()
        loss = eval(self.loss, names | {"y": self.model(names["x"])})
        loss.backward()
        eval(self.clip, names)
        self.optimizer.step()
        if self.schedule:
            self.schedule.step()
        return loss.item()


def compare(layers="Linear(4, 3)", shape=(6, 4), loss="F.mse_loss(y, t)", **settings):
    settings = {"optimizer": "SGD(p, lr=0.05)"} | settings
    ours, theirs = (Run(library, layers, loss, **settings) for library in (Ours, Theirs()))
    assert list(ours.model.state_dict()) == list(theirs.model.state_dict())
    ours.model.load_state_dict(theirs.model.state_dict())
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        x = rng.integers(5, size=shape) if "Embedding" in layers else rng.normal(size=shape)
        out = ours.model.eval()(x).numpy()
        close(out, theirs.model.eval()(theirs.library.tensor(x)).detach().numpy(), strict=True)
        ours.model.train(), theirs.model.train()
        data = {
            "x": x,
            "t": rng.uniform(size=out.shape),
            "labels": rng.integers(out.shape[1], size=out.shape[:1] + out.shape[2:]),
            "w": rng.uniform(0.5, 2, out.shape[1]),
        }
        close(ours.step(**data), theirs.step(**data))
    for name, expected in theirs.model.state_dict().items():
        close(ours.model.state_dict()[name].numpy(), expected.numpy(), strict=True)
    return ours, theirs


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        *[
            (f"Linear(4, 5), {layer}, Linear(5, 3, bias=False)", (6, 4))
            for layer in (
                *("Sigmoid()", "Tanh()", "ReLU()", "LeakyReLU()", "LeakyReLU(0.3)", "Identity()"),
                *("GELU()", "GELU('tanh')", "Softplus()", "Softplus(2)", "Dropout(0.0)"),
                *("Softmax(dim=1)", "LogSoftmax(0)", "LayerNorm(5)", "LayerNorm(5, bias=False)"),
                *(
                    "BatchNorm1d(5)",
                    "BatchNorm1d(5, 1e-3, None, False)",
                    "Sequential(Linear(5, 5))",
                ),
            )
        ],
        ("Linear(4, 3), BatchNorm1d(2), LayerNorm([2, 3]), Flatten()", (5, 2, 4)),
        ("Embedding(5, 3), LayerNorm(3, elementwise_affine=False), Flatten(0, 1)", (4, 6)),
        ("Conv2d(2, 3, 3)", (2, 2, 5, 6)),
        ("Conv1d(2, 4, 3, 2, 1), SiLU(), Conv1d(4, 2, (2,), 1, 'same', 3, 2, False)", (3, 2, 9)),
        ("Conv2d(2, 3, 1), BatchNorm2d(3), AvgPool2d(2), AvgPool2d((2, 3), 1, 1)", (2, 2, 5, 6)),
        ("Conv2d(1, 2, 1), AvgPool2d(3, 2, 1, count_include_pad=False)", (1, 5, 6)),
        ("Conv2d(2, 3, (2, 3), stride=(2, 1), padding=(1, 2), bias=False)", (2, 5, 6)),
        ("Conv2d(4, 2, 2, padding='same', dilation=(2, 3), groups=2)", (2, 4, 5, 6)),
        (
            "Conv2d(1, 2, 3, padding=1), ReLU(), MaxPool2d(2), Flatten(), Linear(12, 2)",
            (3, 1, 5, 6),
        ),
        ("Conv2d(1, 2, 1), MaxPool2d((3, 2), stride=1, padding=1, dilation=(1, 2))", (3, 1, 5, 6)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_layer(layers, shape):
    compare(layers, shape)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "loss",
    [
        "mse_loss(y, t",
        "l1_loss(y, t",
        "huber_loss(y, t, delta=0.4",
        "binary_cross_entropy(y.sigmoid(), t",
        "binary_cross_entropy(0.1 + 0.8 * y.sigmoid(), t, weight=w",
        "binary_cross_entropy_with_logits(y, t",
        "binary_cross_entropy_with_logits(y, t, weight=t, pos_weight=w",
        "cross_entropy(y, labels",
        "cross_entropy(y, labels, weight=w",
        "cross_entropy(y, labels, weight=w, label_smoothing=0.2",
        "cross_entropy(y, t, weight=w, label_smoothing=0.2",
        "cross_entropy(y[0], labels[0], weight=w",
        "cross_entropy(y.reshape(2, 3, 3), labels.reshape(2, 3), weight=w",
        "cross_entropy(y, labels * (labels != 1) - 100 * (labels == 1) * (t[:, 0] > 0.5)",
        "cross_entropy(y, labels * (t[:, 0] > 0.7), weight=w, ignore_index=2, label_smoothing=0.1",
        "nll_loss(F.log_softmax(y, 1), labels * (t[:, 0] > 0.7), ignore_index=1",
        "nll_loss(F.log_softmax(y, 1), labels, weight=w",
    ],
)
def test_loss(loss, reduction):
    compare(loss=f"F.{loss}, reduction={reduction!r}).mean()")


@pytest.mark.parametrize(
    "optimizer",
    [
        *(f"{name}(p)" for name in ("SGD", "Adagrad", "RMSprop", "Adam", "AdamW")),
        "SGD(p, 0.05, 0.9, weight_decay=0.1)",
        "SGD(p, 0.05, momentum=0.9, nesterov=True)",
        "Adagrad(p, 0.1, 0.01, 0.1, 0.5, 1e-3)",
        "RMSprop(p, 0.01, 0.9, 1e-4, 0.1, 0.5, True)",
        "Adam(p, 0.01, (0.8, 0.9), 1e-4, 0.1)",
        "AdamW([{'params': p[:1], 'lr': 0.05}, {'params': p[1:], 'weight_decay': 0}], 0.01)",
    ],
)
def test_optimizer(optimizer):
    ours, theirs = compare(optimizer=optimizer)
    found, expected = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    for position, state in expected["state"].items():
        for name, values in state.items():
            close(found["state"][position][name].numpy(), values.numpy())
    for group, reference in zip(found["param_groups"], expected["param_groups"], strict=True):
        assert group.items() <= reference.items()

    resumed = Run(Ours, "Linear(4, 3)", ours.loss, optimizer)
    resumed.model.load_state_dict(theirs.model.state_dict())
    resumed.optimizer.load_state_dict(expected)
    for _ in range(3):
        close(*(run.step(x=np.eye(4), t=np.eye(4, 3)) for run in (resumed, theirs)))


@pytest.mark.parametrize(
    "settings",
    [
        {"schedule": "StepLR(o, 7, 0.8)"},
        {"schedule": "CosineAnnealingLR(o, 100)"},
        {"schedule": "CosineAnnealingLR(o, 30, eta_min=0.01)"},
        {"clip": "lib.clip_norm(p, 0.3)"},
        {"clip": "lib.clip_norm(p, 0.1, norm_type=float('inf'))"},
        {"clip": "lib.clip_value(p, 0.05)"},
    ],
    ids=str,
)
def test_schedules_and_clipping(settings):
    ours, theirs = compare(optimizer="SGD(p, 0.05, momentum=0.9)", **settings)
    if ours.schedule:
        assert ours.schedule.state_dict().keys() <= theirs.schedule.state_dict().keys()


def agree(layer, call):
    """`call(library, layer)` gives outputs. They, and their sum's gradients, must be the same."""
    ours, theirs = (eval(layer, vars(library.nn)) for library in (Ours, Theirs()))
    assert list(ours.state_dict()) == list(theirs.double().state_dict())
    ours.load_state_dict(theirs.state_dict())

    def outputs(library, model):
        found = [y for y in flatten(call(library, model))[0] if y is not None]
        sum((y**3).sum() for y in found).backward()
        return [y.detach() for y in found] + [p.grad for p in model.parameters()]

    for a, b in zip(outputs(Ours, ours), outputs(Theirs(), theirs), strict=True):
        close(a.numpy(), b.numpy(), strict=True)


@pytest.mark.parametrize("way", ["plain", "state", "alone", "lengths"])
@pytest.mark.parametrize(
    "layer",
    [
        "RNN(3, 4)",
        "RNN(3, 4, 2, 'relu', False, True)",
        "LSTM(3, 4)",
        "LSTM(3, 4, 2, batch_first=True, bidirectional=True)",
        "GRU(3, 4, 3, False)",
        "GRU(3, 4, 2, bidirectional=True)",
    ],
)
def test_recurrent_layer(layer, way):
    from torch.nn.utils import rnn

    rng, lengths = np.random.default_rng(0), [5, 1, 3, 5, 2]
    x, starts = rng.normal(size=(5, 5, 3)), rng.normal(size=(2, 6, 5, 4))

    def call(library, model):
        depth = model.num_layers * (1 + model.bidirectional)
        h, c = (library.tensor(start[:depth]) for start in starts)
        given = library.tensor(x[0] if way == "alone" else x)
        if way != "lengths":
            return model(given, None if way != "state" else (h, c) if "LSTM" in layer else h)
        if library is Ours:
            return model(given, lengths=lengths)
        out, last = model(rnn.pack_padded_sequence(given, lengths, model.batch_first, False))
        return rnn.pad_packed_sequence(out, model.batch_first)[0], last

    agree(layer, call)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        ("(4, 2)", ""),
        ("(4, 1, bias=False, batch_first=True)", "key_padding_mask=t(padding), need_weights=False"),
        ("(4, 2)", "attn_mask=t(ahead), is_causal=True, key_padding_mask=t(padding)"),
        ("(4, 2, kdim=3, vdim=2)", "attn_mask=t(added), average_attn_weights=False"),
    ],
)
def test_attention(layer, options):
    rng = np.random.default_rng(0)
    x, names = rng.normal(size=(3, 5, 5, 4)), {"added": rng.normal(size=(10, 5, 5))}
    names |= {"ahead": ~np.tri(5, dtype=bool), "padding": np.arange(5) >= np.c_[[5, 1, 3, 5, 2]]}

    def call(library, model):
        given = map(library.tensor, (x[0], x[1, ..., : model.kdim], x[2, ..., : model.vdim]))
        return model(*given, **eval(f"dict({options})", names | {"t": library.tensor}))

    agree(f"MultiheadAttention{layer}", call)


def test_bfloat16_weights(tmp_path):
    import torch
    from safetensors.torch import save_file

    state = torch.nn.Linear(3, 2).bfloat16().state_dict()
    save_file(state, tmp_path / "weights")
    direct, from_file = tx.nn.Linear(3, 2), tx.load(tx.nn.Linear(3, 2), tmp_path / "weights")
    direct.load_state_dict(state)
    assert direct.weight.tolist() == from_file.weight.tolist() == state["weight"].tolist()
