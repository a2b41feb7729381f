"""A function of Tensors as a `Program` that can stand in for it, derivatives and all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import Tensor, Value, as_tensor
from ..autograd.mode import current, using
from ..autograd.tensor import Data, wrap
from ..ops import Op
from ..ops.arithmetic import detach, identity
from ..places import Place, users_place
from .lanes import in_lanes
from .program import Program, Var
from .recorder import Recorder
from .tracer import Tracer

Flat = Callable[..., Sequence[Any]]  # from Tensors to a list of Tensors


@dataclass
class Staged:
    """The program takes the arguments, and then the `captured` Tensors.

    It gives the results, and then the new numbers of those captured Tensors that are `written`.
    """

    program: Program
    captured: list[Tensor]
    written: dict[Tensor, Place | None]  # with the line that first does it
    samples: list[Tensor]  # what it gave this time
    values: dict[Tensor, Value]  # what those captured Tensors stand for that stand for Values


def sample(array: np.ndarray, requires_grad: bool) -> Tensor:
    """An argument to stage a function on."""
    tensor = wrap(np.asarray(array))
    tensor.requires_grad = requires_grad and array.dtype.kind == "f"
    return tensor


def stage(fn: Flat, samples: Sequence[Tensor]) -> Staged:
    """Record `fn` on arguments like these. It has derivatives by those that need a gradient.

    >>> w = tx.nn.Parameter(3.0)
    >>> staged = stage(lambda x: [w * x], [tx.Tensor(1.0)])
    >>> staged.program.evaluate([tx.Tensor(5.0), *staged.captured], wrap)[0].backward()
    >>> w.grad
    Tensor(5.)
    """
    stager = _Stager()
    inputs = [stager.input(x._value) for x in samples]
    with using(watcher=None, grad=True):
        for i in (i for i, x in enumerate(samples) if x.requires_grad):
            inputs[i] = identity(inputs[i].requires_grad_())  # no leaf, so that `h += x` works

    def call() -> Staged:
        results = [as_tensor(x) for x in fn(*inputs)] + list(stager.written)
        program = stager.program(results)
        program = in_lanes(program) if stager.has_values else program
        results = [sample(x._value, x.requires_grad) for x in results]
        return Staged(program, list(stager.captured), stager.places, results, stager.values)

    try:
        return stager.run(call)
    finally:
        for tensor, before in stager.written.items():
            tensor._become(before)


class _Stager(Tracer):
    """Its program has the function's derivatives, where a plain recording has only its values."""

    def __init__(self) -> None:
        super().__init__()
        self.captured: dict[Tensor, Var] = {}
        self.written: dict[Tensor, Tensor] = {}  # with twins of them as they were
        self.places: dict[Tensor, Place | None] = {}
        self.values: dict[Tensor, Value] = {}
        self._captured_arrays: set[int] = set()  # by their ids
        self._outer, self._has_gradients = current().watcher, current().grad

    def knows(self, array: np.ndarray) -> bool:
        outer = self._outer
        is_outer = isinstance(outer, Recorder) and outer.knows(array)
        return id(array) in self._captured_arrays or is_outer or super().knows(array)

    def var(self, tensor: Tensor) -> Var:
        if isinstance(tensor, Data):
            return self.var(detach(tensor.owner))
        if tensor in self.captured and tensor not in self.written:
            return self.captured[tensor]
        if tensor in self.written or not self._is_from_outside(tensor):
            return super().var(tensor)
        if is_new := tensor.order > self.start:
            tensor = tensor._twin()  # the function may yet write to it
        var = self._capture(tensor)
        return self._bind(tensor._value, var) if is_new else var

    def _capture(self, tensor: Tensor) -> Var:
        self.inputs.append(self.captured.setdefault(tensor, Var.like(tensor._value)))
        self._captured_arrays.add(id(tensor._value))
        return self.inputs[-1]

    def _is_from_outside(self, tensor: Tensor) -> bool:
        """Also one that `recall` has made, round numbers that an older node had saved."""
        if tensor.order < self.start:
            return True
        if self._find(tensor._value):
            return False
        has_past = any(x is not None and x.order < self.start for x in tensor.inputs)
        return has_past or self.knows(tensor._value)

    def _stand_in(self, value: Value) -> Tensor:
        if value.order > self.start:
            return super()._stand_in(value)
        with using(watcher=self._outer, grad=self._has_gradients):
            tensor = as_tensor(value)
        self._capture(tensor)
        self.values[tensor] = value
        return tensor

    def _apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        def apart(*call: Any) -> Tensor:
            """An op that hands its operand's array on is still a step: `detach`, for one."""
            result = run(*call)
            result._value = result._value.view()
            result.saved = result.saved and (result._value, *result.saved[1:])
            return result

        result = super()._apply(apart, op, operands, settings)
        is_cut = not current().grad and op is not detach and result.dtype.kind == "f"
        if (
            is_cut
            and self._has_gradients
            and any(getattr(x, "requires_grad", False) for x in operands)
        ):
            return super()._apply(apart, detach, (result,), {})
        return result

    def write(self, tensor: Any, source: Any) -> None:
        if tensor.order > self.start:
            return
        if tensor.requires_grad or source.requires_grad or tensor.dtype != source.dtype:
            self.refuse("its body changes a weight from outside", "Return the new value instead.")
        if tensor not in self.written:
            self._bind(tensor._value, self.var(tensor))
            self.written[tensor], self.places[tensor] = tensor._twin(), users_place()

    def use_grad(self, tensor: Any, writing: bool) -> None:
        if tensor.order < self.start:
            self.refuse("its body uses the .grad of a Tensor from outside", "Use tx.grad.")
