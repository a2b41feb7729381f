"""Decides where each buffer lives: in the array that it is bound for, or in scratch space."""

from collections import Counter, defaultdict

from ..numpy_backend import Binding
from .kernels import Kernel, Loop, Transpose
from .schedule import Schedule
from .views import Buffer, View

ALIGNMENT = 64


def _lifetimes(kernels: list[Kernel]) -> dict[Buffer, list[int]]:
    """The positions of the kernels that touch each buffer."""
    touches = defaultdict(list)
    for position, kernel in enumerate(kernels):
        for view in kernel.reads + kernel.writes:
            touches[view.buffer].append(position)
    return touches


def write_in_place(schedule: Schedule, binding: Binding) -> list[Kernel]:
    """The kernels, less each final copy whose source can just as well be made in its target."""
    kernels, touches = schedule.kernels, _lifetimes(schedule.kernels)
    body = list(enumerate(kernels[: schedule.first_commit]))
    last_stop = max((i for i, kernel in body if kernel.may_stop), default=-1)
    last_refusal = max((i for i, kernel in body if kernel.may_refuse), default=-1)
    kept = kernels[: schedule.first_commit]
    for copy in kernels[schedule.first_commit :]:
        source, target = copy.reads[0], copy.writes[0]
        born = touches[source.buffer][0]
        last_read = max(
            (i for i in touches[target.buffer] if i < schedule.first_commit), default=-1
        )
        # A step that stops is run again by NumPy, and one that is refused must leave no trace.
        barrier = last_stop if target.buffer.array in binding.inputs else last_refusal
        is_safe = target.buffer.array in binding.stepping or born > barrier
        is_free = last_read < born or (
            last_read == born and _updates(kernels[born], source, target)
        )
        is_whole = source.buffer.nbytes == target.buffer.nbytes and source.layout == target.layout
        if source.buffer.array is None and is_safe and is_free and is_whole:
            source.buffer.array = target.buffer.array
        else:
            kept.append(copy)
    return kept


def _updates(kernel: Kernel, new: View, old: View) -> bool:
    """Whether the kernel reads each entry of `old` only to write the same entry of `new`."""
    if not isinstance(kernel, Loop) or kernel.fold or kernel.serial:
        return False
    views = [v for v in kernel.reads + kernel.writes if v.buffer in (new.buffer, old.buffer)]
    return len({view.layout for view in views}) == 1 and views[0].size == new.size


def hoist(kernels: list[Kernel], binding: Binding) -> tuple[list[Kernel], int]:
    """Moves forward the transposes of weights that no step changes. Returns how many there are."""
    fixed = set(binding.inputs) - set(binding.outputs) - binding.stepping
    writers = Counter(view.buffer for kernel in kernels for view in kernel.writes)

    def is_once(kernel: Kernel) -> bool:
        is_alone = kernel.writes[0].buffer.array is None and writers[kernel.writes[0].buffer] == 1
        return is_alone and kernel.reads[0].buffer.array in fixed

    once = [isinstance(kernel, Transpose) and is_once(kernel) for kernel in kernels]
    return [kernels[i] for i in sorted(range(len(kernels)), key=lambda i: not once[i])], sum(once)


def place_scratch(kernels: list[Kernel], once: int) -> int:
    """Give each scratch buffer an offset, reusing those that are done with. Returns the size."""
    starts, ends = defaultdict(list), defaultdict(list)
    for buffer, touches in _lifetimes(kernels).items():
        if buffer.array is None:
            starts[touches[0]].append(buffer)
            ends[touches[-1] if touches[0] >= once else None].append(buffer)
    free: dict[int, list[int]] = defaultdict(list)
    size = 0
    for position in range(len(kernels)):
        for buffer in starts[position]:
            if free[buffer.nbytes]:
                buffer.offset = free[buffer.nbytes].pop()
            else:
                buffer.offset = size
                # The spare line keeps buffers of round sizes out of the same cache sets.
                size += buffer.nbytes + -buffer.nbytes % ALIGNMENT + ALIGNMENT
        for buffer in ends[position]:
            free[buffer.nbytes].append(buffer.offset)
    return size
