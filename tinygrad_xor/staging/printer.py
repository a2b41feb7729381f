"""Prints a `Program` as NumPy source."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ops import indexing, reductions, shapes
from ..ops.arithmetic import astype, power
from ..ops.op import Primitive
from . import loops
from .program import Instruction, Operand, Program, Var


class Printer:
    """Writes one line for each instruction.

    What has no spelling in NumPy, such as a constant array or a composite op's forward function,
    gets a name, and `needs` says what the name must hold.
    """

    def __init__(self, names: Mapping[Var, str] | None = None) -> None:
        self.names = dict(names or {})
        self.needs: dict[str, Any] = {}
        self._taken = {"np", *self.names.values()}
        self._counter = itertools.count()
        self._needed: dict[int, str] = {}
        self._bodies: list[str] = []

    def fresh(self, stem: str) -> str:
        name = stem if len(stem) > 1 else f"{stem}{next(self._counter)}"
        while name in self._taken:
            name = f"{stem}{next(self._counter)}"
        self._taken.add(name)
        return name

    def need(self, value: Any, stem: str) -> str:
        if id(value) not in self._needed:
            self._needed[id(value)] = self.fresh(stem)
            self.needs[self._needed[id(value)]] = value
        return self._needed[id(value)]

    def name(self, arg: Operand) -> str:
        if not isinstance(arg, Var):
            return self.literal(arg)
        if arg not in self.names:
            self.names[arg] = (
                self.fresh("v") if arg.constant is None else self.need(arg.constant, "c")
            )
        return self.names[arg]

    def literal(self, value: Any) -> str:
        if isinstance(value, np.dtype):
            return f"np.{value.name}"
        if type(value) is float and not np.isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        return repr(value) if _is_literal(value) else self.need(value, "c")

    def operands(self, instruction: Instruction) -> list[str]:
        return [self.name(arg) for arg in instruction.args]

    def expression(self, instruction: Instruction) -> str:
        op, settings, args = instruction.op, instruction.settings, self.operands(instruction)
        if isinstance(op, Primitive):  # its name and settings are the user's text, never code
            extra = [f"**{self.need(settings, 'c')}"] * bool(settings)
            return f"np.array({self.need(op, 'f')}.on_copies({', '.join(args + extra)}))"
        if body := instruction.body:
            name = self.fresh("turn")
            self._bodies.append(self.function(body.program, name))
            lists = ", ".join(f"[{', '.join(part)}]" for part in body.parts(args))
            return (
                f"{self.need(loops.scan, 'scan')}({name}, {lists}, {body.length}, {body.reverse})"
            )
        if op is loops.PICK:
            return f"{args[0]}[{settings['index']}]"
        if op.sign and op is not power:  # `**` rounds unlike `np.power`, and binds before a minus
            return f" {op.sign} ".join(args)
        if op.forward is np.negative:
            return f"-{args[0]}"
        if op is shapes.transpose:
            is_reversal = settings["axes"] == tuple(sorted(settings["axes"], reverse=True))
            return f"{args[0]}.T" if is_reversal else f"{args[0]}.transpose{settings['axes']}"
        if op is shapes.reshape:
            return f"{args[0]}.reshape({settings['shape']})"
        if op is shapes.concatenate:
            return f"np.concatenate([{', '.join(args)}], axis={settings['axis']})"
        if op is astype:
            return f"{args[0]}.astype({self.literal(settings['dtype'])})"
        if op is indexing.getitem:
            return f"{args[0]}[{subscript(settings['key'], args[1:])}]"
        args += [f"{name}={self.literal(value)}" for name, value in settings.items()]
        if op in (reductions.total, reductions.amax, reductions.amin):
            return f"{args[0]}.{op.name}({', '.join(args[1:])})"
        for prefix, module in (("np", np), ("np.linalg", np.linalg)):
            if getattr(module, op.forward.__name__, None) is op.forward:
                return f"{prefix}.{op.forward.__name__}({', '.join(args)})"
        return f"{self.need(op.forward, op.name)}({', '.join(args)})"

    def function(self, program: Program, name: str) -> str:
        """A function from the inputs to a list of the outputs, which frees each array after use."""
        last_use = {var: step for step in program.instructions for var in step.reads}
        kept = {*program.inputs, *program.outputs}
        lines = [f"def {name}({', '.join(map(self.name, program.inputs))}):"]
        for step in program.instructions:
            lines.append(f"    {self.name(step.out)} = {self.expression(step)}")
            done = [v for v in dict.fromkeys(step.reads) if last_use[v] is step and v not in kept]
            if spent := [self.name(var) for var in done if var.constant is None]:
                lines.append(f"    del {', '.join(spent)}")
        lines.append(f"    return [{', '.join(map(self.name, program.outputs))}]\n")
        return "\n".join(lines)

    def module(self, program: Program, name: str) -> str:
        """That function, after one for the body of each of its loops."""
        main = self.function(program, name)
        return "\n\n".join([*self._bodies, main])


def _is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_literal, value))
    return value is None or value is Ellipsis or type(value) in (bool, int, float, str, slice)


def subscript(key: indexing.Key, arrays: list[str]) -> str:
    def spell(part: Any) -> str:
        if isinstance(part, slice):
            bounds = ["" if n is None else str(n) for n in (part.start, part.stop, part.step)]
            return ":".join(bounds).removesuffix(":")
        return "..." if part is Ellipsis else str(part)

    return ", ".join(map(spell, indexing.fill_key(key, tuple(arrays)))) or "()"
