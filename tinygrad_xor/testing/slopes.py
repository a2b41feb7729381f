"""Slopes from finite differences, each with a bound on its own error.

A function is sampled on both sides of a point, over a ladder of shrinking steps. Long steps suffer
from curvature and short ones from rounding, so each column takes the rung that is best for it.
Arrays here have a row for each rung and a column for each slope.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..ops import Array

EPS = float(np.finfo(np.float64).eps)
SAFETY = 6  # an error bound is this many times the error that was seen
RUNGS = 36


def short_ladder(size: Array) -> Array:
    """Three steps that suit most functions, for entries whose magnitude is `size`."""
    return _exact(np.outer([1.1e-3, 3.7e-4, 1.3e-4], np.where(size > 0, size, 1)), size)


def long_ladder(size: Array) -> Array:
    """Steps from beyond both 1 and `size` down to the last digits of `size`."""
    top = np.log(2.3 * np.clip(size, 1, 1e307))
    near = np.log(np.where(size > 0, np.maximum(size, 1e-305), 1e-14))
    fall = np.linspace(0, 1, RUNGS)[:, None]
    # Far below 1, the rungs skip the stretch that is neither the entry's scale nor 1's.
    span = np.minimum(top - near, 24) - np.log(1.1e-15)
    skipped = np.maximum(top - near - 24, 0) * (fall > 0.3)
    return _exact(np.exp(top - fall * span - skipped), size)


def _exact(steps: Array, size: Array) -> Array:
    return (size + steps) - size  # so that adding a step rounds nothing


@dataclass
class Samples:
    """A function's values at a point, and at `steps` above and below it."""

    steps: Array
    above: Array
    centre: Array
    below: Array
    eps: float = EPS  # of the least precise arithmetic that went into them
    noise: Array = 0.0  # what is known of their rounding error, beyond their own last digit

    def blurred(self) -> Samples:
        """As if a term near 1 had been rounded on the way, as in `exp(x) - 1 - x`."""
        return replace(self, noise=self.noise + 2 * self.eps)

    def coarse(self) -> Samples:
        """The long steps alone, which see past a larger rounding, as in `sin(x + 1e9)`."""
        is_long = self.steps > 1e-6 * self.steps[0]
        above, below = (np.where(is_long, side, np.nan) for side in (self.above, self.below))
        # If the shortest step moves nothing, the least move is one unit of that rounding.
        moves = np.abs(self.above - self.centre)
        unit = np.where(is_long | ~(moves > 0), np.inf, moves).min(0)
        noise = self.noise + np.where((moves[-1] == 0) & (unit < np.inf), unit / 4, 0)
        steps = np.where(is_long, self.steps, np.nan)
        return Samples(steps, above, self.centre, below, self.eps, noise)


class Slopes(NamedTuple):
    """At a kink, `low` and `high` are the one-sided slopes. Elsewhere they are equal."""

    low: Array
    high: Array
    error: Array  # how far outside them the slope may be, by the side that is better known
    doubt: Array  # the same, allowing for a side that jumps or is otherwise hard to measure
    steepest: Array  # the steepest secant at a long step: what counts as a large slope here
    singular: Array  # 1 where secants grow without end, as at a jump or at `sqrt(0)`


def estimate(samples: Samples) -> Slopes:
    """The slope of each column. Those that never move, often most of them, take no work."""
    steps = np.broadcast_to(samples.steps, samples.above.shape)
    noise = np.broadcast_to(samples.noise, samples.centre.shape)
    slopes = Slopes(*np.zeros((len(Slopes._fields), len(noise))))
    last_digit = samples.eps * np.abs(samples.centre)
    slopes.doubt[:] = SAFETY * (last_digit + noise) / np.nanmax(steps, axis=0)
    moves = (samples.above != samples.centre) | (samples.below != samples.centre)
    if len(steps) < RUNGS:  # over short steps alone, stillness may be rounding
        slopes.error[:] = slopes.doubt
    moving = np.flatnonzero((moves & ~np.isnan(steps)).any(0))
    for start in range(0, len(moving), 2048):
        block = moving[start : start + 2048]
        values = samples.above[:, block], samples.centre[block], samples.below[:, block]
        found = _estimate(Samples(steps[:, block], *values, samples.eps, noise[block]))
        for whole, part in zip(slopes, found, strict=True):
            whole[block] = part
    return slopes


