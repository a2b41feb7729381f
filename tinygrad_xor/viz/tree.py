"""A sketch as text, for terminals."""

from ..text import printable
from .sketch import Box, Sketch
from .style import number, one_line


def to_text(sketch: Sketch) -> str:
    """Each root first, and each box above its operands. A shared box is written out once."""
    lines, seen = [], set()
    read = {arrow.source for box in sketch.boxes for arrow in box.arrows}
    pending = [(box, "", "") for box in reversed(sketch.boxes) if box not in read]
    while pending:
        box, branch, indent = pending.pop()
        if box in seen:
            lines.append(f"{branch}{box.name} (see above)")
            continue
        seen.add(box)
        lines.append(branch + _line(box))
        for position, inner in enumerate(reversed([*box.rows, *(x.source for x in box.arrows)])):
            joint, rail = ("├─ ", "│  ") if position else ("└─ ", "   ")
            pending.append((inner, indent + joint, indent + rail))
    loops = {frame: None for box in sketch.boxes for frame in box.frames if frame.kind == "loop"}
    lines += [f"A {loop.title}{f': {loop.remark}' * bool(loop.remark)}." for loop in loops]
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
