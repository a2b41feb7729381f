"""`fit`, stopped and resumed over random set-ups, against a plain loop that is never stopped."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import tinygrad_xor as tx
from tinygrad_xor import nn
from tinygrad_xor.functional.random import draw, generator
from tinygrad_xor.functional.state import load_state, snapshot

X, HELD = np.random.default_rng(0).normal(size=(2, 10, 3))
Y, HELD_Y = X @ [1.0, -1.0, 0.5], HELD @ [0.5, 0.5, 0.0]

SETUPS = st.fixed_dictionaries(
    {
        **dict.fromkeys(
            ["function", "extra", "norm", "dropout", "average", "shuffle", "validation", "asleep"],
            st.booleans(),
        ),
        "rule": st.sampled_from([tx.optim.Adam, tx.optim.RMSprop, tx.optim.SGD]),
        "schedule": st.sampled_from([None, tx.optim.StepLR, tx.optim.CosineAnnealingLR]),
        "batch_size": st.sampled_from([None, 4, 5]),
        "patience": st.sampled_from([None, 1, 3]),
    }
)


class Script:
    """What a user's script builds before it calls `fit`."""

    def __init__(self, setup, seed):
        tx.manual_seed(seed)
        layers = [nn.Linear(3, 4, bias=False), *[nn.BatchNorm1d(4)] * setup["norm"], nn.Tanh()]
        net = self.net = nn.Sequential(
            *layers, *[nn.Dropout(0.3)] * setup["dropout"], nn.Linear(4, 1)
        )
        net.train(not setup["asleep"])
        scale = self.scale = nn.Parameter(1.0, requires_grad=setup["extra"])
        average = self.average = tx.Tensor(0.0)  # which no Module holds

        def loss_fn(y, t):
            loss = tx.mse_loss(y.ravel() * scale + average, t)
            if setup["average"] and net.training:
                average.assign(0.9 * average + 0.1 * t.mean())
            return loss

        self.model, self.loss_fn = (lambda x: net(x)[:, 0]) if setup["function"] else net, loss_fn
        self.optimizer = setup["rule"](net.parameters() + [scale] * setup["extra"], lr=0.05)
        self.schedule = setup["schedule"] and setup["schedule"](self.optimizer, 3)

    def numbers(self):
        tensors = [*self.net.state_dict().values(), self.scale, self.average]
        return np.concatenate([x.numpy().ravel() for x in tensors])


class PlainLoop:
    def __init__(self, setup):
        self.setup, self.script = setup, Script(setup, seed=0)
        self.random = snapshot(generator.named_state())
        self.losses, self.watched, self.states = [], [], []

    def is_stopped(self):
        patience, watched = self.setup["patience"], self.watched
        return bool(patience and watched and len(watched) - 1 - np.argmin(watched) >= patience)

    def run_until(self, epochs):
        load_state(generator.named_state(), self.random)
        while len(self.losses) < epochs and not self.is_stopped():
            self.epoch()
        self.random = snapshot(generator.named_state())

    def epoch(self):
        script, size, order, total = self.script, self.setup["batch_size"], np.arange(10), 0
        if size and self.setup["shuffle"]:
            order = draw(generator.shuffles, (10,)).numpy().argsort()
        script.net.train()
        for start in range(0, 10, size or 10):
            rows = order[start : start + (size or 10)]
            script.optimizer.zero_grad()
            loss = script.loss_fn(script.model(X[rows]), tx.Tensor(Y[rows]))
            loss.backward()
            script.optimizer.step()
            total += loss.item() * len(rows) / 10
        script.net.eval()
        held = script.loss_fn(script.model(HELD), tx.Tensor(HELD_Y)).item()
        self.losses.append(total)
        self.watched.append(held if self.setup["validation"] else total)
        self.states.append(script.numbers())
        if script.schedule:
            script.schedule.step()

    def final_numbers(self):
        keeps_best = self.setup["patience"] and self.setup["validation"]
        return self.states[np.argmin(self.watched) if keeps_best else -1]


class Fitting(RuleBasedStateMachine):
    @initialize(setup=SETUPS)
    def begin(self, setup):
        self.setup, self.plain, self.epochs = setup, PlainLoop(setup), 0
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "run.safetensors")

    def fit(self, epochs, **options):
        setup = self.setup
        script = Script(setup, seed=int(self.path.exists()))  # all that differs is in the file
        history = tx.fit(
            *(script.model, script.loss_fn, script.optimizer, X, Y, epochs),
            *(setup["batch_size"], setup["shuffle"]),
            validation=(HELD, HELD_Y) if setup["validation"] else None,
            schedule=script.schedule,
            patience=setup["patience"],
            checkpoint=self.path,
            resume=True,
            **options,
        )
        return script, history

    @rule(more=st.integers(1, 3), compiled=st.booleans(), every=st.integers(1, 2))
    def run_the_script(self, more, compiled, every):
        self.epochs += more
        script, history = self.fit(self.epochs, compile=compiled, checkpoint_every=every)
        self.plain.run_until(self.epochs)
        assert history.compiled is compiled and script.net.training is not self.setup["asleep"]
        np.testing.assert_allclose(history.loss, self.plain.losses, rtol=1e-7)
        watched = history["val_loss" if self.setup["validation"] else "loss"]
        np.testing.assert_allclose(watched, self.plain.watched, rtol=1e-7)
        np.testing.assert_allclose(script.numbers(), self.plain.final_numbers(), 1e-7, 1e-9)

    @rule(after=st.integers(1, 5))
    def crash_in_mid_run(self, after):
        steps, update = iter(range(after)), tx.optim.Optimizer.step

        def failing(optimizer):
            update(optimizer)
            if next(steps, None) is None:
                raise MemoryError

        self.epochs += 2
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(MemoryError):
            patch.setattr(tx.optim.Optimizer, "step", failing)
            self.fit(self.epochs, compile=False)

    def teardown(self):
        if hasattr(self, "folder"):
            self.folder.cleanup()


TestFitting = Fitting.TestCase
TestFitting.settings = settings(stateful_step_count=4)
