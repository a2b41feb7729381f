"""Finds the loops in a sequence of steps, from nothing but what repeats."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

_LEAST_TURNS = 3
_MAX_PERIOD = 4096


class Repeat(NamedTuple):
    start: int
    period: int
    length: int  # which may end in part of a turn

    @property
    def turns(self) -> int:
        return self.length // self.period


def repeats(kinds: Sequence[Hashable]) -> Iterator[Repeat]:
    """Stretches that repeat at least three times. Of those that start together, the longest."""
    letters: dict[Hashable, str] = {}
    text = "".join([letters.setdefault(kind, chr(len(letters) % 0x10FFFF)) for kind in kinds])
    start = 0
    while start < len(text):
        found = (Repeat(start, p, _reach(text, start, p)) for p in _periods(text, start))
        best = max(
            (x for x in found if x.turns >= _LEAST_TURNS), key=lambda x: x.length, default=None
        )
        if best:
            yield best
        start += best.turns * best.period if best else 1


def _periods(text: str, start: int) -> Iterator[int]:
    """Candidates, shortest first. A period from n to 2n brings the first n letters round again."""
    n = 1
    while n <= min(_MAX_PERIOD, (len(text) - start) // _LEAST_TURNS):
        head, at = text[start : start + n], start + n - 1
        for _ in range(4):
            if (at := text.find(head, at + 1, start + 3 * n - 1)) < 0:
                break
            yield at - start
        n *= 2


def _reach(text: str, start: int, period: int) -> int:
    """How far from `start` each letter is the one a period before it."""
    end, stride = start + period, period
    while stride:
        is_same = end + stride <= len(text) and text.startswith(
            text[end - period : end - period + stride], end
        )
        end, stride = (end + stride, 2 * stride) if is_same else (end, stride // 2)
    return end - start
