"""One traced run of a function: its program, its guards, and what it did to Python's state."""

import contextlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from ..autograd import Node, Tensor, Value, as_tensor
from ..autograd.mode import current
from ..autograd.value import NO_GRADIENT
from ..errors import CompileError
from ..functional.random import generator
from ..guards.calls import Calls
from ..guards.checks import DRAW_WITH_OURS, Guard, Guards, Subject, is_plain
from ..guards.reach import Reach
from ..guards.snapshots import contents
from ..staging.program import Program
from ..staging.scalars import TracedFloat
from ..staging.tracer import refusal
from ..trees import Structure, container_types, flatten
from .arguments import Arguments, has_attributes
from .interrupts import interruptibly
from .launch import Launch, Result
from .slots import Slot, Slots
from .trace import Cell, Trace

_DO_IT_OUTSIDE = (
    "A compiled program would not do that again. Do it outside the function, with the function's "
    "results; or keep the changing number in a Tensor, and update it with += or assign()."
)


class Rehearsal:
    """Tensors and switches end as they began. `undo` learns how to put back any other change.

    `captured` holds the ids of Tensors that the function is known to reach by itself.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        leaves: list[Any],
        structure: Structure,
        undo: contextlib.ExitStack,
        captured: Iterable[int],
    ) -> None:
        code = getattr(getattr(fn, "forward", fn), "__code__", None)
        self.place = code and (code.co_filename, code.co_firstlineno)
        self._counter = generator.counter  # a new thread's is made now, outside the trace
        self.guards, trace = Guards(), Trace()
        reach = Reach(self.guards, trace.adopt)
        calls = Calls(reach, trace.refuse)

        def call() -> tuple[list[Result], Structure]:
            returned = calls.watch(lambda: interruptibly(lambda: arguments.call(fn, structure)))
            if change := arguments.change:
                raise refusal(*change, self.place)
            results, layout = flatten(returned)
            return [self._result(leaf, trace) for leaf in results], layout

        try:
            reach.begin(fn, _given(leaves, structure))
            arguments = Arguments(leaves, {*reach.tensors, *captured}, trace, self.guards)
            self._results, self._layout = trace.run(call)
        finally:
            trace.release()
            self._sort_changes(undo)
        self.captured = set(reach.tensors)
        self.met_an_argument = not self.captured.isdisjoint(arguments.holders)
        self.library = calls.library or "native code"
        self.is_foreign = reach.is_foreign or calls.library is not None

        self._guard_state(trace, arguments, reach)
        self.tests = arguments.guards + self.guards.each_call + reach.reseeds()
        cells, slots = _with_slots(trace, arguments)
        outcome = self._results, self._layout, self._switches
        self.launch = Launch(self.guards, arguments, cells, slots, *outcome)
        whole = Program(trace.inputs, trace.instructions, self.launch.outputs)
        self.program = slots.packed(whole).without_dead_code()

    def outcome(self) -> Hashable:
        """Equal for two rehearsals that did the same."""
        constants = [contents(result.constant) for result in self._results]
        switches = [(id(owner), *rest) for owner, *rest in self._switches]
        return self.program.signature(by_name=True), self._layout, *constants, *switches

    def _result(self, leaf: Any, trace: Trace) -> Result:
        if isinstance(leaf, Value) and leaf in trace.adopted:
            return Result(None, constant=leaf)
        if isinstance(leaf, Node):
            tensor = as_tensor(leaf)
            z, walked = tensor.logits, tensor._was_walked
            logits = z and (trace.var_of(np.asarray(z.array)), z.is_whole)
            is_array = tensor in trace.arrays or isinstance(tensor, TracedFloat)
            form = "value" if hasattr(leaf, "is_value") else "array" if is_array else "tensor"
            return Result(trace.var(tensor), tensor.requires_grad, walked, logits, form)
        if is_plain(leaf) or isinstance(leaf, np.ndarray | str | int | float):
            return Result(None, constant=leaf.copy() if isinstance(leaf, np.ndarray) else leaf)
        fix = "Return Tensors and numbers, alone or in tuples, lists and dicts."
        raise refusal(f"it returns a {type(leaf).__name__}", fix, self.place)

    def _sort_changes(self, undo: contextlib.ExitStack) -> None:
        """Tell the switches that it set, as `train()` does, from what else it changed."""
        self._switches: list[tuple[Any, str, bool]] = []
        self.changes: list[Guard] = []
        for guard in self.guards.broken(self.guards.each_call + self.guards.around_trace):
            if guard.switch and guard.undo and type(now := getattr(*guard.switch, None)) is bool:
                self._switches.append((*guard.switch, now))
                guard.undo()
            else:
                self.changes.append(guard)
                undo.callback(guard.undo or (lambda: None))

    def side_effect(self, guard: Guard) -> CompileError:
        fix = DRAW_WITH_OURS if guard.is_draw else _DO_IT_OUTSIDE
        if guard.subject.path.startswith("the attributes of"):
            fix += " If it only fills a cache, call it once before compiling it."
        return refusal(f"it {guard.change}", fix, guard.subject.place or self.place)

    def _guard_state(self, trace: Trace, arguments: Arguments, reach: Reach) -> None:
        name, add = self.guards.name, self.guards.add
        add(f"{name(current)}().grad is {current().grad}", Subject("no_grad"))
        met = {id(cell.tensor): (cell.tensor, Subject("a Tensor")) for cell in trace.cells.values()}
        captured = {
            k: pair for k, pair in (met | reach.tensors).items() if k not in arguments.holders
        }
        self.guards.namespace["captured"] = frozenset(captured)
        for tensor, subject in captured.values():
            cell = trace.cells.get((id(tensor), False))
            is_data = type(tensor) is Tensor and not (cell and cell.is_written)
            if tensor.logits or is_data:  # the program holds them as a constant, or has none
                add(f"{name(tensor)}.logits is {name(tensor.logits)}", subject.aspect("history"))
            if tensor is self._counter:
                add(f"{name(generator)}.counter is {name(tensor)}", Subject("the thread"))
            add(
                self.guards.holds(f"{name(tensor)}._value.dtype", tensor.dtype),
                subject.aspect("dtype"),
            )
        for slot in (slot for slot in trace.slots if slot.name == "grad"):
            test = f"({name(slot.owner)}.grad is {name(NO_GRADIENT)}) is {slot.before is None}"
            add(test, Subject("whether a Value has a gradient"))
        for cell in trace.cells.values():
            if cell.is_grad and cell.is_read:
                holder = arguments.holders.get(id(cell.tensor)) or name(cell.tensor)
                add(
                    f"({holder}._grad is None) is {cell.before is None}",
                    Subject("whether a .grad exists"),
                )


def _with_slots(trace: Trace, arguments: Arguments) -> tuple[list[Cell], Slots]:
    """Beside Values, an optimizer's state is single numbers too, and goes with them."""
    cells, slots = [], list(trace.slots)
    for cell in trace.cells.values():
        tensor = cell.tensor
        is_own = not (cell.is_grad or tensor.op or id(tensor) in arguments.holders)
        if trace.slots and is_own and not tensor.ndim and tensor.dtype == float:
            slots.append(Slot(tensor, "_value", cell.before, cell.after))
        else:
            cells.append(cell)
    return cells, Slots(slots)


def _given(leaves: list[Any], structure: Structure) -> list[tuple[str, Any]]:
    """What in the arguments is more than numbers."""
    given = {
        f"argument {i}": leaf
        for i, leaf in enumerate(leaves)
        if not isinstance(leaf, np.ndarray | Tensor) or has_attributes(leaf)
    }
    kinds = [(kind.__name__, kind) for kind in container_types(structure)]
    return [*given.items(), *kinds]
