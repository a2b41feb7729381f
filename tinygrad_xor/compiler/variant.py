"""One trace of a function, with the guards that say which calls it serves."""

import contextlib
from collections.abc import Callable
from typing import Any

from ..guards.checks import Guard
from ..staging.tracer import refusal
from ..trees import Structure
from .interrupts import held_interrupts, interruptibly
from .rehearsal import Rehearsal


class Variant:
    def __init__(
        self, fn: Callable[..., Any], leaves: list[Any], structure: Structure, build: Any
    ) -> None:
        with held_interrupts(), contextlib.ExitStack() as undo:
            rehearsal = _steady_rehearsal(fn, leaves, structure, undo)
            launch, self.program = rehearsal.launch, rehearsal.program
            self.backend = interruptibly(lambda: build(self.program, launch.binding(self.program)))
            undo.pop_all()
        self.structure, self.guards, self._tests = structure, rehearsal.guards, rehearsal.tests
        self.call = launch.function(self._tests, self.backend.run)
        self.repeats = launch.repeats

    def why_not(self, leaves: list[Any], structure: Structure) -> str:
        """What differs between this call and the traced one."""
        if structure != self.structure:
            return "the number or nesting of the arguments"
        broken: list[Guard] = self.guards.broken(
            self._tests, **{f"a{i}": x for i, x in enumerate(leaves)}
        )
        return broken[0].subject.path if broken else "something that has since changed back"


def _steady_rehearsal(
    fn: Callable[..., Any], leaves: list[Any], structure: Structure, undo: contextlib.ExitStack
) -> Rehearsal:
    """A rehearsal that every later call would repeat.

    If the first changed something, it may only have filled a cache. If it went through another
    library, that may have drawn random numbers out of sight. A second rehearsal tells.
    """
    first = Rehearsal(fn, leaves, structure, undo, captured=())
    if first.met_an_argument:  # by another name, which it should have known from the start
        undo.close()
        first = Rehearsal(fn, leaves, structure, undo, first.captured)
    if not first.changes and not first.is_foreign:
        return first
    if draws := [guard for guard in first.changes if guard.is_draw]:
        raise first.side_effect(draws[0])
    second = Rehearsal(fn, leaves, structure, undo, first.captured)
    is_repeated = second.outcome() == first.outcome()
    if second.changes or (first.changes and not is_repeated):
        has_caches = 0 < len(second.changes) < len(first.changes)
        raise first.side_effect((second if has_caches or not first.changes else first).changes[0])
    if not is_repeated:
        raise refusal(
            f"it does something else each time that it runs, perhaps in {first.library}",
            "Do that part outside, and pass the result in. For random numbers use tx.rand.",
            first.place,
        )
    return second
