"""PyTorch's spellings and ours. The errors and docs/migrating.md both come from this table."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from .errors import Error, UnknownName, UnsupportedError

_LOSSES = {
    "CrossEntropyLoss": "cross_entropy", "MSELoss": "mse_loss", "L1Loss": "l1_loss",
    "HuberLoss": "huber_loss", "SmoothL1Loss": "huber_loss", "NLLLoss": "nll_loss",
    "BCELoss": "binary_cross_entropy", "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}  # fmt: skip

# Theirs, with a space between any that have one answer -> ours.
SPELLINGS = {
    "torch.tensor torch.as_tensor torch.from_numpy": "`tx.Tensor(x)`, or just the array",
    "torch.zeros torch.ones torch.eye torch.arange torch.linspace": (
        "NumPy's, as in `np.zeros((2, 3))`"
    ),
    "torch.exp torch.log torch.sqrt torch.sum torch.mean torch.stack torch.where torch.einsum": (
        "NumPy's, as in `np.exp(t)`"
    ),
    "torch.zeros_like torch.ones_like torch.abs torch.sin torch.max torch.argmax torch.linalg": (
        "NumPy's, as in `np.abs(t)` or `np.linalg.solve`"
    ),
    "torch.float32 torch.float64 torch.long": '`"float32"` and the like',
    "torch.sort torch.topk t.sort t.topk": "`np.sort(t)` or `np.argsort(t)`, and a slice",
    "torch.cat": "`np.concatenate`",
    "torch.matmul torch.bmm t.matmul t.mm t.bmm": "`a @ b`",
    "torch.gather t.gather": "`np.take_along_axis`",
    "torch.clamp t.clamp": "`t.clip`",
    "torch.randn_like": "`tx.randn(t.shape, dtype=t.dtype)`",
    "torch.func": "`tx.grad`, `tx.vmap`, `tx.functional_call`",
    "dim=": "`axis=`",
    "size=": "`shape=`",
    "keepdim=": "`keepdims=`",
    "unbiased= correction=": "`ddof=`",
    "inplace= device=": "nothing: leave it out",
    "retain_graph= set_to_none=": "nothing, as it is always so",
    "create_graph=": "`tx.grad` of a function that itself calls `tx.grad`",
    "start_dim= end_dim=": "`nn.Flatten(...)`, or `t.reshape(len(t), -1)`",
    "t.size()": "`t.shape`, as in `t.shape[0]`",
    "t.numel": "`t.size`",
    "t.dim": "`t.ndim`",
    "t.view t.view_as t.reshape_as": "`t.reshape(...)`",
    "t.unsqueeze": "`t[None]`, or `np.expand_dims(t, axis)`",
    "t.permute": "`t.transpose(...)`; `t.swapaxes(i, j)` swaps two",
    "t.t": "`t.T`",
    "t.expand t.expand_as": "`np.broadcast_to(t, shape)`",
    "t.chunk t.split": "`np.split(t, count, axis)`",
    "t.pow": "`t ** p`",
    "t.norm": "`np.linalg.norm(t)`",
    "t.softmax t.log_softmax": "`tx.softmax(t, axis)`, `tx.log_softmax(t, axis)`",
    "t.masked_fill": "`np.where(mask, x, t)`",
    "t.float t.double t.long t.type": '`t.astype("float32")` and the like',
    "t.zero_ t.fill_ t.copy_": "`t.assign(x)`; `p.grad = None` clears a gradient",
    "t.add_ t.sub_ t.mul_": "`t += x` and the like",
    "t.to t.cpu t.cuda t.device t.contiguous model.to model.cpu model.cuda": (
        "nothing, as there are no devices; `astype` changes a dtype"
    ),
    "model.float model.double": '`model.astype("float32")` and the like',
    "model.children": "`model.modules()`",
    **{f"nn.{theirs}": f"the function `tx.{ours}`" for theirs, ours in _LOSSES.items()},
    "nn.functional": "`tx` itself, as in `tx.relu`",
    "nn.ParameterList nn.ParameterDict nn.ModuleDict": "a plain list or dict",
    "nn.utils": "`tx.optim.clip_grad_norm` and `clip_grad_value`; `lengths=` for padded sequences",
    "optim.lr_scheduler": "`tx.optim` itself, as in `tx.optim.StepLR`",
}
_OURS = {name: ours for names, ours in SPELLINGS.items() for name in names.split()}


def misspelt(theirs: str) -> Error:
    kind = UnsupportedError if theirs[-1] in ")=" else UnknownName
    return kind(f"`{theirs}` is PyTorch's spelling. Here, use {_OURS[theirs]}.")


def check_keywords(options: Iterable[str], besides: Any = lambda: None) -> None:
    """Refuse PyTorch's keywords, other than those that the function `besides` takes."""
    for name in options:
        if f"{name}=" in _OURS and name not in inspect.signature(besides).parameters:
            raise misspelt(f"{name}=")


def minding_keywords[Function: Callable[..., Any]](function: Function) -> Function:
    """Have `function` answer PyTorch's keywords with our spelling."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if options:
            check_keywords(options)
        return function(*args, **options)

    return call  # type: ignore[return-value]


def no_such_name(module: str, theirs: str, name: str) -> NoReturn:
    """For the `__getattr__` of our `module`, which PyTorch calls `theirs`."""
    if f"{theirs}.{name}" not in _OURS:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    error = misspelt(f"{theirs}.{name}")
    import traceback  # which is slow to load

    callers = [frame.name for frame in traceback.extract_stack(limit=3)]
    # `from … import` would put its own words in the place of an AttributeError's.
    raise ImportError(*error.args) if "_handle_fromlist" in callers else error


class Habit:
    """An attribute that is not there, and says why. A `__getattr__` would slow all the others."""

    def __init__(self, theirs: str) -> None:
        self._theirs = theirs

    def __get__(self, instance: Any, owner: type | None = None) -> Habit:
        if instance is None:
            return self
        raise misspelt(self._theirs)


def with_habits[Class: type](prefix: str) -> Callable[[Class], Class]:
    def decorate(kind: Class) -> Class:
        for theirs in _OURS:
            owner, _, name = theirs.partition(".")
            if owner == prefix and name.isidentifier():
                setattr(kind, name, Habit(theirs))
        return kind

    return decorate
