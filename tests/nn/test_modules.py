"""Modules find, save and convert their parameters, and layers compute what they should."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor import nn

close = np.testing.assert_allclose


class Nest(nn.Module):
    def __init__(self):
        shared = nn.Linear(2, 2, bias=False)
        self.scale = nn.Parameter(1.0)
        self.layers = [shared, (nn.Tanh(), shared)]
        self.heads = {"norm": nn.BatchNorm1d(2, affine=False), "up": self}
        self.register_buffer("mean", np.zeros(2))
        self.last = self.scale * 2  # a result, not a parameter


class Neuron(nn.Module):
    def __init__(self):
        self.w, self.b = [tx.Value(0.5), tx.Value(-0.5)], tx.Value(0)

    def forward(self, x):
        return sum((w * xi for w, xi in zip(self.w, x, strict=True)), self.b).tanh()


def test_parameters_are_found_once_wherever_they_are():
    model = Nest()
    assert [name for name, _ in model.named_parameters()] == ["scale", "layers.0.weight"]
    assert list(model.state_dict())[:4] == ["scale", "mean", "layers.0.weight", "layers.1.1.weight"]
    assert not any(module.training for module in model.eval().modules())
    visited = []
    assert model.apply(visited.append) is visited[-1]
    assert len(visited) == 4


def test_a_module_of_values():
    model = Neuron()
    model([1, 1]).backward()
    assert [p.grad for p in model.parameters()] == [1, 1, 1]
    model.zero_grad()
    model.load_state_dict({"w.0": 1, "w.1": 2, "b": 3})
    assert [(p.data, p.grad) for p in model.parameters()] == [(1, 0), (2, 0), (3, 0)]


def test_a_state_dict_is_a_snapshot_and_loads_whole_or_not_at_all():
    model = nn.MLP([2, 3, 1])
    saved, before = model.state_dict(), model[0].weight.tolist()
    nn.init.zeros_(model[0].weight)
    for bad, message in [({"2.bias": np.ones(2)}, "'2.bias'"), ({"extra": 1}, "no place")]:
        with pytest.raises(tx.Error, match=message):
            model.load_state_dict(saved | bad)
        assert not model[0].weight.any()
    model.load_state_dict({"0.weight": saved["0.weight"]}, strict=False)
    assert model[0].weight.tolist() == before


def test_assignment_drops_nothing_from_the_state():
    model = Nest()
    model.mean = 0.9 * model.mean + 1
    assert model.state_dict()["mean"].tolist() == [1, 1]
    with pytest.raises(tx.Error, match="buffer"):
        model.mean = model.mean * model.scale
    for numbers in np.ones(()), model.scale - 0.1:
        with pytest.raises(tx.Error, match=r"scale\.data ="):
            model.scale = numbers


def test_freezing_and_repr():
    model = nn.MLP([2, 3, 1], tx.tanh)
    model[0].requires_grad_(False)
    model(np.ones(2)).backward()
    assert [p.grad is None for p in model.parameters()] == [True, True, False, False]
    assert repr(model).splitlines()[:3] == [
        "MLP(  # 13 parameters, 9 frozen",
        "  0: Linear(2, 3)  # 9 parameters, 9 frozen",
        "  1: tanh",
    ]


def test_astype_keeps_the_same_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.LayerNorm(2))
    optimizer = tx.optim.Adam(model.parameters())
    out = model.astype("float32")([[1, 2], [3, 5]])
    out.sum().backward()
    optimizer.step()
    assert {x.dtype.name for x in [out, *optimizer.parameters()]} == {"float32"}
    assert model[1].num_batches_tracked.dtype.kind == "i"


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_run_goes_on_as_the_original_does(clone):
    def train(model, optimizer, schedule):
        tx.manual_seed(1)
        for _ in range(3):
            optimizer.zero_grad()
            tx.cross_entropy(model(np.eye(3)), [0, 1, 1]).backward()
            optimizer.step()
            schedule.step()
        return {name: x.tolist() for name, x in model.state_dict().items()}

    model = nn.Sequential(nn.MLP([3, 4, 2], nn.GELU), nn.BatchNorm1d(2), nn.Dropout(0.2))
    optimizer = tx.optim.AdamW(model.parameters(), lr=0.1)
    run = model, optimizer, tx.optim.CosineAnnealingLR(optimizer, 10)
    first = train(*run)
    twin = clone(run)
    assert train(*twin) == train(*run) != first


def test_dropout_draws_new_masks_until_eval():
    layer, x = nn.Dropout(0.25), nn.Parameter(np.ones(4000))
    first, second = layer(x), layer(x)
    first.sum().backward()
    assert first.tolist() == x.grad.tolist() != second.tolist()
    assert np.mean(first == 0).item() == pytest.approx(0.25, abs=0.03)
    assert first.max().item() == 4 / 3
    assert layer.eval()(x).tolist() == x.tolist()
    assert not nn.Dropout(1)([np.inf]).any()


def test_batch_norm_tracks_the_batches():
    layer, x = nn.BatchNorm1d(2, eps=0, momentum=None), np.array([[1.0, 0], [3, 4], [5, 5]])
    close(layer(x).numpy(), (x - x.mean(0)) / x.std(0), atol=1e-15)
    layer(x + 2)
    close(layer.eval()(x).numpy(), (x - x.mean(0) - 1) / x.std(0, ddof=1), atol=1e-15)


def test_convolution_is_a_sum_over_each_window():
    layer, x = nn.Conv2d(2, 3, (2, 3), stride=(2, 1), padding=1), tx.randn(2, 2, 5, 4).numpy()
    padded, out = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), layer(x).numpy()
    assert out.shape == (2, 3, 3, 4)
    for n, c, i, j in np.ndindex(out.shape):
        window = padded[n, :, 2 * i : 2 * i + 2, j : j + 3]
        close(out[n, c, i, j], (np.sum(window * layer.weight[c]) + layer.bias[c]).item())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(3, 2), (2, 2, 3)),
        (lambda: nn.Conv2d(2, 2, 2, padding="same", dilation=2, groups=2), (1, 2, 3, 3)),
        (lambda: nn.Sequential(nn.MaxPool2d(2, 1, padding=1), nn.Flatten()), (1, 1, 3, 3)),
        (lambda: nn.LayerNorm((2, 3)), (2, 2, 3)),
        (lambda: nn.BatchNorm1d(2), (3, 2, 2)),
        (lambda: nn.Sequential(nn.GELU("tanh"), nn.Softplus(2), nn.LogSoftmax(0)), (3, 2)),
        (lambda: nn.Sequential(nn.GELU(), nn.LeakyReLU(), nn.Identity(), nn.Softmax()), (3, 2)),
    ],
)
def test_layers_against_finite_differences(make, shape):
    layer = make()
    tx.testing.check_gradients(layer, tx.randn(shape).numpy(), order=2)
    assert layer.eval()(np.zeros((0, *shape[1:]))).size == 0


def test_an_embedding_adds_up_the_gradients_of_a_repeated_row():
    layer = nn.Embedding(3, 1)
    (layer([[2, 0, 2]])[0, :, 0] @ [1, 10, 100]).backward()
    assert layer.weight.grad.tolist() == [[10], [0], [101]]


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.kaiming_uniform_, (2 / 400) ** 0.5),
        (
            lambda w: nn.init.kaiming_normal_(w, mode="fan_out", nonlinearity="tanh"),
            5 / 3 / 200**0.5,
        ),
        (lambda w: nn.init.normal_(w, 1, 3), 3),
        (lambda w: nn.init.uniform_(w, -1, 5), 3**0.5),
    ],
)
def test_initialisers_have_their_spread(fill, std):
    weight = fill(nn.Parameter(np.zeros((50, 100, 2, 2), np.float32)))
    assert (weight.std().item(), weight.dtype) == (pytest.approx(std, rel=0.03), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(2.5, 1), "in_features"),
        (lambda: nn.Linear(2, 1, dtype=int), "float dtype"),
        (lambda: nn.MLP([3]), "widths"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), r"\*layers"),
        (lambda: nn.Module()(1), "forward"),
        (lambda: nn.Conv2d(3, 4, 2, groups=2), "divide"),
        (lambda: nn.Conv2d(1, 1, 2, stride=0), "stride"),
        (lambda: nn.Embedding(3, 2)([-1]), "not -1"),
        (lambda: nn.Embedding(3, 2)([1.0]), "integers"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 2))), r"\(3, 2\)"),
        (lambda: nn.BatchNorm1d(2)(np.ones((1, 2))), "eval"),
        (lambda: nn.Linear(1, 1).load_state_dict("file"), "tx.load"),
        (lambda: nn.Softplus(0), "beta"),
        (lambda: nn.Dropout(2), "probability"),
        (lambda: nn.init.xavier_uniform_(nn.Parameter([1.0])), "bias"),
        (lambda: Neuron().requires_grad_(False), "cannot be frozen"),
    ],
)
def test_refusal(call, message):
    with pytest.raises(tx.Error, match=message):
        call()
