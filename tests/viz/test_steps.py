"""The page that steps through both passes."""

import random
import re
import shutil

import numpy as np
import pytest

import tinygrad_xor as tx
from tests.op_table import ROWS
from tests.viz.helpers import xor_graph
from tinygrad_xor.autograd.backward import gradients
from tinygrad_xor.viz.chain_rule import Factor, chain_rule

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def sections(steps):
    found = re.findall(r'<section data-pass="(\w+)".*?>(.*?)</section>', steps.html)
    return [(phase, " ".join(re.sub("<.*?>", " ", body).split())) for phase, body in found]


def test_forward_then_backward_with_the_actual_numbers():
    x = tx.Value(2.0)
    h = x * 3
    y = h * x
    story = sections(tx.draw(y, names=locals()).steps())
    assert [phase for phase, _ in story] == ["forward"] * 2 + ["backward"] * 3
    assert story[1][1] == "y = h * x 6 h 2 x → 12 y"
    assert story[3][1] == "∂y/∂h Through y = h * x: 1 ∂y/∂y × 2 ∂y/∂h = 2 ∂y/∂h"
    assert "2 ∂y/∂h × 3 ∂h/∂x = 6 through h" in story[4][1]
    assert story[4][1].endswith("6 through h + 6 through y = 12 ∂y/∂x")
    assert x.grad == 0


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.matmul, [(2, 3), (3, 4)]),
        (np.matmul, [(2, 3), (3,)]),
        (tx.linear, [(2, 3), (4, 3), (4,)]),
        (tx.linear, [(3,), (2, 3), (2,)]),
        (np.divide, [(2, 3), (2, 3)]),
        (tx.softmax, [(4,)]),
        (np.mean, [(2, 3)]),
        (lambda x: x[[0, 2, 0]], [(3,)]),
    ],
)
def test_the_factors_that_are_shown_multiply_to_the_gradient(function, shapes):
    rng = np.random.default_rng(0)
    leaves = [tx.Tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    out = function(*leaves)
    g = rng.normal(size=out.shape)
    for position, leaf in enumerate(leaves):
        left, sign, right, *_ = chain_rule(out, position, Factor("g", g), "y", list("abc"))
        product = left.value @ right.value if sign in "@·" else left.value * right.value
        np.testing.assert_allclose(product.ravel(), gradients(out, g)[leaf].ravel(), atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_every_op_can_be_drawn_and_stepped_through(monkeypatch):
    monkeypatch.setattr("tinygrad_xor.viz.steps.render", lambda *args: b"<svg/>")
    for name, row in ROWS.items():
        for seed in range(3):
            arrays, settings = row.draw(random.Random(seed))
            out = row.op(*(tx.Tensor(x, x.dtype.kind == "f") for x in arrays), **settings)
            drawing = tx.draw(out.named("out"), backward=out.requires_grad and seed == 0)
            assert "out" in sections(drawing.steps())[0][1], name


def test_a_broadcast_operand_gets_the_sum():
    b = tx.Tensor(2.0, requires_grad=True)
    y = b * np.array([1.0, 3.0])
    assert "∂y/∂b = Σ ∂y/∂y ⊙ ∂y/∂b" in str(tx.draw(y, names=locals(), backward=True))
    assert "Σ 1 1 ∂y/∂y ⊙ 1 3 ∂y/∂b = 4" in sections(tx.draw(y, names=locals()).steps())[-1][1]


def test_a_folded_graph_can_be_stepped_through():
    loss = tx.nn.MLP([9] * 40, tx.nn.Tanh)(np.ones((9, 9))).sum()
    story = sections(tx.draw(loss).steps())
    assert len(story) < 20 and any("details are folded" in text for _, text in story)


def test_the_page_needs_nothing_else_and_labels_stay_text(tmp_path):
    steps = tx.draw(tx.Value(1.0, label="<script>$x</script>").exp()).steps()
    page = steps.save(tmp_path / "steps.html").read_text("utf-8")
    assert page.count("<script") == 1 and "&lt;script&gt;$x" in page
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    with pytest.raises(tx.Error, match=r"\.html"):
        steps.save(tmp_path / "steps.svg")


def test_a_model_has_no_steps():
    with pytest.raises(tx.Error, match="need a graph"):
        tx.draw(tx.nn.Linear(1, 1)).steps()


@pytest.mark.browser
def test_stepping_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    graph = xor_graph()
    graph["H"].named("<i>H</i>")
    path = tx.draw(graph["L"], names=graph).steps().save(tmp_path / "steps.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS.split()
        )
        page, errors, requests = browser.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())

        def title():
            return page.locator("section:visible h2").inner_text()

        def shown(part):
            return page.locator(f"[id$={part}] text:visible").count()

        assert (title(), shown("grad")) == ("t1 = X @ V", 0)
        assert page.is_disabled("#back")
        values = shown("value")
        page.click("#next")
        assert (title(), shown("value")) == ("<i>H</i> = sigmoid(t1)", values + 16)
        outline = page.locator(".node.now path").first
        assert outline.evaluate("x => getComputedStyle(x).strokeWidth") == "3.5px"
        for _ in range(8):
            page.keyboard.press("ArrowRight")
        assert (title(), shown("grad")) == ("∂L/∂U", 1 + 4 + 4 + 4)
        delta = page.locator("section:visible table").last.inner_text().split()
        expected = (graph["Y"].numpy() - graph["T"]).ravel()
        assert list(map(float, delta)) == pytest.approx(expected, abs=5e-4)
        page.click("#back")
        assert (title(), shown("grad")) == ("∂L/∂Y", 1 + 4 + 4)
        page.locator("#slider").fill("13")
        assert title() == "∂L/∂V" and page.is_disabled("#next")
        assert (errors, requests) == ([], [path.as_uri()])
        browser.close()
