"""`tx.fit` and the estimators beside scikit-learn's `MLPClassifier`.

Run it as `python -m tests.benchmarks.estimators`. Each timing comes from a new process, so ours
(but fit_again) include loading LLVM, tracing and compiling.
"""

import argparse
import multiprocessing
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import tinygrad_xor as tx
from tinygrad_xor.sklearn import NeuralClassifier

GRID = {
    "net__hidden_layer_sizes": [(32,), (100,)],
    "net__learning_rate_init": [1e-3, 3e-3, 1e-2],
    "net__alpha": [1e-4, 1e-2],
}


def fit_digits(ours, seed):
    """A 64-64-10 network, with Adam, batches of 32 and 50 epochs. Gives held-out accuracy."""
    x, y = datasets.load_digits(return_X_y=True)
    x, x_held, y, y_held = train_test_split((x / 16).astype(np.float32), y, random_state=seed)
    began = time.perf_counter()
    if ours:
        tx.manual_seed(seed)
        model = tx.nn.MLP([64, 64, 10], dtype="float32")
        tx.fit(model, tx.cross_entropy, tx.optim.Adam(model.parameters()), x, y, 50, 32)
        guesses = model(x_held).numpy().argmax(axis=1)
    else:
        options = {"batch_size": 32, "max_iter": 50, "n_iter_no_change": 50, "alpha": 0}
        guesses = MLPClassifier((64,), random_state=seed, **options).fit(x, y).predict(x_held)
    return time.perf_counter() - began, np.mean(guesses == y_held)


def fit_digits_again(ours, seed):
    """The same for a second model in the process, which finds its native code ready."""
    fit_digits(ours, seed + 100)
    return fit_digits(ours, seed)


def search(ours, seed, name):
    """GRID over five folds, and the refit. Gives the mean accuracy of all the settings."""
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    network = (NeuralClassifier if ours else MLPClassifier)(random_state=seed)
    pipeline = Pipeline([("scale", StandardScaler()), ("net", network)])
    folds = StratifiedKFold(5, shuffle=True, random_state=seed)
    began = time.perf_counter()
    results = GridSearchCV(pipeline, GRID, cv=folds, error_score="raise").fit(x, y).cv_results_
    return time.perf_counter() - began, results["mean_test_score"].mean()


TASKS = {
    "fit": (fit_digits,),
    "fit_again": (fit_digits_again,),
    "wine": (search, "wine"),
    "breast_cancer": (search, "breast_cancer"),
    "digits": (search, "digits"),
}


def medians(task, ours, repeats):
    function, *rest = TASKS[task]
    with ProcessPoolExecutor(
        1,
        multiprocessing.get_context("spawn"),
        warnings.simplefilter,
        ("ignore", ConvergenceWarning),
        max_tasks_per_child=1,
    ) as pool:
        runs = [pool.submit(function, ours, seed, *rest).result() for seed in range(repeats)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Task | Ours | MLPClassifier | Ratio | Our accuracy | Its accuracy |")
    print("|---|---|---|---|---|---|")
    for task in options.tasks:
        (ours, our_score), (theirs, its_score) = (
            medians(task, side, options.repeats) for side in (True, False)
        )
        name = f"{task} on digits" if task.startswith("fit") else f"search on {task}"
        print(
            f"| {name} | {ours:.3f} s | {theirs:.3f} s | {theirs / ours:.1f}x "
            f"| {our_score:.1%} | {its_score:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
