import ast

import numpy as np

import tinygrad_xor as tx


def parameter(label, *shape):
    return tx.Tensor(2 * tx.rand(shape).numpy() - 1, requires_grad=True, label=label)


def lines(root, **options):
    return [line.strip() for line in str(tx.explain(root, **options)).splitlines()]


def load(source):
    """The generated `gradients`, from a module that may import nothing but NumPy."""
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert [ast.unparse(node) for node in imports] == ["import numpy as np"]
    namespace = {}
    exec(source, namespace)
    return namespace["gradients"]


def leaves(arrays):
    """Floats are trainable, unless their name starts with `data`."""
    return {
        name: tx.Tensor(x, np.asarray(x).dtype.kind == "f" and name[:4] != "data", label=name)
        for name, x in arrays.items()
    }


def assert_source_matches(function, first, second, tolerance=1e-9):
    """Derive at the inputs `first`, and compare the source with `backward()` at `second`."""
    with np.errstate(all="ignore"):
        explanation = tx.explain(function(*leaves(first).values()))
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
        known = np.isfinite(expected)
        scale = max(1, np.abs(expected[known]).max(initial=0))
        np.testing.assert_allclose(result[known], expected[known], tolerance, tolerance * scale)
