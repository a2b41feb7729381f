import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

import tinygrad_xor as tx
from tinygrad_xor import sklearn as estimators
from tinygrad_xor.sklearn import NeuralClassifier, NeuralRegressor

WINE = datasets.load_wine()
X, Y = scale(WINE.data), WINE.target


def small(**options):
    return NeuralClassifier((8,), **{"max_iter": 20, "random_state": 0} | options)


@pytest.mark.parametrize("kind", [NeuralClassifier, NeuralRegressor])
def test_passes_every_check_of_scikit_learn(kind, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or scikit-learn skips one check
    results = check_estimator(kind((8,), learning_rate_init=0.02))
    assert len(results) > 40 and {result["status"] for result in results} == {"passed"}


def test_search_in_a_pipeline_with_a_frame_and_string_labels():
    frame, names = pd.DataFrame(WINE.data, columns=WINE.feature_names), WINE.target_names[Y]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), small(max_iter=100))
    grid = {"neuralclassifier__learning_rate_init": [1e-6, 0.02]}
    search = GridSearchCV(pipeline, grid, error_score="raise").fit(frame, names)
    assert search.best_index_ == 1 and search.best_score_ > 0.94
    assert list(search.best_estimator_[-1].feature_names_in_) == WINE.feature_names
    assert set(pickle.loads(pickle.dumps(search)).predict(frame)) == set(WINE.target_names)


def test_folds_and_settings_share_one_trace_and_nothing_else(monkeypatch):
    monkeypatch.setattr(estimators, "_IDLE", {})
    first = small().fit(X[:142], Y[:142])
    before = first.predict_proba(X)
    cross_val_score(small(alpha=0.1, learning_rate_init=0.1, random_state=1), X, Y)
    again = small().fit(X[:142], Y[:142])
    (trainer,) = estimators._IDLE.values()
    assert [program.traces for program in trainer.steps._programs.values()] == [1]
    assert (first.predict_proba(X) == before).all() and (again.predict_proba(X) == before).all()


def test_threads_give_what_one_thread_gives():
    def curve(seed):
        return small(random_state=seed).fit(X, Y).loss_curve_

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(curve, range(6))) == list(map(curve, range(6)))


@pytest.mark.parametrize("random_state", [None, 3])
def test_global_random_state_is_left_alone(random_state):
    def draws(between):
        np.random.seed(0)
        tx.manual_seed(0)
        between()
        return np.random.rand(), tx.rand().item()

    assert draws(lambda: small(random_state=random_state).fit(X, Y)) == draws(lambda: None)


def test_repeated_rows_leave_the_loss_as_it_is():
    """178 rows are trained on as 192."""
    model = small(learning_rate_init=0.0, alpha=0.0, max_iter=1).fit(X, Y)
    assert model.loss_ == pytest.approx(-model.predict_log_proba(X)[range(178), Y].mean(), 1e-5)


def test_alpha_shrinks_the_weights():
    free, held = (small(alpha=alpha, learning_rate_init=0.05).fit(X, Y) for alpha in (0, 100))
    assert abs(held.module_[0].weight).mean() < abs(free.module_[0].weight).mean() / 2


def test_early_stopping_watches_held_out_rows():
    model = small(early_stopping=True, max_iter=2000, learning_rate_init=0.05, solver="sgd")
    noise = np.random.default_rng(0).permutation(Y)
    history = model.fit(X, noise).history_
    assert history.stopped_early and history.best_epoch == history["val_loss"].argmin() + 1
    assert model.n_iter_ == history.epochs <= history.best_epoch + 11


def test_build_makes_any_module_even_one_that_takes_indices():
    def build(features, outputs):
        layers = tx.nn.Embedding(5, 3), tx.nn.Flatten(), tx.nn.Dropout(0.02)
        return tx.nn.Sequential(*layers, tx.nn.Linear(3 * features, outputs))

    x = np.random.default_rng(0).integers(5, size=(64, 2))
    y = np.column_stack([1e4 * (x[:, 0] % 2), 1e-4 * (x[:, 1] == 3)])
    model = NeuralRegressor(build=build, learning_rate_init=0.03, tol=0, random_state=0).fit(x, y)
    assert model.history_.compiled and model.score(x, y) > 0.95
    assert (model.predict(x) == model.predict(x)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"activation": "swish"}, "'swish'"),
        ({"solver": "lbfgs"}, "'lbfgs'"),
        ({"alpha": -1}, "alpha"),
        ({"batch_size": "all"}, "batch_size"),
        ({"max_iter": 0}, "max_iter"),
        ({"validation_fraction": 1}, "validation_fraction"),
        ({"build": tx.nn.Linear(13, 3)}, "returns a new Module"),
        ({"build": lambda n, k: tx.nn.Linear(n, k + 1)}, r"\(192, 3\), not \(192, 4\)"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(tx.Error, match=message):
        NeuralClassifier(**options).fit(X, Y)
