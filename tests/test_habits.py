"""PyTorch's spellings get ours. To renew the table in the docs: python -m tests.test_habits"""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.habits import SPELLINGS

PAGE = Path(__file__).parents[1] / "docs" / "migrating.md"
BLOCK = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)
NAMES = {"torch": tx, "nn": tx.nn, "optim": tx.optim, "t": tx.Tensor(np.eye(2))}


def table():
    rows = [f"| `{'`, `'.join(theirs.split())}` | {ours} |\n" for theirs, ours in SPELLINGS.items()]
    return "".join(["\n| PyTorch | Here |\n|---|---|\n", *rows, "\n"])


def test_the_table_is_current():
    assert BLOCK.search(PAGE.read_text("utf-8")).group() == table(), __doc__


@pytest.mark.parametrize(("spellings", "ours"), SPELLINGS.items())
def test_each_spelling_gets_ours(spellings, ours):
    for theirs in spellings.split():
        code = f"t.var({theirs}0)" if theirs.endswith("=") else theirs
        with pytest.raises(tx.Error, match=re.escape(ours)):
            eval(code, NAMES | {"model": tx.nn.Linear(1, 1)})


def test_they_are_otherwise_missing_as_any_name_is():
    t, model = tx.Tensor([1.0, 2.0]), tx.nn.Linear(1, 1)
    assert not (hasattr(t, "view") or hasattr(tx.nn, "MSELoss") or hasattr(tx.optim, "nothing"))
    model.to = 3
    assert (model.to, t.size, t.size.bit_length(), max(t.size, 1)) == (3, 2, 2, 2)
    with pytest.raises(tx.Error, match="axis="):
        tx.softmax(t, dim=0)


@pytest.mark.parametrize(
    "code",
    [
        "(t * t).sum().backward(retain_graph=True)",
        "t.flatten(start_dim=1)",
        "nn.ReLU(inplace=True)",
        "nn.Linear(2, 2, device='cpu')",
        "optim.SGD([t]).zero_grad(set_to_none=True)",
        "from tinygrad_xor.nn import CrossEntropyLoss",
        "from tinygrad_xor import cat",
    ],
)
def test_keywords_and_imports_get_ours_too(code):
    with pytest.raises((TypeError, ImportError), match="PyTorch's spelling"):
        exec(code, NAMES | {"t": tx.nn.Parameter(np.eye(2))})


def test_a_layer_keeps_the_keywords_that_it_takes():
    class Own(tx.nn.Module):
        def __init__(self, **options):
            self.options = options

    assert Own(device="cpu").options == {"device": "cpu"}
    assert tx.nn.Flatten(start_dim=0)(tx.nn.Softmax(dim=0)(np.eye(2))).shape == (4,)


def test_randint_as_pytorch_calls_it():
    assert set(tx.randint(3, (50,)).tolist()) == set(tx.randint(3, shape=50).tolist()) == {0, 1, 2}
    with pytest.raises(tx.Error, match="shape="):
        tx.randint(3, size=(50,))


if __name__ == "__main__":
    PAGE.write_text(BLOCK.sub(table(), PAGE.read_text("utf-8")), "utf-8")
