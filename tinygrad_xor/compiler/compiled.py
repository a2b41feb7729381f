"""`tx.compile`: a function that keeps a few traced variants of itself, and picks one that fits."""

import functools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, as_tensor
from ..autograd.mode import current
from ..autograd.tensor import wrap
from ..autograd.trees import Structure, flatten, map_leaves, unflatten
from ..errors import ArgumentError, CompileError, ShapeError, UnsupportedError
from .arguments import sealed, split
from .interrupts import held_interrupts, run_in_pieces
from .launch import MISS
from .numpy_backend import NumPyBackend
from .variant import Variant

MAX_VARIANTS = 16
_WARN_AFTER = 8  # traces for one and the same reason

# A trace changes Tensors and changes them back, so only one runs at a time.
_TRACING = threading.RLock()
_ALL: "weakref.WeakSet[Compiled]" = weakref.WeakSet()


def _nothing(leaves: Any) -> Any:
    return MISS


class Compiled:
    """What `tx.compile` returns."""

    __wrapped__: Callable[..., Any] = _nothing

    def __init__(self, fn: Callable[..., Any], build: Callable[..., Any]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._build = build
        self._variants: list[Variant] = []  # the latest used comes first
        self._quick: Callable[..., Any] = _nothing
        self._reasons: list[str] = []
        self._lock = threading.RLock()
        self._taken = 0  # steps, by the part of a scan that is in hand
        self.traces = 0
        _ALL.add(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        mode = current()
        if mode.watcher or mode.in_transform:  # the outer trace or transform must see the ops
            return self._inline(args, options)
        with self._lock:
            result = MISS if options else self._quick(args)
            if result is MISS:
                leaves, structure = split(args, options)
                result = self._dispatch(leaves, structure, lambda variant: variant.call(leaves))
            return result

    def _inline(self, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        leaves, structure = split(args, options)
        tensors = [as_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves]
        args, options = unflatten(structure, tensors)
        return self.__wrapped__(*args, **options)

    def _dispatch(
        self, leaves: list[Any], structure: Structure, attempt: Callable[[Variant], Any]
    ) -> Any:
        for variant in self._variants:
            if variant.structure == structure and (result := attempt(variant)) is not MISS:
                self._prefer(variant, len(leaves))
                return result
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

    def _trace(self, leaves: list[Any], structure: Structure) -> Variant:
        if self._variants:
            reason = self._variants[0].why_not(leaves, structure)
            self._reasons = [*self._reasons[-4 * _WARN_AFTER :], reason]
            if self._reasons.count(reason) == _WARN_AFTER:
                warnings.warn(
                    f"{getattr(self, '__name__', 'A compiled function')} keeps being compiled again, because "
                    f"{reason} keeps changing. Pass numbers that change as arrays of one shape.",
                    RuntimeWarning,
                    stacklevel=4,
                )
        with _TRACING:
            variant = Variant(self.__wrapped__, leaves, structure, self._build)
        self.traces += 1
        self._prefer(variant, len(leaves))
        return variant

    def scan(self, *args: Any, **options: Any) -> Any:
        """Call once for each leading index of the array arguments, and stack the results.

        If a step is refused or Ctrl-C is pressed, the state stays as the last whole step left it,
        and the exception's `.step` says how many were taken.
        """
        leaves, structure = split(*map(_with_arrays, (args, options)))
        count = _common_length(leaves)
        mode, parts, done = current(), [], 0
        if mode.watcher or mode.in_transform:
            calls = (unflatten(structure, _rows(leaves, i, tracked=True)) for i in range(count))
            return _join([_as_row(self._inline(*call)) for call in calls], np.concatenate)
        try:
            with self._lock:
                while done < count:
                    self._taken = 0
                    first, rest = _rows(leaves, done), _rows(leaves, slice(done, None))
                    attempt = functools.partial(self._run_many, first, rest, count - done)
                    parts.append(self._dispatch(first, structure, attempt))
                    done, self._taken = done + self._taken, 0
        except BaseException as error:
            error.step = done + self._taken  # type: ignore[attr-defined]
            error.add_note(f"scan stopped after {done + self._taken} whole steps of {count}.")
            raise
        return parts[0] if len(parts) == 1 else _join(parts, _concatenate)

    def _run_many(self, first: list[Any], rest: list[Any], count: int, variant: Variant) -> Any:
        if variant.launch.uses_argument_state:
            raise CompileError(
                "Cannot scan: the function changes an argument or its gradient, and each step gets "
                "only a slice of it. Capture that Tensor in the function, rather than pass it."
            )
        count = count if variant.launch.repeats else 1

        def drive(run: Callable[..., None], arrays: tuple[np.ndarray, ...]) -> Exception | None:
            try:
                self._taken = run_in_pieces(functools.partial(run, arrays), count, pressed)
            except Exception as error:
                self._taken = getattr(error, "step", 0)
                if not self._taken:
                    raise
                return error  # to be raised once the good steps are committed
            return None

        with held_interrupts() as pressed:
            result = variant.call(first, rest, (count,), drive)
        if result is MISS or self._taken == count:
            return result
        return map_leaves(lambda x: x[: self._taken] if isinstance(x, Tensor) else x, result)

    def report(self) -> str:
        """What runs natively and what does not, for the latest call."""
        if not self._variants:
            return "Nothing is compiled yet: call the function first."
        lines = self._variants[0].backend.report()
        again = f", last because {self._reasons[-1]} changed" if self._reasons else ""
        return "\n".join([*lines, f"Traced {self.traces} time{'s' * (self.traces > 1)}{again}."])

    @property
    def source(self) -> str:
        """The latest call's program, as the NumPy back end runs it."""
        if not self._variants:
            raise ArgumentError("Nothing is compiled yet: call the function first.")
        return self._variants[0].backend.source

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:  # machine code does not travel: the other side compiles again
        module = sys.modules.get(self.__module__)
        if (
            self.__module__ != "__main__"
            and getattr(module, getattr(self, "__qualname__", ""), None) is self
        ):
            return self.__qualname__  # type: ignore[attr-defined]
        return Compiled, (self.__wrapped__, self._build)


class _Bound(functools.partial):
    """A compiled method of one object."""

    def scan(self, *args: Any, **options: Any) -> Any:
        return self.func.scan(*self.args, *args, **options)  # type: ignore[attr-defined]

    def report(self) -> str:
        return self.func.report()  # type: ignore[attr-defined]


def _with_arrays(arguments: Any) -> Any:
    """For `scan`, a list of numbers is an array to step through."""
    if isinstance(arguments, dict):
        return dict(zip(arguments, _with_arrays(tuple(arguments.values())), strict=True))
    return tuple(as_tensor(x) if isinstance(x, list | range) else x for x in arguments)


def _common_length(leaves: list[Any]) -> int:
    shapes = [x.shape for x in leaves if isinstance(x, np.ndarray | Tensor)]
    lengths = {shape[:1] for shape in shapes}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ShapeError(
            "scan takes one step for each leading index, so it needs arrays whose first axes have "
            f"one length, from 1 up, not shapes {shapes}. Capture what stays the same at each step."
        )
    return shapes[0][0]


def _rows(leaves: list[Any], index: Any, tracked: bool = False) -> list[Any]:
    def row(x: Any) -> Any:
        if isinstance(x, Tensor) and (tracked or x.requires_grad):
            return x[index]
        array = x._value if isinstance(x, Tensor) else x
        return array[index, ...] if isinstance(array, np.ndarray) else x

    return [row(x) for x in leaves]


def _as_row(result: Any) -> Any:
    return map_leaves(
        lambda x: x if x is None or isinstance(x, str) else as_tensor(x)[None], result
    )


def _concatenate(pieces: Any) -> Tensor:
    whole = np.concatenate([piece._value for piece in pieces])
    return sealed(whole) if pieces[-1].requires_grad else wrap(whole)


def _join(parts: list[Any], concatenate: Callable[..., Any]) -> Any:
    columns = zip(*(flatten(part)[0] for part in parts), strict=True)
    joined = [concatenate(c) if isinstance(c[0], Tensor) else c[0] for c in columns]
    return unflatten(flatten(parts[0])[1], joined)


def _native(*args: Any) -> Any:
    from .native import build  # LLVM loads on first use

    return build(*args)


def _numpy(program: Any, binding: Any) -> NumPyBackend:
    return NumPyBackend(program, binding)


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
    backends = {"native": _native, "numpy": _numpy}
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
