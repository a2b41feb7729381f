"""Hold a claimed gradient against finite differences, for a whole function or for one op."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ..ops import Array
from .slopes import EPS, RUNGS, Samples, estimate, long_ladder, short_ladder

LEEWAY = 2e-7  # of a slope: what a right rule may lose to rounding, with a float32 constant in it
RESOLUTION = 4.5e-6  # of a slope: the widest tolerance that still shows an error of 1 in 100,000
MARGIN = 3  # a claim is wrong only when it misses by this many error bounds
NEGLIGIBLE = 1e-9  # an uncertainty that does not matter, as in a saturated slope

RIGHT, UNSURE, WRONG = 0, 1, 2


@dataclass
class Claim:
    """A function of one flat array, and what is claimed of its derivative."""

    function: Callable[[Array], Array]  # flat array -> flat array, NaN outside its domain
    claim: Callable[[Array, Array], Array]  # (point, upstream gradient) -> gradient
    point: Array
    centre: Array  # function(point)
    seeds: Array  # upstream gradients, one in each row; the last has no avoidable zeros
    budget: int  # how many entries to move one at a time
    entrywise: bool = False  # each output depends on its own entry alone, so all can move at once
    eps: float = EPS
    noise: float = 0.0  # the rounding error of the results, where it is known
    slack: Array = 0.0  # the rounding error of the claims, where it is known
    is_vouched_for: bool = False  # by a check of each op, so a quick agreement at any step will do
    rtol: float = 0.0  # the share of a slope that the user lets it miss by, besides
    suspects: Array = ()  # entries that must be among those moved


@dataclass
class Comparison:
    """For each seed (row) and each entry that was moved (column): the claim and the measurement."""

    entries: Array
    claimed: Array
    low: Array
    high: Array
    tolerance: Array
    verdicts: Array
    singular: Array = field(repr=False)

    @property
    def verdict(self) -> int:
        return int(self.verdicts.max(initial=RIGHT))

    @property
    def is_open(self) -> Array:
        return (self.verdicts != RIGHT).any(0)

    @property
    def measured(self) -> Array:
        """The allowed slope that is nearest to the claim."""
        return np.clip(np.nan_to_num(self.claimed), self.low, self.high)

    def worst(self) -> tuple[int, int]:
        """The seed and the column with the worst verdict and, of those, the widest miss."""
        miss = np.nan_to_num(np.abs(self.claimed - self.measured), nan=np.inf)
        miss = np.where(self.verdicts == self.verdict, miss, -1)
        seed = int(np.flatnonzero(miss.max(1) >= 0)[0])
        return seed, int(miss[seed].argmax())

    def update(self, columns: Array, other: Comparison) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[..., columns] = values


def compare(subject: Claim, claims: Array, rng: np.random.Generator) -> Comparison:
    """Judge `claims`, which has a row for each seed."""
    entries = np.flatnonzero(np.isfinite(subject.point))
    if not subject.entrywise and len(entries) > subject.budget:
        chosen = [rng.choice(entries, subject.budget, replace=False), subject.suspects]
        chosen += [np.flatnonzero(~np.isfinite(claims).all(0))[:1], *_screen(subject, claims, rng)]
        entries = np.intersect1d(entries, np.concatenate(chosen)).astype(int)
    finding = _glance(subject, claims, entries, least=0)
    small = np.flatnonzero(finding.is_open & (np.abs(subject.point[entries]) < 0.1))
    if subject.is_vouched_for and len(small):
        finding.update(small, _glance(subject, claims, entries[small], least=1))
    open_columns = np.flatnonzero(finding.is_open)
    chunk = 8192 if subject.entrywise else 32
    for start in range(0, len(open_columns), chunk):
        columns = open_columns[start : start + chunk]
        closer = _judge(subject, claims, entries[columns])
        _excuse_leftovers(subject, claims, closer)
        _excuse_saturation(subject, closer)
        finding.update(columns, closer)
        if closer.verdict == WRONG:  # enough; the short ladder's word on the rest is not final
            finding.verdicts[:, open_columns[start + chunk :]] = UNSURE
            break
    return finding


def _glance(subject: Claim, claims: Array, entries: Array, least: float) -> Comparison:
    """A few steps, which settle most entries. Only a verdict of right is final."""
    steps = short_ladder(np.maximum(np.abs(subject.point[entries]), least))
    return _verdicts(subject, claims, entries, _sample_entries(subject, entries, steps))


def _judge(subject: Claim, claims: Array, entries: Array) -> Comparison:
    samples = _sample_entries(subject, entries, long_ladder(np.abs(subject.point[entries])))
    finding = _verdicts(subject, claims, entries, samples)
    # Over short steps, rounding can freeze a term of the function, and so hide its slope.
    for is_blur, view in ((True, samples.blurred), (False, samples.coarse)):
        if finding.verdict == RIGHT:
            break
        other = _verdicts(subject, claims, entries, view())
        gap = np.abs(other.measured - finding.measured)
        is_clear = other.tolerance < np.maximum(0.3 * gap, 0.01 * finding.tolerance * is_blur)
        is_trusted = is_blur | ((finding.low == 0) & (finding.high == 0))
        other.verdicts = np.maximum(other.verdicts, np.where(is_trusted, RIGHT, UNSURE))
        is_news = (other.verdicts < finding.verdicts + is_trusted) | is_blur
        better = is_clear & is_news & (finding.verdicts != RIGHT) & (other.low == other.high)
        for name in ("low", "high", "tolerance", "verdicts"):
            getattr(finding, name)[better] = getattr(other, name)[better]
    return finding


def _sample_entries(subject: Claim, entries: Array, steps: Array) -> Samples:
    """Columns are entries if the subject is entrywise, and (entry, output) pairs if not."""

    def moved(where: Array, step: Array) -> Array:
        point = subject.point.copy()
        point[where] += step
        return subject.function(point)

    def side(signed: Array) -> Array:
        if subject.entrywise:
            return np.array([moved(entries, rung)[entries] for rung in signed])
        values = [[moved(*pair) for pair in zip(entries, rung, strict=True)] for rung in signed]
        return np.reshape(values, (len(signed), -1))

    above, below = side(steps), side(-steps)
    if subject.entrywise:
        return Samples(steps, above, subject.centre[entries], below, subject.eps, subject.noise)
    steps = np.repeat(steps, len(subject.centre), axis=1)
    return Samples(
        steps, above, np.tile(subject.centre, len(entries)), below, subject.eps, subject.noise
    )


def _verdicts(subject: Claim, claims: Array, entries: Array, samples: Samples) -> Comparison:
    slopes = estimate(samples)

    def weigh(values: Array, weights: Array = None) -> Array:
        """From a value for each output to one for each seed. A weight of 0 absorbs even a NaN."""
        weights = np.abs(subject.seeds) if weights is None else weights
        if subject.entrywise:
            return np.where(weights[:, entries] == 0, 0, weights[:, entries] * values)
        table = values.reshape(len(entries), len(subject.centre)).T
        is_lost = ~np.isfinite(table)
        return np.where(
            np.abs(weights) @ is_lost > 0, np.inf, weights @ np.where(is_lost, 0, table)
        )

    middle = weigh((slopes.low + slopes.high) / 2, subject.seeds)
    half = weigh((slopes.high - slopes.low) / 2)
    size = weigh(np.maximum(np.abs(slopes.low), np.abs(slopes.high)))
    coarseness = np.sqrt(subject.eps / EPS)  # an op that works in float32 cannot be held as close
    leeway = (
        max(LEEWAY, 30 * subject.eps) * size
        + np.broadcast_to(subject.slack, claims.shape)[:, entries]
    )
    error, doubt = weigh(slopes.error) + leeway, MARGIN * weigh(slopes.doubt) + leeway
    largest = np.abs(np.nan_to_num(claims, posinf=0, neginf=0)).max(1, keepdims=True, initial=0)
    allowed = subject.rtol * np.maximum(size, 1e-3 * largest) if subject.rtol else 0
    claimed = claims[:, entries]
    miss = np.abs(claimed - middle) - half - allowed

    resolution = min(RESOLUTION * coarseness, 1e-2)
    # Where the slope is near 0, the uncertainty is measured against the slopes round about.
    negligible = weigh(
        NEGLIGIBLE * coarseness * np.maximum(slopes.steepest, 1)
        + resolution * np.minimum(slopes.steepest, 1)
    )
    if len(samples.steps) < RUNGS:
        negligible = negligible * ((claimed == 0) & (size == 0))
    sharp = np.maximum(resolution * size, negligible) + allowed
    right = ((miss <= error) & (error <= sharp)) | ((miss <= doubt) & (doubt <= sharp))
    singular = weigh(slopes.singular) > 0
    may_be_infinite = ~np.isfinite(claimed) & (singular | (doubt > np.maximum(1e-3 * size, sharp)))
    wrong = ~(miss <= doubt) & np.isfinite(doubt) & ~may_be_infinite
    verdicts = np.where(right & np.isfinite(size), RIGHT, np.where(wrong, WRONG, UNSURE))
    return Comparison(
        entries.copy(), claimed, middle - half, middle + half, doubt, verdicts, singular
    )


def _unit(subject: Claim, finding: Comparison) -> Array:
    """The size of the upstream gradient, for each claim."""
    if subject.entrywise:
        return np.abs(subject.seeds[:, finding.entries])
    return np.abs(subject.seeds).max(1, keepdims=True)


def _excuse_leftovers(subject: Claim, claims: Array, finding: Comparison) -> None:
    """Where the true slope is 0, a right rule gives what rounding leaves of terms that cancel."""
    point, results = np.abs(subject.point[finding.entries]), np.abs(subject.centre)
    result = (
        results[finding.entries] if subject.entrywise else results[results < np.inf].max(initial=0)
    )
    terms = _unit(subject, finding) * np.clip(np.nan_to_num(result / point, posinf=1), 1, 1e4)
    if not subject.entrywise:
        terms = np.maximum(terms, np.abs(np.nan_to_num(claims, posinf=0, neginf=0)).max(1)[:, None])
    leftover = 10 * EPS * terms
    is_flat = np.maximum(np.abs(finding.low), np.abs(finding.high)) <= np.minimum(
        finding.tolerance, leftover
    )
    finding.verdicts[
        is_flat & (finding.verdicts == WRONG) & (np.abs(finding.claimed) <= leftover)
    ] = RIGHT


def _excuse_saturation(subject: Claim, finding: Comparison) -> None:
    """A right rule such as `sigmoid(z) - 1` rounds a tiny slope away, but is exact nearer to 0."""
    is_tiny = np.abs(finding.claimed - finding.measured) < 1e3 * EPS * _unit(subject, finding)
    for shrink in (0.5, 0.2, 0.05, 0.01, 0.001):
        doubtful = (finding.verdicts == WRONG) & is_tiny
        columns = np.flatnonzero(doubtful.any(0))
        if not len(columns):
            return
        point = subject.point * shrink
        nearer = Claim(**{**vars(subject), "point": point, "centre": subject.function(point)})
        if np.isnan(nearer.centre).all():
            return
        claims = np.array([subject.claim(point, seed) for seed in subject.seeds])
        there = _judge(nearer, claims, finding.entries[columns])
        exact = (there.verdicts == RIGHT) & (there.tolerance < RESOLUTION * np.abs(there.claimed))
        finding.verdicts[:, columns] *= ~(exact & doubtful[:, columns])


def _screen(subject: Claim, claims: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Move all entries at once, in random directions, and trace any miss down to one entry."""
    size = np.abs(np.nan_to_num(subject.point, posinf=0, neginf=0))
    usable = np.isfinite(subject.point) & np.isfinite(claims[-1])
    claim = np.where(usable, claims[-1], 0)
    for scale in (size, size.mean() or 1.0):  # the first kind crosses no kink or edge at 0
        direction = scale * signed_weights(rng, size.shape) * usable
        if _miss_along(subject, claim, direction) <= 1:
            continue
        entries = np.flatnonzero(direction)
        while len(entries) > 2:
            halves = np.array_split(entries, 2)
            parts = [direction * np.isin(np.arange(len(size)), half) for half in halves]
            first = _miss_along(subject, claim, parts[0])
            is_sure = first > 10 and not subject.rtol  # or else every entry may miss a little
            is_first = is_sure or first > _miss_along(subject, claim, parts[1])
            entries = halves[0 if is_first else 1]
        yield entries
        return


def _miss_along(subject: Claim, claim: Array, direction: Array) -> float:
    """How far off the claim is in a direction, in tolerances. `rtol` is for single entries."""
    seed, terms = subject.seeds[-1], claim * direction
    used, scale = seed != 0, np.hypot.reduce(terms)
    for ladder in (short_ladder, long_ladder):
        steps = ladder(np.ones(1))[:24]
        above, below = (
            np.array([subject.function(subject.point + step * direction)[used] for step in signed])
            for signed in (steps, -steps)
        )
        slopes = estimate(
            Samples(steps, above, subject.centre[used], below, subject.eps, subject.noise)
        )
        tolerance = np.hypot.reduce(seed[used] * slopes.doubt) + 1e4 * subject.eps * scale
        if tolerance <= 1e-8 * scale:
            break
    miss = abs(terms.sum() - seed[used] @ (slopes.low + slopes.high) / 2)
    miss -= np.abs(seed[used]) @ (slopes.high - slopes.low) / 2
    return float(np.nan_to_num(miss / (tolerance + 1e-320)))


def signed_weights(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Random numbers of either sign, none so small that it hides its entry."""
    return rng.uniform(0.5, 1.5, shape) * rng.choice([-1.0, 1.0], shape)
