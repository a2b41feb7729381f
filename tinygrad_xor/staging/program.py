"""A `Program`: a straight list of ops in which each variable is set once."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from ..ops import Op, Shape
from ..ops.indexing import getitem

TUPLE = np.dtype(object)  # of a variable that holds all the results of a loop


@dataclass(eq=False, slots=True)
class Var:
    shape: Shape
    dtype: np.dtype
    constant: np.ndarray | None = None

    @classmethod
    def like(cls, array: np.ndarray) -> Var:
        return cls(array.shape, array.dtype)


Operand = Var | float | int | bool  # a Python number adopts the dtype of what it meets


def varies(arg: Operand) -> TypeGuard[Var]:
    return isinstance(arg, Var) and arg.constant is None


@dataclass(eq=False, slots=True)
class Instruction:
    op: Op
    args: tuple[Operand, ...]
    settings: dict[str, Any]
    out: Var
    is_update: bool = False  # part of an optimizer's rule, to which a tiny number is as good as 0

    @property
    def reads(self) -> list[Var]:
        return [arg for arg in self.args if isinstance(arg, Var)]

    @property
    def body(self) -> Body | None:
        """What it repeats, if it is a loop. Its `out` is then a tuple, from which others pick."""
        body = self.settings.get("body")
        return body if type(body) is Body else None

    @property
    def is_pick(self) -> bool:
        return getattr(self.args[0], "dtype", None) is TUPLE

    def has_rule(self, position: int) -> bool:
        rules = self.op.rules if self.out.dtype.kind in "fO" else ()
        return position < len(rules) and rules[position] is not None

    @property
    def may_refuse(self) -> bool:
        if body := self.body:
            return any(step.may_refuse for step in body.program.instructions)
        return self.op.may_refuse and (self.op is not getitem or len(self.args) > 1)

    def run(self, operands: list[Any]) -> Any:
        return self.op(*operands, **self.settings)


@dataclass(eq=False)
class Program:
    inputs: list[Var]
    instructions: list[Instruction]
    outputs: list[Var]

    def without_dead_code(self, checked: Container[Instruction] = ()) -> Program:
        """Only what the outputs need, and what could refuse, unless it is `checked` elsewhere."""
        needed, kept = set(self.outputs), list[Instruction]()
        picks: dict[Var, list[int]] = {}  # for each loop, where in `kept` its results are picked
        for step in reversed(self.instructions):
            if step.out not in needed and (not step.may_refuse or step in checked):
                continue
            if step.body:
                step = _shortened(step, step.body, kept, picks.get(step.out, []), step in checked)
            elif step.is_pick:
                picks.setdefault(step.reads[0], []).append(len(kept))
            kept.append(step)
            needed.update(step.reads)
        return Program(self.inputs, kept[::-1], self.outputs)

    def reached(self, sources: Iterable[Var], by_gradient: bool = False) -> set[Var]:
        """`sources`, and all that depends on them."""
        found = set(sources)
        for step in self.instructions:
            reads = [i for i, arg in enumerate(step.args) if isinstance(arg, Var) and arg in found]
            if any(map(step.has_rule, reads)) if by_gradient else reads:
                found.add(step.out)
        return found

    def all_steps(self) -> Iterator[Instruction]:
        """Its instructions, and those inside its loops."""
        for step in self.instructions:
            yield step
            yield from step.body.program.all_steps() if step.body else ()

    def evaluate(
        self,
        inputs: Sequence[Any],
        constant: Callable[[np.ndarray], Any],
        run: Callable[[Instruction, list[Any]], Any] = Instruction.run,
    ) -> list[Any]:
        """`run` each instruction in turn on `inputs`, with `constant(array)` for each constant."""
        values: dict[Var, Any] = dict(zip(self.inputs, inputs, strict=True))

        def value(arg: Operand) -> Any:
            if isinstance(arg, Var) and arg.constant is not None:
                return constant(arg.constant)
            return values[arg] if isinstance(arg, Var) else arg

        for step in self.instructions:
            values[step.out] = run(step, [value(arg) for arg in step.args])
        return [value(var) for var in self.outputs]

    def signature(self, by_name: bool = False) -> Hashable:
        """Equal for two programs that do the same work, or with `by_name` seem to."""
        numbers = {var: i for i, var in enumerate(self.inputs + [i.out for i in self.instructions])}

        def describe(arg: Operand) -> Hashable:
            if isinstance(arg, Var) and arg.constant is not None:
                return arg.shape, arg.dtype, arg.constant.tobytes()
            return numbers[arg] if isinstance(arg, Var) else repr(arg)

        steps = [
            (
                i.op.name if by_name else i.op,
                *map(describe, i.args),
                i.body.signature(by_name) if i.body else repr(i.settings),
                i.is_update,
            )
            for i in self.instructions
        ]
        kinds = [(var.shape, var.dtype) for var in self.inputs]
        return tuple(kinds), tuple(steps), tuple(map(describe, self.outputs))


@dataclass(eq=False, repr=False)
class Body:
    """One turn of a loop.

    Its program takes the `carried` values, a row of each of the `scanned`, and then what stays
    fixed. It gives the next carried values, and then a row of each result that is stacked.
    """

    program: Program
    carried: int
    scanned: int
    length: int
    reverse: bool
    needs_grad: tuple[bool, ...] = ()  # of each operand, at the time when the loop ran

    def parts(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """The carried, the scanned and the fixed."""
        end = self.carried + self.scanned
        return list(operands[: self.carried]), list(operands[self.carried : end]), [*operands[end:]]

    def reached(self, flags: Sequence[bool], by_gradient: bool = False) -> set[Var]:
        """All that depends on the flagged operands in any turn."""
        program = self.program
        sources = {var for var, flag in zip(program.inputs, flags, strict=True) if flag}
        carries = list(zip(program.inputs[: self.carried], program.outputs, strict=False))
        while True:
            found = program.reached(sources, by_gradient)
            if not (more := {before for before, after in carries if after in found} - sources):
                return found
            sources |= more

    def feeding(self, results: Iterable[int]) -> set[int]:
        """The positions of the operands to which a gradient can flow from these results."""
        program, wanted = self.program, set(results)
        while True:
            fed: set[Operand] = {program.outputs[i] for i in wanted}
            picks: dict[Operand, list[int]] = {}
            for step in (step for step in reversed(program.instructions) if step.out in fed):
                ruled = [i for i in range(len(step.args)) if step.has_rule(i)]
                if step.is_pick:
                    picks.setdefault(step.args[0], []).append(step.settings["index"])
                positions = step.body.feeding(picks[step.out]) if step.body else ruled
                fed |= {step.args[i] for i in positions}
            operands = {i for i, var in enumerate(program.inputs) if var in fed}
            if not (more := {i for i in operands if i < self.carried} - wanted):
                return operands
            wanted |= more

    def giving(self, wanted: set[int], is_checked: bool) -> tuple[Body, list[int], list[int]]:
        """A body for just these results, and the positions of the operands and results it keeps."""
        whole = self.program
        checked = set(whole.instructions) if is_checked else ()
        while True:
            results = sorted(wanted)
            part = replace(whole, outputs=[whole.outputs[i] for i in results])
            part = part.without_dead_code(checked)
            used = {*part.outputs, *(var for step in part.instructions for var in step.reads)}
            carried = {i for i, var in enumerate(whole.inputs[: self.carried]) if var in used}
            if carried <= wanted:
                break
            wanted = wanted | carried
        operands = [
            i for i, var in enumerate(whole.inputs) if var in used or self.carried > i in wanted
        ]
        part.inputs = [whole.inputs[i] for i in operands]
        counts = [len(set(kind) & set(operands)) for kind in self.parts(range(len(whole.inputs)))]
        return Body(part, counts[0], counts[1], self.length, self.reverse), operands, results

    def signature(self, by_name: bool) -> Hashable:
        layout = self.carried, self.scanned, self.length, self.reverse
        return self.program.signature(by_name), *layout


def _shortened(
    loop: Instruction, body: Body, later: list[Instruction], picks: list[int], is_checked: bool
) -> Instruction:
    """`loop`, with only the results that are picked. Those picks in `later` are renumbered."""
    body, operands, results = body.giving({later[i].settings["index"] for i in picks}, is_checked)
    for i in picks:
        later[i] = replace(later[i], settings={"index": results.index(later[i].settings["index"])})
    return replace(loop, args=tuple(loop.args[i] for i in operands), settings={"body": body})
