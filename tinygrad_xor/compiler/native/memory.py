"""Decides where each buffer lives: in the one that it is bound for, or in scratch space."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator

from .kernels import Kernel, Loop, Repeat
from .views import Buffer, View

ALIGNMENT = 64


def touched(kernel: Kernel) -> list[Buffer]:
    return [view.buffer.root for view in kernel.reads + kernel.writes]


def write_in_place(
    kernels: list[Kernel], copies: list[Kernel], barrier: Callable[[Buffer], int]
) -> list[Kernel]:
    """The final `copies`, less each whose source can just as well be made in its target.

    No kernel up to the position `barrier(target)` may write there.
    """
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for position, kernel in enumerate(kernels):
        last |= dict.fromkeys(touched(kernel), position)
        for view in kernel.writes:
            first.setdefault(view.buffer.root, position)
    kept = []
    for copy in copies:
        source, target = copy.reads[0], copy.writes[0]
        born, last_use = first.get(source.buffer, -1), last.get(target.buffer.root, -1)
        is_own = source.buffer.array is None and source.buffer.root is source.buffer
        is_safe = is_own and born > barrier(target.buffer) and last_use <= born
        is_whole = source.buffer.nbytes == target.buffer.nbytes and source.layout == target.layout
        if is_safe and is_whole and (last_use < born or _updates(kernels[born], source, target)):
            source.buffer.parent = target.buffer
        else:
            kept.append(copy)
    return kept


def _updates(kernel: Kernel, new: View, old: View) -> bool:
    """Whether the kernel reads each entry of `old` only to write the same entry of `new`."""
    if not isinstance(kernel, Loop) or kernel.fold or kernel.serial:
        return False
    views = [v for v in kernel.reads + kernel.writes if v.buffer.root in (new.buffer, old.buffer)]
    return len({view.layout for view in views}) == 1 and views[0].size == new.size


def repeated(kernels: list[Kernel], depth: int, length: int, carried: Container[Buffer]) -> Repeat:
    """A loop over these kernels, with those moved before it that would do the same each turn."""
    writers = Counter(view.buffer.root for kernel in kernels for view in kernel.writes)
    once, others = list[Kernel](), list[Kernel]()
    for kernel in kernels:
        made = [view.buffer for view in kernel.writes]
        is_alone = all(writers[b] == 1 and b.array is None and b not in carried for b in made)
        is_fixed = not any(
            writers[view.buffer.root] or depth in dict(view.buffer.moves) for view in kernel.reads
        )
        is_once = is_alone and is_fixed and not isinstance(kernel, Repeat) and not kernel.may_stop
        (once if is_once else others).append(kernel)
        writers.subtract(made if is_once else ())
    return Repeat(once + others, len(once), depth, length)


def _find_lifetimes(loop: Repeat, spans: dict[Buffer, list[int]], clock: Iterator[int]) -> None:
    begin = 0
    for position, kernel in enumerate(loop.kernels):
        begin = next(clock) if position == loop.once else begin
        if isinstance(kernel, Repeat):
            _find_lifetimes(kernel, spans, clock)
            continue
        now = next(clock)
        for buffer in touched(kernel):
            spans.setdefault(buffer, [now, now])[1] = now
    end = next(clock)
    for kernel in loop.kernels[loop.once :]:  # what one turn leaves to the next lasts through all
        for view in kernel.reads + kernel.writes:
            span = spans[view.buffer.root]
            if span[0] < begin or loop.depth in dict(view.buffer.moves):
                span[:] = min(span[0], begin), end


def place_scratch(run: Repeat) -> int:
    """Give each scratch buffer an offset, reusing those that are done with. Returns the size."""
    spans: dict[Buffer, list[int]] = {}
    _find_lifetimes(run, spans, itertools.count())
    scratch = [(buffer, span) for buffer, span in spans.items() if buffer.array is None]
    events = [(span[is_end], is_end, buffer) for buffer, span in scratch for is_end in (0, 1)]
    free: dict[int, list[int]] = defaultdict(list)
    size = 0
    for _, is_end, buffer in sorted(events, key=lambda event: event[:2]):
        if is_end:
            free[buffer.nbytes].append(buffer.offset)
        elif free[buffer.nbytes]:
            buffer.offset = free[buffer.nbytes].pop()
        else:
            buffer.offset = size
            # The spare line keeps buffers of round sizes out of the same cache sets.
            size += buffer.nbytes + -buffer.nbytes % ALIGNMENT + ALIGNMENT
    return size
