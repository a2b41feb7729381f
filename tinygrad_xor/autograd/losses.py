"""Loss functions, with PyTorch's names and numbers. Each checks its targets."""

from typing import Any

import numpy as np

from ..errors import ArgumentError, ShapeError
from ..ops import activations, arithmetic, reductions
from ..ops import losses as ops
from ..ops.op import quiet, require
from .convert import holds_nodes
from .functions import also_for_values, one_hot
from .node import Node
from .numpy_api.table import cast
from .tensor import VIEWS, Tensor, as_float, as_tensor, recall


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}.")
    if reduction == "none" or losses.ndim == 0:
        return losses
    if losses.dtype.char == "e":  # float16 needs the methods' care
        return losses.mean() if reduction == "mean" else losses.sum()
    op = reductions.mean if reduction == "mean" else reductions.total
    return op(losses, axis=tuple(range(losses.ndim)), keepdims=False)


def _matched(prediction: Any, target: Any) -> tuple[Tensor, Tensor]:
    prediction = as_float(prediction)
    target = as_float(target, prediction.dtype)
    if prediction.shape != target.shape:
        raise ShapeError(
            f"The prediction has shape {prediction.shape} but the target has shape {target.shape}. "
            "Broadcasting would compare the wrong pairs: reshape the target to match."
        )
    return prediction, target


def _check_probabilities(p: Tensor, message: str) -> None:
    p = p.detach()
    require((p >= 0) & (p <= 1), p, message=message)


@also_for_values
def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The squared error, `(prediction - target)²`.

    >>> tx.mse_loss([1, 2], [0, 0])
    Tensor(2.5)
    """
    return _reduce(ops.squared_error(*_matched(prediction, target)), reduction)


@also_for_values
def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The absolute error.

    >>> tx.l1_loss([1, -2], [0, 0])
    Tensor(1.5)
    """
    return _reduce(abs(arithmetic.subtract(*_matched(prediction, target))), reduction)


