"""Holding Ctrl-C back until the work in hand is whole."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_PIECE = 0.05  # seconds between looks at Ctrl-C


@dataclass
class _Gate:
    """A handler that notes Ctrl-C. Open, it passes one on and shuts, to shield the clean-up."""

    outer: Any
    pressed: list[int] = field(default_factory=list)
    is_open: bool = False

    def __call__(self, number: int, frame: Any) -> None:
        if not self.is_open:
            return self.pressed.append(number)
        self.is_open = False
        self.outer(number, frame)


def _sigint_handler() -> Any:
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextlib.contextmanager
def held_interrupts() -> Iterator[list[int]]:
    """Gives a list that fills if Ctrl-C is pressed. The signal is passed on upon leaving."""
    gate = _Gate(_sigint_handler())
    if not callable(gate.outer):
        yield gate.pressed
        return
    try:
        signal.signal(signal.SIGINT, gate)
        yield gate.pressed
    finally:
        signal.signal(signal.SIGINT, gate.outer)
        if gate.pressed:
            gate.outer(signal.SIGINT, None)


def interruptibly[T](function: Callable[[], T]) -> T:
    """`function()`, which Ctrl-C may cut short even where it is being held back."""
    gates, handler = [], _sigint_handler()
    while isinstance(handler, _Gate):
        gates.append(handler)
        handler = handler.outer
    before = [gate.is_open for gate in gates]
    try:
        for gate in reversed(gates):
            gate.is_open = True
            if gate.pressed:
                gate(gate.pressed.pop(), None)
        return function()
    finally:
        for gate, was_open in zip(gates, before, strict=True):
            gate.is_open &= was_open


def run_in_pieces(run: Callable[[int, int], Any], count: int, pressed: list[int]) -> int:
    """Call `run(start, stop)` over `count` steps, unless interrupted. Returns the steps taken."""
    done, piece = 0, 1
    while done < count and not (pressed and done):
        began, stop = time.perf_counter(), min(done + piece, count)
        run(done, stop)
        rate = (stop - done) / max(time.perf_counter() - began, 1e-9)
        done, piece = stop, max(1, min(256 * piece, int(rate * _PIECE)))
    return done
