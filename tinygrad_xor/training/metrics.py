"""Accuracy, and the names under which metrics are kept."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..functional.losses import IGNORED

Metric = Callable[[Any, Tensor], Any]


def accuracy(prediction: Any, target: Any, *, threshold: float | None = None) -> float:
    """The share of samples whose highest score is the target's class. A label of -100 is skipped.

    A single output answers yes above `threshold`: by default 0.5, for a probability. So does each
    of several, if the target's rows do not sum to 1. The result is then the share of right answers.

    >>> accuracy([[0.1, 0.9], [0.8, 0.2]], [1, 1]), accuracy([[0.7], [0.4]], [[1], [0]])
    (0.5, 1.0)
    """
    scores, target = as_tensor(prediction).numpy(), as_tensor(target).numpy()
    if is_yes_or_no(scores.shape, target):
        return share_of_answers(scores, target, threshold)
    labels = target.argmax(axis=1) if target.shape == scores.shape else target
    if scores.ndim < 2 or labels.shape != scores.shape[:1] + scores.shape[2:]:
        raise ShapeError(
            f"accuracy needs a label or a row of probabilities for each row of scores, but the "
            f"scores have shape {scores.shape} and the target has shape {target.shape}."
        )
    counts = labels != IGNORED
    if not (is_class := np.isin(labels, np.arange(classes := scores.shape[1])) | ~counts).all():
        raise ArgumentError(
            f"Class label {labels[~is_class][0]} is not valid: with {classes} classes, use 0 to "
            f"{classes - 1}."
        )
    is_right = (scores.argmax(axis=1) == labels) & ~np.isnan(scores).any(axis=1)
    return float(np.mean(is_right[counts]))


def is_yes_or_no(shape: tuple[int, ...], target: np.ndarray) -> bool:
    """Whether each score of this shape is an answer of its own, rather than one class's."""
    if target.size != np.prod(shape) or target.shape[:1] != shape[:1]:
        return False
    if len(shape) < 2 or shape[1] == 1:
        return True
    rounding = min(0.005 * shape[1] + 1e-3, 0.1)  # of probabilities given to two decimals
    return target.shape == shape and not np.allclose(target.sum(axis=1), 1, 0, rounding)


def share_of_answers(prediction: Any, target: Any, threshold: float | None) -> float:
    scores, target = (as_tensor(x).numpy().ravel() for x in (prediction, target))
    if not (is_valid := (target >= 0) & (target <= 1)).all():
        raise ArgumentError(
            f"With one output for each answer, accuracy needs targets from 0 to 1, not "
            f"{target[~is_valid][0]}. For labels -1 and 1, use (t + 1) / 2."
        )
    if threshold is None and np.any((scores < 0) | (scores > 1)):
        raise ArgumentError(
            "accuracy takes each output for a probability, but some lie outside [0, 1]. "
            "For logits, use tx.training.accuracy(z, t, threshold=0)."
        )
    answers = scores > (0.5 if threshold is None else threshold)
    return float(np.mean((answers == (target > 0.5)) & ~np.isnan(scores)))


def named_metrics(metrics: Any) -> dict[str, Metric]:
    if not isinstance(metrics, Mapping):
        listed = metrics if isinstance(metrics, list | tuple) else [metrics]
        metrics = {}
        for metric in listed:
            name = getattr(metric, "__name__", metric if isinstance(metric, str) else "metric")
            name = name.strip("<>")
            metrics[f"{name}_{len(metrics) + 1}" if name in metrics else name] = metric
    named = {str(name): accuracy if m == "accuracy" else m for name, m in metrics.items()}
    for name, metric in named.items():
        if not callable(metric):
            raise UnsupportedError(
                f"A metric is 'accuracy' or a function of (prediction, target), not {metric!r}."
            )
        if name == "loss" or name.startswith("val_"):
            raise ArgumentError(f"The history keeps the name {name!r} for itself. Choose another.")
    return named
