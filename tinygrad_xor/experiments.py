"""The two classic networks, XOR and XNOR, set up to be trained from many seeds.

>>> from tinygrad_xor import experiments
>>> run = experiments.xor().run(seed=0)
>>> run.solved, run.classes.tolist(), run.losses.shape
(True, [0, 1, 1, 0], (5000,))
>>> [run.solved for run in experiments.xor().study(range(3))]
[True, True, True]
"""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import nn, optim
from .autograd import Tensor, as_tensor, no_grad
from .compiler import compile
from .errors import ArgumentError, whole_number
from .functional.functions import sigmoid
from .functional.losses import binary_cross_entropy, mse_loss
from .functional.random import manual_seed, preserved_random_state
from .training import NonFiniteLoss, fit

INPUTS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
DIFFER = np.array([0, 1, 1, 0])  # each row's class, in both networks

# Sums, not means, as in the textbook formulas.
LOSSES: dict[str, Callable[[Any, Any], Tensor]] = {
    "cross-entropy": lambda y, t: binary_cross_entropy(y, t, reduction="sum"),
    "squared-error": lambda y, t: 0.5 * mse_loss(y, t, reduction="sum"),
}

Initialiser = Callable[[Tensor], Any]
_EPOCHS_AT_ONCE = 20_000  # a scan needs all its batches in memory


class XorNetwork(nn.Module):
    """`Y = σ(σ(XV) W)`. The first column of `X` is all ones, and stands in for a bias."""

    def __init__(self, linear: bool = False) -> None:
        self.V, self.W = nn.Parameter(np.zeros((3, 4))), nn.Parameter(np.zeros((4, 1)))
        self.linear = linear

    def forward(self, x: Any) -> Tensor:
        if self.linear:
            return ((x @ self.V).named("H") @ self.W).named("Y")
        return sigmoid(sigmoid(x @ self.V).named("H") @ self.W).named("Y")


@dataclass(frozen=True)
class Run:
    """How one seed went."""

    losses: np.ndarray  # for each epoch, summed over the four rows
    outputs: np.ndarray  # of the trained network, a row for each of `INPUTS`

    @property
    def classes(self) -> np.ndarray:
        if self.outputs.shape[1] > 1:
            return self.outputs.argmax(axis=1)
        return (self.outputs[:, 0] > 0.5 + 1e-9).astype(int)  # rounding error decides nothing

    @property
    def solved(self) -> bool:
        return bool(np.isfinite(self.outputs).all() and (self.classes == DIFFER).all())


@dataclass
class Experiment:
    """A network with its data and its training step, which is compiled once for all seeds."""

    model: nn.Module
    x: np.ndarray
    t: np.ndarray
    loss_name: str
    optimizer: optim.Optimizer
    initialise: Initialiser
    epochs: int
    batch_size: int

    def __post_init__(self) -> None:
        if self.loss_name not in LOSSES:
            raise ArgumentError(f"loss is one of {', '.join(LOSSES)}, not {self.loss_name!r}.")
        self._untrained = self.optimizer.state_dict()
        self.step = compile(functools.partial(_step, self.model, self.loss_name, self.optimizer))

    def loss(self) -> Tensor:
        """The loss over all four rows, with its graph, at the weights as they are now."""
        y = self.model(Tensor(self.x, label="X")).named("Y")
        return LOSSES[self.loss_name](y, Tensor(self.t, label="T")).named("L")

    def reset(self, seed: int) -> None:
        """Draw new weights from `seed`, and forget any momentum."""
        with preserved_random_state():
            manual_seed(seed)
            for parameter in self.model.parameters():
                self.initialise(parameter)
        self.optimizer.load_state_dict(self._untrained)
        self.optimizer.zero_grad()

    def run(self, seed: int, epochs: int | None = None) -> Run:
        """Train afresh from `seed`. The trained weights stay in `model`."""
        epochs = whole_number(self.epochs if epochs is None else epochs, "epochs")
        self.reset(seed)
        batches = [rows.reshape(-1, self.batch_size, rows.shape[1]) for rows in (self.x, self.t)]
        losses = []
        with np.errstate(all="ignore"):  # a run that diverges is a result like any other
            for done in range(0, epochs, _EPOCHS_AT_ONCE):
                count = min(_EPOCHS_AT_ONCE, epochs - done)
                steps = self.step.scan(*(np.tile(batch, (count, 1, 1)) for batch in batches))
                losses.append(steps.numpy().reshape(count, -1).sum(axis=1))
            with no_grad():
                return Run(np.concatenate(losses), self.model(as_tensor(self.x)).numpy())

    def _model_from(self, seed: int) -> nn.Module:
        self.reset(seed)
        return copy.deepcopy(self.model)

    def study(self, seeds: Iterable[int], epochs: int | None = None) -> list[Run]:
        """A `run` for each seed, all trained at once as an Ensemble."""
        epochs = whole_number(self.epochs if epochs is None else epochs, "epochs")
        own = copy.deepcopy(self)
        ensemble = nn.Ensemble(map(own._model_from, seeds))
        (group,), loss_fn = own.optimizer.param_groups, LOSSES[self.loss_name]
        optimizer = type(own.optimizer)(**{**group, "params": ensemble.parameters()})
        losses = np.full((epochs, len(ensemble)), np.nan)
        try:
            history = fit(
                ensemble, loss_fn, optimizer, self.x, self.t, epochs, self.batch_size, False
            )
        except NonFiniteLoss as error:  # every one of them
            history = error.history  # type: ignore[attr-defined]
        losses[: history.epochs] = history.loss * (len(self.x) // self.batch_size)
        with no_grad(), np.errstate(all="ignore"):
            outputs = ensemble(self.x).numpy()
        outputs[np.isnan(losses[-1])] = np.nan
        return list(map(Run, losses.T, outputs, strict=True))


def _step(model: nn.Module, loss_name: str, optimizer: optim.Optimizer, x: Any, t: Any) -> Tensor:
    optimizer.zero_grad()
    loss = LOSSES[loss_name](model(x), t)
    loss.backward()
    optimizer.step()
    return loss


def uniform(low: float, high: float) -> Initialiser:
    return functools.partial(nn.init.uniform_, a=low, b=high)


def xor(
    loss: str = "cross-entropy",
    rate: float = 0.11,
    *,
    linear: bool = False,
    initialise: Initialiser | None = None,
) -> Experiment:
    """The 3-4-1 network, trained on all four rows at once, from weights in U(-1, 1)."""
    if linear and loss != "squared-error":
        raise ArgumentError("A linear network gives no probabilities: use loss='squared-error'.")
    model = XorNetwork(linear)
    x, t = np.column_stack([np.ones(4), INPUTS]), DIFFER[:, None].astype(float)
    optimizer = optim.SGD(model.parameters(), rate)
    initialise = initialise or uniform(-1, 1)
    return Experiment(model, x, t, loss, optimizer, initialise, epochs=5000, batch_size=4)


def xnor(loss: str = "squared-error", rate: float = 0.1, *, momentum: float = 0.9) -> Experiment:
    """The 2-2-2 network, trained a row at a time, from weights in U(0, 1).

    Its targets are one-hot, and equal inputs are class 0: so its first output is their XNOR.
    """
    with preserved_random_state():
        model = nn.MLP([2, 2, 2], nn.Sigmoid, output=nn.Sigmoid)
    x, t = INPUTS.copy(), np.eye(2)[DIFFER]
    optimizer = optim.SGD(model.parameters(), rate, momentum)
    return Experiment(model, x, t, loss, optimizer, uniform(0, 1), epochs=10_000, batch_size=1)
