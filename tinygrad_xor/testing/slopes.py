"""Slopes from finite differences, each with a bound on its own error.

A function is sampled on both sides of a point, over a ladder of shrinking steps. Long steps suffer
from curvature and short ones from rounding, so each column takes the rung that is best for it.
Arrays here have a row for each rung and a column for each slope.
"""

from dataclasses import dataclass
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

    def coarse(self) -> "Samples":
        """The long steps alone, which see past a term that rounding freezes over short ones."""
        steps = np.where(self.steps > 1e-6 * self.steps[0], self.steps, np.nan)
        return Samples(steps, self.above, self.centre, self.below, self.eps)


class Slopes(NamedTuple):
    """At a kink, `low` and `high` are the one-sided slopes. Elsewhere they are equal."""

    low: Array
    high: Array
    error: Array  # how far outside them the slope may be, by the side that is better known
    doubt: Array  # the same, allowing for a side that jumps or is otherwise hard to measure
    steepest: Array  # the steepest secant at a long step: what counts as a large slope here
    singular: Array  # whether secants grow without end, as at a jump or at `sqrt(0)`


def estimate(samples: Samples) -> Slopes:
    """The slope of each column. Those that never move, often most of them, take no work."""
    steps = np.broadcast_to(samples.steps, samples.above.shape)
    slopes = Slopes(*np.zeros((5, steps.shape[1])), np.zeros(steps.shape[1], bool))
    slopes.doubt[:] = SAFETY * samples.eps * np.abs(samples.centre) / np.nanmax(steps, axis=0)
    still = ((samples.above == samples.centre) & (samples.below == samples.centre)).all(0)
    if len(steps) < RUNGS:  # over short steps alone, stillness may be rounding
        slopes.error[:] = slopes.doubt
    moving = np.flatnonzero(~still)
    for start in range(0, len(moving), 2048):
        block = moving[start : start + 2048]
        arrays = (steps, samples.above, samples.centre, samples.below)
        found = _estimate(Samples(*(array[..., block] for array in arrays), eps=samples.eps))
        for whole, part in zip(slopes, found, strict=True):
            whole[block] = part
    return slopes


def _estimate(samples: Samples) -> Slopes:
    steps = samples.steps
    rise, fall = samples.above - samples.centre, samples.centre - samples.below
    noise = _rounding(samples, rise, fall)
    steps = _within_plateau(steps, rise, fall)
    right, right_error = _limit(rise / steps, steps, noise, power=1)
    left, left_error = _limit(fall / steps, steps, noise, power=1)
    both, both_error = _limit((rise + fall) / (2 * steps), steps, noise, power=2)

    is_right = right_error <= left_error
    best, other = np.where(is_right, right, left), np.where(is_right, left, right)
    error, worse = np.minimum(right_error, left_error), np.maximum(right_error, left_error)
    gap = np.abs(best - other)
    kink = gap > 100 * worse
    smooth = (np.abs(both - right) <= right_error + both_error) & (both_error < error)
    smooth &= (np.abs(both - left) <= left_error + both_error) & (gap <= error + worse)
    # A side that has no values at all is outside the domain, and says nothing.
    doubt = np.where(np.isfinite(worse) & (gap > error), gap + worse, error)

    secants = np.fmax(np.abs(rise), np.abs(fall)) / samples.steps
    singular = secants[-1] > 100 * np.fmax(
        secants[-min(12, len(steps))], 1e3 * noise[-1] / steps[-1]
    )
    best = np.where(smooth, both, best)
    return Slopes(
        low=np.where(kink, np.minimum(right, left), best),
        high=np.where(kink, np.maximum(right, left), best),
        error=np.where(smooth, both_error, np.where(kink, worse, error)),
        doubt=np.where(smooth, both_error, np.where(kink, worse, doubt)),
        steepest=np.nan_to_num(secants[:3], posinf=0).max(0),
        singular=singular,
    )


def _rounding(samples: Samples, rise: Array, fall: Array) -> Array:
    """The least noise that the samples of each rung can hold."""
    sizes = np.nan_to_num(np.fmax(np.abs(samples.above), np.abs(samples.below)), posinf=0)
    # Where nothing moves, the change may have been lost in a larger term: `1 - cos(1e-9)` is 0.
    lost = np.minimum(sizes.max(0), 1) * ((rise == 0) | (fall == 0))
    return samples.eps / 2 * np.maximum(np.maximum(sizes, np.abs(samples.centre)), lost) + 1e-320


def _within_plateau(steps: Array, rise: Array, fall: Array) -> Array:
    """On a flat stretch that ends on one side only, as a ReLU's does, stay short of that end."""
    moved = np.logical_or.accumulate(((rise != 0) | (fall != 0))[::-1])[::-1]
    is_plateau = ((rise == 0).all(0) | (fall == 0).all(0)) & ~moved[-min(8, len(steps))]
    return np.where(moved & is_plateau, np.nan, steps)


def _limit(secants: Array, steps: Array, noise: Array, power: int) -> tuple[Array, Array]:
    """Extrapolate to a step of 0 (Richardson), from the rungs and the order that agree best."""
    values, errors, table = [], [], secants
    for order in range(min(6, len(steps) - 1)):
        if order:
            table = table[1:] + np.diff(table, axis=0) / (
                (steps[:-order] / steps[order:]) ** power - 1
            )
        shortest = steps[order + 1 :]
        scatter = np.maximum(np.abs(np.diff(table, axis=0)) * shortest, noise[order + 1 :])
        # Noise seen over shorter steps is in the longer ones too, however well they happen to agree.
        scatter = np.where(np.isnan(shortest), 0, scatter)
        scatter = np.maximum.accumulate(scatter[::-1])[::-1]
        values.append(table[1:])
        errors.append(scatter / shortest)
    all_errors = np.concatenate(errors)
    all_errors[np.isnan(all_errors)] = np.inf
    best = all_errors.argmin(0), np.arange(secants.shape[1])
    value, error = np.concatenate(values)[best], SAFETY * all_errors[best]
    # What has not settled may still be creeping, as the secants of `x**1.1` do at 0.
    return value, np.where(error > 1e-2 * np.abs(value), 20 * error, error)
