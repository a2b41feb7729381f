"""Running the user's function once, to learn its program and the state that it touches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import Tensor, Value, as_tensor
from ..autograd.tensor import Data
from ..autograd.value import NO_GRADIENT
from ..places import users_place
from ..staging.program import Var
from ..staging.scalars import as_traced_float
from ..staging.tracer import Tracer, refusal
from .slots import Slot


@dataclass(eq=False)
class Cell:
    """One piece of state: the numbers or the `.grad` of a Tensor from outside the function."""

    tensor: Tensor
    is_grad: bool
    original: Any  # what to put back after the trace
    is_read: bool = True
    before: Var | None = None  # None for a gradient that is absent, or is never read
    after: Var | None = None
    is_assigned: bool = False
    is_written: bool = False  # whether the program has to store `after`


class Trace(Tracer):
    """A recorder that also takes in outside Tensors as they are met, and can put them back."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: dict[tuple[int, bool], Cell] = {}
        self.slots: list[Slot] = []

    def adopt(self, value: Value) -> bool:
        """Have a leaf Value hold Tensors for its floats, until `release`."""
        if value.inputs or value.order > self.start:
            return False
        self.adopted[value], self.has_values = (value.data, value.grad), True
        for name, number in zip(("data", "grad"), self.adopted[value], strict=True):
            is_absent = number is NO_GRADIENT
            if not is_absent:
                setattr(value, name, as_traced_float(self.input(np.array(number, float))))
            self.slots.append(Slot(value, name, None if is_absent else self.inputs[-1]))
        return True

    def release(self) -> None:
        for value, (data, grad) in self.adopted.items():
            value.data, value.grad = data, grad

    def _close(self, slot: Slot) -> None:
        if (number := getattr(slot.owner, slot.name)) is not NO_GRADIENT:
            if np.shape(number):
                self.refuse(f"it puts an array in a Value's {slot.name}", "Use a Tensor for that.")
            slot.after = self.var(as_tensor(number).astype(float))

    def var(self, tensor: Tensor) -> Var:
        tensor = tensor.owner if isinstance(tensor, Data) else tensor
        cell = self.cells.get((id(tensor), False))
        if cell is None and tensor.order < self.start:
            original = tensor._value, tensor.op, tensor.inputs, tensor.saved, tensor.logits
            tensor._value, tensor._unshared = self.input(tensor._value)._value, False
            self.cells[id(tensor), False] = Cell(tensor, False, original, before=self.inputs[-1])
        elif cell and cell.before and self._find(tensor._value) is None:
            self._bind(tensor._value, cell.before)  # another thread has given it new numbers
        return super().var(tensor)

    def revisit(self, node: Any) -> None:
        for source in node.inputs if node.order < self.start else ():
            if isinstance(source, Tensor):  # so that its numbers now are not taken for those saved
                self.var(source)

    def write(self, tensor: Any, source: Any) -> None:
        self.var(source)
        self.var(tensor)
        if cell := self.cells.get((id(tensor), False)):
            cell.is_assigned = True
        if tensor.order < self.start and source.requires_grad:
            self.refuse("it gives a graph to a Tensor from outside", "Write into a .copy() of it.")
        if tensor.order < self.start and tensor.dtype != source.dtype:
            self.refuse("it changes the dtype of a Tensor from outside", "Convert it beforehand.")

    def use_grad(self, tensor: Any, writing: bool) -> None:
        if tensor.order < self.start and (id(tensor), True) not in self.cells:
            cell = self.cells[id(tensor), True] = Cell(tensor, True, tensor._grad, not writing)
            if cell.is_read and tensor._grad is not None:
                tensor._grad = self.input(tensor._grad._value)
                cell.before = self.inputs[-1]

    def run(self, function: Callable[[], Any]) -> Any:
        """Outside Tensors end as they began, whatever happens."""

        def to_the_end() -> Any:
            result = function()
            for cell in list(self.cells.values()):
                final = cell.tensor._grad if cell.is_grad else cell.tensor
                cell.after = None if final is None else self.var(final)
                cell.is_written = cell.after is not cell.before or not cell.is_read
            for slot in self.slots:
                self._close(slot)
            return result

        try:
            result = super().run(to_the_end)
        finally:
            for cell in self.cells.values():
                tensor = cell.tensor
                if cell.is_grad:
                    tensor._grad = cell.original
                elif cell.is_assigned:
                    tensor._value, tensor.op, tensor.inputs, tensor.saved, tensor.logits = (
                        cell.original
                    )
        self._check_held_gradients()
        return result

    def _check_held_gradients(self) -> None:
        """A `.grad` that is also used under another name would be two cells that drift apart."""
        for cell in self.cells.values():
            other = self.cells.get((id(cell.original), False)) if cell.is_grad else None
            if other and cell.is_read and (cell.is_written or other.is_written):
                cause = "it changes a gradient that it reaches both as .grad and by another name"
                raise refusal(cause, "Use .grad alone, or keep a .copy().", users_place())
