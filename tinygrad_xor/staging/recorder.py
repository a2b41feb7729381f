"""Turns the ops that run on Tensors into a `Program`, merging repeats and folding constants."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..autograd.mode import Watcher, using
from ..autograd.tensor import wrap
from ..errors import CompileError
from ..numpy_api.convert import NUMBERS, to_array
from ..ops import Op
from ..ops.indexing import getitem
from ..ops.op import Primitive
from .program import TUPLE, Instruction, Operand, Program, Var, varies

_SMALL = 4096  # constants up to this many entries are merged when equal


class Recorder(Watcher):
    """Arrays never change, so each array object stands for one variable.

    >>> recorder = Recorder()
    >>> x = recorder.input(np.ones(3))
    >>> with using(watcher=recorder):
    ...     y = np.exp(x) * np.exp(x)
    >>> [instruction.op.name for instruction in recorder.program([y]).instructions]
    ['exp', 'multiply']
    """

    tracing = True

    def __init__(self) -> None:
        self.inputs: list[Var] = []
        self.instructions: list[Instruction] = []
        self._vars: dict[int, tuple[Var, weakref.ref[np.ndarray]]] = {}  # by the array's id
        self._known: dict[Hashable, Var] = {}

    def input(self, array: np.ndarray) -> Tensor:
        """A Tensor that stands for a new input of the program."""
        view = array.view()
        self.inputs.append(self._bind(view, Var.like(view)))
        return wrap(view)

    def program(self, outputs: list[Tensor]) -> Program:
        results = [self.var(tensor) for tensor in outputs]
        return Program(self.inputs, self.instructions, results).without_dead_code()

    def _bind(self, array: np.ndarray, var: Var) -> Var:
        self._vars[id(array)] = var, weakref.ref(array)
        return var

    def _find(self, array: np.ndarray) -> Var | None:
        var, holder = self._vars.get(id(array), (None, None))
        return var if holder and holder() is array else None  # a freed array's id is used again

    def knows(self, array: np.ndarray) -> bool:
        """Whether it stands for something that differs from call to call."""
        var = self._find(array)
        return var is not None and var.constant is None

    def var(self, tensor: Tensor) -> Var:
        return self.var_of(tensor._value)

    def var_of(self, array: np.ndarray) -> Var:
        return self._find(array) or self._constant(array)

    def _constant(self, array: np.ndarray) -> Var:
        var = Var(array.shape, array.dtype, array)
        if array.size <= _SMALL:
            var = self._known.setdefault((array.shape, array.dtype, array.tobytes()), var)
        return self._bind(array, var)

    def _operand(self, x: Any) -> Operand:
        if isinstance(x, Tensor):
            return self.var(x)
        if type(x) in NUMBERS:
            return x
        return self._constant(to_array(x.data if isinstance(x, Value) else x))

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        args = tuple([self._operand(x) for x in operands])
        if op is getitem and any(varies(arg) and arg.dtype == bool for arg in args[1:]):
            self.refuse(
                "a boolean index gives a result whose length differs from call to call",
                "Keep the shape: write np.where(mask, x, 0) for x[mask].",
            )
        if any(isinstance(setting, Tensor) for setting in settings.values()):
            self.refuse(f"{op.name} got a Tensor by keyword", "Pass it by position.")
        with using(watcher=None):
            result = run(op, operands, settings)
        is_new = self._find(result._value) is None  # or else the op passed its operand on
        # A loop is never folded: see `pretending` in loops.py.
        is_loop = getattr(result, "dtype", None) is TUPLE
        if is_loop or (any(map(varies, args)) and (is_new or op.may_refuse)):
            var = self._emit(op, args, settings, result._value)
            if is_new:
                self._bind(result._value, var)
        return result

    def _emit(self, op: Op, args: tuple[Operand, ...], settings: Any, value: np.ndarray) -> Var:
        described = [arg if isinstance(arg, Var) else repr(arg) for arg in args]
        # A user's settings can be anything, so two calls with them are never taken for one.
        details = object() if settings and isinstance(op, Primitive) else repr(settings)
        key = (op, *described, details)
        if key not in self._known:
            self._known[key] = Var.like(value)
            self.instructions.append(Instruction(op, args, settings, self._known[key]))
        return self._known[key]

    def update(self, run: Callable[[], None]) -> None:
        start = len(self.instructions)
        run()
        for instruction in self.instructions[start:]:
            instruction.is_update = True

    def read(self, tensor: Any, how: str) -> None:
        if isinstance(tensor, Tensor) and self.var(tensor).constant is None:
            self.refuse(
                f"{how} reads a Tensor's numbers, which differ from call to call",
                "Choose between values with np.where, or return the Tensor and read it outside. "
                "Pass a size as a Python int. To index an array by it, make the array a Tensor.",
            )

    def refuse(self, cause: str, fix: str) -> None:
        raise CompileError(f"{cause}. {fix}")

    def attempt(self, function: Callable[[], Any]) -> Any:
        """`function()`, or None, with nothing recorded, if it cannot run on Tensors."""
        count, known = len(self.instructions), len(self._known)
        try:
            return function()
        except Exception:  # a user's NumPy code can fail on a Tensor in any way at all
            del self.instructions[count:]
            while len(self._known) > known:
                self._known.popitem()
            return None
