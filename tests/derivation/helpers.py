import ast

import numpy as np

import tinygrad_xor as tx
from tinygrad_xor.inspection.gradients import gradients


def parameter(label, *shape):
    return tx.Tensor(2 * tx.rand(shape).numpy() - 1, requires_grad=True, label=label)


def lines(root, **options):
    return [line.strip() for line in str(tx.explain(root, **options)).splitlines()]


def load(source):
    """The generated `gradients`, from a module that may import nothing but NumPy."""
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert [ast.unparse(node) for node in imports if not node.col_offset] == ["import numpy as np"]
    assert len(imports) == 1 + ("special(" in source)  # SciPy, if the graph has its functions
    namespace = {}
    exec(source, namespace)
    return namespace["gradients"]


def leaves(arrays):
    """Floats are trainable, unless their name starts with `data`."""
    return {
        name: tx.Tensor(x, np.asarray(x).dtype.kind == "f" and name[:4] != "data", label=name)
        for name, x in arrays.items()
    }


def assert_text_matches(out, tolerance=1e-9):
    """The formulas that are written out, worked out at this run's numbers, against the engine."""
    with np.errstate(all="ignore"):
        formulas = tx.explain(out)._formulas.gradients
    for node, expected in gradients(out).items():
        if node.label in formulas:
            assert_close(formulas[node.label].sample, expected, tolerance)


def assert_close(result, expected, tolerance):
    known = np.isfinite(expected)
    scale = max(1, np.abs(expected[known]).max(initial=0))
    np.testing.assert_allclose(result[known], expected[known], tolerance, tolerance * scale)


def assert_source_matches(function, first, second, tolerance=1e-9):
    """Derive at the inputs `first`, and compare the source with `backward()` at `second`."""
    with np.errstate(all="ignore"):
        explanation = tx.explain(root := function(*leaves(first).values()))
        assert_text_matches(root, tolerance)
        tensors = leaves(second)
        out = function(*tensors.values())
        out.backward(np.ones(out.shape))
    assert str(explanation) and explanation.latex
    results = load(explanation.numpy_source)(**second)
    assert set(results) == {name for name, x in tensors.items() if x.requires_grad}
    for name, result in results.items():
        x = tensors[name]
        expected = np.zeros_like(x.numpy()) if x.grad is None else x.grad.numpy()
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert_close(result, expected, tolerance)
