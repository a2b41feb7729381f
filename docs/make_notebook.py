"""Turn tutorial.md into tutorial.ipynb: `python docs/make_notebook.py`. A test keeps them equal."""

import doctest
import json
import re
from pathlib import Path

DOCS = Path(__file__).parent


def cells(page):
    for position, part in enumerate(re.split(r"^```python\n(.*?)^```$", page, flags=re.M | re.S)):
        if position % 2:
            if ">>>" in part:
                part = "".join(x.source for x in doctest.DocTestParser().get_examples(part))
            yield "code", part.strip()
        # A picture straight after code is that code's output, which the notebook makes itself.
        elif text := re.sub(r"\A\s*!\[.*", "", part).strip():
            yield "markdown", text


def notebook(page):
    unrun = {"code": {"execution_count": None, "outputs": []}, "markdown": {}}
    content = [
        {"cell_type": kind, "id": f"cell{i}", "metadata": {}, "source": text.splitlines(True)}
        | unrun[kind]
        for i, (kind, text) in enumerate(cells(page))
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {
        "cells": content,
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


if __name__ == "__main__":
    text = json.dumps(
        notebook((DOCS / "tutorial.md").read_text("utf-8")), indent=1, ensure_ascii=False
    )
    (DOCS / "tutorial.ipynb").write_text(text + "\n", "utf-8")
