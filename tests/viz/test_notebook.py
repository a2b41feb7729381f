"""The tutorial's notebook, and pictures in Jupyter."""

import json
from pathlib import Path

import pytest

from docs.make_notebook import notebook

DOCS = Path(__file__).parents[2] / "docs"


def test_the_notebook_is_the_tutorial_page():
    kept = json.loads((DOCS / "tutorial.ipynb").read_text("utf-8"))
    made = notebook((DOCS / "tutorial.md").read_text("utf-8"))
    assert kept == made, "Run python docs/make_notebook.py"


@pytest.mark.notebook
def test_the_notebook_runs_and_its_pictures_show_inline(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.delenv("MPLBACKEND", raising=False)
    tutorial = nbformat.read(DOCS / "tutorial.ipynb", as_version=4)
    nbformat.validate(tutorial)
    tutorial.cells.append(nbformat.v4.new_code_cell("tx.draw(L).steps()"))
    NotebookClient(tutorial, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in tutorial.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    neuron, network = (data["image/svg+xml"] for data in shown if "image/svg+xml" in data)
    assert ">w2<" in neuron and "= X @ V<" in network
    assert any("image/png" in data for data in shown)
    assert shown[-1]["text/html"].startswith("<iframe srcdoc=")
