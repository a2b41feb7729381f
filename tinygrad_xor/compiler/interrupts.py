"""Holding Ctrl-C back until the step in hand is whole."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_PIECE = 0.05  # seconds between looks at Ctrl-C


@contextlib.contextmanager
def held_interrupts() -> Iterator[list[int]]:
    """Gives a list that fills if Ctrl-C is pressed. The signal is passed on upon leaving."""
    pressed: list[int] = []
    outer = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(outer):
        yield pressed
        return
    signal.signal(signal.SIGINT, lambda number, frame: pressed.append(number))
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, outer)
        if pressed:
            outer(signal.SIGINT, None)


def run_in_pieces(run: Callable[[int, int], Any], count: int, pressed: list[int]) -> int:
    """Call `run(start, stop)` over `count` steps, unless interrupted. Returns the steps taken."""
    done, piece = 0, 1
    while done < count and not (pressed and done):
        began, stop = time.perf_counter(), min(done + piece, count)
        run(done, stop)
        rate = (stop - done) / max(time.perf_counter() - began, 1e-9)
        done, piece = stop, max(1, min(256 * piece, int(rate * _PIECE)))
    return done
