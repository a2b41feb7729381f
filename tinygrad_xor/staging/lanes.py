"""Turning a program of single numbers into one of vectors.

Ops of one kind that are equally far from the inputs cannot depend on each other, so they run as
one op, with a lane for each. The thousand ops of a network of Values become a few for each layer.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..ops import Op, Shape, indexing, shapes
from ..ops.op import require
from .program import Instruction, Operand, Program, Var, varies

Entry = tuple[Var, int]  # a variable, and a position among all its entries

_DTYPES = (np.dtype(float), np.dtype(bool))
_MOST_FOLLOWED = 2**20  # entries in an array whose cuts are followed one by one


def in_lanes(program: Program) -> Program:
    lanes = _Lanes()
    groups: dict[Hashable, list[Instruction]] = defaultdict(list)
    depths: dict[Var, int] = {}
    for step in program.instructions:
        if not lanes.follow(step):
            sources = {source for var in step.reads for source in lanes.sources(var)}
            depths[step.out] = depth = 1 + max((depths.get(var, 0) for var in sources), default=0)
            groups[depth, _kind(step)].append(step)
    for _, steps in sorted(groups.items(), key=lambda group: group[0][0]):  # type: ignore[index]
        lanes.emit(steps)
    outputs = list(map(lanes.whole, program.outputs))
    return Program(program.inputs, lanes.instructions, outputs)


def _kind(step: Instruction) -> Hashable:
    """Equal for two instructions that can run as one."""
    is_scalar = all(not var.shape and var.dtype in _DTYPES for var in (step.out, *step.reads))
    if not (is_scalar and (step.op.elementwise or step.op is require)):
        return step
    args = [(varies(arg), getattr(arg, "dtype", type(arg))) for arg in step.args]
    return step.op, repr(step.settings), step.is_update, *args


class _Lanes:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._moved: dict[Var, list[Entry]] = {}  # the results of mere cuts and joins
        self._homes: dict[Var, Entry] = {}  # the lane of each single number that has one
        self._made: dict[Hashable, Var] = {}

    def follow(self, step: Instruction) -> bool:
        """If it only cuts or joins, note where its entries come from."""
        is_cut = step.op is indexing.getitem and len(step.args) == 1
        sizes = [math.prod(var.shape) for var in step.reads]
        if not (is_cut or step.op in (shapes.reshape, shapes.concatenate)) or any(
            not isinstance(arg, Var) or arg.dtype != step.out.dtype for arg in step.args
        ):
            return False
        if sum(sizes) > _MOST_FOLLOWED or not math.prod(step.out.shape):
            return False
        if is_cut:
            source = step.reads[0]
            chosen = np.arange(sizes[0]).reshape(source.shape)[step.settings["key"]]
            self._moved[step.out] = [self._entry(source, i) for i in np.ravel(chosen).tolist()]
            return True
        entries = [entry for var in step.reads for entry in self._entries(var)]
        parts = np.split(np.arange(len(entries)), np.cumsum(sizes)[:-1])
        numbered = [part.reshape(var.shape) for part, var in zip(parts, step.reads, strict=True)]
        order = step.op.forward(*numbered, **step.settings).ravel().tolist()
        self._moved[step.out] = [entries[i] for i in order]
        return True

    def _entry(self, var: Var, position: int) -> Entry:
        return self._moved[var][position] if var in self._moved else (var, position)

    def _entries(self, var: Var) -> list[Entry]:
        return self._moved.get(var) or [(var, i) for i in range(math.prod(var.shape))]

    def sources(self, var: Var) -> list[Var]:
        return [source for source, _ in self._moved.get(var, [(var, 0)])]

    def emit(self, steps: list[Instruction]) -> None:
        first = steps[0]
        if len(steps) == 1:
            args = tuple(self.whole(arg) if isinstance(arg, Var) else arg for arg in first.args)
            return self.instructions.append(replace(first, args=args))
        args = tuple(map(self._column, zip(*(step.args for step in steps), strict=True)))
        out = Var((len(steps),), first.out.dtype)
        self.instructions.append(replace(first, args=args, out=out))
        self._homes |= {step.out: (out, lane) for lane, step in enumerate(steps)}

    def _column(self, args: Sequence[Any]) -> Operand:
        if varies(args[0]):
            return self._gathered([self._entry(arg, 0) for arg in args], (len(args),))
        numbers = np.array([getattr(arg, "constant", arg) for arg in args])
        numbers = numbers if numbers.dtype == bool else numbers.astype(float)
        is_same = numbers.tobytes() == numbers[:1].tobytes() * len(args)
        return args[0] if is_same else Var(numbers.shape, numbers.dtype, numbers)

    def whole(self, var: Var) -> Var:
        is_spread = var in self._moved or var in self._homes
        return self._gathered(self._entries(var), var.shape) if is_spread else var

    def _gathered(self, entries: list[Entry], shape: Shape) -> Var:
        """Take from each source in turn, join the parts, and put them in order."""
        positions, lanes = defaultdict(list), defaultdict(list)
        for lane, (var, position) in enumerate(entries):
            source, position = self._homes.get(var, (var, position))
            positions[source].append(position)
            lanes[source].append(lane)
        parts = [self._taken(source, chosen) for source, chosen in positions.items()]
        while len(parts) > 1:
            starts = range(0, len(parts), shapes.MAX_PIECES)
            parts = [self._joined(parts[i : i + shapes.MAX_PIECES]) for i in starts]
        order = np.argsort(list(itertools.chain(*lanes.values()))).tolist()
        return self._reshaped(self._taken(parts[0], order), shape)

    def _taken(self, source: Var, positions: list[int]) -> Var:
        row, count = self._reshaped(source, (math.prod(source.shape),)), len(positions)
        start, step = positions[0], positions[1] - positions[0] if count > 1 else 1
        if positions == list(range(row.shape[0])):
            return row
        if step > 0 and positions == list(range(start, start + count * step, step)):
            key = (slice(start, positions[-1] + 1, step),)
            return self._op(indexing.getitem, [row], (count,), key=key)
        if positions == [start] * count:
            one = self._taken(row, [start])
            return self._op(shapes.broadcast_to, [one], (count,), shape=(count,))
        indices = np.array(positions)
        args = [row, Var(indices.shape, indices.dtype, indices)]
        return self._op(indexing.getitem, args, (count,), key=(indexing.OPERAND,))

    def _joined(self, parts: list[Var]) -> Var:
        return self._op(shapes.concatenate, parts, (sum(x.shape[0] for x in parts),), axis=0)

    def _reshaped(self, var: Var, shape: Shape) -> Var:
        return var if var.shape == shape else self._op(shapes.reshape, [var], shape, shape=shape)

    def _op(self, op: Op, args: list[Var], out: Shape, /, **settings: Any) -> Var:
        key = op, *args, repr(settings)
        if key not in self._made:
            self._made[key] = Var(out, args[0].dtype)
            self.instructions.append(Instruction(op, tuple(args), settings, self._made[key]))
        return self._made[key]