def _estimate(samples: Samples) -> Slopes:
    steps = samples.steps
    rise, fall = samples.above - samples.centre, samples.centre - samples.below
    sizes = np.nan_to_num(np.fmax(np.abs(samples.above), np.abs(samples.below)), posinf=0)
    noise = samples.eps / 2 * np.maximum(sizes, np.abs(samples.centre)) + samples.noise + 1e-320
    # Where nothing moves, the change may have been lost in a larger term: `1 - cos(1e-9)` is 0.
    hidden = samples.eps / 2 * np.minimum(sizes.max(0), 1)
    (right, right_error), (left, left_error), (both, both_error) = (
        _limit(change, steps, np.maximum(noise, hidden * (change == 0)), power)
        for change, power in ((rise, 1), (fall, 1), ((rise + fall) / 2, 2))
    )

    error, worse = np.minimum(right_error, left_error), np.maximum(right_error, left_error)
    gap = np.abs(right - left)
    kink = gap > 100 * worse
    smooth = (np.abs(both - right) <= right_error + both_error) & (both_error < error)
    smooth &= (np.abs(both - left) <= left_error + both_error) & (gap <= error + worse)
    # A side that has no values at all is outside the domain, and says nothing.
    doubt = np.where(np.isfinite(worse) & (gap > error), gap + worse, error)

    secants = np.fmax(np.abs(rise), np.abs(fall)) / samples.steps
    singular = secants[-1] > 100 * np.fmax(
        secants[-min(12, len(steps))], 1e3 * noise[-1] / steps[-1]
    )
    best = np.where(smooth, both, np.where(right_error <= left_error, right, left))
    return Slopes(
        low=np.where(kink, np.minimum(right, left), best),
        high=np.where(kink, np.maximum(right, left), best),
        error=np.where(smooth, both_error, np.where(kink, worse, error)),
        doubt=np.where(smooth, both_error, np.where(kink, worse, doubt)),
        steepest=np.nan_to_num(secants[:3], posinf=0).max(0),
        singular=singular,
    )


def _limit(change: Array, steps: Array, noise: Array, power: int) -> tuple[Array, Array]:
    """Extrapolate secants to a step of 0 (Richardson), from the rungs and order that agree best."""
    values, errors, table = [], [], change / steps
    reach = _upwards(np.fmax, np.abs(change))
    for order in range(min(6, len(steps) - 1)):
        if order:
            ratio = (steps[:-order] / steps[order:]) ** power
            table = table[1:] + np.diff(table, axis=0) / (ratio - 1)
        shortest = slice(order + 1, None)
        scatter = np.abs(np.diff(table, axis=0)) * steps[shortest]
        # Noise seen over shorter steps is in the longer ones too, however well those agree.
        scatter = _upwards(np.maximum, np.where(np.isnan(steps[shortest]), 0, scatter))
        error = SAFETY * np.maximum(scatter, noise[shortest]) / steps[shortest]
        # What has not settled may still be creeping, as the secants of `x**1.1` do at 0.
        error[(error > 1e-2 * np.abs(table[1:])) & (scatter > 30 * noise[shortest])] *= 20
        values.append(table[1:])
        errors.append(np.where(_too_long(scatter, reach[shortest], noise[shortest]), np.inf, error))
    all_errors = np.concatenate(errors)
    all_errors[np.isnan(all_errors)] = np.inf
    best = all_errors.argmin(0), np.arange(steps.shape[1])
    return np.concatenate(values)[best], all_errors[best]


def _too_long(scatter: Array, reach: Array, noise: Array) -> Array:
    """Rungs that step over a kink or a whole wave. They can agree well, but on another slope."""
    is_lost = (scatter > 0.01 * reach) & (scatter > 1e4 * noise)
    was_found = _upwards(np.logical_or, scatter <= 1e-3 * reach)
    is_lost[-1] &= reach[-1] > 0.1 * reach[-min(6, len(reach))]  # unless the changes die away
    return is_lost | _upwards(np.logical_or, is_lost & was_found)


def _upwards(combine: np.ufunc, rungs: Array) -> Array:
    """Each rung combined with all the shorter ones."""
    return combine.accumulate(rungs[::-1])[::-1]
