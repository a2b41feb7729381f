"""Writes a derivation as a stand-alone NumPy module, through the printer of staged programs."""

import keyword
import re
import textwrap
import unicodedata
from fractions import Fraction
from typing import Any

import numpy as np

from ..errors import GraphError, UnsupportedError
from ..ops import arithmetic, indexing, reductions, shapes
from ..staging.program import Instruction
from .chain import Backward, Delta, Forward, name_parts
from .lowering import lower
from .standalone import RECIPES, Standalone
from .terms import LET, Term, in_order, is_weak

_RESERVED = {
    *RECIPES,
    *keyword.kwlist,
    "np",
    "gradients",
    "named",
    "slice",
    "Ellipsis",
    "__debug__",
}
_WIDTH = 100

# Python's precedence, from the loosest.
_PRECEDENCE = ["< <= > >= == !=", "|", "&", "+ -", "* / @ // %", "negative", "**"]
_BINDING = {sign: i for i, signs in enumerate(_PRECEDENCE) for sign in signs.split()}
_NEGATION, _POWER, _ATOM = _BINDING["negative"], _BINDING["**"], len(_PRECEDENCE)
_METHODS = (
    shapes.transpose, shapes.reshape, arithmetic.astype, indexing.getitem, reductions.total,
    reductions.amax, reductions.amin, reductions.mean,
)  # fmt: skip


def _is_keyword(name: str) -> bool:
    """Whether Python takes `name`, as it is, for a parameter of `gradients`."""
    is_stable = unicodedata.normalize("NFKC", name) == name
    return name.isidentifier() and is_stable and name not in _RESERVED


def _binding(term: Term) -> int:
    if term.op is None or term.op is LET:
        return _NEGATION if is_weak(term) and repr(term.sample).startswith("-") else _ATOM
    return _NEGATION if term.op is arithmetic.negative else _BINDING.get(term.op.sign, _ATOM)


class _Writer(Standalone):
    """Nests the terms that have no name."""

    def __init__(self, inputs: list[Term]) -> None:
        super().__init__({x: x.name for x in inputs if _is_keyword(x.name)})
        self._taken |= _RESERVED
        self.need(None, "given")

    def identifier(self, name: str) -> str:
        stem = f"d_{name}" if isinstance(name, Delta) else name
        stem = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_") if not _is_keyword(stem) else stem
        stem = re.sub(r"^([\d_]*\d)_(\D.*)", r"\2_\1", stem)  # 0.weight is weight_0
        stem = stem if stem.isidentifier() else f"x{stem}"
        if stem in self._taken:
            return self.fresh(stem)
        self._taken.add(stem)
        return stem

    def name(self, term: Any) -> str:
        if term.name:
            if term not in self.names:
                self.names[term] = self.identifier(term.name)
            return self.names[term]
        if term.op is None:
            return self.literal(term.sample) if is_weak(term) else self._filled(term)
        return self.expression(Instruction(term.op, term.args, _tidy(term), term))

    def _filled(self, term: Term) -> str:
        value = term.number
        text = (
            str(value).replace("/", " / ") if isinstance(value, Fraction) else self.literal(value)
        )
        if not term.shape:
            return f"{self.literal(term.dtype)}({text})"
        if value in (0, 1):
            return f"np.{'ones' if value else 'zeros'}({term.shape}{self.dtype(term)})"
        return f"np.full({term.shape}, {text}, {self.literal(term.dtype)})"

    def dtype(self, term: Term) -> str:
        return "" if term.dtype == np.float64 else f", {self.literal(term.dtype)}"

    def array(self, term: Term) -> str:
        """Every entry in full, so that nothing is rounded."""
        entries = re.sub(r"inf|nan", r"np.\g<0>", repr(term.sample.tolist()))
        text = f"np.array({entries}{self.dtype(term)})"
        return text if term.sample.size else f"np.zeros({term.shape}{self.dtype(term)})"

    def operands(self, instruction: Instruction) -> list[str]:
        term: Any = instruction.out
        own, least = _binding(term), [0] * len(term.args)
        if term.op in _METHODS:
            least[0] = _ATOM
        elif own != _ATOM:
            least = [own + (own in (0, _NEGATION, _POWER)), own + 1]
            if (
                term.op is arithmetic.multiply
                and term.args[0].op
                and term.args[0].op.name == "matmul"
            ):
                least[0] = _ATOM  # Python needs no brackets here, but a reader does
        return [
            self.name(arg) if _binding(arg) >= binding else f"({self.name(arg)})"
            for arg, binding in zip(term.args, least, strict=False)
        ]

    def expression(self, instruction: Instruction) -> str:
        op, settings = instruction.op, instruction.settings
        if op is arithmetic.power:
            return "**".join(self.operands(instruction))
        if op is reductions.mean:
            options = ", ".join(f"{name}={value}" for name, value in settings.items())
            return f"{self.operands(instruction)[0]}.mean({options})"
        return super().expression(instruction)


