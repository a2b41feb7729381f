"""A comparison in words: the worst entry, and the pattern of the misses if it is plain."""

from dataclasses import dataclass

import numpy as np

from ..ops import Array, Shape
from .compare import WRONG, Claim, Comparison

_SMALL_GAP = 1e-3  # a slip in a formula seldom misses by less


def basic_seeds(shape: Shape, used: Array, units: int) -> dict[str, Array]:
    """Upstream gradients that are easy to describe, each under what it differentiates."""
    seeds = {"the result" if used.size == 1 else "the summed result": used * 1.0}
    if 1 < np.count_nonzero(used) <= units:
        for i in np.flatnonzero(used).tolist():
            seeds[f"entry {_index(i, shape)} of the result"] = np.eye(1, used.size, i)[0]
    return seeds


def _index(entry: int, shape: Shape) -> list[int]:
    return [int(i) for i in np.unravel_index(entry, shape)]


@dataclass
class Evidence:
    subject: Claim
    claims: Array
    finding: Comparison
    seed_names: list[str]
    shape: Shape  # in which to spell an entry's index

    def worst_entry(self, claimant: str) -> str:
        found, (seed, column) = self.finding, self.finding.worst()
        entry, low, high = found.entries[column], found.low[seed, column], found.high[seed, column]
        measured = f"{low:.10g}" if low == high else f"from {low:.10g} to {high:.10g} (a kink)"
        measured += f" ± {found.tolerance[seed, column]:.1g}"
        if found.singular[seed, column] or not np.isfinite(found.tolerance[seed, column]):
            measured = "no finite slope"
        where = f"entry {_index(entry, self.shape)}, whose value is" if self.shape else "the value"
        return (
            f"At {where} {self.subject.point[entry]:.10g}, the derivative of "
            f"{self.seed_names[seed]}:\n"
            f"  {claimant + ':':<20}{found.claimed[seed, column] + 0:.10g}\n"
            f"  finite differences: {measured}"
        )

    def hint(self) -> str:
        return "".join(f"\nHint: {hint}" for hint in (self._pattern(), self._epsilon()) if hint)

    def _epsilon(self) -> str | None:
        found = self.finding
        row = found.worst()[0]
        gap = np.abs(found.claimed - found.measured)[row].max() / np.abs(found.measured[row]).max()
        is_alone = np.count_nonzero(found.verdicts[row]) == 1 < len(found.entries)
        if is_alone or not gap < _SMALL_GAP:
            return None
        return (
            f"the gap is only {gap:.1g} of the gradient's size. The likely cause is an epsilon, as "
            "in log(p + 1e-8), that the function has and the gradient leaves out. To allow "
            "for it, pass rtol."
        )

    def _pattern(self) -> str | None:
        found, subject = self.finding, self.subject
        row = int(np.flatnonzero((found.verdicts == WRONG).any(1))[-1])
        seed, claim = subject.seeds[row], self.claims[row]
        wrong, measured = found.verdicts[row] == WRONG, found.measured[row]
        claimed, room = found.claimed[row], found.tolerance[row] + 1e-6 * np.abs(measured)

        def explains(candidate: Array) -> bool:
            return not np.any(
                (candidate < found.low[row] - room) | (candidate > found.high[row] + room)
            )

        if not np.isfinite(claimed[wrong]).all():
            return "it is not finite here. Look for 0/0, inf/inf or 0 * inf in the formula."
        if not claim.any():
            return "it is zero everywhere."
        if len(subject.seeds) > 1 and np.array_equal(subject.claim(subject.point, 2 * seed), claim):
            return "the upstream gradient is ignored. Multiply by g."
        if explains(-claimed):
            return "the sign is flipped."
        if any(explains(other[found.entries]) for other in self._transposes(seed, claim)):
            return "it is transposed. Look for a missing or an extra .T."
        sharpest = np.argmax(np.where(wrong, np.abs(measured) / room, -1))
        factor = claimed[sharpest] / measured[sharpest]
        if 0 < abs(factor) < np.inf and explains(claimed / factor):
            kind = "a constant factor" if np.count_nonzero(wrong) > 1 else "a factor"
            digits = 7 if abs(factor - 1) > 5e-6 else 10
            return f"it is off by {kind}: {factor:.{digits}g} times the true gradient."
        if np.count_nonzero(wrong) == 1 < len(wrong) and not (found.verdicts[row][~wrong]).any():
            return "the other entries that were tried are right."
        return None

    def _transposes(self, seed: Array, claim: Array) -> list[Array]:
        """The claim with its axes swapped, and with the matrix of its linear map transposed."""
        subject, shape = self.subject, self.shape
        candidates = []
        if len(shape) >= 2:
            candidates.append(claim.reshape(shape).mT.ravel())
            candidates.append(claim.reshape(*shape[:-2], shape[-1], shape[-2]).mT.ravel())
        if len(subject.seeds) > 1 and 1 < len(seed) == len(claim) <= 1024:
            matrix = np.array([subject.claim(subject.point, unit) for unit in np.eye(len(seed))])
            candidates.append(matrix @ seed)
        return [candidate for candidate in candidates if np.isfinite(candidate).all()]
