"""False alarms and missed errors of three gradient checkers, on the same functions.

    python -m tests.benchmarks.checkers [--functions 10000] [--rounds 2]

PyTorch and JAX get each function wrapped as a custom op, so all three see the very same values and
gradients. Each checker runs with its default settings, for first derivatives in reverse mode.
"""

import argparse
import itertools
import warnings
from collections import Counter, defaultdict

import jax
import jax.test_util
import numpy as np
import torch

import tinygrad_xor as tx
from tests.checking import cases


def both_passes(case, arrays):
    """The value and the pullback. Every call draws the same dropout mask."""
    tx.manual_seed(0)
    out, pull_back = tx.vjp(case.fn, *[np.array(x) for x in arrays])
    return np.asarray(out), lambda g: [np.asarray(part) for part in pull_back(np.array(g))]


def torch_passes(case):
    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            out, context.pull_back = both_passes(case, [t.detach().numpy() for t in tensors])
            return torch.from_numpy(out)

        @staticmethod
        def backward(context, g):
            return tuple(map(torch.from_numpy, context.pull_back(g.numpy())))

    inputs = [torch.tensor(x, requires_grad=True) for x in case.args]
    return torch.autograd.gradcheck(Wrapped.apply, inputs, raise_exception=False)


def jax_passes(case):
    wrapped = jax.custom_vjp(lambda *arrays: both_passes(case, arrays)[0])
    wrapped.defvjp(
        lambda *arrays: (both_passes(case, arrays)[0], arrays),
        lambda arrays, g: tuple(both_passes(case, arrays)[1](g)),
    )
    try:
        jax.test_util.check_grads(wrapped, tuple(case.args), order=1, modes=["rev"])
    except AssertionError:
        return False
    return True


def show(title, columns, counts):
    counts["all"] = sum(counts.values(), Counter())
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, count in counts.items():
        print(f"| {name} | {' | '.join(f'{count[column]:,}' for column in columns)} |", flush=True)


def false_alarms(functions):
    counts = defaultdict(Counter)
    for seed in range(functions):
        kind, case = cases.correct(seed)
        outcome = cases.outcome(case)
        found = {
            "Functions": True,
            "Ours: alarm": outcome.startswith("blamed"),
            "Ours: undecided": outcome == "undecided",
            "PyTorch: alarm": not torch_passes(case),
            "JAX: alarm": not jax_passes(case),
        }
        counts[kind.replace("_", " ")].update({name: int(flag) for name, flag in found.items()})
        if outcome != "passed":
            print(f"seed {seed} ({kind}, {case.name}): {outcome}", flush=True)
    show("Correct function", list(found), counts)


def catches(rounds):
    counts = defaultdict(Counter)
    for corruption, number, seed in itertools.product(
        cases.CORRUPTIONS, range(len(cases.RULES)), range(rounds)
    ):
        if mutant := cases.mutant(number, corruption, seed):
            case, corrupted = mutant
            with corrupted():
                outcome = cases.outcome(case)
                found = {
                    "Mutants": True,
                    "Ours: caught": outcome.startswith("blamed"),
                    "Ours: right op": outcome == f"blamed {case.name}",
                    "PyTorch: caught": not torch_passes(case),
                    "JAX: caught": not jax_passes(case),
                }
            counts[corruption].update({name: int(flag) for name, flag in found.items()})
            if not found["Ours: right op"]:
                print(f"rule {number} ({case.name}), {corruption}, round {seed}: {outcome}")
    show("Corruption", list(found), counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--functions", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    print(f"PyTorch {torch.__version__}, JAX {jax.__version__}, {len(cases.RULES)} rules")
    catches(options.rounds)
    false_alarms(options.functions)
