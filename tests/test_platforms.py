"""The conditions of macOS and Windows, mimicked. Homebrew's are in `compiler/test_promise.py`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import tinygrad_xor as tx
from tinygrad_xor import experiments
from tinygrad_xor.compiler.native import threads

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("machine", "has_wheels"), [("x86_64", False), ("arm64", True)])
def test_a_mac_needs_llvmlite_only_if_that_has_wheels(machine, has_wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    (need,) = (x for x in map(Requirement, project["dependencies"]) if x.name == "llvmlite")
    assert (
        need.marker.evaluate({"sys_platform": "darwin", "platform_machine": machine}) == has_wheels
    )


def test_without_llvmlite_everything_trains_in_numpy(monkeypatch):
    def trained():
        xor = experiments.xor()
        return xor.run(0, 1500).losses, xor.study([0, 1], 50)[1].losses

    expected = trained()
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setitem(sys.modules, "tinygrad_xor.compiler.native", None)
    for found, native in zip(trained(), expected, strict=True):
        np.testing.assert_allclose(found, native, rtol=1e-9)
    double = tx.compile(lambda x: 2 * x)
    assert double(np.ones(())).item() == 2 and "run in NumPy" in double.report()


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, 8),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
    ],
)
def test_a_thread_limit_holds_where_the_blas_cannot_be_seen(limits, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", limits)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(threads.pool(), "_libraries", [])
    assert threads.pool().limit() == expected


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_everything_prints_into_a_narrow_pipe(encoding):
    script = """
import tinygrad_xor as tx
x, w = tx.Tensor([[1.0, 2.0]] * 2, label="x"), tx.nn.Parameter([[1.0, 2.0]] * 2, label="θ")
loss = (tx.sigmoid(x @ w) ** 2).sum()
print(tx.explain(loss), tx.draw(loss, backward=True), tx.diagnose(loss), sep="\\n")
try:
    tx.testing.check_gradients(lambda x: x * x, 1.0, expected=lambda x: x)
except tx.Error as error:
    print(error)
"""
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    text = subprocess.check_output([sys.executable, "-c", script], env=environment).decode(encoding)
    assert "dL/dtheta = x^T delta_u1" in text and "sigma(u1)" in text and "\\u" not in text
