"""Hypothesis strategies for your own tests. Shapes are small, and failures shrink to simple ones.

A domain is a closed interval `(low, high)`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from .. import nn
from ..autograd import Tensor
from ..errors import ArgumentError, whole_number
from ..functional.random import preserved_random_state

Domain = tuple[float, float]
Draw = Callable[[st.SearchStrategy[Any]], Any]
DEFAULT_DOMAIN = (-3.0, 3.0)


def _entries(domain: Domain, dtype: Any) -> st.SearchStrategy[float]:
    if np.shape(domain) != (2,) or not domain[0] <= domain[1]:
        raise ArgumentError(f"A domain is a pair (low, high) with low <= high, not {domain!r}.")
    if np.dtype(dtype).kind != "f":
        raise ArgumentError(f"Only floats have gradients, not {np.dtype(dtype)}.")
    kind, largest = np.dtype(dtype).type, float(np.finfo(dtype).max)
    low, high = max(domain[0], -largest), min(domain[1], largest)
    # The ends round inwards, so that no entry falls outside.
    low = np.nextafter(kind(low), kind(np.inf)) if float(kind(low)) < low else kind(low)
    high = np.nextafter(kind(high), kind(-np.inf)) if float(kind(high)) > high else kind(high)
    width: Any = np.finfo(dtype).bits
    return st.floats(float(low), float(high), width=width, allow_subnormal=False)


def tensors(
    shape: Any = None,
    domain: Domain = DEFAULT_DOMAIN,
    dtype: Any = np.float64,
    requires_grad: bool = True,
) -> st.SearchStrategy[Tensor]:
    """Tensors with entries in `domain`. `shape` is a shape, a strategy, or None for any small one.

    >>> from hypothesis import find
    >>> find(tx.testing.tensors(shape=(2,), domain=(1, 5)), lambda x: True)
    Tensor([1., 1.], requires_grad=True)
    """
    shape = npst.array_shapes(min_dims=0, max_dims=3, max_side=3) if shape is None else shape
    arrays = npst.arrays(dtype, shape, elements=_entries(domain, dtype), fill=st.nothing())
    return arrays.map(lambda array: Tensor(array, requires_grad))


def broadcastable(
    domains: Sequence[Domain], dtype: Any = np.float64
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """One Tensor in each of `domains`, with shapes that broadcast together."""
    base = npst.array_shapes(min_dims=0, max_dims=3, max_side=3)

    @st.composite
    def operands(draw: Draw) -> tuple[Tensor, ...]:
        full = draw(base)
        shapes = [full[draw(st.integers(0, len(full))) :] for _ in domains[1:]]
        shapes = [tuple(1 if draw(st.booleans()) else n for n in shape) for shape in shapes]
        pairs = zip(draw(st.permutations([full, *shapes])), domains, strict=True)
        return tuple(draw(tensors(shape, domain, dtype)) for shape, domain in pairs)

    return operands()


def broadcastable_pairs(
    domain: Domain = DEFAULT_DOMAIN, dtype: Any = np.float64
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    """Pairs of Tensors whose shapes broadcast together."""
    return broadcastable([domain, domain], dtype)


@st.composite
def matmul_pairs(
    draw: Draw, domain: Domain = DEFAULT_DOMAIN, dtype: Any = np.float64
) -> tuple[Tensor, ...]:
    """Pairs `(a, b)` for which `a @ b` works: vectors, matrices and batches of matrices."""
    shapes = npst.mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=1, max_side=3
    )
    return tuple(draw(tensors(shape, domain, dtype)) for shape in draw(shapes).input_shapes)


@st.composite
def networks(
    draw: Draw, max_layers: int = 3, max_width: int = 4, dtype: Any = np.float64
) -> tuple[nn.Module, Tensor]:
    """Pairs `(model, x)`: linear layers with activations between them, and a batch that fits."""
    width = st.integers(1, whole_number(max_width, "max_width"))
    widths = draw(st.lists(width, min_size=2, max_size=whole_number(max_layers, "max_layers") + 1))
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        with preserved_random_state():
            layer = nn.Linear(inputs, outputs, dtype=dtype)
        for parameter in layer.parameters():
            bound = math.sqrt(6 / inputs)
            parameter.data = draw(tensors(parameter.shape, (-bound, bound), dtype, False))
        layers += [layer, draw(st.sampled_from([nn.Tanh, nn.Sigmoid, nn.ReLU, nn.GELU]))()]
    x = tensors((draw(st.integers(1, 4)), widths[0]), dtype=dtype, requires_grad=False)
    return nn.Sequential(*layers[:-1]), draw(x)
