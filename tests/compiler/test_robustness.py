"""Ctrl-C, threads, forks, memory, and programs of great size."""

import cProfile
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import tracemalloc
import unittest.mock
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize

import tinygrad_xor as tx
from tinygrad_xor.autograd.mode import DEFAULT, current, using
from tinygrad_xor.compiler import native
from tinygrad_xor.compiler.arguments import split
from tinygrad_xor.compiler.native.target import MachineCode
from tinygrad_xor.compiler.trace import Trace
from tinygrad_xor.guards import events
from tinygrad_xor.optim import hot
from tinygrad_xor.places import is_ours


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

    compiled = tx.compile(chain)
    assert compiled(np.zeros(3)).tolist() == [2, 2, 2]
    assert "native code" in compiled.report()
    monkeypatch.setattr(native, "MAX_OPS", 1000)
    compiled = tx.compile(chain)
    with pytest.warns(RuntimeWarning, match="1,200 ops.*tx.scan"):
        assert compiled(np.zeros(3)).tolist() == [2, 2, 2]
    assert "run in NumPy" in compiled.report()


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


def is_listening():
    return events.listeners() or sys.monitoring.get_events(events._tool())


@pytest.mark.parametrize("stride", [0, 1, 2])
def test_ctrl_c_at_any_moment_of_a_first_call_does_no_harm(stride):
    """The signal is raised before every so many lines of ours, through the whole first call."""
    w, x = tx.nn.Parameter([1.0, 2.0]), np.ones(2)

    def step(x):
        w.grad = None
        (w * x).sum().backward()
        with tx.no_grad():
            w.assign(w - w.grad)

    def first_call(moment):
        lines = itertools.count()

        def press(frame, event, arg):
            if event == "line" and next(lines) == moment:
                signal.raise_signal(signal.SIGINT)
            return press if is_ours(frame.f_code.co_filename) else None

        compiled = tx.compile(step, backend="numpy")
        sys.settrace(press)
        try:
            compiled._trace(*split((x,), {}))
        finally:
            sys.settrace(None)
        return next(lines)

    first_call(-1)
    for moment in range(stride * 23, first_call(-1), 71):
        with pytest.raises(KeyboardInterrupt):
            first_call(moment)
        assert current() is DEFAULT and gc.isenabled() and not is_listening()
        assert (w.tolist(), w.grad) == ([1, 2], None) and (w * 2).requires_grad
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.skipif(os.name != "posix", reason="signals another thread")
def test_ctrl_c_does_not_wait_for_llvm(monkeypatch):
    released = threading.Event()

    def slow(*args):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)

    monkeypatch.setattr(MachineCode, "_compile", slow)
    model = tx.nn.Linear(7, 13)
    before, optimizer = model.weight.tolist(), tx.optim.SGD(model.parameters())
    with pytest.raises(KeyboardInterrupt) as caught:
        tx.fit(model, tx.l1_loss, optimizer, np.ones((3, 7)), np.ones((3, 13)))
    released.set()
    assert caught.value.step == 0 and model.weight.tolist() == before


def test_a_function_whose_shapes_keep_changing_stops_compiling():
    compiled = tx.compile(tx.value_and_grad(lambda x: (x**2).sum()))
    with pytest.warns(RuntimeWarning, match="shape.*keeps changing") as said:
        for n in (*range(1, 30), 1):
            value, gradient = compiled(np.ones(n))
            assert (type(value), value, gradient.tolist()) == (float, n, [2] * n)
            assert type(gradient) is np.ndarray
    assert (len(said), compiled.traces) == (1, 8)
    assert compiled.scan(np.ones((2, 40)))[0].tolist() == [40, 40]
    assert "stopped compiling" in compiled.report()


def test_a_compiled_gradient_serves_scipy():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    both = tx.compile(tx.value_and_grad(rosenbrock))
    found = scipy.optimize.minimize(both, np.zeros(5), jac=True, method="L-BFGS-B")
    np.testing.assert_allclose(found.x, 1, atol=1e-4)
    assert isinstance(both(tx.Tensor(found.x))[1], tx.Tensor)


