"""Formulas as data. Equal formulas are one object, and each holds its value in the user's run."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from ..autograd.mode import using
from ..autograd.tensor import as_tensor
from ..ops import Array, Op, Rule, Shape, arithmetic, shapes
from ..ops.op import Primitive, quiet
from ..staging.program import Program, Var
from ..staging.recorder import Recorder
from ..trees import post_order
from .sizes import exact

type Number = Fraction | float  # a Fraction where it comes from counting, as a mean's 1/N


def _over(a: Array, b: Array) -> Array:
    return arithmetic.absorbing_multiply(a, np.divide(1, b))


LET = Op("let", lambda x: x, (lambda g, out, x: g,))  # gives its argument a name
# Zero absorbs in these three, as it does in the products that the rules are written with.
OUTER = Op("outer", np.outer, ())
DOT = Op("times_matrix", np.matmul, ())  # of a matrix and a vector
OVER = Op("over", _over, (), elementwise=True)


class Shortcut(Op):
    """It is written as its first argument, and sends its gradient straight to its second."""

    @classmethod
    def of(cls, name: str, rule: Rule) -> Shortcut:
        return cls(name, lambda shown, *others, **settings: shown, (None, rule))


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Term(Var):
    """An op on other terms, or with no op: a number, a constant array or a leaf of the graph."""

    sample: Array = None
    op: Op | None = None
    args: tuple[Term, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    number: Number | None = None  # the value of every entry, if that is known for good
    size: int = 1  # how many symbols it takes to write


_known: weakref.WeakValueDictionary[Hashable, Term] = weakref.WeakValueDictionary()
_HUGE = 1_000_000


class Namespace:
    """Hands out each name once."""

    def __init__(self, reserved: Any = ()) -> None:
        self.reserved, self.taken = set(reserved), set[str]()
        self._counts: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        """The user's `name`, with a number after it if it has been used before."""
        if name in self.taken:
            self._counts[f"{name}_"] = self._counts[f"{name}_"] or 1
            return self.invent(f"{name}_", numbered=True)
        self.taken.add(name)
        return name

    def invent(self, stem: str, numbered: bool = False) -> str:
        name = None if numbered else stem
        while name is None or name in self.taken or name in self.reserved:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        self.taken.add(name)
        return name


def leaf(sample: Array, name: str = "", is_constant: bool = False) -> Term:
    sample = np.asarray(sample)
    return Term(sample.shape, sample.dtype, sample if is_constant else None, sample, name=name)


def let(name: str, term: Term) -> Term:
    return Term(term.shape, term.dtype, None, term.sample, LET, (term,), name=name)


def bare(term: Term) -> Term:
    """What a name stands for."""
    while term.op is LET:
        term = term.args[0]
    return term


def number(value: Any) -> Term:
    """A Python number, which adopts the dtype of what it meets."""
    sample = np.asarray(value)
    term = Term((), sample.dtype, None, value, number=exact(value))
    return _known.setdefault(repr(value), term)


@quiet
def filled(value: Number, shape: Shape, dtype: np.dtype) -> Term:
    """An array with the same number in each entry."""
    sample = np.broadcast_to(np.array(float(value)).astype(dtype), shape)
    term = Term(shape, dtype, sample, sample, number=value)
    return _known.setdefault((repr(value), shape, dtype), term)


_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power)


def make(op: Op, *operands: Any, sample: Array = None, settings: Any = None) -> Term:
    """The term for `op(*operands, **settings)`. It is run unless its `sample` is given."""
    args = [x if isinstance(x, Term) else number(x) for x in operands]
    if op.forward in _ARITHMETIC and any(x.dtype.kind == "f" and not is_weak(x) for x in args):
        args = [number(int(x.sample)) if _is_whole(x) else x for x in args]  # 1 - y is 1.0 - y
    settings = settings or {}
    key = (identify(op, settings), *map(id, args))
    if (term := _known.get(key)) is None:
        if sample is None:
            with np.errstate(all="ignore"):
                sample = op.forward(*(x.sample for x in args), **settings)
        sample = np.asarray(sample)
        is_unwritten = op is arithmetic.astype and args[0].op is not op
        own = 0 if is_unwritten else 1 + len(repr(settings)) // 18
        size = min(own + sum(x.size for x in args), _HUGE)
        term = Term(sample.shape, sample.dtype, None, sample, op, tuple(args), settings, size=size)
        _known[key] = term
    return term


