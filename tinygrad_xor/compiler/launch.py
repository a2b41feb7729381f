"""The Python that surrounds each run: check the guards, gather the arrays, run, hand out results.

It is generated as straight-line code because it runs on every call, and on a small model a loop
over the guards would take longer than the training step.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import Tensor
from ..autograd.tensor import wrap
from ..autograd.value import NO_GRADIENT, to_values
from ..guards.checks import GONE, Guard, Guards, all_of, compiled
from ..staging.program import Program, Var
from ..transforms.results import unwrapped
from ..trees import Structure, unflatten
from .arguments import Arguments, sealed, with_logits
from .numpy_backend import Binding
from .slots import Slots
from .trace import Cell

MISS = object()  # the answer of a variant whose guards do not hold
_CACHE_LINE = 64


@dataclass
class Result:
    var: Var | None  # None for something that is no Tensor
    requires_grad: bool = False
    was_walked: bool = False
    logits: tuple[Var, bool] | None = None  # and whether they are whole
    form: str = "tensor"  # or "array" or "value", as the plain function would give it
    constant: Any = None


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Whole vectors load fastest when they do not straddle cache lines."""
    size = math.prod(shape) * dtype.itemsize
    if size < 256 * _CACHE_LINE:
        return np.empty(shape, dtype)
    room = np.empty(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room.data))  # `room.ctypes` is far slower
    return np.ndarray(shape, dtype, room, -address % _CACHE_LINE)


def private_copy(tensor: Tensor) -> Tensor:
    """Native code updates state in place, so nothing else may hold the array that it is given."""
    copy = aligned_empty(tensor._value.shape, tensor._value.dtype)
    copy[...] = tensor._value
    tensor._value, tensor._unshared, tensor.logits = copy, True, None
    return tensor


def new_grad(tensor: Tensor, keep: bool) -> Tensor:
    grad = wrap(aligned_empty(tensor._value.shape, tensor._value.dtype))
    if keep and tensor._grad is not None:
        grad._value[...] = tensor._grad._value
    grad._unshared = True
    return grad


def as_value(tensor: Tensor) -> Any:
    """The result of one call is a Value. Those of many are stacked in a Tensor."""
    if tensor.ndim:
        return tensor
    value = to_values(tensor)
    value.logits = tensor.logits
    value.grad = 1.0 if tensor._was_walked else value.grad
    return value


def constant_result(value: Any, lead: tuple[int, ...]) -> Any:
    if lead and isinstance(value, int | float | np.ndarray | np.number | np.bool_):
        return Tensor(np.broadcast_to(value, (*lead, *np.shape(value))))
    return value.copy() if isinstance(value, np.ndarray) else value