def _tidy(term: Any) -> dict[str, Any]:
    """The settings as a person would give them."""
    settings = {k: v for k, v in term.settings.items() if (k, v) != ("keepdims", False)}
    axes = settings.get("axis", ())
    if type(axes) is tuple and len(axes) == 1:
        settings["axis"] = axes[0]
    if term.op in _METHODS and "axis" in settings and len(axes) == len(term.args[0].shape):
        del settings["axis"]
    return settings


def _check(forward: Forward, terms: list[Term]) -> None:
    """Refuse what would be right only for the numbers of this run."""
    lost = forward.translation.lost
    for term in terms:
        if term in lost:
            raise GraphError(
                f"The graph holds a result of {lost[term]} (shape {term.shape}), "
                "but not how it was made, so the source could not work it out for new inputs. "
                "That happens after detach() and no_grad(), and to large results with no "
                'gradient. Label it, as with .named("c"), to make it an argument of gradients().'
            )
    for term in in_order([forward.root]):
        masks = term.args[1:] if term.op is indexing.getitem else ()
        if any(x.dtype == bool and x.constant is None for x in masks):
            raise UnsupportedError(
                "An index that is a mask, as in x[x > 0], gives a shape that changes with the "
                "inputs, so no one source holds for them all. Use np.where(mask, x, 0)."
            )


def _wrapped(code: str) -> str:
    return textwrap.fill(
        code, _WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _entry(writer: _Writer, inputs: list[Term], defaults: dict[Term, str]) -> list[str]:
    """The first lines of the function. A label that is no identifier arrives through `**named`."""
    keywords, lines = [], []
    for x in inputs:
        value, default = x.name, defaults.get(x)
        if _is_keyword(x.name):
            keywords.append(f"{x.name}={default}" if default else x.name)
        else:
            value = f"named.get({x.name!r}, {default})" if default else f"named[{x.name!r}]"
        dtype = writer.dtype(x) if x.dtype.kind in "fb" else ", None"  # new data may not be whole
        lines.append(f"    {writer.name(x)} = given({value}, {x.shape}{dtype})")
    parameters = ["*"] * bool(keywords) + keywords + ["**named"] * (len(keywords) < len(inputs))
    return [_wrapped(f"def gradients({', '.join(parameters)}):"), *lines]


def _steps(writer: _Writer, terms: list[Term], seed: Term) -> list[str]:
    forward, backward, is_late = list[str](), list[str](), {seed: True}
    for x in terms:
        is_late[x] = x is seed or isinstance(x.name, Delta) or any(map(is_late.get, x.args))
        if x.op is LET:
            line = f"    {writer.name(x)} = {writer.name(x.args[0])}"
            (backward if is_late[x] else forward).append(line)
    blocks = [
        ["", f"    # {title}", *lines]
        for title, lines in (("Forward", forward), ("Backward", backward))
        if lines
    ]
    return [line for block in blocks for line in block]


def write_source(forward: Forward) -> str:
    gradients = Backward(forward.root, forward.seed, forward.translation.trainable, None).gradients
    roots, is_wild = lower(list(gradients.values()))
    named = name_parts(roots, lambda term: "v" if term.op else "c")
    roots = [named[root] for root in roots]
    terms = in_order(roots)
    _check(forward, terms)

    inputs = forward.translation.inputs + [forward.seed] * bool(forward.seed.name)
    writer = _Writer(inputs)
    optional = [x for x in inputs if x in forward.translation.optional or x is forward.seed]
    defaults = {x: writer.fresh(f"default_{writer.name(x)}") for x in optional}
    arrays = defaults | {x: writer.name(x) for x in terms if x.name and x.constant is not None}
    function = [
        *['@np.errstate(all="ignore")'] * is_wild,
        *_entry(writer, inputs, defaults),
        *_steps(writer, terms, forward.seed),
        "",
        "    return {",
        *(f"        {name!r}: {writer.name(g)}," for name, g in zip(gradients, roots, strict=True)),
        "    }",
    ]
    constants = "\n".join(_wrapped(f"{name} = {writer.array(x)}") for x, name in arrays.items())
    head = f"import numpy as np\n\n{constants}".strip()
    return "\n\n\n".join([head, "\n".join(function), *writer.helpers()]) + "\n"
