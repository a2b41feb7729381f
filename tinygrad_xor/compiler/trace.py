"""Running the user's function once, to learn its program and the state that it touches."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

from ..autograd import Tensor
from ..autograd.mode import current, using
from ..autograd.node import next_order
from ..autograd.places import Place, quote, users_place
from ..autograd.tensor import Data
from ..errors import CompileError
from ..ops import Op, Rule
from ..ops.indexing import getitem
from ..ops.op import Primitive, quiet
from .program import Var
from .recorder import Recorder

_READ_ENVIRONMENT = type(os.environ).__getitem__.__code__


def refusal(cause: str, fix: str, place: Place | None) -> CompileError:
    return CompileError(f"Cannot compile: {cause}.{quote(place)}\n{fix}")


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


class Trace(Recorder):
    """A recorder that also takes in outside Tensors as they are met, and can put them back."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: dict[tuple[int, bool], Cell] = {}
        self.error: CompileError | None = None
        self._start = next_order()
        self._attempting = False
        self._failure: CompileError | None = None  # an error, unless the function ends by it

    def var(self, tensor: Tensor) -> Var:
        tensor = tensor.owner if isinstance(tensor, Data) else tensor
        cell = self.cells.get((id(tensor), False))
        if cell is None and tensor.order < self._start:
            original = tensor._value, tensor.op, tensor.inputs, tensor.saved
            tensor._value, tensor._private = self.input(tensor._value)._value, False
            if tensor.saved and tensor.saved[0] is original[0]:  # it still counts as unchanged
                tensor.saved = (tensor._value, *tensor.saved[1:])
            self.cells[id(tensor), False] = Cell(tensor, False, original, before=self.inputs[-1])
        elif cell and cell.before and self._find(tensor._value) is None:
            self._bind(tensor._value, cell.before)  # another thread has given it new numbers
        return super().var(tensor)

    def apply(self, run: Callable[..., Any], op: Op, operands: Any, settings: Any) -> Any:
        hook = sys.getprofile()
        if not isinstance(op, Primitive):  # it would make each op several times slower to trace
            sys.setprofile(None)
        try:
            return super().apply(run, op, operands, settings)
        except Exception:
            if op.may_refuse and not self._attempting and (op is not getitem or len(operands) > 1):
                cause = f"it catches an error from {op.name}, which other numbers would not raise"
                self._failure = refusal(cause, "Catch it outside the function.", users_place())
            raise
        finally:
            sys.setprofile(hook)

    def revisit(self, node: Any) -> None:
        for source in node.inputs if node.order < self._start else ():
            if isinstance(source, Tensor):  # so that its numbers now are not taken for those saved
                self.var(source)

    def pull(self, node: Any, rule: Rule, g: Any, values: list[Any]) -> Any:
        if not isinstance(node.op, Primitive):
            return super().pull(node, rule, g, values)
        self._attempting = True
        part = self.attempt(lambda: rule(g, *values, **node.settings))
        self._attempting = False
        if part is not None:
            return part
        # The rule needs real arrays, so the program will call it as it is.
        rules = () if current().grad else (None,) * (1 + len(values))  # it has no derivative
        return Primitive(f"{node.op.name}_rule", rule, rules)(g, *values, **node.settings)

    def write(self, tensor: Any, source: Any) -> None:
        self.var(source)
        self.var(tensor)
        if cell := self.cells.get((id(tensor), False)):
            cell.is_assigned = True
        if tensor.order < self._start and tensor.dtype != source.dtype:
            self.refuse("it changes the dtype of a Tensor from outside", "Convert it beforehand.")

    def use_grad(self, tensor: Any, writing: bool) -> None:
        if tensor.order < self._start and (id(tensor), True) not in self.cells:
            cell = self.cells[id(tensor), True] = Cell(tensor, True, tensor._grad, not writing)
            if cell.is_read and tensor._grad is not None:
                tensor._grad = self.input(tensor._grad._value)
                cell.before = self.inputs[-1]

    def refuse(self, cause: str, fix: str, frame: FrameType | None = None) -> NoReturn:
        error = refusal(cause, fix, users_place(frame))
        if not self._attempting:  # kept, in case the user's code catches it
            self.error = self.error or error
        raise error

    @quiet
    def run(self, function: Callable[[], Any]) -> Any:
        """`function()`, recorded. Outside Tensors end as they began, whatever happens."""
        try:
            with using(watcher=self), _profiled(self._check_call):
                result = function()
            for cell in list(self.cells.values()):
                final = cell.tensor._grad if cell.is_grad else cell.tensor
                cell.after = None if final is None else self.var(final)
                cell.is_written = cell.after is not cell.before or not cell.is_read
        except Exception as error:
            if self.error is None or self.error is error:
                raise
        finally:
            for cell in self.cells.values():
                tensor = cell.tensor
                if cell.is_grad:
                    tensor._grad = cell.original
                elif cell.is_assigned:
                    tensor._value, tensor.op, tensor.inputs, tensor.saved = cell.original
        if refused := self.error or self._failure or self._held_gradient():
            raise refused
        return result

    def _held_gradient(self) -> CompileError | None:
        """A `.grad` that is also used under another name would be two cells that drift apart."""
        for cell in self.cells.values():
            other = self.cells.get((id(cell.original), False)) if cell.is_grad else None
            if other and cell.is_read and (cell.is_written or other.is_written):
                cause = "it changes a gradient that it reaches both as .grad and by another name"
                return refusal(cause, "Use .grad alone, or keep a .copy().", users_place())
        return None

    def _check_call(self, frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and _reaches_outside(called):
            action = f"calls {called.__qualname__}()"
        elif event == "call" and frame.f_code is _READ_ENVIRONMENT:
            action = "reads os.environ"
        else:
            return
        if not _is_housekeeping(frame):
            self.refuse(
                f"it {action}, which a compiled program would not repeat",
                "Do it outside, and pass the result in. For random numbers use tx.rand.",
                frame,
            )


def _reaches_outside(called: Any) -> bool:
    """Whether a built-in function reads the clock or the system, or does input or output."""
    name, owner = called.__name__, getattr(called, "__self__", None)
    home = called.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__
    if home in ("posix", "nt"):
        return name not in ("fspath", "_path_normpath")
    return (
        home in ("time", "io", "_io", "_socket", "socket", "_queue")
        or (home == "builtins" and name in ("print", "input"))
        or (home == "datetime" and name in ("now", "utcnow", "today"))
    )


def _is_housekeeping(frame: FrameType | None) -> bool:
    """Whether this is part of an import, a warning or a refusal, which happen once in any case."""
    while frame is not None and frame.f_code is not Trace.run.__wrapped__.__code__:  # type: ignore[attr-defined]
        if frame.f_code.co_name in ("_find_and_load", "_showwarnmsg", "refusal", "__del__"):
            return True
        frame = frame.f_back
    return False


@contextlib.contextmanager
def _profiled(hook: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    outer, was_collecting = sys.getprofile(), gc.isenabled()
    gc.disable()  # a collection runs other people's code, which the hook would blame on the user
    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(outer if callable(outer) else None)
        if was_collecting:
            gc.enable()
        if hasattr(outer, "enable"):  # cProfile's hook is no function, and must install itself
            outer.enable()  # type: ignore[union-attr]
