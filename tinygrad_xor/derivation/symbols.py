"""Letters for the numbers that a textbook never writes out: `N`, `√d` and `ε`."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from ..ops import arithmetic as ops
from ..ops import linalg, reductions
from .rewrites import is_transposed
from .sizes import Size, Sized, sized
from .terms import Namespace, Term, bare, filled, leaf, make

# The variables whose names will do, if they hold the right number.
_COUNTS = re.compile(r"[nNmM]|batch(_size)?|n(um)?_(samples|rows|examples|train)")
_WIDTHS = re.compile(r"[dD](_?(k|h|head|model))?|(head_)?dim")
_EPSILONS = re.compile(r"(\w+_)?(eps(ilon)?|ε)(_\w+)?", re.IGNORECASE)


class Symbols:
    def __init__(self, namespace: Namespace, variables: Mapping[str, float]) -> None:
        self._namespace, self._variables = namespace, variables
        self._sizes: dict[tuple[int, bool], Size] = {}
        self._epsilons: dict[float, Term] = {}

    def _variable(self, pattern: re.Pattern[str], value: float) -> str | None:
        held = self._variables.items()
        return next(
            (k for k, x in held if pattern.fullmatch(k) and math.isclose(x, value, rel_tol=1e-6)),
            None,
        )

    def _size(self, count: int, like: Term, is_root: bool = False) -> Term:
        if count < 2:
            return filled(Fraction(count), (), like.dtype)
        if (count, is_root) not in self._sizes:
            name = self._variable(_WIDTHS if is_root else _COUNTS, count)
            name = self._namespace.invent(name or ("d" if is_root else "N"))
            self._sizes[count, is_root] = Size(name, count, is_root)
        return filled(sized(Fraction(1), {self._sizes[count, is_root]: 1}), (), like.dtype)

    def epsilon(self, value: float, like: Term) -> Term:
        if value not in self._epsilons:
            self._epsilons[value] = leaf(like.dtype.type(value), self._namespace.invent("ε"))
        return self._epsilons[value]

    @property
    def epsilons(self) -> list[Term]:
        return list(self._epsilons.values())

    def spell_mean(self, term: Term) -> Term | None:
        """`mean(x)` is `Σ(x) / N`."""
        if term.op is not reductions.mean:
            return None
        total = make(reductions.total, *term.args, settings=term.settings)
        return make(ops.divide, total, self._size(count_of(total), term))

    def name_divisor(self, term: Term) -> Term | None:
        """A sum over its own count has an `N`, and a product over the root of its depth a `√d`."""
        for scaled, divisor in divisions(term):
            source = bare(scaled)
            source = bare(source.args[0]) if source.op is ops.negative else source
            if source.op is reductions.total and not _is_power(source.args[0], divisor):
                counts = [count_of(source), *source.args[0].shape[:1]]
                if count := next((n for n in counts if n > 2 and math.isclose(n, divisor)), None):
                    return make(ops.divide, scaled, self._size(count, term))
            elif source.op is linalg.matmul and divisor > 1:
                depth = source.args[0].shape[-1]
                is_meant = not divisor.is_integer() or is_transposed(source.args[1])  # as in Q Kᵀ
                if is_meant and math.isclose(divisor**2, depth, rel_tol=1e-6):
                    return make(ops.divide, scaled, self._size(depth, term, is_root=True))
        return None

    def name_early_scale(self, term: Term) -> Term | None:
        """`(Q / √d) Kᵀ`, which is less work, is `Q Kᵀ / √d`."""
        is_scores = term.op is linalg.matmul and is_transposed(term.args[1])
        for queries, divisor in divisions(term.args[0]) if is_scores else ():
            scores = make(linalg.matmul, queries, term.args[1])
            if named := self.name_divisor(make(ops.divide, scores, divisor)):
                return named
        return None

    def name_epsilon(self, term: Term) -> Term | None:
        """A number that is added is `ε` under a root, or if a variable of such a name holds it."""
        if term.op is ops.sqrt and term.args[0].op is ops.add:
            x, small = term.args[0].args
            if 0 < (small.number or 0) <= 1e-3 and not small.shape:
                return make(ops.sqrt, make(ops.add, x, self.epsilon(float(small.sample), term)))
        for i, arg in enumerate(term.args if term.op is ops.add else ()):
            if arg.number and not arg.shape and self._variable(_EPSILONS, float(arg.number)):
                return make(ops.add, term.args[1 - i], self.epsilon(float(arg.number), term))
        return None


def _is_power(term: Term, exponent: float) -> bool:
    """The 3 of `Σ(x³) / 3` is there for the exponent, whatever the count."""
    return bare(term).op is ops.power and bare(term).args[1].number == exponent


def count_of(reduced: Term) -> int:
    """How many entries go into each of a reduction's."""
    return math.prod(reduced.args[0].shape[i] for i in reduced.settings["axis"])


def divisions(term: Term, of_sizes: bool = False) -> list[tuple[Term, float]]:
    """Each way to read `term` as a part over a number, however that is spelled."""
    found = []
    if term.op in (ops.divide, ops.multiply):
        for part, other in (term.args, term.args[::-1])[: 1 + (term.op is ops.multiply)]:
            if other.number and not other.shape and (of_sizes or type(other.number) is not Sized):
                value = float(other.number)
                found.append((part, value if term.op is ops.divide else 1 / value))
    return found
