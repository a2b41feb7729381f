"""What this thread is doing: recording gradients or not, in which module, under whose watch."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ..ops import Op, Rule

# The innermost module that is running, and the scope around it.
Scope: TypeAlias = "tuple[Any, Scope] | None"


class Watcher:
    """Sees every op and every use of state. The compiler's trace is one; this one only looks on."""

    # Whether it is building a program, so that all work must be done on Tensors, in its sight.
    tracing = False

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        return run(op, operands, settings)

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


DEFAULT = Mode()
MODE = ContextVar("mode", default=DEFAULT)
current = MODE.get


@contextlib.contextmanager
def using(**changes: Any) -> Iterator[None]:
    token = MODE.set(replace(current(), **changes))
    try:
        yield
    finally:
        MODE.reset(token)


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
        MODE.set(Mode(False, outer.scope, outer.watcher, outer.in_transform))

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
