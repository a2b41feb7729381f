"""The conditions of macOS and Windows, mimicked. Homebrew's are in `compiler/test_promise.py`."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tinygrad_xor.compiler.native import threads

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(("machine", "newest"), [("x86_64", "0.45.1"), ("arm64", "0.50.0")])
def test_a_mac_is_offered_an_llvmlite_that_has_a_wheel(machine, newest):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    mac, versions = {"sys_platform": "darwin", "platform_machine": machine}, ["0.45.1", "0.50.0"]
    for need in map(Requirement, project["dependencies"]):
        if need.name == "llvmlite" and (need.marker is None or need.marker.evaluate(mac)):
            versions = list(need.specifier.filter(versions))
    assert versions[-1] == newest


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
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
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