@also_for_values
def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond.

    >>> tx.huber_loss([0.5, 3], [0, 0], reduction="none")
    Tensor([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ArgumentError(f"delta must be above 0, not {delta}.")
    return _reduce(ops.huber(*_matched(prediction, target), delta=float(delta)), reduction)


def _logits_of(y: Any) -> Tensor | None:
    """What went into the sigmoid, if `y` came out of one and has at most been rearranged since."""
    if holds_nodes(y):
        parts = [_logits_of(item) for item in y]
        return as_tensor(parts) if all(part is not None for part in parts) else None
    if not isinstance(y, Node) or not y.saved or not _is_as_saved(y, y.saved[0]):
        return None
    if y.op is activations.sigmoid:
        return recall(y.inputs[0] if y.inputs else None, y.saved[1])
    if y.op in VIEWS and y.inputs and _is_as_saved(y.inputs[0], y.saved[1]):
        logits = _logits_of(y.inputs[0])
        indices = map(recall, y.inputs[1:], y.saved[2:])
        return None if logits is None else y.op(logits, *indices, **y.settings)
    return None


def _is_as_saved(node: Node | None, saved: Any) -> bool:
    return node._value is saved if isinstance(node, Tensor) else bool(node and node._value == saved)


_BAD_TARGET = "A binary target must be from 0 to 1, not {}. For labels -1 and 1, use (t + 1) / 2."


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    if weight is None:
        return losses
    return _times(np.broadcast_to(cast(as_tensor(weight), losses.dtype), losses.shape), losses)


_times = quiet(arithmetic.times)


@also_for_values
def binary_cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, weight: Any = None
) -> Tensor:
    """`-t log(y) - (1 - t) log(1 - y)`. Straight after a sigmoid, it is exact for any logit.

    >>> tx.binary_cross_entropy(tx.sigmoid(60.0), 0)
    Tensor(60.)
    """
    y, t = _matched(prediction, target)
    _check_probabilities(t, _BAD_TARGET)
    logits = _logits_of(prediction)
    if logits is not None:
        return _reduce(_weighted(ops.sigmoid_cross_entropy(y, t, logits), weight), reduction)
    message = "A probability must be from 0 to 1, not {}. Apply a sigmoid to the prediction first."
    require(~((y.detach() < 0) | (y.detach() > 1)), y, message=message)  # a NaN just flows on
    return _reduce(_weighted(ops.binary_cross_entropy(y, t), weight), reduction)


@also_for_values
def binary_cross_entropy_with_logits(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    pos_weight: Any = None,
) -> Tensor:
    """Binary cross-entropy of `sigmoid(prediction)`. `pos_weight` scales the positive term.

    >>> tx.binary_cross_entropy_with_logits(-60.0, 1)
    Tensor(60.)
    """
    z, t = _matched(prediction, target)
    _check_probabilities(t, _BAD_TARGET)
    if pos_weight is None:
        losses = ops.logit_cross_entropy(z, t)
    else:
        positive = _weighted(_times(t, activations.softplus(-z)), pos_weight)
        losses = positive + _times(1 - t, activations.softplus(z))
    return _reduce(_weighted(losses, weight), reduction)


def _class_loss(
    per_row: Any, scores: Any, target: Any, reduction: str, weight: Any, smoothing: float
) -> Tensor:
    """Turn any target into weighted rows of probabilities, and score each row against them."""
    scores, target = as_float(scores), as_tensor(target)
    if scores.ndim == 0:
        raise ShapeError("A loss over classes needs a score for each class, not a single number.")
    axis = min(scores.ndim - 1, 1)  # as in PyTorch
    classes, label_shape = scores.shape[axis], scores.shape[:axis] + scores.shape[axis + 1 :]
    if target.shape == label_shape:
        rows: Any = one_hot(target, classes, scores.dtype)
        rows = rows if scores.ndim <= 2 else np.moveaxis(rows, -1, axis)
    elif target.shape == scores.shape:
        rows = as_float(target, scores.dtype)
        _check_probabilities(rows, "A target probability must be from 0 to 1, not {}.")
    else:
        raise ShapeError(
            f"Scores of shape {scores.shape}, with the classes along axis {axis}, need labels of "
            f"shape {label_shape} or probabilities of shape {scores.shape}, not {target.shape}."
        )
    smooth = rows * (1 - smoothing) + smoothing / classes if smoothing else rows
    if weight is None:
        return _reduce(per_row(scores, smooth, axis=(axis,)), reduction)
    weight = as_tensor(weight).astype(scores.dtype)
    if weight.shape != (classes,):
        raise ShapeError(f"Give one weight for each of the {classes} classes, not {weight.shape}.")
    weight = weight.reshape(classes, *[1] * (scores.ndim - axis - 1))
    losses = per_row(scores, smooth * weight, axis=(axis,))
    if reduction == "mean" and target.shape == label_shape:
        return losses.sum() / (rows * weight).sum()
    return _reduce(losses, reduction)


@also_for_values
def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy of `softmax(prediction)` against class labels or rows of probabilities.

    >>> tx.cross_entropy([[0, 1000]], [0])
    Tensor(1000.)
    """
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, not {label_smoothing}.")
    return _class_loss(ops.cross_entropy, prediction, target, reduction, weight, label_smoothing)


@also_for_values
def nll_loss(
    prediction: Any, target: Any, reduction: str = "mean", *, weight: Any = None
) -> Tensor:
    """Minus the log-probability of the right class. The prediction comes from `log_softmax`.

    >>> tx.nll_loss([[-0.25, -1.5]], [1])
    Tensor(1.5)
    """

    def per_row(scores: Tensor, rows: Tensor, axis: tuple[int]) -> Tensor:
        return -_times(rows, scores).sum(axis)

    return _class_loss(per_row, prediction, target, reduction, weight, smoothing=0)