def at_a_prompt(action):
    """Run it as a debugger runs what is typed: inside a trace function, where no event fires."""
    results = []
    sys.settrace(lambda *event: results.append(action()))
    try:
        (lambda: None)()
    finally:
        sys.settrace(None)
    return results[0]


def test_a_debuggers_prompt_gets_no_trace_without_guards():
    scale, x = [2.0], np.ones(())
    fn = tx.compile(lambda x: x * scale[0], backend="numpy")
    with pytest.raises(tx.CompileError, match="debugger"):
        at_a_prompt(lambda: fn(x))
    assert fn(x).item() == at_a_prompt(lambda: fn(x)).item() == 2
    scale[0] = 3.0
    assert fn(x).item() == 3


def test_eager_code_works_at_a_debuggers_prompt(monkeypatch):
    def results():
        w = tx.nn.Parameter([1.0, 2.0])
        optimizer = tx.optim.SGD([w], 0.25)
        for _ in range(4):
            (w * w).sum().backward()
            optimizer.step()
        curvature = tx.hessian(lambda x: (x**3).sum())(np.arange(5.0))
        return w.tolist(), curvature.tolist(), tx.vmap(lambda x: 2 * x)(np.ones(3)).tolist()

    monkeypatch.setattr(hot, "_PATIENCE", 0)
    assert at_a_prompt(results) == results()


def test_a_profiler_goes_on_seeing_through_a_trace():
    def step(x):
        return 2 * x

    with cProfile.Profile() as profile:
        tx.compile(step, backend="numpy")(np.ones(()))
    assert step.__code__ in [entry.code for entry in profile.getstats()]


def test_what_another_thread_does_meanwhile_is_not_blamed_on_a_trace():
    """And its own short watch does not end the trace's."""
    asked, answered = threading.Semaphore(0), threading.Semaphore(0)

    def meanwhile():
        asked.acquire()
        os.getpid()
        tx.vmap(np.sin)(np.ones(3))
        answered.release()

    def wait():
        asked.release()
        return answered.acquire(timeout=60) and os.getcwd()

    class Listener:
        python_call = chore_ends = lambda *event: None

        def native_call(self, frame, called):
            seen.append(called)

    seen = []
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(meanwhile)
        assert events.heard_by((Listener(),), wait)
        job.result()
    assert os.getcwd in seen and os.getpid not in seen


@pytest.mark.parametrize("through", [tx.compile, lambda f: tx.compile(tx.no_grad()(f))])
def test_native_code_that_we_call_for_the_user_is_seen(through):
    through(lambda: 1.0)()
    with pytest.raises(tx.CompileError, match="getpid"):
        through(os.getpid)()


def test_a_file_that_we_read_for_the_user_is_seen(tmp_path):
    model, path = tx.nn.Linear(1, 1), str(tmp_path / "model")
    tx.save(model, path)
    with pytest.raises(tx.CompileError):
        tx.compile(lambda x: tx.load(model, path)(x))(np.ones(1))


def test_native_code_among_layers_is_seen():
    model = tx.nn.Sequential(tx.tanh, lambda x: __file__, os.stat, lambda facts: facts[6])
    with pytest.raises(tx.CompileError, match=r"stat\(\)"):
        tx.compile(lambda x: x * model(x))(np.ones(1))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_does_not_inherit_another_threads_watch():
    entered, forked = threading.Event(), threading.Event()

    def hold():
        with events._switching:
            entered.set()
            forked.wait(60)

    def child():
        sys.exit(bool(is_listening()) or tx.vmap(np.sin)(np.zeros(3)).any().item())

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(events.heard_by, (unittest.mock.Mock(),), hold)
        assert entered.wait(60)
        process.start()
        forked.set()
        job.result()
    process.join(30)
    assert process.exitcode == 0
