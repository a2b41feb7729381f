"""docs/numpy.md lists what works. To renew the list: python -m tests.engine.test_listing"""

import re
import textwrap
from pathlib import Path

import numpy as np

import tinygrad_xor as tx
from tinygrad_xor.numpy_api import FUNCTIONS, public_name
from tinygrad_xor.numpy_api.table import SCIPY
from tinygrad_xor.ops import Op

PAGE = Path(__file__).parents[2] / "docs" / "numpy.md"
BLOCK = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
FAMILIES = {
    "entrywise": "Entry by entry",
    "reducing": "Reductions and scans",
    "arranging": "Arranging",
    "selecting": "Selecting",
    "products": "Products",
    "linalg": "Linear algebra",
    "sampled": "Sampled curves",
}


def family(ours):
    if isinstance(ours, Op):  # an op, standing for its own ufunc
        return "entrywise" if ours.elementwise else "linalg" if ours.on_stacks else "products"
    return ours.__module__.rpartition(".")[2]


def listing():
    groups = {title: [] for title in FAMILIES.values()}
    for function, ours in FUNCTIONS.items():
        groups[FAMILIES[family(ours)]].append(public_name(function).removeprefix("np."))
    groups["From `scipy.special`"] = ["digamma", *SCIPY]
    shared = {n for n in dir(np.ndarray) if hasattr(tx.Tensor(np.eye(2)), n)}
    groups["Methods and attributes"] = [name for name in shared if not name.startswith("_")]
    items = [f"- **{title}:** `{'`, `'.join(sorted(names))}`" for title, names in groups.items()]
    return "".join(textwrap.fill(item, 100, subsequent_indent="  ") + "\n" for item in items)


def test_the_list_is_current():
    assert BLOCK.search(PAGE.read_text("utf-8")).group() == listing(), __doc__


if __name__ == "__main__":
    PAGE.write_text(BLOCK.sub(listing(), PAGE.read_text("utf-8")), "utf-8")