class Launch:
    def __init__(
        self,
        guards: Guards,
        arguments: Arguments,
        cells: list[Cell],
        slots: Slots,
        results: list[Result],
        structure: Structure,
        switches: list[tuple[Any, str, bool]],
    ) -> None:
        self._guards, self._arity = guards, len(arguments.values)
        self._prepare: list[str] = []
        self._commit = [f"setattr({guards.name(o)}, {guards.name(n)}, {v})" for o, n, v in switches]
        self._arrays: list[str] = []  # the code for each array of a run
        self._stepping: set[int] = set()
        self._sources: dict[Var, int] = {}
        self._targets: list[int] = []
        self.outputs: list[Var] = []
        # Whether a second step finds things as the first did, so that many can run in one go.
        self.repeats = not switches

        for var, code in arguments.sources.items():
            self._sources[var] = self._array(f"contiguous({code})", stepping=True)
        for cell in cells:
            holder = arguments.holders.get(id(cell.tensor))
            self._add_cell(cell, holder or guards.name(cell.tensor), is_argument=holder is not None)
        self._add_slots(slots)
        parts = ", ".join(self._add_result(result) for result in results)
        if structure is None:
            self._returned = parts
        else:
            self._returned = f"unflatten({guards.name(structure)}, [{parts}])"

    def _array(self, code: str, stepping: bool = False) -> int:
        self._arrays.append(code)
        if stepping:
            self._stepping.add(len(self._arrays) - 1)
        return len(self._arrays) - 1

    def _output(self, var: Var, position: int) -> None:
        self.outputs.append(var)
        self._targets.append(position)

    def _add_cell(self, cell: Cell, holder: str, is_argument: bool) -> None:
        self.repeats &= not cell.is_read or (cell.before is None) == (cell.after is None)
        place = f"{holder}._grad" if cell.is_grad else holder
        if not cell.is_written or cell.after is None:
            if cell.is_written:
                self._commit.append(f"{place} = None")
            if cell.before is not None:
                self._sources[cell.before] = self._array(f"contiguous({place}._value)", is_argument)
            return
        if cell.is_grad:  # a new one is put in place only if a step succeeds
            grad = f"g{len(self._arrays)}"
            fresh = f"new_grad({holder}, {cell.before is not None})"
            self._prepare.append(f"{grad} = {place}")
            self._prepare.append(f"if {grad} is None or not {grad}._unshared: {grad} = {fresh}")
            self._commit.append(f"{place} = {grad}")
            place = grad
        else:
            self._prepare.append(f"if not {holder}._unshared: private_copy({holder})")
            if cell.tensor.op is not None or is_argument:
                self._commit.append(f"{holder}._forget()")
        position = self._array(f"{place}._value")
        self._output(cell.after, position)
        if cell.before is not None:
            self._sources[cell.before] = position

    def _add_slots(self, slots: Slots) -> None:
        if not slots.numbers:
            return
        name = self._guards.name
        places = ", ".join(f"{name(slot.owner)}.{slot.name}" for slot in slots.numbers)
        self._prepare.append(f"numbers = array([{places}], float)")
        self._sources[slots.before] = position = self._array("numbers")
        self.repeats &= all((slot.before is None) == (slot.after is None) for slot in slots.all)
        if not any(slot.is_written for slot in slots.numbers):
            return
        self._output(slots.after, position)
        self._commit.append("floats = numbers.tolist()")
        for i, slot in ((i, slot) for i, slot in enumerate(slots.numbers) if slot.is_written):
            new = f"numbers[{i}, ...]" if slot.name == "_value" else f"floats[{i}]"
            owner = name(slot.owner)
            self._commit.append(f"{owner}.{slot.name} = {new if slot.after else name(NO_GRADIENT)}")

    def _add_result(self, result: Result) -> str:
        if result.var is None:
            return f"constant_result({self._guards.name(result.constant)}, lead)"
        room = self._room_for(result.var)
        if result.form == "array":
            return f"(wrap if lead else unwrapped)({room})"
        code = f"sealed({room}, {result.was_walked})" if result.requires_grad else f"wrap({room})"
        if result.logits:
            code = f"with_logits({code}, {self._room_for(result.logits[0])}, {result.logits[1]})"
        return f"as_value({code})" if result.form == "value" else code

    def _room_for(self, var: Var) -> str:
        room = f"r{len(self._arrays)}"
        self._prepare.append(f"{room} = empty(lead + {var.shape}, {self._guards.name(var.dtype)})")
        self._output(var, self._array(room, stepping=True))
        return room

    def binding(self, program: Program) -> Binding:
        inputs = tuple(self._sources[var] for var in program.inputs)
        return Binding(inputs, tuple(self._targets), frozenset(self._stepping))

    def function(self, tests: list[Guard], run: Callable[..., None]) -> Callable[..., Any]:
        """`launch(leaves)` takes one step. Given `stacked` leaves, it has `drive` take them all."""
        names = "".join(f"a{i}, " for i in range(self._arity))
        arrays = f"({''.join(code + ', ' for code in self._arrays)})"
        lines = [
            "def launch(leaves, stacked=None, lead=(), drive=None):",
            "    try:",
            f"        ({names}) = leaves",
            f"        if not ({all_of(tests)}): return MISS",
            "    except GONE: return MISS",
            f"    if drive: ({names}) = stacked",
            *(f"    {line}" for line in self._prepare),
            f"    drive(run, {arrays}) if drive else run({arrays}, 0, 1)",
            *(f"    {line}" for line in self._commit),
            f"    return {self._returned}",
        ]
        namespace = self._guards.namespace | _HELPERS | {"run": run}
        exec(compiled("\n".join(lines), "exec"), namespace)
        return namespace.pop("launch")


_HELPERS: dict[str, Any] = {
    "GONE": GONE,
    "MISS": MISS,
    "contiguous": np.ascontiguousarray,
    "empty": np.empty,
    "array": np.array,
    **{f.__name__: f for f in (as_value, constant_result, new_grad, private_copy, sealed)},
    **{f.__name__: f for f in (unflatten, unwrapped, with_logits, wrap)},
}