def identify(op: Op, settings: dict[str, Any]) -> Hashable:
    """A user's settings can be anything, so two calls with them are never taken for one."""
    return op, id(settings) if settings and isinstance(op, Primitive) else repr(settings)


def is_weak(term: Term) -> bool:
    return type(term.sample) in (bool, int, float)


def _is_whole(term: Term) -> bool:
    return is_weak(term) and isinstance(term.number, Fraction) and term.number.denominator == 1


def cast(term: Term, dtype: np.dtype) -> Term:
    if term.dtype == dtype:
        return term
    return make(arithmetic.astype, term, settings={"dtype": dtype})


def fit(term: Term, like: Var) -> Term:
    """`term` with the shape and dtype of what it replaces."""
    if term.number is not None:
        return filled(term.number, like.shape, like.dtype)
    term = cast(term, like.dtype)
    if term.shape == like.shape:
        return term
    return make(shapes.broadcast_to, term, settings={"shape": like.shape})


def in_order(roots: Iterable[Term], stops: Iterable[Term] = ()) -> list[Term]:
    """`roots` and all their parts, each after its own parts. It does not look into `stops`."""
    return post_order(roots, lambda term: term.args, stops)


def with_rules(term: Term) -> list[int]:
    """The positions of the arguments that a gradient can pass to."""
    rules = term.op.rules if term.op else ()
    return [i for i, rule in enumerate(rules[: len(term.args)]) if rule is not None]


def needing_gradients(terms: list[Term], trainable: Iterable[Term]) -> set[Term]:
    found = set(trainable)
    for term in terms:
        if term.dtype.kind == "f" and any(term.args[i] in found for i in with_rules(term)):
            found.add(term)
    return found


def rebuild(
    roots: Iterable[Term], change: Callable[[Term, Term], Term], stops: Iterable[Term] = ()
) -> dict[Term, Term]:
    """What each term becomes under `change(old, new)`, where `new` has the changed parts."""
    results = {term: term for term in stops}
    for old in in_order(roots, results)[len(results) :]:
        new, args = old, tuple(results[arg] for arg in old.args)
        if old.op is LET and args != old.args:
            new = let(old.name, args[0])
        elif old.op is not None and args != old.args:
            new = make(old.op, *args, sample=old.sample, settings=old.settings)
        results[old] = change(old, new)
    return results


@quiet
def trace(function: Callable[..., Array], args: list[Any]) -> Program | None:
    """Record `function` on Tensors, one for each Term in `args`. None if it cannot run on them."""
    recorder = Recorder()
    given = [recorder.input(np.asarray(x.sample)) if isinstance(x, Term) else x for x in args]
    with using(watcher=recorder, grad=False):
        result = recorder.attempt(lambda: as_tensor(function(*given)))
    return None if result is None else recorder.program([result])


def apply(program: Program, args: list[Any], improve: Callable[[Term], Term]) -> Term:
    """What a traced function gives for the Terms in `args`, with each step improved in turn."""
    inputs = [x for x in args if isinstance(x, Term)]
    terms: dict[Var, Term] = dict(zip(program.inputs, inputs, strict=True))

    def term(arg: Any) -> Term:
        if not isinstance(arg, Var):
            return number(arg)
        return terms[arg] if arg.constant is None else constant(arg.constant)

    for step in program.instructions:
        terms[step.out] = improve(make(step.op, *map(term, step.args), settings=step.settings))
    return term(program.outputs[0])


def constant(array: np.ndarray) -> Term:
    if is_uniform(array):
        return filled(exact(array.flat[0]), array.shape, array.dtype)
    return leaf(array, is_constant=True)


def is_uniform(array: np.ndarray) -> bool:
    return array.size > 0 and bool(np.all(array == array.flat[0]))
