"""One trace of a function, with the guards that say which calls it serves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..autograd import Tensor, Value
from ..autograd.mode import current
from ..autograd.random import generator
from ..autograd.trees import Structure, flatten, unflatten
from .arguments import Arguments, logits_in
from .guards import PLAIN, Guard
from .launch import Launch, Result
from .program import Program
from .reach import Reach
from .trace import Trace, refusal

_SIDE_EFFECT_FIX = (
    "A compiled program would not do that again. Do it outside the function, with the function's "
    "results; or keep the changing number in a Tensor, and update it with += or assign()."
)


class Variant:
    def __init__(
        self, fn: Callable[..., Any], leaves: list[Any], structure: Structure, build: Any
    ) -> None:
        self.structure = structure
        self._place = _place_of(fn)
        objects = {
            f"argument {i}": x
            for i, x in enumerate(leaves)
            if not isinstance(x, np.ndarray | Tensor)
        }
        reach = Reach({getattr(fn, "__name__", "the function"): fn, **objects})
        for iterator in reach.iterators:
            raise refusal(
                f"it draws from the iterator `{iterator.subject}`",
                "Take the next item outside, and pass it in.",
                iterator.place,
            )
        self.guards, trace = reach.guards, Trace()
        arguments = Arguments(leaves, reach.tensors, trace, self.guards)
        self._guard_tensors(reach)
        flags = {id(leaf): leaf.requires_grad for leaf in leaves if isinstance(leaf, Tensor)}

        results: list[Result] = []
        try:
            out_structure = trace.run(lambda: self._call(fn, arguments, trace, results))
        finally:
            effects, refused = self._undo_side_effects()
            for leaf in (
                x for x in leaves if isinstance(x, Tensor) and x.requires_grad != flags[id(x)]
            ):
                leaf.requires_grad = flags[id(leaf)]
                refused.append(Guard("", "requires_grad of an argument", self._place))
        if refused:
            subject = refused[0].subject
            is_random = subject.startswith("the state of")
            fix = (
                "Draw with tx.rand or tx.randn, or pass the numbers in."
                if is_random
                else _SIDE_EFFECT_FIX
            )
            raise refusal(
                f"it changes {subject if ' ' in subject else f'`{subject}`'}",
                fix,
                refused[0].place or self._place,
            )

        cells = list(trace.cells.values())
        self._guard_state(cells, arguments, reach)
        self.tests = arguments.guards + self.guards.each_call
        self.launch = Launch(
            self.guards, self.tests, len(leaves), arguments, cells, results, out_structure, effects
        )
        self.program = Program(
            trace.inputs, trace.instructions, self.launch.outputs
        ).without_dead_code()
        self.backend = build(self.program, self.launch.binding(self.program))
        self.call = self.launch.function(self.backend.run)

    def _call(
        self, fn: Callable[..., Any], arguments: Arguments, trace: Trace, results: list[Result]
    ) -> Structure:
        args, options = unflatten(self.structure, arguments.values)
        leaves, structure = flatten(fn(*args, **options))
        after, after_structure = flatten((args, options))
        is_changed = after_structure != self.structure or any(
            a is not b for a, b in zip(after, arguments.values, strict=True)
        )
        if is_changed or any(tensor._value is not value for tensor, value in arguments.stand_ins):
            raise refusal(
                "it changes a list, a dict or an intermediate result that it was given",
                _SIDE_EFFECT_FIX,
                self._place,
            )
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                logits = None if logits_in(leaf) is None else trace.var_of(logits_in(leaf))
                results.append(Result(trace.var(leaf), leaf.requires_grad, logits))
            elif isinstance(leaf, (*PLAIN, np.ndarray)):
                results.append(Result(None, constant=leaf))
            else:
                kind = type(leaf).__name__
                fix = (
                    "Values run eagerly: use Tensors."
                    if isinstance(leaf, Value)
                    else "Return Tensors and numbers, alone or in tuples, lists and dicts."
                )
                raise refusal(f"it returns a {kind}", fix, self._place)
        return structure

    def _guard_tensors(self, reach: Reach) -> None:
        for tensor, path in reach.tensors.values():
            test = f"{self.guards.name(tensor)}._requires_grad is {tensor.requires_grad}"
            undo = lambda t=tensor, was=tensor.requires_grad: setattr(t, "requires_grad", was)  # noqa: E731
            self.guards.each_call.append(
                Guard(test, f"{path}.requires_grad", None, undo, (tensor, "requires_grad"))
            )

    def _guard_state(self, cells: list[Any], arguments: Arguments, reach: Reach) -> None:
        name, add = self.guards.name, self.guards.each_call.append
        add(Guard(f"{name(current)}().grad is {current().grad}", "no_grad"))
        tensors = {id(c.tensor): (c.tensor, "a Tensor") for c in cells} | reach.tensors
        captured = {key: pair for key, pair in tensors.items() if key not in arguments.holders}
        self.guards.namespace["captured"] = frozenset(captured)
        for tensor, path in captured.values():
            if tensor is generator.counter:
                add(Guard(f"{name(generator)}.counter is {name(tensor)}", "the thread"))
            else:
                array, dtype = f"{name(tensor)}._value", name(tensor.dtype)
                add(
                    Guard(
                        f"({array}.dtype is {dtype} or {array}.dtype == {dtype})",
                        f"the dtype of {path}",
                    )
                )
        for cell in (cell for cell in cells if cell.is_grad and cell.is_read):
            holder = arguments.holders.get(id(cell.tensor)) or name(cell.tensor)
            add(
                Guard(
                    f"({holder}._grad is None) is {cell.before is None}", "whether there is a .grad"
                )
            )

    def _undo_side_effects(self) -> tuple[list[tuple[Any, str, bool]], list[Guard]]:
        """Returns the switches that it set, as `train()` does, and the changes that cannot be repeated."""
        effects, refused = [], []
        broken = self.guards.broken(self.guards.each_call + self.guards.around_trace)
        for guard in broken:
            if guard.flag and isinstance(now := getattr(*guard.flag, None), bool):
                effects.append((*guard.flag, now))
            elif guard.undo or not guard.flag:
                refused.append(guard)
        for guard in broken:
            if guard.undo:
                guard.undo()
        return effects, refused

    def why_not(self, leaves: list[Any], structure: Structure) -> str:
        """What differs between this call and the traced one."""
        if structure != self.structure:
            return "the number or nesting of the arguments"
        broken = self.guards.broken(self.tests, **{f"a{i}": x for i, x in enumerate(leaves)})
        return broken[0].subject if broken else "something that has changed back"


def _place_of(fn: Any) -> tuple[str, int] | None:
    code = getattr(fn, "__code__", None)
    return code and (code.co_filename, code.co_firstlineno)
