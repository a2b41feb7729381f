"""Rendering and saving."""

import os
import subprocess
import sys

import pytest

import tinygrad_xor as tx
from tests.viz.helpers import svg_texts, xor_graph

AWKWARD = [
    "p(y|x) > {0}", r"\nabla", r"\N\G\l", "<b>w</b>", "a&amp;b", "a:b", 'say "hi"', "it's", "end\\",
    "]]>", "<!-- x", "&#0;", "δ¹", "重み", "$x$", "node", "->", "%s",
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("g.svg", b"<?xml"),
        ("g.PNG", b"\x89PNG"),
        ("g.pdf", b"%PDF"),
        ("g.dot", b"digraph"),
        ("g.txt", b"L = "),
    ],
)
def test_each_format_is_saved_with_no_system_graphviz(tmp_path, monkeypatch, name, start):
    monkeypatch.setenv("PATH", "")
    graph = xor_graph()
    path = tx.draw(graph["L"], names=graph).save(tmp_path / "new folder" / name)
    assert path.read_bytes().startswith(start)


def test_an_unknown_format_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(tx.Error, match=r"\.svg, \.png"):
        tx.draw(tx.Value(1.0)).save(tmp_path / "g.docx")
    assert not list(tmp_path.iterdir())


def test_any_label_stays_text():
    labels = [*AWKWARD, "bell\a", "two\nlines", "\ud800", "\uffff", ""]
    total = sum(tx.Value(1.0, label=label) for label in labels)
    texts = svg_texts(tx.draw(total, max_nodes=None))
    assert set(texts) >= {*AWKWARD, r"bell\x07", r"two\nlines", r"\ud800", r"\uffff"}


def test_names_of_ops_modules_and_reasons_stay_text():
    class Holder(tx.nn.Module):
        def __init__(self):
            self.parts = {"<i>&": tx.nn.Linear(1, 1)}

        def forward(self, x):
            return self.parts["<i>&"](x)

    y = tx.primitive(lambda x: x, lambda g, out, x: g, name="</td>")(Holder()([1.0]))
    text = "\n".join(svg_texts(tx.draw(y, highlight={y: r"<br/>\n"})))
    assert all(part in text for part in ("parts.<i>&: Linear", "</td>(", r"<br/>\n"))


def test_changes_to_the_digraph_are_drawn():
    drawing = tx.draw(tx.Value(1.0))
    drawing.digraph.node("extra", "my note")
    assert "my note" in svg_texts(drawing)


def test_layout_has_a_time_limit():
    drawing = tx.draw(tx.Value(1.0), timeout=0.5)
    drawing.digraph.edges((f"a{i}", f"a{j}") for i in range(150) for j in range(i))
    with pytest.raises(tx.Error, match=r"did not finish the layout in 0\.5 seconds"):
        drawing.render("svg")


def test_with_no_renderer_dot_and_text_still_work(tmp_path, monkeypatch):
    (tmp_path / "pygraphviz.py").write_text("raise ImportError('no library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    drawing = tx.draw(tx.Value(1.0, label="x"))
    with pytest.raises(tx.Error, match=r"no library.*pip install 'pygraphviz"):
        drawing.save(tmp_path / "g.svg")
    assert not (tmp_path / "g.svg").exists()
    assert drawing.save(tmp_path / "g.dot").read_text("utf-8") == drawing.source
    assert drawing.save(tmp_path / "g.txt").read_text("utf-8").startswith("x ")


def test_the_dot_is_the_same_in_every_process_and_needs_no_heavy_library():
    script = """
import sys, numpy as np, tinygrad_xor as tx, tinygrad_xor.viz
assert not {"matplotlib", "graphviz", "pygraphviz"} & set(sys.modules)
[tx.Value(0.0) for _ in range(int(sys.argv[1]))]
tx.manual_seed(0)
for widths in ([2, 3, 1], [2] * 50):
    print(ascii(tx.draw(tx.nn.MLP(widths)(np.ones(2)).sum(), gradients=True).source))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, n], env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in ("1", "200")
    )
    assert first == second and b"digraph" in first
