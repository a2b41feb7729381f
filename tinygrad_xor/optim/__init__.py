"""Update rules, gradient clipping and learning-rate schedules, for Tensors and Values alike."""

from functools import partial

from ..habits import no_such_name
from .clipping import clip_grad_norm, clip_grad_value
from .optimizer import Optimizer
from .rules import SGD, Adagrad, Adam, AdamW, RMSprop
from .schedules import CosineAnnealingLR, Schedule, StepLR

__getattr__ = partial(no_such_name, __name__, "optim")

__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "CosineAnnealingLR", "Optimizer", "RMSprop", "Schedule",
    "StepLR", "clip_grad_norm", "clip_grad_value",
]  # fmt: skip
