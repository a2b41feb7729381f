"""Recurrent layers, on `tx.scan`. Their arguments, weights and results are PyTorch's."""

import math
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.tensor import as_float
from ..calls import one_call
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..functional.functions import check_probability, dropout, linear
from ..ops.activations import relu, sigmoid
from ..ops.op import require
from ..transforms.scans import scan
from . import init
from .layers import filled
from .module import Module

State = tuple[Any, ...]  # `(h,)`, or `(h, c)`


class _Recurrent(Module):
    weight_ih_l0: Tensor
    _gates: int
    _states = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        self.input_size = whole_number(input_size, "input_size")
        self.hidden_size = whole_number(hidden_size, "hidden_size")
        self.num_layers = whole_number(num_layers, "num_layers")
        check_probability(dropout)
        self.bias, self.batch_first, self.dropout = bool(bias), bool(batch_first), dropout
        self.bidirectional = bool(bidirectional)
        rows, bound = self._gates * hidden_size, 1 / math.sqrt(hidden_size)
        for layer in range(num_layers):
            width = len(self._suffixes(layer)) * hidden_size if layer else input_size
            shapes = {"weight_ih": (rows, width), "weight_hh": (rows, hidden_size)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}  # type: ignore[dict-item]
            for suffix in self._suffixes(layer):
                for name, shape in shapes.items():
                    setattr(
                        self, name + suffix, init.uniform_(filled(shape, 0, dtype), -bound, bound)
                    )

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _cell(self, incoming: Any, recurrent: Any, state: State) -> State:
        """The next state, from the weighted sums of the input and of `h`."""
        raise NotImplementedError

    @one_call
    def forward(self, x: Any, hx: Any = None, lengths: Any = None) -> tuple[Tensor, Any]:
        """The last layer's output at each step, and each layer's last state.

        With `lengths`, each sequence ends there: its later outputs are 0, and its state stays.
        """
        x = as_float(x, self.weight_ih_l0.dtype)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.size:
            layout = "batch, steps" if self.batch_first else "steps, batch"
            raise ShapeError(
                f"This {type(self).__name__} takes ({layout}, {self.input_size}), or one sequence "
                f"of (steps, {self.input_size}), not {x.shape}."
            )
        is_turned = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if is_turned else x
        is_real = None if lengths is None else _before_ends(as_tensor(lengths), x.shape[:-1])
        x = x if is_real is None else np.where(is_real, x, 0)  # the padding may be NaN
        starts, ends = iter(self._starts(hx, x)), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            runs = [self._run(x, next(starts), is_real, end) for end in self._suffixes(layer)]
            ends += [state for state, _ in runs]
            x = np.concatenate([outputs for _, outputs in runs], -1)
        finals = tuple(map(np.stack, zip(*ends, strict=True)))
        return x.swapaxes(0, 1) if is_turned else x, finals if self._states > 1 else finals[0]

    def _starts(self, hx: Any, x: Any) -> list[State]:
        """A first state for each layer and direction."""
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size)
        dtype = np.result_type(x.dtype, self.weight_ih_l0.dtype)
        if hx is None:
            return [(np.zeros(shape[1:], dtype),) * self._states] * shape[0]
        is_pair = self._states > 1 and isinstance(hx, tuple | list)
        given = [as_float(part, dtype) for part in (hx if is_pair else [hx])]
        if [part.shape for part in given] != [shape] * self._states:
            wanted = "a pair (h, c), each" if self._states > 1 else "one array"
            raise ShapeError(
                f"The first state must be {wanted} of shape {shape}, that is (layers × directions, "
                f"batch, units), not {[part.shape for part in given]}."
            )
        return list(zip(*given, strict=True))

    def _run(self, x: Any, start: State, is_real: Any, suffix: str) -> tuple[State, Any]:
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        w_in, w_back, b_in, b_back = (vars(self).get(name + suffix) for name in names)
        cell = self._cell

        def step(state: State, row: tuple[Any, Any]) -> tuple[State, Any]:
            new = cell(linear(row[0], w_in, b_in), linear(state[0], w_back, b_back), state)
            if row[1] is None:
                return new, new[0]
            kept = tuple(np.where(row[1], a, b) for a, b in zip(new, state, strict=True))
            return kept, np.where(row[1], new[0], 0)

        start = tuple(map(as_tensor, start))
        return scan(step, start, (x, is_real), reverse=suffix.endswith("reverse"))

    def extra_repr(self) -> str:
        usual = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0}
        usual |= {"bidirectional": False, "nonlinearity": "tanh"}  # type: ignore[dict-item]
        others = [f", {k}={x!r}" for k, x in vars(self).items() if k in usual and x != usual[k]]
        return f"{self.input_size}, {self.hidden_size}{''.join(others)}"


def _before_ends(lengths: Any, shape: tuple[int, ...]) -> Any:
    """Whether each step of each sequence is real, with a last axis of 1."""
    if lengths.dtype.kind not in "iu":
        raise UnsupportedError(f"lengths are integers, not {lengths.dtype}. Use .astype(int).")
    if lengths.shape != shape[1:]:
        raise ShapeError(
            f"Give one length for each sequence: shape {shape[1:]}, not {lengths.shape}."
        )
    lengths = lengths.astype(np.int64)
    message = f"A length must be from 0 to the {shape[0]} steps that there are, not {{}}."
    require((lengths >= 0) & (lengths <= shape[0]), lengths, message=message)
    return np.arange(shape[0]).reshape(-1, *[1] * len(shape)) < lengths[..., None]


class RNN(_Recurrent):
    """`h = tanh(x Wᵀ + b + h Uᵀ + c)` at each step of sequences of shape (steps, batch, features).

    >>> outputs, last = tx.nn.RNN(3, 4)(np.ones((7, 5, 3)))
    >>> outputs.shape, last.shape
    ((7, 5, 4), (1, 5, 4))
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ArgumentError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, dtype=dtype)

    def _cell(self, incoming: Any, recurrent: Any, state: State) -> State:
        return ((relu if self.nonlinearity == "relu" else np.tanh)(incoming + recurrent),)


class LSTM(_Recurrent):
    """Long short-term memory. Its state is a pair `(h, c)`, and `lengths=` ends padded sequences.

    >>> layer = tx.nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    >>> outputs, (h, c) = layer(np.ones((2, 7, 3)), lengths=[7, 2])
    >>> outputs.shape, h.shape, bool(outputs[1, 2:].any())
    ((2, 7, 8), (2, 2, 4), False)
    """

    _gates, _states = 4, 2

    def _cell(self, incoming: Any, recurrent: Any, state: State) -> State:
        admit, keep, candidate, show = np.split(incoming + recurrent, 4, -1)
        memory = sigmoid(keep) * state[1] + sigmoid(admit) * np.tanh(candidate)
        return sigmoid(show) * np.tanh(memory), memory


class GRU(_Recurrent):
    """Gated recurrent units.

    >>> tx.nn.GRU(3, 4, num_layers=2)(np.ones((7, 3)))[1].shape
    (2, 4)
    """

    _gates = 3

    def _cell(self, incoming: Any, recurrent: Any, state: State) -> State:
        (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = (
            np.split(sums, 3, -1) for sums in (incoming, recurrent)
        )
        candidate = np.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return (candidate + sigmoid(x_keep + h_keep) * (state[0] - candidate),)
