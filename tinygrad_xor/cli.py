"""The `tinygrad-xor` command: train a classic network, check its gradients, and draw it."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import __version__, experiments, testing, viz
from .errors import Error
from .experiments import DIFFER, INPUTS, Experiment, Run
from .text import counted

_NETWORKS: dict[str, Callable[..., Experiment]] = {"xor": experiments.xor, "xnor": experiments.xnor}
_MAX_EPOCHS = 10**8  # each one's loss is kept for the plot
_PATIENCE = 10_000, 30_000, 100_000, 1_000_000  # epochs, before a run is called stuck


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:  # one line, without the usage above it
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _number(kind: type, low: float, high: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tinygrad-xor",
        description="Train a small network on XOR or XNOR, check its gradients, and draw it.",
        epilog="The exit status is 0 if it learned the table and its gradients are right, "
        "1 if not, and 2 for a bad option or a file that cannot be written.",
    )
    add = parser.add_argument
    add("network", nargs="?", choices=_NETWORKS, default="xor", help="default: xor")
    add(
        "--seed",
        type=_number(int, 0, math.inf, "a whole number from 0 up"),
        default=0,
        help="for the initial weights (default: 0)",
    )
    add(
        "--epochs",
        type=_number(int, 1, _MAX_EPOCHS, f"a whole number from 1 to {_MAX_EPOCHS:,}"),
        help="passes over the four rows (default: 5000 for xor, 10000 for xnor)",
    )
    add(
        "--rate",
        type=_number(float, sys.float_info.min, sys.float_info.max, "a finite number above 0"),
        help="the learning rate (default: 0.11 for xor, 0.1 for xnor)",
    )
    add(
        "--loss",
        choices=experiments.LOSSES,
        help="default: cross-entropy for xor, squared-error for xnor",
    )
    add(
        "--out",
        type=Path,
        default=Path("out"),
        metavar="DIR",
        help="the folder for graph.svg and loss.svg (default: out)",
    )
    add("--version", action="version", version=__version__)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        return _run(options)
    except OSError as error:
        parser.error(f"cannot write to {error.filename or options.out}: {error.strerror}")
    except Error as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130


@np.errstate(all="ignore")  # a run that diverges is reported in words
def _run(options: argparse.Namespace) -> int:
    experiment = _experiment(options.network, loss=options.loss, rate=options.rate)
    # Checked before training, while the gradients are large enough for an error to show.
    experiment.reset(options.seed)
    is_right, verdict = _check(experiment)
    run = experiment.run(options.seed, options.epochs)

    name, epochs = options.network.upper(), len(run.losses)
    print(
        f"{name}: {experiment.loss_name} loss, rate {experiment.optimizer.lr:g}, "
        f"seed {options.seed}, {counted(epochs, 'epoch')}"
    )
    print(experiment.step.report().splitlines()[0])
    print(f"\n{_truth_table(name, experiment, run)}\n")
    print(f"Loss: {run.losses[0]:.4g} in the first epoch, {run.losses[-1]:.4g} in the last.")
    print(f"Gradient check {'passed' if is_right else 'failed'}: {verdict}")
    print("Wrote", " and ".join(map(str, _draw(name, experiment, run, options.out))))
    if run.solved:
        print(f"Solved {name}: all four rows are right.")
    else:
        print(f"Did not solve {name}: {_trouble(run, options)}")
    return 0 if run.solved and is_right else 1


def _experiment(network: str, **given: Any) -> Experiment:
    return _NETWORKS[network](**{name: x for name, x in given.items() if x is not None})


def _check(experiment: Experiment) -> tuple[bool, str]:
    try:
        report = testing.check_gradients(lambda model: experiment.loss(), experiment.model)
    except testing.GradientError as error:
        return False, str(error)
    return True, str(report)


def _truth_table(name: str, experiment: Experiment, run: Run) -> str:
    """The first output is the function itself. XNOR has a second, and the larger one wins."""
    heading = "output" if run.outputs.shape[1] == 1 else "outputs (1, 0)"
    lines = [f"  x1  x2  {name:>4}  {heading}  prediction"]
    rows = zip(INPUTS, experiment.t[:, 0], run.outputs, run.classes == DIFFER, strict=True)
    for (x1, x2), target, outputs, is_right in rows:
        guess = f"{target:.0f}" if is_right else f"{1 - target:.0f}  wrong"
        guess = guess if np.isfinite(outputs).all() else "none"
        numbers = "  ".join(f"{output:6.3f}" for output in outputs)
        lines.append(f"  {x1:2.0f}  {x2:2.0f}  {target:4.0f}  {numbers}  {guess}")
    return "\n".join(lines)


def _trouble(run: Run, options: argparse.Namespace) -> str:
    if not np.isfinite(run.losses[-1]) or run.losses[-1] > 2 * run.losses[0]:
        return "the loss blew up. Try a smaller --rate."
    wrong = f"{np.count_nonzero(run.classes != DIFFER)} of 4 rows"
    # A plateau looks just like a dead end, so the only way to tell is to go on.
    usual = _experiment(options.network, loss=options.loss).optimizer.lr
    rate = max(usual, options.rate or usual)
    patient = _experiment(options.network, loss=options.loss, rate=rate)
    for epochs in _PATIENCE:
        if patient.run(options.seed, epochs).solved:
            advice = f"--epochs {epochs}" + f" --rate {rate:g}" * (options.rate not in (None, rate))
            return f"it still has {wrong} wrong, but is only slow. It gets there with {advice}."
    return (
        f"it is stuck with {wrong} wrong, and {_PATIENCE[-1]:,} epochs do not help. Some initial "
        f"weights lead nowhere: try --seed {options.seed + 1}."
    )


def _draw(name: str, experiment: Experiment, run: Run, folder: Path) -> list[Path]:
    from matplotlib.figure import Figure

    graph = viz.draw(experiment.loss(), gradients=True).save(folder / "graph.svg")
    figure = Figure(figsize=(6, 4), layout="constrained")
    viz.plot_losses({experiment.loss_name: run.losses}, figure.subplots()).set_title(name)
    figure.savefig(folder / "loss.svg")
    return [graph, folder / "loss.svg"]
