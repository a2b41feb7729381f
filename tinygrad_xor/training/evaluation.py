"""What happens between epochs: validation, metrics and early stopping."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor, no_grad
from ..autograd.random import preserved_random_state
from ..autograd.state import load_state, snapshot
from ..errors import ArgumentError, ShapeError, UnsupportedError
from ..nn import Module
from .data import matched, paired, predict
from .history import History
from .steps import Steps

Metric = Callable[[Any, Tensor], Any]


def accuracy(prediction: Any, target: Any) -> float:
    """The share of samples whose highest score is the target's class.

    A single output is taken for a probability, and compared with 0.5.

    >>> accuracy([[0.1, 0.9], [0.8, 0.2]], [1, 1]), accuracy([[0.7], [0.4]], [[1], [0]])
    (0.5, 1.0)
    """
    scores, target = as_tensor(prediction).numpy(), as_tensor(target).numpy()
    if scores.size == target.size == len(scores):
        if np.any((scores < 0) | (scores > 1)):
            raise ArgumentError(
                "accuracy takes a single output for a probability, but some lie outside [0, 1]. "
                "For logits, use the metric lambda z, t: ((z > 0) == t).mean()."
            )
        return float(np.mean((scores.ravel() > 0.5) == (target.ravel() > 0.5)))
    labels = target.argmax(axis=1) if target.shape == scores.shape else target
    if labels.shape != scores.shape[:1] + scores.shape[2:]:
        raise ShapeError(
            f"accuracy needs a label or a row of probabilities for each row of scores, but the "
            f"scores have shape {scores.shape} and the target has shape {target.shape}."
        )
    return float(np.mean(scores.argmax(axis=1) == labels))


def _named_metrics(metrics: Any) -> dict[str, Metric]:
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


class Evaluation:
    """The metrics on the training data, and the loss and the metrics on the validation data."""

    def __init__(self, steps: Steps, validation: Any, metrics: Any) -> None:
        self._steps = steps
        named = {} if metrics is None else _named_metrics(metrics)
        self._parts = [(steps.x, steps.y, named)] if named else []
        if validation is not None:
            scores = {f"val_{name}": f for name, f in ({"loss": steps.loss_fn} | named).items()}
            x, y = self._checked(validation)
            self._parts.append((x, y, scores))
            with no_grad(), preserved_random_state():  # a misfit shows now, before any training
                steps.loss_fn(*matched(predict(steps.model, steps.forward, x[:2]), y[:2]))
        self.names = [name for *_, scores in self._parts for name in scores]

    def _checked(self, validation: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(validation, list | tuple) or len(validation) != 2:
            raise ArgumentError(f"validation is a pair (x, y), not {validation!r:.60}.")
        steps = self._steps
        x, y = paired(validation[0], validation[1], steps.dtype, "validation features and targets")
        return (x.astype(steps.dtype) if steps.x.dtype.kind == "f" else x), y

    @no_grad()
    def measure(self) -> dict[str, float]:
        results = {}
        for x, y, scores in self._parts:
            pair = matched(predict(self._steps.model, self._steps.forward, x), y)
            for name, score in scores.items():
                result = as_tensor(score(*pair))
                if result.size != 1:
                    raise ShapeError(f"{name} must be one number, not of shape {result.shape}.")
                results[name] = float(result)
        return results


class EarlyStopping:
    """Watches the validation loss or, without one, the training loss."""

    def __init__(self, steps: Steps, patience: int, min_delta: float, validated: bool) -> None:
        self._patience, self._min_delta = patience, min_delta
        self._curve = "val_loss" if validated else "loss"
        self._lowest, self._seen, self._best_epoch = math.inf, 0, 0
        self.epochs_left = patience  # how many more will run even if none of them is better
        self._live: dict[str, Any] = {}
        if validated and isinstance(steps.model, Module):
            self._live = steps.model.named_state()
        elif validated:
            self._live = {str(i): leaf for i, leaf in enumerate(steps.optimizer.parameters())}
        self.best = snapshot(self._live)

    def catch_up(self, history: History) -> None:
        for loss in history.curves[self._curve][self._seen :]:
            self._seen += 1
            is_progress = loss < self._lowest - self._min_delta
            self.epochs_left = self._patience if is_progress else self.epochs_left - 1
            if loss < self._lowest:
                self._lowest, self._best_epoch = loss, self._seen
        history.best_epoch = self._best_epoch or None
        history.stopped_early = self.epochs_left <= 0
        if self._best_epoch == self._seen:
            self.best = snapshot(self._live)

    def restore_best(self) -> None:
        if self._best_epoch:
            load_state(self._live, self.best)
