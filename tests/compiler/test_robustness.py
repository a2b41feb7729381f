"""Ctrl-C, threads, forks, memory, and programs of great size."""

import gc
import multiprocessing
import os
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinygrad_xor as tx
from tinygrad_xor.autograd.mode import using
from tinygrad_xor.compiler import native
from tinygrad_xor.compiler.trace import Trace


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_ctrl_c_stops_a_scan_between_steps(backend):
    first, second, load = tx.Tensor(0), tx.Tensor(0), tx.Tensor(np.ones(100_000))

    @tx.compile(backend=backend)
    def step(x):
        first.assign(first + 1)
        load.assign(np.tanh(load + x))
        second.assign(second + 1)

    step(np.zeros(()))
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        step.scan(np.zeros(5_000_000))
    assert first.item() == second.item() == 1 + caught.value.step < 5_000_000


def test_threads_share_a_function_and_lose_no_update():
    total = tx.Tensor(0.0)

    @tx.compile
    def step(x):
        total.assign(total + 1)
        return (x * 2).sum()

    def work(n):
        return {step(np.full(n % 2 + 1, float(n))).item() for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{0}, {4}, {4}, {12}]
    assert total.item() == 800


def test_each_thread_draws_from_its_own_generator():
    draw = tx.compile(lambda: tx.rand(2))

    def work(seed):
        tx.manual_seed(seed)
        return draw().tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [1, 2, 1])) == [work(1), work(2), work(1)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_old_and_new_functions_run():
    large, x = tx.compile(lambda x: np.tanh(x) * 2), np.zeros(500_000)
    large(x)
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    child = context.Process(
        target=lambda: answers.put((large(x + 99).sum().item(), tx.compile(np.sum)(x + 1).item()))
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert answers.get() == (1_000_000, 500_000)


def test_calls_leave_nothing_behind():
    w = tx.nn.Parameter(np.ones(3))
    step, x = tx.compile(lambda x: (w * x).sum()), np.ones(3)
    step(x)
    tracemalloc.start()
    for _ in range(5000):
        step(x)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert grown < 5000


def test_a_dropped_function_frees_its_model():
    model = tx.nn.Linear(2, 2)
    compiled, weight = tx.compile(model), weakref.ref(model.weight)
    compiled(np.ones(2))
    del model, compiled
    gc.collect()
    assert weight() is None


def test_a_long_program_runs_natively_and_a_longer_one_in_numpy(monkeypatch):
    def chain(x):
        for _ in range(600):
            x = x * 0.5 + 1
        return x

    for limit, where in ((native.MAX_OPS, "native code"), (1000, "run in NumPy")):
        monkeypatch.setattr(native, "MAX_OPS", limit)
        compiled = tx.compile(chain)
        assert compiled(np.zeros(3)).tolist() == [2, 2, 2]
        assert where in compiled.report()


def test_the_report_and_the_source_say_what_runs():
    compiled = tx.compile(lambda a: np.linalg.inv(a * 2))
    assert "call the function first" in compiled.report()
    assert compiled(np.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]
    assert "It calls NumPy for: inv (1)" in compiled.report()
    assert "np.linalg.inv(" in compiled.source
    with pytest.raises(tx.Error, match="full rank"):
        compiled(np.zeros((2, 2)))


def test_a_trace_keeps_what_another_thread_writes_meanwhile():
    w = tx.Tensor(1.0)

    def read(x):
        first = w * x
        with ThreadPoolExecutor(1) as pool:
            pool.submit(w.assign, 5.0).result()
        return first + w

    trace = Trace()
    with using(watcher=trace):
        program = trace.program([read(trace.input(np.array(2.0)))])
    trace.run(lambda: None)  # which puts back what the trace itself changed
    assert w.item() == 5
    assert program.evaluate([2.0, 7.0], np.asarray) == [21]
