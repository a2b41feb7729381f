"""The update rules, with PyTorch's defaults and numbers. Each is written once, in plain NumPy."""

from typing import Any

import numpy as np

from ..errors import ArgumentError
from ..ops import Array
from .optimizer import Optimizer, like

State = dict[str, Array]


def _decayed(g: Array, p: Array, weight_decay: float) -> Array:
    return g + weight_decay * p if weight_decay else g


class SGD(Optimizer):
    """Gradient descent, with optional momentum.

    >>> w = tx.Value(0.0)
    >>> optimizer = tx.optim.SGD([w], lr=0.1)
    >>> ((w - 1) ** 2).backward()
    >>> optimizer.step()
    >>> w.data
    0.2
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )
        if any(group["nesterov"] and not group["momentum"] for group in self.param_groups):
            raise ArgumentError("nesterov=True needs a momentum above 0, such as 0.9.")

    def initial_state(self, zeros: np.ndarray, settings: dict[str, Any]) -> State:
        return {"momentum_buffer": zeros}

    def update(self, p: Array, g: Array, state: State, lr: Array, **settings: Any) -> Array:
        g = _decayed(g, p, settings["weight_decay"])
        if momentum := settings["momentum"]:
            velocity = state["momentum_buffer"] = momentum * state["momentum_buffer"] + g
            g = g + momentum * velocity if settings["nesterov"] else velocity
        return p - like(p, lr) * g


class Adagrad(Optimizer):
    """Steps that shrink as each weight's squared gradients add up.

    >>> tx.optim.Adagrad([tx.Value(0.0)]).lr
    0.01
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
        )

    def initial_state(self, zeros: np.ndarray, settings: dict[str, Any]) -> State:
        return {"step": 0.0, "sum": zeros + settings["initial_accumulator_value"]}

    def update(self, p: Array, g: Array, state: State, lr: Array, **settings: Any) -> Array:
        g = _decayed(g, p, settings["weight_decay"])
        rate = lr / (1 + state["step"] * settings["lr_decay"])
        state["step"] = state["step"] + 1
        state["sum"] = state["sum"] + g * g
        return p - like(p, rate) * g / (np.sqrt(state["sum"]) + settings["eps"])


class RMSprop(Optimizer):
    """Steps divided by the root of a running mean of squared gradients.

    >>> tx.optim.RMSprop([tx.Value(0.0)]).lr
    0.01
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
        )

    def initial_state(self, zeros: np.ndarray, settings: dict[str, Any]) -> State:
        return {"step": 0.0, "square_avg": zeros, "grad_avg": zeros, "momentum_buffer": zeros}

    def update(self, p: Array, g: Array, state: State, lr: Array, **settings: Any) -> Array:
        g, alpha = _decayed(g, p, settings["weight_decay"]), settings["alpha"]
        state["step"] = state["step"] + 1
        variance = state["square_avg"] = alpha * state["square_avg"] + (1 - alpha) * g * g
        if settings["centered"]:
            mean = state["grad_avg"] = alpha * state["grad_avg"] + (1 - alpha) * g
            variance = np.maximum(variance - mean * mean, 0)  # rounding can take it below 0
        move = g / (np.sqrt(variance) + settings["eps"])
        if momentum := settings["momentum"]:
            move = state["momentum_buffer"] = momentum * state["momentum_buffer"] + move
        return p - like(p, lr) * move


class Adam(Optimizer):
    """Momentum and RMSprop together, corrected for starting from zero.

    >>> w = tx.nn.Parameter([0.0, 0.0])
    >>> optimizer = tx.optim.Adam([w], lr=0.1)
    >>> (w * [3, 300]).sum().backward()
    >>> optimizer.step()
    >>> w.numpy().round(6)
    array([-0.1, -0.1])
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def initial_state(self, zeros: np.ndarray, settings: dict[str, Any]) -> State:
        return {"step": 0.0, "exp_avg": zeros, "exp_avg_sq": zeros}

    def update(self, p: Array, g: Array, state: State, lr: Array, **settings: Any) -> Array:
        g, (beta1, beta2) = _decayed(g, p, settings["weight_decay"]), settings["betas"]
        step = state["step"] = state["step"] + 1
        mean = state["exp_avg"] = beta1 * state["exp_avg"] + (1 - beta1) * g
        square = state["exp_avg_sq"] = beta2 * state["exp_avg_sq"] + (1 - beta2) * g * g
        # Both corrections are folded into scalars, which saves two passes over the arrays.
        root = np.sqrt(1 - beta2**step)
        rate, eps = like(p, lr * root / (1 - beta1**step)), like(p, settings["eps"] * root)
        return p - rate * mean / (np.sqrt(square) + eps)


class AdamW(Adam):
    """Adam, with weight decay applied to the weights rather than added to the gradient.

    >>> tx.optim.AdamW([tx.Value(0.0)]).param_groups[0]["weight_decay"]
    0.01
    """

    decouples_weight_decay = True

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def update(self, p: Array, g: Array, state: State, lr: Array, **settings: Any) -> Array:
        shrunk = p * like(p, 1 - lr * settings["weight_decay"])
        return super().update(shrunk, g, state, lr, **settings | {"weight_decay": 0})
