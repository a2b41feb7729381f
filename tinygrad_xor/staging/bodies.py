"""Staging a user's function once, so that one run of it may stand for many."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..autograd import Tensor, as_tensor
from ..autograd.logits import logits_in
from ..autograd.mode import current
from ..autograd.tensor import recall_logits
from ..errors import CompileError
from ..guards.calls import Calls
from ..guards.checks import DRAW_WITH_OURS, Guards
from ..guards.events import heard_by, listeners
from ..guards.reach import Reach
from ..places import users_place
from ..trees import Structure, flatten, unflatten
from .staged import Flat, Staged, stage
from .tracer import Tracer, refusal


class Layout(NamedTuple):
    """How a nest is made from a list of Tensors, at whose end come any sigmoids' logits."""

    structure: Structure
    present: tuple[bool, ...]  # of each leaf: whether it is other than None
    logits: tuple[tuple[int, bool], ...]  # whose they are, and whether they are whole

    def build(self, tensors: Sequence[Any]) -> Any:
        own = list(tensors[: sum(self.present)])
        for (i, is_whole), z in zip(self.logits, tensors[len(own) :], strict=True):
            own[i] = own[i].copy()
            own[i].logits = logits_in(z, z.requires_grad, is_whole)
        return unflatten(self.structure, [own.pop(0) if x else None for x in self.present])

    def spread(self, per_leaf: Sequence[Any]) -> list[Any]:
        """Something that is given for each leaf, for each Tensor."""
        own = [x for x, is_present in zip(per_leaf, self.present, strict=True) if is_present]
        return own + [own[i] for i, _ in self.logits]


def laid_out(nest: Any) -> tuple[list[Tensor], Layout]:
    leaves, structure = flatten(nest)
    own = [as_tensor(leaf) for leaf in leaves if leaf is not None]
    known = {i: x.logits for i, x in enumerate(own) if x.logits}
    present = tuple(leaf is not None for leaf in leaves)
    layout = Layout(structure, present, tuple((i, z.is_whole) for i, z in known.items()))
    return own + [recall_logits(z) for z in known.values()], layout


def stage_body(fn: Flat, samples: Sequence[Tensor], *reaches: Any) -> Staged:
    """`stage`, or a refusal, with all put back, if a second run might do something else.

    `fn` is ours, and `reaches` are the user's function and whatever else it is given.
    """
    outer, watches = current().watcher, listeners()

    def once() -> tuple[Staged, bool]:  # the outer watches need not see our own work
        return heard_by((), lambda: _watched(fn, samples, reaches, watches))

    try:
        staged, is_foreign = once()
        if is_foreign and once()[0].program.signature(True) != staged.program.signature(True):
            cause = "its body does something else each time that it runs"
            raise refusal(cause, DRAW_WITH_OURS, users_place())
    except CompileError as error:
        if isinstance(outer, Tracer):
            outer.keep(error)
        raise
    return staged


def _watched(fn: Flat, samples: Any, reaches: Any, watches: Any) -> tuple[Staged, bool]:
    guards = Guards()
    reach = Reach(guards)
    reach.begin(reaches[0], [("an argument", x) for x in reaches[1:]])
    libraries = []

    def call(*args: Tensor) -> Any:
        tracer: Any = current().watcher
        calls = Calls(reach, tracer.refuse)
        results = calls.watch(lambda: fn(*args), watches)
        libraries.append(calls.library)
        return results

    try:
        staged = stage(call, samples)
    finally:
        changes, journal = guards.broken(guards.each_call + guards.around_trace), current().journal
        changes = [x for x in changes if not (journal and x.switch and journal.has_set(*x.switch))]
        for guard in reversed(changes):
            if guard.undo:
                guard.undo()
    if changes:
        guard = changes[0]
        fix = DRAW_WITH_OURS if guard.is_draw else "Return it from the body, or carry it."
        raise refusal(f"its body {guard.change}", fix, guard.subject.place or users_place())
    return staged, reach.is_foreign or any(libraries)
