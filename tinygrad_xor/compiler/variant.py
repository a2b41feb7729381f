"""One trace of a function, with the guards that say which calls it serves."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..autograd.mode import current
from ..autograd.random import generator
from ..autograd.trees import Structure, container_types, flatten
from .arguments import Arguments, logits_in
from .guards import PLAIN, Guard, Subject
from .launch import Launch, Result
from .program import Program
from .reach import Reach
from .trace import Trace, refusal

_DO_IT_OUTSIDE = (
    "A compiled program would not do that again. Do it outside the function, with the function's "
    "results; or keep the changing number in a Tensor, and update it with += or assign()."
)


class Variant:
    def __init__(
        self, fn: Callable[..., Any], leaves: list[Any], structure: Structure, build: Any
    ) -> None:
        self.structure = structure
        code = getattr(getattr(fn, "forward", fn), "__code__", None)
        self._place = code and (code.co_filename, code.co_firstlineno)
        reach, trace = _reach(fn, leaves, structure), Trace()
        self.guards = guards = reach.guards
        arguments = Arguments(leaves, reach.tensors, trace, guards)
        for tensor, subject in reach.tensors.values():
            undo = functools.partial(setattr, tensor, "requires_grad", tensor.requires_grad)
            test = f"{guards.name(tensor)}._requires_grad is {tensor.requires_grad}"
            guards.add(test, subject.then(".requires_grad"), undo, (tensor, "requires_grad"))

        try:
            results, layout = trace.run(lambda: self._call(fn, arguments, trace))
        finally:
            switches, changes = self._undo_side_effects()
        if changes:
            raise self._side_effect(changes[0])

        self._guard_state(trace, arguments, reach)
        self._tests = arguments.guards + guards.each_call
        launch = Launch(guards, arguments, list(trace.cells.values()), results, layout, switches)
        self.program = Program(trace.inputs, trace.instructions, launch.outputs).without_dead_code()
        self.backend = build(self.program, launch.binding(self.program))
        self.call = launch.function(self._tests, self.backend.run)
        self.repeats = launch.repeats

    def _call(
        self, fn: Callable[..., Any], arguments: Arguments, trace: Trace
    ) -> tuple[list[Result], Structure]:
        returned, changed_arguments = arguments.call(fn, self.structure)
        if changed_arguments:
            cause = "it changes a list, a dict, a result or a requires_grad that it was given"
            raise refusal(cause, _DO_IT_OUTSIDE, self._place)
        leaves, layout = flatten(returned)
        return [self._result(leaf, trace) for leaf in leaves], layout

    def _result(self, leaf: Any, trace: Trace) -> Result:
        if isinstance(leaf, Tensor):
            logits = None if logits_in(leaf) is None else trace.var_of(logits_in(leaf))
            return Result(trace.var(leaf), leaf.requires_grad, logits)
        if isinstance(leaf, (*PLAIN, np.ndarray)):
            return Result(None, constant=leaf.copy() if isinstance(leaf, np.ndarray) else leaf)
        fix = "Return Tensors and numbers, alone or in tuples, lists and dicts."
        fix = "Values run eagerly: use Tensors." if isinstance(leaf, Value) else fix
        raise refusal(f"it returns a {type(leaf).__name__}", fix, self._place)

    def _undo_side_effects(self) -> tuple[list[tuple[Any, str, bool]], list[Subject]]:
        """Returns the switches that it set, as `train()` does, and what else it changed."""
        switches, changes = [], []
        broken = self.guards.broken(self.guards.each_call + self.guards.around_trace)
        for guard in broken:
            if guard.switch and isinstance(position := getattr(*guard.switch, None), bool):
                switches.append((*guard.switch, position))
            else:
                changes.append(guard.subject)
        for undo in (guard.undo for guard in broken if guard.undo):
            undo()
        return switches, changes

    def _side_effect(self, subject: Subject) -> Exception:
        what = subject.path if subject.path.startswith("the ") else f"`{subject.path}`"
        fix = _DO_IT_OUTSIDE
        if what.startswith("the state of"):
            what, fix = (
                f"{what}, a random generator",
                "Draw with tx.rand or tx.randn, or pass the numbers in.",
            )
        if what.startswith("the attributes of"):
            fix += " If it only fills a cache, call it once before compiling it."
        return refusal(f"it changes {what}", fix, subject.place or self._place)

    def _guard_state(self, trace: Trace, arguments: Arguments, reach: Reach) -> None:
        name, add = self.guards.name, self.guards.add
        add(f"{name(current)}().grad is {current().grad}", Subject("no_grad"))
        met = {id(cell.tensor): (cell.tensor, Subject("a Tensor")) for cell in trace.cells.values()}
        captured = {
            k: pair for k, pair in (met | reach.tensors).items() if k not in arguments.holders
        }
        self.guards.namespace["captured"] = frozenset(captured)
        for tensor, subject in captured.values():
            if tensor is generator.counter:
                add(f"{name(generator)}.counter is {name(tensor)}", Subject("the thread"))
            add(
                self.guards.holds(f"{name(tensor)}._value.dtype", tensor.dtype),
                subject.aspect("dtype"),
            )
        for cell in trace.cells.values():
            if cell.is_grad and cell.is_read:
                holder = arguments.holders.get(id(cell.tensor)) or name(cell.tensor)
                add(
                    f"({holder}._grad is None) is {cell.before is None}",
                    Subject("whether a .grad exists"),
                )

    def why_not(self, leaves: list[Any], structure: Structure) -> str:
        """What differs between this call and the traced one."""
        if structure != self.structure:
            return "the number or nesting of the arguments"
        broken: list[Guard] = self.guards.broken(
            self._tests, **{f"a{i}": x for i, x in enumerate(leaves)}
        )
        return broken[0].subject.path if broken else "something that has since changed back"


def _reach(fn: Callable[..., Any], leaves: list[Any], structure: Structure) -> Reach:
    objects = {
        f"argument {i}": x for i, x in enumerate(leaves) if not isinstance(x, np.ndarray | Tensor)
    }
    objects |= {kind.__name__: kind for kind in container_types(structure)}
    reach = Reach({getattr(fn, "__name__", "self"): fn, **objects})
    for path, place in reach.iterators:
        raise refusal(
            f"it draws from the iterator `{path}`",
            "Take the next item outside, and pass it in.",
            place,
        )
    return reach
