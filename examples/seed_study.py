"""How often do the XOR experiments succeed? A study over 1,000 seeds, spread out by joblib.

It runs on local processes or, with `--dask ADDRESS`, on a Dask cluster whose workers have
tinygrad_xor installed. The seeds are grouped alike either way, so the results are the same bits.
"""

import argparse

import joblib
import numpy as np

import tinygrad_xor as tx
from tinygrad_xor import experiments

SEEDS_PER_TASK = 500  # which train together, as one Ensemble


def study(seeds=1000, jobs=-1):
    """For each experiment, a row for each seed: whether it was solved, and its last loss."""

    def run(experiment, chunk):  # nested, so that it travels by value to workers without this file
        return [(result.solved, result.losses[-1]) for result in experiment.study(chunk)]

    setups = {
        "XNOR": experiments.xnor(),
        "XOR, cross-entropy": experiments.xor(),
        "XOR, squared error": experiments.xor("squared-error"),
        "XOR, linear": experiments.xor("squared-error", linear=True),
        "XOR, Xavier weights": experiments.xor(initialise=tx.nn.init.xavier_uniform_),
        "XOR, zero weights": experiments.xor(initialise=tx.nn.init.zeros_),
    }
    chunks = [range(seeds)[i : i + SEEDS_PER_TASK] for i in range(0, seeds, SEEDS_PER_TASK)]
    tasks = (joblib.delayed(run)(setup, chunk) for setup in setups.values() for chunk in chunks)
    rows = np.concatenate(joblib.Parallel(jobs)(tasks))
    return dict(zip(setups, rows.reshape(len(setups), seeds, 2), strict=True))


def study_on_dask(address, seeds=1000):
    from distributed import Client

    with Client(address), joblib.parallel_config("dask"):
        return study(seeds)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000)
    parser.add_argument("--dask", metavar="ADDRESS", help="the address of a Dask scheduler")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    results = study_on_dask(options.dask, options.seeds) if options.dask else study(options.seeds)
    for name, rows in results.items():
        solved, losses = rows.T
        print(f"{name:20} {solved.mean():6.1%} solved, median last loss {np.nanmedian(losses):.3g}")


if __name__ == "__main__":
    main()
