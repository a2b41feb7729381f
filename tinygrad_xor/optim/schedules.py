"""Learning-rate schedules. They count in Tensors, so `step()` can be part of a compiled step."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..errors import UnsupportedError, whole_number
from ..functional.state import load_state, snapshot
from .optimizer import Optimizer, checked_setting


class Schedule:
    """Sets each group's rate to `rate(...)` whenever `step()` is called, usually once an epoch."""

    def __init__(self, optimizer: Optimizer, **settings: float) -> None:
        if not isinstance(optimizer, Optimizer):
            raise UnsupportedError(f"A schedule takes an optimizer first, not {optimizer!r}.")
        self.optimizer = optimizer
        self.last_epoch = Tensor(0)
        self.base_lrs = Tensor([group["lr"] for group in optimizer.param_groups])
        self.settings = {name: Tensor(value) for name, value in settings.items()}

    def rate(self, epoch: Any, current: Any, base: Any, **settings: Any) -> Any:
        raise NotImplementedError

    def step(self) -> None:
        self.last_epoch += 1
        for group, base in zip(self.optimizer.param_groups, self.base_lrs, strict=True):
            group["lr"] = self.rate(self.last_epoch, group.rate, base, **self.settings)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def named_state(self) -> dict[str, Tensor]:
        return {"last_epoch": self.last_epoch, "base_lrs": self.base_lrs, **self.settings}

    def state_dict(self) -> dict[str, Tensor]:
        return snapshot(self.named_state())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_state(self.named_state(), state)


class StepLR(Schedule):
    """Multiply the rate by `gamma` every `step_size` steps.

    >>> optimizer = tx.optim.SGD([tx.Value(0.0)], lr=1.0)
    >>> tx.optim.StepLR(optimizer, step_size=1, gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(
            optimizer,
            step_size=whole_number(step_size, "step_size"),
            gamma=checked_setting("gamma", gamma),
        )

    def rate(self, epoch: Any, current: Any, base: Any, **settings: Any) -> Any:
        return np.where(epoch % settings["step_size"] == 0, current * settings["gamma"], current)


class CosineAnnealingLR(Schedule):
    """Lower the rate to `eta_min` along half a cosine, over `T_max` steps.

    >>> optimizer = tx.optim.SGD([tx.Value(0.0)], lr=1.0)
    >>> tx.optim.CosineAnnealingLR(optimizer, T_max=2).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(
            optimizer,
            T_max=whole_number(T_max, "T_max"),
            eta_min=checked_setting("eta_min", eta_min),
        )

    def rate(self, epoch: Any, current: Any, base: Any, **settings: Any) -> Any:
        """A step from the current rate, so that one set by hand or by another schedule counts."""
        period, floor = settings["T_max"], settings["eta_min"]
        was, now = (1 + np.cos(math.pi * t / period) for t in (epoch - 1, epoch))
        is_at_floor = (epoch - 1) % (2 * period) == period  # from where no factor could lift it
        scaled = floor + (current - floor) * (now / np.where(is_at_floor, 1, was))
        return np.where(is_at_floor, current + (base - floor) * now / 2, scaled)
