"""Gathers elementwise ops into groups that run as one loop."""

import math
from dataclasses import dataclass, field

from ...ops import Shape, reductions
from ...staging.program import Instruction, Program, Var
from .elementwise import is_native, operand_types

FOLDS = (reductions.total, reductions.amax, reductions.amin)
_MAX_GROUP = 128  # LLVM's time grows faster than the length of a loop's body
_LARGE = 1 << 17  # a total runs on one core, so more entries than this are worked out beforehand


@dataclass(eq=False)
class Cluster:
    """Instructions that run together, at the place in the program of the last of them."""

    position: int
    shape: Shape | None  # what the loop runs over; None for one instruction that is no loop
    instructions: list[Instruction] = field(default_factory=list)
    kept: set[Var] = field(default_factory=set)  # results that something else reads
    is_open: bool = True


def _loop_shape(instruction: Instruction) -> Shape | None:
    if instruction.op in FOLDS:
        source = instruction.reads[0]
        fits = (
            math.prod(source.shape) and is_native(source.dtype) and is_native(instruction.out.dtype)
        )
        return source.shape if fits else None
    return None if operand_types(instruction) is None else instruction.out.shape


def _is_large_total(instruction: Instruction) -> bool:
    is_total = instruction.op in FOLDS and math.prod(instruction.out.shape) == 1
    return is_total and math.prod(instruction.reads[0].shape) > _LARGE


def _totals_last(instructions: list[Instruction]) -> list[Instruction]:
    """A loss in the middle would part the forward pass from a backward pass that never reads it."""
    late: set[Var] = set()
    for instruction in instructions:
        if _is_large_total(instruction) or not late.isdisjoint(instruction.reads):
            late.add(instruction.out)
    needed_early: set[Var] = set()
    needed_late: set[Var] = set()
    for instruction in reversed(instructions):  # what only feeds them goes with them
        if instruction.out in needed_late and instruction.out not in needed_early:
            late.add(instruction.out)
        (needed_late if instruction.out in late else needed_early).update(instruction.reads)
    return sorted(instructions, key=lambda instruction: instruction.out in late)


def fuse(program: Program) -> list[Cluster]:
    """From the end backwards, each elementwise op joins the first loop that needs its result."""
    groups: list[Cluster] = []
    readers: dict[Var, list[Cluster]] = {}
    outputs = set(program.outputs)
    for position, instruction in reversed(list(enumerate(_totals_last(program.instructions)))):
        shape, users = _loop_shape(instruction), readers.get(instruction.out, [])
        group = min(users, key=lambda user: user.position, default=None)
        can_move = shape is not None and instruction.op not in FOLDS
        if not (can_move and group and group.shape == shape and group.is_open):
            groups.append(group := Cluster(position, shape))
        group.instructions.append(instruction)
        group.is_open = len(group.instructions) < _MAX_GROUP and not _is_large_total(instruction)
        if instruction.out in outputs or any(user is not group for user in users):
            group.kept.add(instruction.out)
        for var in instruction.reads:
            readers.setdefault(var, []).append(group)
    for group in groups:
        group.instructions.reverse()
    return groups[::-1]
