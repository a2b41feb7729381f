"""Convolution and pooling as single terms, each with the line that says what its sign means."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd import Tensor
from ..autograd.mode import using
from ..functional import windows
from ..inspection.gradients import gradients
from ..ops import Array, Op

if TYPE_CHECKING:
    from .notation import Text

_PUBLIC: list[Any] = [windows.conv1d, windows.conv2d, windows.max_pool2d, windows.avg_pool2d]
FUNCTIONS = [*map(inspect.unwrap, _PUBLIC)]


class Sliding(Op):
    """`meaning(style, operands)` gives the two sides of its line of notation."""

    meaning: Callable[[Text, list[str]], tuple[str, str]]


def _sliding(name: str, forward: Any, meaning: Any, *rules: Any, sign: str = "") -> Sliding:
    op = Sliding(name, _unwatched(forward), rules, sign=sign)
    op.meaning = meaning
    return op


def _unwatched(function: Callable[..., Array]) -> Callable[..., Array]:
    def run(*args: Array) -> Array:
        with using(watcher=None, grad=True):
            return function(*args)

    return run


def _pulled(function: Callable[..., Tensor], g: Array, at: Array) -> Array:
    x = Tensor(at, requires_grad=True)
    return gradients(function(x), np.asarray(g))[x]


def as_terms(function: Any, x: Array, **options: Any) -> Array:
    """`function(x, **options)`, written with the ops of this file."""
    if "weight" not in options:
        return _pooling(function, x, options)(x)
    weight, bias = options.pop("weight"), options.pop("bias")
    x = x if x.dtype == weight.dtype else x.astype(weight.dtype)
    out = _convolution(function, x, weight, options)(x, weight)
    if bias is None:
        return out
    return out + bias.astype(weight.dtype).reshape(len(weight), *[1] * (weight.ndim - 2))


def _places(size: Any, stride: Any, padding: Any, dilation: Any) -> list[str]:
    """Where entry p of window i lies along each axis, as in `2i+p-1`."""
    places, count = [], len(size)
    for axis, n in enumerate(size):
        step, gap = (np.broadcast_to(x, count)[axis] for x in (stride, dilation))
        if isinstance(padding, str):
            margin = (n - 1) * gap // 2 * (padding == "same")
        else:
            margin = np.broadcast_to(padding, count)[axis]
        place = f"{step if step > 1 else ''}{'ij'[axis]}+{gap if gap > 1 else ''}{'pq'[axis]}"
        places.append(f"{place}-{margin}" if margin else place)
    return places


def _convolution(function: Any, x: Array, weight: Array, options: dict[str, Any]) -> Sliding:
    (filters, depth, *size), groups = weight.shape, options["groups"]
    places = _places(size, options["stride"], options["padding"], options["dilation"])
    channel = "c" if groups == 1 else f"c+{depth}(o//{filters // groups})"
    n, ij, pq = "n" * (x.ndim == weight.ndim), "ij"[: len(size)], "pq"[: len(size)]
    reads, writes, taps = ([*n, channel, *places], [*n, "o", *ij], ["o", "c", *pq])
    zeros = [np.zeros(each.shape, weight.dtype) for each in (x, weight)]

    def run(x: Array, weight: Array) -> Tensor:
        return function(x, weight, **options)

    def meaning(sign: str, result: list[str], over: str, *indices: list[str]) -> Any:
        def sides(style: Text, operands: list[str]) -> tuple[str, str]:
            left = style.brackets.format(f" {style.sign(sign)} ".join(operands)) + _at(result)
            factors = (text + _at(index) for text, index in zip(operands, indices, strict=True))
            return left, f"{style.sum_over(over)} {style.space.join(factors)}"

        return sides

    def scattered(style: Text, operands: list[str]) -> tuple[str, str]:
        ends = [*"e" * (groups > 1), *"kl"[: len(size)]]
        result = [*n, "e" if groups > 1 else "c", *ends[groups > 1 :]]
        over = "o" + "c" * (groups > 1) + ij + pq
        left, right = meaning("⋆ᵀ", result, over, writes, taps)(style, operands)
        pairs = zip(ends, reads[-len(ends) :], strict=True)
        return left, right + style.prose(" where ") + ", ".join(f"{a} = {b}" for a, b in pairs)

    by_x = _sliding(
        "transposed", lambda g, w: _pulled(lambda x: run(x, w), g, zeros[0]), scattered, sign="⋆ᵀ"
    )
    by_weight = _sliding(
        "correlate",
        lambda x, g: _pulled(lambda w: run(x, w), g, zeros[1]),
        meaning("⋆", taps, n + ij, reads, writes),
        sign="⋆",
    )
    return _sliding(
        "convolve",
        lambda x, w: run(x, w)._value,
        meaning("⋆", writes, "c" + pq, reads, taps),
        lambda g, out, x, w: by_x(g, w),
        lambda g, out, x, w: by_weight(x, g),
        sign="⋆",
    )


def _pooling(function: Any, x: Array, options: dict[str, Any]) -> Sliding:
    size = windows.pair(options["kernel_size"], "kernel_size")
    stride = size if options["stride"] is None else options["stride"]
    places = _places(size, stride, options["padding"], options.get("dilation", 1))
    lead, is_max = [*"n" * (x.ndim == 4), "c"], "dilation" in options
    name = "maxpool" if is_max else "avgpool"

    def forward(style: Text, operands: list[str]) -> tuple[str, str]:
        entry = style.call("max" if is_max else "mean", [operands[0] + _at([*lead, *places])])
        reach = style.prose(" over ") + f"p < {size[0]}, q < {size[1]}"
        return style.call(name, operands).text + _at([*lead, *"ij"]), entry.text + reach

    def backward(style: Text, operands: list[str]) -> tuple[str, str]:
        fate = ", put at the largest entry of" if is_max else ", shared equally over"
        words = [style.prose("each entry of "), operands[0], style.prose(f"{fate} its window of ")]
        return style.call("unpool", operands).text, "".join([*words, operands[1]])

    def run(x: Array) -> Tensor:
        return function(x, **options)

    unpool = _sliding("unpool", lambda g, x: _pulled(run, g, x), backward)
    return _sliding(name, lambda x: run(x)._value, forward, lambda g, out, x: unpool(g, x))


def _at(indices: list[str]) -> str:
    return f"[{','.join(indices)}]"
