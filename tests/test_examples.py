"""The examples reach their goals. tests/test_experiments.py has the XOR and XNOR ones."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from examples import (
    attention,
    cnn,
    digits,
    gaussian_process,
    lstm,
    ode,
    predators,
    scalars,
    seed_study,
    vae,
)

pytestmark = pytest.mark.filterwarnings("error:fit is training eagerly")


def test_scalars(capsys):
    assert scalars.main() >= 0.9
    assert "∂c/∂a = 1.0 and ∂c/∂b = 2.0" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(3))
def test_digits(seed):
    history = digits.main(seed)
    assert history.compiled and history["val_accuracy"][-1] >= 0.96


@pytest.mark.parametrize("seed", range(2))
def test_cnn(seed):
    assert cnn.main(seed) >= 0.98


def test_attention_reverses_unseen_words():
    assert attention.main() >= 0.98


def test_attention_does_not_see_ahead():
    scores = attention.CharacterModel()(attention.encode(["abcd>dcba", "abcd>hhhh"])).numpy()
    np.testing.assert_allclose(scores[0, :5], scores[1, :5], atol=1e-12)
    assert not np.allclose(scores[0, 5], scores[1, 5])


@pytest.mark.parametrize("seed", range(3))
def test_ode(seed):
    assert ode.main(seed) < 0.01


def test_odes_exact_solution_has_no_loss():
    assert ode.loss_fn(ode.exact, np.linspace(0, 4, 9)[:, None]) < 1e-25


@pytest.mark.parametrize("seed", range(2))
def test_gaussian_process(seed):
    _, noise, error = gaussian_process.main(seed)
    assert noise == pytest.approx(gaussian_process.NOISE, rel=0.2) and error < 0.2


@pytest.mark.parametrize("seed", range(2))
def test_predators(seed):
    np.testing.assert_allclose(predators.main(seed)[1], predators.RATES, rtol=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_lstm(seed):
    history, accuracy = lstm.main(seed)
    assert history.compiled and accuracy > 0.97


def test_vae_parts_the_digits_without_their_labels():
    _, history, places, labels = vae.main()
    assert history.compiled and history["divergence"][-1] > 1
    assert cross_val_score(KNeighborsClassifier(), places, labels).mean() > 0.5  # chance is 0.1


def test_seed_study_gives_the_same_on_processes_as_in_one(monkeypatch):
    together = seed_study.study(6, jobs=1)
    monkeypatch.setattr(seed_study, "SEEDS_PER_TASK", 4)
    alone = seed_study.study(6, jobs=1)
    np.testing.assert_equal(seed_study.study(6, jobs=2), alone)
    for name, rows in together.items():  # an Ensemble's size decides the order of a loss's sum
        np.testing.assert_array_max_ulp(alone[name], rows, 4)
    assert alone["XOR, cross-entropy"][:, 0].sum() > 4 and not alone["XOR, linear"][:, 0].any()


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", **loopback) as cluster:
        yield cluster


@pytest.mark.dask
def test_seed_study_on_dask_survives_the_death_of_a_worker(cluster, monkeypatch):
    def busy(dask_worker):
        """Its process, once it has finished a task and is in the middle of another."""
        state = dask_worker.state
        return state.executed_count and state.executing_count and os.getpid()

    monkeypatch.setattr(seed_study, "SEEDS_PER_TASK", 40)
    with cluster.get_client() as client, ThreadPoolExecutor(1) as pool:
        study = pool.submit(seed_study.study_on_dask, cluster.scheduler_address, 200)
        while not (working := {name: pid for name, pid in client.run(busy).items() if pid}):
            assert not study.done(), study.result()
            time.sleep(0.01)
        victim, pid = working.popitem()
        os.kill(pid, signal.SIGKILL)
        assert not study.done()
        results = study.result()
        assert victim not in client.nthreads()
    np.testing.assert_equal(results, seed_study.study(200))


@pytest.mark.dask
def test_seed_study_as_a_script_prints_the_same_either_way(cluster):
    def output(*options):
        command = [sys.executable, seed_study.__file__, "--seeds", "5", *options]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    printed = output()
    assert "XNOR" in printed and output("--dask", cluster.scheduler_address) == printed
