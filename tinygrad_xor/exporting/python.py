"""A traced model as one Python file, whose `predict` needs only NumPy."""

import base64
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..derivation.standalone import RECIPES, Standalone
from ..errors import UnsupportedError
from ..ops import OPS
from ..ops.op import Primitive, expect_finite, require
from ..staging.expansion import expand
from ..staging.program import Instruction, Program
from ..trees import AnyDict, Structure
from .free_batch import Size, counting
from .tracing import Traced

_HEAD = '''\
"""A model that tinygrad_xor exported. Call `predict` with a batch of any size."""

import base64

import numpy as np


def stored(dtype, shape, text):
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


def taken(x, dtype, columns=None):
    x = np.asarray(x[columns] if columns and hasattr(x, "columns") else x)
    return (np.array(x.tolist()) if x.dtype == object else x).astype(dtype, casting="same_kind")'''


def expanded(program: Program) -> Program:
    kept = [op for op in OPS.values() if op.name in RECIPES]
    return expand(program, {expect_finite: lambda expander, x: np.isfinite(x)}, kept)


class _Writer(Standalone):
    def __init__(self) -> None:
        super().__init__({})
        self._taken |= {"n", "base64", "stored", "taken", "predict", "forward", "inputs", "results"}
        self.constants: list[str] = []

    def need(self, value: Any, stem: str) -> str:
        if not isinstance(value, np.ndarray):
            return super().need(value, stem)
        name, array = self.fresh("c"), value.astype(value.dtype.newbyteorder("<"))
        text = base64.b64encode(array.tobytes()).decode()
        lines = "".join(f'    "{text[i : i + 92]}"\n' for i in range(0, len(text) or 1, 92))
        self.constants.append(f'{name} = stored("{array.dtype.str}", {array.shape}, (\n{lines}))')
        return name

    def literal(self, value: Any) -> str:
        has_sizes = Size in map(type, value if type(value) is tuple else [value])
        return repr(value) if has_sizes else super().literal(value)

    def expression(self, instruction: Instruction) -> str:
        op = instruction.op
        if isinstance(op, Primitive) or op.in_scipy:
            raise UnsupportedError(
                f"Cannot export {op.name!r}, which NumPy alone cannot work out. Write it with "
                "functions that take Tensors."
            )
        if op is counting:
            return f"np.arange({instruction.settings['stop']})"
        if op is require:
            instruction = replace(
                instruction, settings={"message": instruction.settings["message"]}
            )
        return super().expression(instruction)


def _text(key: Any) -> str:
    if not isinstance(key, str | int | np.integer):
        raise UnsupportedError(f"Cannot export a key or a column named {key!r:.60}. Use strings.")
    return ascii("".join(key)) if isinstance(key, str) else repr(int(key))


def _nest(structure: Structure, leaves: Iterator[str]) -> str:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    items = [_nest(part, leaves) for part in parts]
    if issubclass(kind, AnyDict):
        return "{" + ", ".join(f"{_text(k)}: {x}" for k, x in zip(keys, items, strict=True)) + "}"
    return ("[{}]" if issubclass(kind, list) else "({})").format("".join(f"{x}, " for x in items))


def write(traced: Traced) -> bytes:
    writer, program = _Writer(), traced.program
    names = list(map(writer.name, program.inputs))
    keys = traced.inputs[1] if traced.inputs else ()
    given = [f"inputs[{_text(key)}]" for key in keys] or names
    lines = [f"def predict({'**inputs' if keys else ', '.join(names)}):"]
    for name, source, var, columns in zip(
        names, given, program.inputs, traced.columns, strict=True
    ):
        by_name = f", [{', '.join(map(_text, columns))}]" if columns else ""
        lines.append(f"    {name} = taken({source}, np.{var.dtype.name}{by_name})")
    lines.append(f"    n = {names[0]}.shape[{traced.sample.axes[0]}]")
    for name, var in zip(names, program.inputs, strict=True):
        lines.append(f"    if {name}.shape != {var.shape}:")
        lines.append(
            f'        raise ValueError(f"Expected shape {var.shape}, not {{{name}.shape}}.")'
        )
    results = (f"np.array(results[{i}])" for i in range(len(program.outputs)))
    leaves = (next(results) if is_present else "None" for is_present in traced.present)
    lines += [
        "",
        textwrap.indent(writer.module(program, "forward"), "    "),
        '    with np.errstate(all="ignore"):',
        f"        results = forward({', '.join(names)})",
        f"    return {_nest(traced.outputs, leaves)}",
    ]
    parts = [_HEAD, "\n".join(lines), *writer.helpers(), "\n".join(writer.constants)]
    return ("\n\n\n".join(parts).rstrip() + "\n").encode()
