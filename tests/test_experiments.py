"""The five experiments come out, over many seeds, as they do in plain NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor import experiments

ROOT = Path(__file__).parents[1]
SEEDS = 200


def assert_rate(runs, expected):
    """Within three standard errors, of these seeds and of the 1,000 behind `expected`."""
    slack = 3 * np.sqrt(expected * (1 - expected) * (1 / len(runs) + 1 / 1000))
    assert np.mean([run.solved for run in runs]) == pytest.approx(expected, abs=slack)


@pytest.mark.parametrize(("momentum", "rate", "epochs"), [(0.9, 0.83, 550), (0.0, 0.70, 5100)])
def test_xnor(momentum, rate, epochs):
    experiment = experiments.xnor(momentum=momentum)
    runs = experiment.study(range(SEEDS))
    assert_rate(runs, rate)
    needed = [np.argmax(np.append(run.losses, 0) < 0.05) for run in runs if run.solved]
    assert np.median(needed) == pytest.approx(epochs, rel=0.15)


@pytest.mark.parametrize(
    ("loss", "rates"),
    [
        ("cross-entropy", {1000: 0.82, 5000: 0.99}),
        ("squared-error", {1000: 0.02, 5000: 0.91, 20_000: 0.995}),
    ],
)
def test_xor(loss, rates):
    experiment = experiments.xor(loss)
    for steps, rate in rates.items():
        assert_rate(experiment.study(range(SEEDS), steps), rate)


def test_a_linear_network_settles_at_one_half():
    experiment = experiments.xor("squared-error", linear=True)
    runs = experiment.study(range(SEEDS), 300)
    assert_rate(runs, 0)
    assert np.mean([np.allclose(run.outputs, 0.5, atol=0.01) for run in runs]) > 0.97


@pytest.mark.parametrize(
    ("initialise", "rate"),
    [
        (tx.nn.init.xavier_uniform_, 0.99),
        (tx.nn.init.zeros_, 0),
        (experiments.uniform(-0.01, 0.01), 0),
    ],
)
def test_initialisation(initialise, rate):
    experiment = experiments.xor(initialise=initialise)
    assert_rate(experiment.study(range(SEEDS)), rate)


def test_a_run_depends_on_its_seed_alone_and_draws_nothing_from_the_callers():
    expected = tx.rand(1).item()
    tx.manual_seed(0)
    experiment = experiments.xnor()
    first, other, again = (experiment.run(seed, 50).losses.tolist() for seed in (1, 2, 1))
    assert first == again != other
    assert tx.rand(1).item() == expected


def test_a_long_run_goes_on_where_each_part_stopped():
    losses = experiments.xor().run(0, 45_000).losses
    assert len(losses) == 45_000 and (np.diff(losses[2000:]) < 0).all()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: experiments.xor("hinge"),
        lambda: experiments.xor(linear=True),
        lambda: experiments.xor().run(0, epochs=0),
        lambda: experiments.xnor().run(-1),
    ],
)
def test_bad_settings_are_refused(attempt):
    with pytest.raises(tx.Error):
        attempt()


def test_the_gallery_runs_the_five_scripts_and_makes_every_picture(tmp_path, monkeypatch, capsys):
    from matplotlib import pyplot

    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples/gallery.py"))["main"](tmp_path, seeds=3)
    pyplot.close("all")
    assert "zeros: 0 of 3 seeds solved" in capsys.readouterr().out
    made = {path.name for path in tmp_path.iterdir()}
    assert made == {path.name for path in (ROOT / "docs/images").iterdir()}
    gallery = (ROOT / "docs/gallery.md").read_text("utf-8")
    assert [name for name in made if f"images/{name}" not in gallery] == []


@pytest.mark.parametrize("make", [experiments.xor, experiments.xnor])
def test_a_study_gives_what_its_runs_give(make):
    experiment = make()
    for seed, together in enumerate(experiment.study(range(20), 100)):
        alone = experiment.run(seed, 100)
        np.testing.assert_allclose(together.losses, alone.losses, rtol=1e-9)
        np.testing.assert_allclose(together.outputs, alone.outputs, rtol=1e-9)
    assert experiment.step.traces == 1


def test_a_study_in_which_all_diverge_is_a_result_too():
    runs = experiments.xor("squared-error", rate=10, linear=True).study(range(3), 100)
    assert [(run.solved, len(run.losses)) for run in runs] == [(False, 100)] * 3
