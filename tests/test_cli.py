"""The `tinygrad-xor` command."""

import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from tinygrad_xor import cli, experiments
from tinygrad_xor.ops.activations import sigmoid


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(output):
    return [line.split() for line in output.split("\n\n")[1].splitlines()[1:]]


def test_the_default_run_solves_xor_on_native_code_and_draws_it(tmp_path):
    output = subprocess.check_output([sys.executable, "-m", "tinygrad_xor"], text=True)
    assert [row[2] for row in table(output)] == [row[4] for row in table(output)] == list("0110")
    assert "became native code" in output and "Gradient check passed" in output
    for name in ("graph.svg", "loss.svg"):
        assert ElementTree.parse(tmp_path / "out" / name).getroot().tag.endswith("svg")


def test_the_options_reach_the_training(tmp_path, capsys):
    options = "xnor --seed 3 --epochs 900 --rate 0.05 --loss cross-entropy --out a/b"
    status = cli.main(options.split())
    run = experiments.xnor("cross-entropy", 0.05).run(3, 900)
    rows = table(capsys.readouterr().out)
    assert [row[2] for row in rows] == list("1001")
    assert [float(row[3]) for row in rows] == pytest.approx(run.outputs[:, 0], abs=5e-4)
    assert status == (not run.solved)
    assert "0.weight" in (tmp_path / "a/b/graph.svg").read_text("utf-8")


@pytest.mark.parametrize("options", [[], ["--epochs", "10"], ["--rate", "1e-5"]])
def test_a_slow_run_is_not_called_stuck(options, capsys):
    experiment = experiments.xor("squared-error")
    slow = next(seed for seed in range(100) if not experiment.run(seed).solved)
    command = ["--loss", "squared-error", "--seed", str(slow), *options]
    assert cli.main(command) == 1
    verdict = capsys.readouterr().out.splitlines()[-1]
    assert "only slow" in verdict and "stuck" not in verdict
    assert cli.main(command + verdict.rstrip(".").split("with ")[-1].split()) == 0


def test_a_seed_that_gets_stuck_says_so(tmp_path, capsys):
    experiment = experiments.xnor()
    stuck = next(seed for seed in range(100) if not experiment.run(seed).solved)
    assert cli.main(["xnor", "--seed", str(stuck)]) == 1
    output = capsys.readouterr().out
    assert "Did not solve XNOR: it is stuck" in output
    assert any(row[-1] == "wrong" for row in table(output))
    assert (tmp_path / "out/loss.svg").exists()


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_a_run_that_blows_up_says_so(capsys):
    assert cli.main(["--rate", "1e308", "--epochs", "20"]) == 1
    assert "smaller --rate" in capsys.readouterr().out


def test_a_wrong_gradient_fails_the_run_even_if_it_learns(monkeypatch, capsys):
    monkeypatch.setattr(sigmoid, "rules", (lambda g, out, x: 1.1 * g * out * (1 - out),))
    assert cli.main([]) == 1
    output = capsys.readouterr().out
    assert "Gradient check failed" in output and "sigmoid" in output


@pytest.mark.parametrize(
    "options",
    [
        "nand", "--seed -1", "--seed x", "--epochs 0", "--epochs 1.5", "--epochs 99999999999",
        "--rate 0", "--rate nan", "--rate inf", "--loss hinge", "--colour", "--out file/inside",
    ],
)  # fmt: skip
def test_a_bad_option_gets_one_line(tmp_path, capsys, options):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit) as stop:
        cli.main(options.split())
    said = capsys.readouterr()
    assert (stop.value.code, said.out, said.err.count("\n")) == (2, "", 1)
    assert options.split()[-1] in said.err
    assert not (tmp_path / "out").exists()
