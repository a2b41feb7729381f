"""A sketch as text, for terminals."""

from .sketch import Box, Sketch
from .style import number, one_line, printable


def to_text(sketch: Sketch) -> str:
    """The root first, and each box above its operands. A shared box is written out once."""
    lines, seen = [], set()
    pending = [(sketch.boxes[-1], "", "")]
    while pending:
        box, branch, indent = pending.pop()
        if box in seen:
            lines.append(f"{branch}{box.name} (see above)")
            continue
        seen.add(box)
        lines.append(branch + _line(box))
        for position, arrow in enumerate(reversed(box.arrows)):
            joint, rail = ("├─ ", "│  ") if position else ("└─ ", "   ")
            pending.append((arrow.source, indent + joint, indent + rail))
    return "\n".join(map(printable, lines + [sketch.caption] * bool(sketch.caption)))


def _line(box: Box) -> str:
    if box.kind == "constant":
        return "  ".join([box.name, *(f"<- {alarm}" for alarm in box.alarms)])
    kind = [box.kind] * (box.kind != "intermediate")
    parts = [box.title]
    parts += [f"[{', '.join(kind + box.details)}]"] * bool(kind + box.details)
    if box.value is not None:
        parts.append(f"value {one_line(box.value)}")
    if box.gradient is not None:
        parts.append(f"grad {one_line(box.gradient)}")
    elif box.size is not None:
        parts.append(f"grad up to {number(box.size, 3)}")
    elif box.no_gradient:
        parts.append(box.no_gradient)
    parts += [f"({', '.join(box.notes)})"] * bool(box.notes)
    return "  ".join(parts + [f"<- {alarm}" for alarm in box.alarms])
