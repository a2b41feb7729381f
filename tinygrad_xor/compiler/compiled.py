"""`tx.compile`: a function that keeps a few traced variants of itself, and picks one that fits."""

import contextlib
import contextvars
import functools
import importlib.util
import operator
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import as_tensor
from ..autograd.mode import current
from ..errors import ArgumentError, CompileError, UnsupportedError
from ..places import users_place
from ..staging.loops import pretending
from ..staging.program import Program
from ..staging.tracer import refusal
from ..text import counted
from ..transforms.results import standing_for_arrays
from ..trees import Structure, flatten, unflatten
from .arguments import WRITES_IN_ARRAY, is_writable, split
from .launch import MISS
from .numpy_backend import Binding, NumPyBackend
from .scan import Scan, with_arrays
from .variant import Variant

MAX_VARIANTS = 16
_WARN_AFTER = 8  # traces for one and the same reason
_STEPS_TO_PAY = 200  # a trace costs about as much as this many plain steps

# A trace changes Tensors and changes them back, so only one runs at a time.
_TRACING = threading.RLock()
_ALL: weakref.WeakSet[Compiled] = weakref.WeakSet()


def _nothing(leaves: Any) -> Any:
    return MISS


class Compiled:
    """What `tx.compile` returns."""

    __wrapped__: Callable[..., Any] = _nothing
    __unguarded__ = ("__wrapped__",)  # an outer trace runs that, and needs none of the rest

    def __init__(self, fn: Callable[..., Any], build: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._build = build
        self._variants: list[Variant] = []  # the latest used comes first
        self._quick: Callable[..., Any] = _nothing
        self._reasons: list[str] = []
        self._has_stopped = False
        self._lock = threading.RLock()
        self.traces = self._steps = 0
        _ALL.add(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        mode = current()
        if mode.watcher or mode.in_transform or mode.journal:  # they must see what it does
            return self._inline(args, options)
        with self._lock:
            self._steps += 1
            result = MISS if options else self._quick(args)
            if result is MISS:
                leaves, structure = split(args, options)
                result = self._dispatch(leaves, structure, lambda variant: variant.call(leaves))
        return self._inline(args, options) if result is MISS else result

    def _inline(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        leaves, structure = split(args, options)
        tensors = [as_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves]
        copies = [
            (x, x._value) for x, leaf in zip(tensors, leaves, strict=True) if is_writable(leaf)
        ]
        args, options = unflatten(structure, tensors)
        arrays = {x for x, leaf in zip(tensors, leaves, strict=True) if x is not leaf}
        with standing_for_arrays(arrays):
            result = self.__wrapped__(*args, **options)
        if any(tensor._value is not value for tensor, value in copies):
            raise refusal(*WRITES_IN_ARRAY, users_place())
        return result

    def _dispatch(
        self, leaves: list[Any], structure: Structure, attempt: Callable[[Variant], Any]
    ) -> Any:
        for variant in self._variants:
            if variant.structure == structure and (result := attempt(variant)) is not MISS:
                self._prefer(variant, len(leaves))
                return result
        if self._keeps_changing(leaves, structure):
            return MISS
        variant = self._trace(leaves, structure)
        if (result := attempt(variant)) is MISS:  # setting a switch can add an attribute
            result = attempt(variant := self._trace(leaves, structure))
        if result is MISS:
            raise CompileError(
                f"Cannot compile: {variant.why_not(leaves, structure)} is different each time it "
                "is looked at. Work it out beforehand, and pass it in."
            )
        return result

    def _prefer(self, variant: Variant, arity: int) -> None:
        self._variants = [variant, *(v for v in self._variants if v is not variant)][:MAX_VARIANTS]
        is_flat = variant.structure == flatten(((None,) * arity, {}))[1]
        self._quick = variant.call if is_flat else _nothing

    def _keeps_changing(self, leaves: list[Any], structure: Structure) -> bool:
        """Whether to stop compiling. The variants that there are go on serving their calls."""
        if self._variants and not self._has_stopped:
            reason = self._variants[0].why_not(leaves, structure)
            self._reasons = [*self._reasons[-4 * _WARN_AFTER :], reason]
            count = self._reasons.count(reason)
            self._has_stopped = count >= _WARN_AFTER and self._steps < _STEPS_TO_PAY * self.traces
            if count == _WARN_AFTER:
                warnings.warn(
                    f"A function keeps being compiled again, because {reason} keeps changing. "
                    "Where that does not pay, it will run plainly. Pad arrays to one shape, and "
                    "pass numbers that change as arrays.",
                    RuntimeWarning,
                    stacklevel=4,
                )
        return self._has_stopped

    def _trace(self, leaves: list[Any], structure: Structure) -> Variant:
        with _TRACING:  # in a context of its own, so that not even Ctrl-C leaves a mode behind
            make = functools.partial(Variant, self.__wrapped__, leaves, structure, self._build)
            variant = contextvars.copy_context().run(pretending, make)
        self.traces += 1
        self._prefer(variant, len(leaves))
        return variant

    def scan(self, *args: Any, **options: Any) -> Any:
        """Call once for each leading index of the array arguments, and stack the results.

        If a step is refused or Ctrl-C is pressed, the state stays as the last whole step left it,
        and the exception's `.step` says how many were taken and `.results` what they gave.
        """
        leaves, structure = split(*map(with_arrays, (args, options)))
        scan = Scan(leaves)
        mode = current()
        is_seen = mode.watcher or mode.in_transform or mode.journal
        with contextlib.ExitStack() as stack:
            if not is_seen:
                stack.enter_context(self._lock)
                stack.enter_context(scan.noting_progress())
                self._steps += scan.count
            while scan.done < scan.count:
                if is_seen or self._dispatch(scan.next_row(), structure, scan.advance) is MISS:
                    scan.advance_plainly(lambda row: self._inline(*unflatten(structure, row)))
        return scan.results()

    def report(self) -> str:
        """What runs natively and what does not, for the latest call."""
        if not self._variants:
            return "Nothing is compiled yet: call the function first."
        lines = self._variants[0].backend.report()
        again = f", last because {self._reasons[-1]} changed" if self._reasons else ""
        lines += ["It has stopped compiling: new kinds of call run plainly."] * self._has_stopped
        return "\n".join([*lines, f"Traced {counted(self.traces, 'time')}{again}."])

    @property
    def source(self) -> str:
        """The latest call's program, as the NumPy back end runs it."""
        if not self._variants:
            raise ArgumentError("Nothing is compiled yet: call the function first.")
        return self._variants[0].backend.source

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:  # machine code does not travel: the other side compiles again
        fn, name = self.__wrapped__, getattr(self, "__qualname__", "?")
        with contextlib.suppress(AttributeError):
            if operator.attrgetter(name)(sys.modules.get(self.__module__)) is self:
                fn.__qualname__ = f"{name}.__wrapped__"  # as a decorator, we took its name
        return Compiled, (fn, self._build)


class _Bound(functools.partial):
    """A compiled method of one object."""

    def scan(self, *args: Any, **options: Any) -> Any:
        return self.func.scan(*self.args, *args, **options)  # type: ignore[attr-defined]

    def report(self) -> str:
        return self.func.report()  # type: ignore[attr-defined]


def _native(program: Program, binding: Binding, beside_blas: bool = False) -> NumPyBackend:
    if not importlib.util.find_spec("llvmlite"):  # as on Intel Macs, for which it has no wheels
        return NumPyBackend(program, binding)
    from .native import build  # LLVM loads on first use

    return build(program, binding, beside_blas)


def compile_for_one_core(fn: Callable[..., Any]) -> Compiled:
    """For a part of an eager step, whose products keep BLAS's threads spinning on the others."""
    return Compiled(fn, functools.partial(_native, beside_blas=True))


def compile(fn: Callable[..., Any] | None = None, *, backend: str = "native") -> Any:
    """Turn a function of Tensors, such as a whole training step, into native code.

    The result gives what `fn` gives, or raises `tx.CompileError` with the line and the fix.

    >>> w = tx.nn.Parameter(0.0)
    >>> optimizer = tx.optim.SGD([w], lr=0.25)
    >>> @tx.compile
    ... def step(target):
    ...     optimizer.zero_grad()
    ...     loss = (w - target) ** 2
    ...     loss.backward()
    ...     optimizer.step()
    ...     return loss
    >>> step.scan(np.ones(3)).tolist(), w.item()
    ([1.0, 0.25, 0.0625], 0.875)
    """
    backends: dict[str, Any] = {"native": _native, "numpy": NumPyBackend}
    if backend not in backends:
        raise ArgumentError(f"backend is 'native' or 'numpy', not {backend!r}.")
    if fn is None:
        return functools.partial(compile, backend=backend)
    if not callable(fn):
        raise UnsupportedError(
            f"tx.compile takes a function or a Module, not a {type(fn).__name__}."
        )
    return Compiled(fn, backends[backend])


def _after_fork() -> None:
    _TRACING.release()
    for function in _ALL:  # another thread may have held it, and that thread is gone
        function._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_TRACING.acquire, after_in_parent=_TRACING.release, after_in_child=_after_fork
    )
