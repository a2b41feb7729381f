"""What this thread is doing: recording gradients or not, in which module, under whose watch."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ..ops import Op, Rule

# The innermost module that is running, and the scope around it. A node's may start with a Call.
type Scope = tuple[Any, Scope] | None


class Watcher:
    """Sees every op and every use of state. This one only looks on; others take notes."""

    # Whether it must see all the work, so that even rules and updates run on Tensors.
    tracing = False

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        return run(op, operands, settings)

    def update(self, run: Callable[[], None]) -> None:
        """Run an optimizer's rule, to which a tiny gradient or running mean is as good as zero."""
        run()

    def as_tensor(self, value: Any) -> Any:
        """A Tensor to use in place of this Value, if the watcher has its own."""

    def as_value(self, tensor: Any) -> Any:
        """The reverse, which only one that traces is asked for."""

    def as_float(self, tensor: Any) -> Any:
        """Likewise, what a Value is to hold as its `data`."""

    def revisit(self, node: Any) -> None:
        """A backward pass is about to look at what `node` saved."""

    def pull(self, node: Any, rule: Rule, g: Any, values: list[Any]) -> Any:
        return rule(g, *values, **node.settings)

    def read(self, tensor: Any, how: str) -> None:
        """The numbers in `tensor` are about to leave the graph, by `how`."""

    def write(self, tensor: Any, source: Any) -> None:
        """`tensor` is about to take the numbers in `source`."""

    def use_grad(self, tensor: Any, writing: bool) -> None:
        """`tensor.grad` is about to be read or replaced."""


@dataclass(slots=True)
class Mode:
    grad: bool = True
    scope: Scope = None
    watcher: Watcher | None = None
    in_transform: bool = False
    journal: Any = None  # told of each module that is used, and each Tensor that is written


DEFAULT = Mode()
MODE = ContextVar("mode", default=DEFAULT)
current = MODE.get


class using:
    """Change the mode inside a `with`. After Ctrl-C, a `@contextmanager` might clean up late."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        now = {name: getattr(current(), name) for name in Mode.__slots__}  # `replace` is slow
        self._token = MODE.set(Mode(**now | self._changes))

    def __exit__(self, *error: object) -> None:
        MODE.reset(self._token)


def is_tracing() -> bool:
    watcher = current().watcher
    return watcher is not None and watcher.tracing


class no_grad:
    """Record no graph in this thread. Use it in a `with`, or as a decorator.

    >>> w = tx.Tensor([1.0, 2.0], requires_grad=True)
    >>> with tx.no_grad():
    ...     w -= 0.5
    >>> w
    Tensor([0.5, 1.5], requires_grad=True)
    """

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._outer: list[Mode] = []

    def __enter__(self) -> None:
        outer = current()
        self._outer.append(outer)
        MODE.set(Mode(False, outer.scope, outer.watcher, outer.in_transform, outer.journal))

    def __exit__(self, *error: object) -> None:
        MODE.set(self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            with no_grad():
                return function(*args, **options)

        def generate(*args: Any, **options: Any) -> Iterator[Any]:
            items, advance = function(*args, **options), no_grad()(next)
            while (item := advance(items, items)) is not items:
                yield item

        is_generator = inspect.isgeneratorfunction(function)
        return functools.wraps(function)(generate if is_generator else call)
