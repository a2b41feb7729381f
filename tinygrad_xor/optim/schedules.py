"""Learning-rate schedules. They count in Tensors, so `step()` can be part of a compiled step."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.state import load_state, snapshot
from ..errors import UnsupportedError, whole_number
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
        height = (1 + np.cos(math.pi * epoch / settings["T_max"])) / 2
        return settings["eta_min"] + (base - settings["eta_min"]) * height
