"""`MultiheadAttention`, with PyTorch's arguments, weights and masks."""

import math
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.tensor import as_float
from ..calls import one_call
from ..errors import ArgumentError, ShapeError, UnsupportedError, whole_number
from ..functional.functions import check_probability, dropout, linear, softmax
from . import init
from .layers import Linear, filled
from .module import Module


class MultiheadAttention(Module):
    """Each query takes a mean of the values, weighted by how well it matches their keys.

    Sequences are (steps, batch, features), unless `batch_first`. A mask is True where attention is
    barred, or holds floats to add to the scores. A query that may see no key attends to nothing.

    >>> x = np.ones((7, 2, 8))
    >>> outputs, weights = tx.nn.MultiheadAttention(8, 2)(x, x, x, is_causal=True)
    >>> outputs.shape, weights[0, 1, :3].tolist()
    ((7, 2, 8), [0.5, 0.5, 0.0])
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        self.embed_dim = width = whole_number(embed_dim, "embed_dim")
        self.num_heads = whole_number(num_heads, "num_heads")
        if width % num_heads:
            raise ArgumentError(f"num_heads={num_heads} must divide embed_dim={width}.")
        check_probability(dropout)
        self.kdim, self.vdim = (whole_number(n or width, "kdim and vdim") for n in (kdim, vdim))
        self.dropout, self.batch_first = dropout, bool(batch_first)
        shapes = {"in_proj_weight": (3 * width, width)}
        if not self.kdim == self.vdim == width:
            columns = zip("qkv", (width, self.kdim, self.vdim), strict=True)
            shapes = {f"{name}_proj_weight": (width, n) for name, n in columns}
        for name, shape in shapes.items():
            setattr(self, name, init.xavier_uniform_(filled(shape, 0, dtype)))
        self.in_proj_bias = filled(3 * width, 0, dtype) if bias else None
        self.out_proj = Linear(width, width, bias, dtype)
        if bias:
            init.zeros_(self.out_proj.bias)

    @one_call
    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs, and the weights (batch, queries, keys), for each head unless averaged."""
        inputs = self._batch_first([query, key, value])
        q, k, v = map(self._heads, inputs, *self._projections(), strict=True)
        scores = (q * (1 / math.sqrt(q.shape[-1]))) @ k.mT
        masks = _masks(scores.shape, key_padding_mask, attn_mask, is_causal)
        weights = dropout(_masked_softmax(scores, masks), self.dropout, self.training)
        out = self.out_proj((weights @ v).swapaxes(-2, -3).reshape(inputs[0].shape))
        out = out.swapaxes(0, 1) if out.ndim == 3 and not self.batch_first else out
        if not need_weights:
            return out, None
        return out, weights.mean(-3) if average_attn_weights else weights

    def _batch_first(self, given: list[Any]) -> list[Any]:
        given = [as_float(x, self.out_proj.weight.dtype) for x in given]
        q, k, v = (x.swapaxes(0, 1) if x.ndim == 3 and not self.batch_first else x for x in given)
        widths = self.embed_dim, self.kdim, self.vdim
        fits = q.ndim == k.ndim in (2, 3) and q.shape[:-2] == k.shape[:-2]
        if not fits or k.shape[:-1] != v.shape[:-1] or tuple(x.shape[-1] for x in given) != widths:
            layout = "batch, steps" if self.batch_first else "steps, batch"
            raise ShapeError(
                f"Query, key and value must be ({layout}, features) with {widths} features, one "
                f"batch size, and as many keys as values, not {[x.shape for x in given]}."
            )
        return [q, k, v]

    def _projections(self) -> tuple[list[Any], list[Any]]:
        own = vars(self)
        apart = [own.get(f"{name}_proj_weight") for name in "qkv"]
        weights = np.split(own["in_proj_weight"], 3) if "in_proj_weight" in own else apart
        return weights, [None] * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)  # type: ignore[call-overload]

    def _heads(self, x: Tensor, weight: Any, bias: Any) -> Any:
        """(batch, heads, steps, features of one head)."""
        shape = *x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads
        return linear(x, weight, bias).reshape(shape).swapaxes(-2, -3)

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, {self.num_heads}" + ", batch_first=True" * self.batch_first


def _masks(shape: tuple[int, ...], padding: Any, pairs: Any, is_causal: bool) -> list[Any]:
    """Each in a shape that broadcasts to that of the scores."""
    *batch, heads, queries, keys = shape
    masks = [~np.tri(queries, keys, dtype=bool)] if is_causal and pairs is None else []
    if padding is not None:
        padding = _checked(padding, "key_padding_mask", [(*batch, keys)])
        masks.append(padding[..., None, None, :])
    if pairs is not None:
        each = (math.prod(batch) * heads, queries, keys)
        pairs = _checked(pairs, "attn_mask", [(queries, keys), each])
        masks.append(pairs if pairs.ndim == 2 else pairs.reshape(shape))
    return masks


def _checked(mask: Any, name: str, shapes: list[tuple[int, ...]]) -> Any:
    mask = as_tensor(mask)
    if mask.dtype.kind not in "bf":
        raise UnsupportedError(
            f"{name} holds {mask.dtype}, which could mean either of two things. Give booleans that "
            "are True where attention is barred, or floats to add to the scores."
        )
    if mask.shape not in shapes:
        raise ShapeError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {mask.shape}."
        )
    return mask


def _masked_softmax(scores: Any, masks: list[Any]) -> Any:
    if not masks:
        return softmax(scores)
    is_barred: Any = False
    for mask in masks:
        is_barred = is_barred | (mask if mask.dtype == bool else mask == -np.inf)
        if mask.dtype != bool:
            scores = scores + np.where(mask == -np.inf, 0, mask).astype(scores.dtype)
    is_blind = is_barred.all(-1, keepdims=True)
    weights = softmax(np.where(is_barred & ~is_blind, -np.inf, scores))
    return np.where(is_blind, 0, weights)
