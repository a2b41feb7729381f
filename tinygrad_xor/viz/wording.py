"""A step in the words of the user's program: `x @ w`, or `conv2d(x, weight, padding=1)`."""

from typing import Any

import numpy as np

from ..inspection.steps import Operand, Step
from ..ops.op import Primitive
from ..staging.printer import subscript
from .reading import Reading
from .style import number

MAX_OPERANDS = 4
_SHOWN_ELSEWHERE = ("axis", "keepdims", "shape", "dtype", "classes", "key")


def operand_names(reading: Reading, step: Step) -> list[str]:
    names = []
    for position, (node, value) in enumerate(zip(step.operands, step.values, strict=True)):
        if node is not None:
            names.append(reading.name(node))
        elif position > 2 * MAX_OPERANDS:
            names.append("…")
        else:
            names.append(
                reading.names.of_array(value) or "array" if np.ndim(value) else number(value)
            )
    return names


def formula(step: Step, words: list[str]) -> str:
    """How its result was made from operands with these names."""
    if step.call:
        arguments = [f"{name}=" * bool(name) + _written(x, words) for name, x in step.written()]
        results = step.call.results
        which = f"[{results.index(step.node.order)}]" if len(results) > 1 else ""
        return f"{step.name}({', '.join(arguments)}){which}"
    node, name = step.node, step.name
    if not words:
        return f"{name}(…)"
    if isinstance(node.op, Primitive):
        return f"{name}({', '.join(_abridged(words))})"
    if node.op.sign:
        left = f"({words[0]})" if name == "power" and words[0].startswith("-") else words[0]
        return f"{left} {node.op.sign} {words[1]}"
    if name == "negative":
        return f"-{words[0]}"
    if name == "getitem":
        return f"{words[0]}[{subscript(node.settings['key'], words[1:])}]"
    return f"{name}({', '.join([*_abridged(words), *_settings(node)])})"


def _settings(node: Any) -> list[str]:
    axes = node.settings.get("axis", ())
    axes = axes if isinstance(axes, tuple) else (axes,)
    shown: dict[str, Any] = (
        {"axis": axes[0] if len(axes) == 1 else axes}
        if 0 < len(axes) < np.ndim(node.saved[1])
        else {}
    )
    if shown and node.settings.get("keepdims"):
        shown["keepdims"] = True
    if len(node.settings.get("axes", ())) > 2:
        shown["axes"] = node.settings["axes"]
    shown |= {
        k: x
        for k, x in node.settings.items()
        if k not in _SHOWN_ELSEWHERE and type(x) in (int, float)
    }
    return [f"{name}={_written(value, [])}" for name, value in shown.items()]


def _written(value: Any, words: list[str]) -> str:
    if type(value) is Operand:
        return words[value.position]
    if type(value) in (list, tuple):
        items = ", ".join(_written(x, words) for x in _abridged(list(value)))
        return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float | np.number):
        return number(value)
    return (
        "…"
        if value is ... or value == "…"
        else f"{getattr(value, '__name__', None) or repr(value):.24}"
    )


def _abridged(items: list[Any]) -> list[Any]:
    return items if len(items) <= MAX_OPERANDS else [*items[:2], "…", items[-1]]
