"""Run Graphviz. It works in a process of its own, since nothing else can stop a long layout."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ..errors import Error

_SCRIPT = """
import json, sys, pygraphviz
for source in json.load(sys.stdin):
    graph = pygraphviz.AGraph(string=source)
    if sys.argv[1] == "png":  # twice the screen's resolution, within what Cairo can hold
        graph.graph_attr.update(dpi="144", size="60,60")
    print(graph.draw(format=sys.argv[1], prog=graph.graph_attr.get("layout") or "dot").hex())
"""


class RenderError(Error, RuntimeError):
    """Graphviz is missing, failed, or ran out of time."""


def render_all(sources: list[str], format: str, timeout: float | None) -> list[bytes]:
    command = [sys.executable, "-P", "-c", _SCRIPT, format]
    given = json.dumps(sources).encode()
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise RenderError(
            f"Graphviz did not finish the layout in {timeout:g} seconds. Draw fewer boxes with "
            "max_nodes= or depth=, or allow more time with timeout=."
        ) from None
    if done.returncode or not done.stdout.strip():
        said = done.stderr.decode(errors="replace").strip().splitlines() or [
            f"status {done.returncode}"
        ]
        raise RenderError(
            f"Graphviz could not make the {format.upper()} ({said[-1]}). It comes with "
            "`pip install 'pygraphviz>=2'`. The .dot and .txt formats work without it."
        )
    return [bytes.fromhex(line) for line in done.stdout.decode().splitlines()]


def write(path: str | os.PathLike[str], content: bytes) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
