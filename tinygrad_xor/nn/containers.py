"""Modules made of other modules."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from ..errors import ArgumentError, UnsupportedError
from .layers import Linear
from .module import Module
from .stateless import ReLU


class ModuleList(Module):
    """Layers under the names 0, 1, 2... A plain list works as well; this is for PyTorch code."""

    def __init__(self, layers: Iterable[Any] = ()) -> None:
        self.layers: list[Any] = []
        for layer in layers:
            self.append(layer)

    def append(self, layer: Any) -> Self:
        if isinstance(layer, type) or not callable(layer):
            raise UnsupportedError(
                f"{type(self).__name__} takes layers or functions, not {layer!r}. "
                "Write ReLU() for ReLU, and Sequential(*layers) for a list."
            )
        self.layers.append(layer)
        return self

    def _members(self) -> list[tuple[str, Any]]:
        return [(name.removeprefix("layers."), member) for name, member in super()._members()]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __getitem__(self, index: Any) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Any) -> None:
        self.layers[index] = layer


class Sequential(ModuleList):
    """Layers, or plain functions, applied one after another.

    >>> tx.nn.Sequential(tx.nn.Linear(2, 3), tx.nn.Tanh())
    Sequential(  # 9 parameters
      0: Linear(2, 3)  # 9 parameters
      1: Tanh()
    )
    """

    def __init__(self, *layers: Any) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class MLP(Sequential):
    """Linear layers of the given widths, `activation` between them, and `output` after the last.

    >>> model = tx.nn.MLP([2, 4, 1], tx.nn.Tanh, output=tx.nn.Sigmoid)
    >>> model(np.ones((5, 2))).shape
    (5, 1)
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Callable[..., Any] | None = ReLU,
        output: Callable[..., Any] | None = None,
        *,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        if not isinstance(sizes, Iterable) or len(sizes := list(sizes)) < 2:
            raise ArgumentError(
                f"MLP takes the widths from input to output, such as [2, 4, 1], not {sizes!r}."
            )
        super().__init__()
        for position, (n_in, n_out) in enumerate(itertools.pairwise(sizes), start=2):
            self.append(Linear(n_in, n_out, bias, dtype))
            after = activation if position < len(sizes) else output
            if after is not None:
                self.append(after() if isinstance(after, type) else after)
