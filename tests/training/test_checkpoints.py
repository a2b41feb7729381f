import errno
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import tinygrad_xor as tx
from tinygrad_xor.training import CheckpointError

X = np.linspace(-1, 1, 30).reshape(10, 3) ** 3
LABELS = np.arange(10) // 5
VERSION_1 = Path(__file__).with_name("version_1.safetensors")


def training(seed=0, width=4, dtype=None, rule=tx.optim.Adam, lr=None):
    tx.manual_seed(seed)
    model = tx.nn.Sequential(
        tx.nn.Linear(3, width, bias=False, dtype=dtype),
        tx.nn.BatchNorm1d(width, dtype=dtype),
        tx.nn.Dropout(0.25),
        tx.nn.Linear(width, 2, dtype=dtype),
    )
    optimizer = rule(model.parameters(), lr=lr or 0.05 / (1 + seed))
    return model, optimizer, tx.optim.StepLR(optimizer, 2, 0.5)


def train(model, optimizer, schedule, epochs, **options):
    options = {"schedule": schedule, "compile": False} | options
    return tx.fit(model, tx.cross_entropy, optimizer, X, LABELS, epochs, 4, **options)


def state(*parts):
    """Everything that a load could change."""
    tensors = [x for part in parts for x in part.named_state().values()]
    rates = [part.lr for part in parts if isinstance(part, tx.optim.Optimizer)]
    return [(x.dtype, x.tolist()) for x in tensors], rates


def rewrite(path, change):
    with safe_open(path, "numpy") as file:
        header = file.metadata()
    arrays = load_file(path)
    change(arrays, header)
    save_file(arrays, path, header)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_models_file_holds_just_its_state_dict(path, dtype):
    model, twin = training(dtype=dtype)[0], training(1, dtype=dtype)[0]
    model(X)
    tx.save(model, path)
    saved = {name: (a.dtype, a.tolist()) for name, a in load_file(path).items()}
    assert saved == {name: (x.dtype, x.tolist()) for name, x in model.state_dict().items()}
    assert tx.load(twin, str(path)) is twin and state(twin) == state(model)


def test_weights_take_the_dtype_of_the_model_that_loads_them(path):
    narrow, wide = tx.nn.Linear(2, 2, dtype="float32"), tx.nn.Linear(2, 2)
    tx.save(narrow, path)
    tx.load(wide, path)
    assert wide.weight.dtype == np.float64 and wide.weight.tolist() == narrow.weight.tolist()


def as_dict(model, optimizer, schedule):
    return {"model": model, "optimizer": optimizer, "schedule": schedule}


@pytest.mark.parametrize(
    ("saved_as", "loaded_as"),
    [
        (as_dict, as_dict),
        (lambda *parts: parts, lambda *parts: list(parts[::-1])),
        (as_dict, lambda *parts: parts),
        (
            lambda m, *rest: {"a": {"b": [m]}, "c": rest},
            lambda m, *rest: {"a": {"b": [m]}, "c": rest},
        ),
    ],
)
def test_resuming_by_hand_is_bit_for_bit(path, saved_as, loaded_as):
    whole = training()
    train(*whole, 3)
    tx.save(saved_as(*whole), path)
    train(*whole, 3)
    resumed = training(seed=1)
    tx.load(loaded_as(*resumed), path)
    train(*resumed, 3)
    assert state(*resumed) == state(*whole)


@pytest.mark.parametrize("compiled", [True, False])
def test_fit_resumes_bit_for_bit_after_a_crash(path, compiled):
    def crash(prediction, target):
        calls.append(None)
        if len(calls) == 11:  # two calls an epoch, so this is the sixth
            raise MemoryError
        return prediction.mean()

    options = {
        "validation": (X, 1 - LABELS),
        "patience": 8,
        "metrics": crash,
        "compile": compiled,
    }
    calls, whole = [None] * 11, training()
    expected = train(*whole, 12, **options)
    assert expected.best_epoch < 4 and expected.stopped_early

    calls = []
    options |= {"checkpoint": path, "checkpoint_every": 4, "resume": True}
    with pytest.raises(MemoryError):
        train(*training(), 12, **options)
    assert tx.load({"epoch": 0}, path) == {"epoch": 4}
    for _ in range(2):  # the second time, there is nothing left to do
        resumed = training(seed=1, lr=0.05)
        history = train(*resumed, 12, **options)
        assert history == expected and history.steps == expected.steps
        assert state(*resumed) == state(*whole)


def test_fit_saves_after_the_last_epoch_and_resumes_only_when_asked(path):
    first = training()
    tx.fit(
        first[0],
        tx.cross_entropy,
        first[1],
        X,
        LABELS,
        3,
        checkpoint=path,
        checkpoint_every=2,
        compile=False,
    )
    assert state(tx.load(training(1)[0], path)) == state(first[0])
    with pytest.raises(CheckpointError, match="same validation and metrics"):
        train(*training(), 4, checkpoint=path, resume=True, metrics="accuracy")
    assert train(*training(), 1, checkpoint=path).epochs == 1


def test_an_optimizer_alone_carries_the_random_state_and_a_model_does_not(path):
    model, optimizer, schedule = training()
    train(model, optimizer, schedule, 2)
    tx.save((model, optimizer), path)
    draws = [tx.rand().item(), tx.rand().item()]
    other_model, other, _ = training(seed=1)
    tx.load(other, path)
    assert state(other) == state(optimizer) and tx.rand().item() == draws[0]
    tx.load(other_model, path)
    assert tx.rand().item() == draws[1]


def test_state_dicts_can_be_saved_as_in_pytorch(path):
    model, optimizer, schedule = training()
    train(model, optimizer, schedule, 1)
    twin, twins_optimizer, _ = training(seed=1)
    tx.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
    tx.load({"model": twin, "optimizer": twins_optimizer}, path)
    assert state(twin, twins_optimizer) == state(model, optimizer)
    tx.save(model.state_dict(), path)
    assert state(tx.load(training(seed=2)[0], path)) == state(model)


def test_plain_values_arrays_and_tensors(path):
    saved = {"note": 'é"\n', "losses": [0.1, float("inf")], "config": {"depth": None, "on": True}}
    grid = np.arange(6).reshape(2, 3).T
    tx.save(saved | {"n": np.int64(3), "grid": grid, "t": tx.Tensor(grid).T}, path)
    empty = {"note": "", "losses": [], "config": {}, "n": 0, "grid": np.zeros(0)}
    empty["t"] = t = tx.Tensor(np.zeros((2, 3)))
    assert tx.load(empty, path) is empty and empty.pop("t") is t
    assert t.tolist() == grid.T.tolist() and empty.pop("grid").tolist() == grid.tolist()
    assert empty == saved | {"n": 3}


def test_models_of_values(path):
    class Neuron(tx.nn.Module):
        def __init__(self, start):
            self.w = [tx.Value(start), tx.Value(start + 1)]

    first, second = Neuron(0.1), Neuron(5.0)
    optimizers = [tx.optim.Adam(neuron.parameters()) for neuron in (first, second)]
    (first.w[0] * first.w[1]).backward()
    optimizers[0].step()
    tx.save([first, optimizers[0]], path)
    tx.load([second, optimizers[1]], path)
    assert [w.data for w in second.w] == [w.data for w in first.w]
    assert state(optimizers[1]) == state(optimizers[0])
    tx.save(first.parameters(), path)
    assert tx.load([tx.Value(0), tx.Value(0)], path)[1].data == first.w[1].data
    with pytest.raises(CheckpointError, match="no place for its '1'"):
        tx.load([tx.Value(0)], path)
    tx.save({"weights": first.parameters(), "epoch": 1}, path)
    with pytest.raises(CheckpointError, match=r"no place for its 'weights\.1'"):
        tx.load({"weights": [tx.Value(0)], "epoch": 0}, path)


def test_shared_weights(path):
    def pair(tied):
        model = tx.nn.Sequential(tx.nn.Linear(2, 2), tx.nn.Linear(2, 2))
        model[1].weight = model[0 if tied else 1].weight
        return model

    tx.save(model := pair(tied=True), path)
    assert state(tx.load(pair(tied=False), path)) == state(model)
    rewrite(path, lambda arrays, header: arrays.pop("0.weight"))
    twin = tx.load(pair(tied=True), path)
    assert state(twin) == state(model) and twin[0].weight is twin[1].weight
    tx.save(pair(tied=False), path)
    with pytest.raises(CheckpointError, match=r"'0\.weight' and '1\.weight' differ"):
        tx.load(twin, path)


def test_a_version_1_file_still_loads():
    model, optimizer, schedule = training(seed=1)
    run = tx.load(
        as_dict(model, optimizer, schedule) | {"history": tx.History(), "epoch": 0}, VERSION_1
    )
    arrays = load_file(VERSION_1)
    assert (run["epoch"], run["history"].steps, schedule.last_epoch.item()) == (3, 9, 3)
    assert (
        optimizer.lr == 0.025
        and run["history"].loss.tolist() == arrays["history.curves"][0].tolist()
    )
    assert model[3].bias.tolist() == arrays["model.3.bias"].tolist()
    assert (
        optimizer.state[model[3].bias]["exp_avg"].tolist()
        == arrays["optimizer.state.4.exp_avg"].tolist()
    )
    train(model, optimizer, schedule, 2)
    train(*(whole := training()), 5)
    np.testing.assert_allclose(model[3].weight.numpy(), whole[0][3].weight.numpy(), rtol=1e-9)


def set_groups(groups):
    def change(arrays, header):
        values = json.loads(header["values"])
        values["optimizer.param_groups"] = groups(values["optimizer.param_groups"])
        header.update(values=json.dumps(values), format_version="1")
        del header["checksums"]  # which would notice first

    return lambda path: rewrite(path, change)


def in_float8(path):
    header = json.dumps({"w": {"dtype": "F8_E5M2", "shape": [2], "data_offsets": [0, 2]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + b"\0\0")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-1]), "truncated"),
        (lambda p: p.write_bytes(p.read_bytes()[:100]), "truncated"),
        (lambda p: p.write_bytes(b""), "truncated"),
        (lambda p: p.write_bytes(pickle.dumps({"weights": [1.0]})), "pickle"),
        (lambda p: p.write_text("epoch,loss\n1,0.5\n"), "not a safetensors file"),
        (lambda p: p.unlink(), "no file"),
        (in_float8, "'w' has dtype F8_E5M2"),
        (lambda p: rewrite(p, lambda a, h: h.update(format_version="3")), "version 3.*upgrade"),
        (lambda p: rewrite(p, lambda a, h: h.update(parts="[1]")), "header is damaged"),
        (lambda p: rewrite(p, lambda a, h: a.pop("schedule.gamma")), "lacks 'schedule.gamma'"),
        (lambda p: rewrite(p, lambda a, h: a.pop("__random__.shuffles")), "shuffles"),
        (set_groups(lambda groups: [groups[0] | {"lr": -1}]), "lr must be"),
        (set_groups(lambda groups: 7), "damaged"),
        (
            lambda p: tx.save(as_dict(*training(width=5)), p),
            r"'model.0.weight'.*\(4, 3\).*\(5, 3\)",
        ),
        (lambda p: tx.save(as_dict(*training(rule=tx.optim.AdamW)), p), "is AdamW, not Adam"),
        (lambda p: tx.save(training()[0], p), "no optimizer"),
        (lambda p: tx.save({"teacher": training()[0]}, p), "no model 'model'.*'teacher'"),
        (lambda p: tx.save(tx.nn.MLP([3, 4, 2]), p), "lacks '1.weight'.*no place for its '0.bias'"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(path, damage, message):
    tx.save(as_dict(*training()), path)
    damage(path)
    parts = (*training(seed=1), tx.functional.random.generator)
    before = state(*parts)
    with pytest.raises(tx.Error, match=message) as caught:
        tx.load(as_dict(*parts[:3]), path)
    assert path.name in str(caught.value) and state(*parts) == before


def test_no_changed_byte_goes_unnoticed(path):
    model = tx.nn.Linear(1, 1)
    tx.save({"model": model, "epoch": 7}, path)
    whole = path.read_bytes()
    for position in range(len(whole)):
        for flip in (1, 3, 0x80):
            damaged = bytearray(whole)
            damaged[position] ^= flip
            path.write_bytes(damaged)
            with pytest.raises(CheckpointError):
                tx.load({"model": model, "epoch": 0}, path)


def test_a_run_from_a_version_1_file_resumes(path):
    path.write_bytes(VERSION_1.read_bytes())
    resumed = training(seed=1, lr=0.05)
    assert train(*resumed, 5, checkpoint=path, resume=True).epochs == 5
    train(*(whole := training()), 5)
    np.testing.assert_allclose(resumed[0][3].weight.numpy(), whole[0][3].weight.numpy(), rtol=1e-9)


def test_what_cannot_be_saved_is_refused(path):
    model = tx.nn.Linear(1, 1)
    for obj, place, message in [
        (path, model, "object comes first"),
        ({"loss": tx.mse_loss}, path, "function at 'loss'"),
        ({"a": model, "a.bias": 1}, path, "'a.bias' is taken"),
        (model, path.parent, "folder"),
        (model, path / "deeper", "does not exist"),
    ]:
        with pytest.raises(tx.Error, match=message):
            tx.save(obj, place)
    assert not os.listdir(path.parent)


def test_a_full_disk_leaves_the_earlier_file_whole(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    tx.save(tx.nn.Linear(1, 1), path)
    earlier = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tx.Error, match="No space") as caught:
        tx.save(tx.nn.Linear(9, 9), path)
    assert caught.value.errno == errno.ENOSPC
    assert path.read_bytes() == earlier and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")
def test_a_process_killed_in_mid_write_leaves_the_earlier_file_whole(path):
    tx.save(tx.nn.Linear(1, 1), path)
    earlier = path.read_bytes()
    script = """
import resource, signal, sys, tinygrad_xor as tx
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # writing past the limit now ends the process
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
tx.save(tx.nn.Linear(99, 99), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-Bc", script, path]).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == earlier
    assert [draft.stat().st_size for draft in path.parent.glob(".*.tmp")] == [4096]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_files_mode(path):
    tx.save(tx.nn.Linear(1, 1), path)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    tx.save(tx.nn.Linear(2, 2), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert load_file(path)["weight"].shape == (2, 2)


@pytest.mark.torch
def test_files_pass_to_and_from_pytorch(path):
    import safetensors.torch
    import torch

    def build(nn):
        layers = (
            nn.Conv2d(1, 2, 2),
            nn.Flatten(),
            nn.BatchNorm1d(8),
            nn.Linear(8, 3),
            nn.LayerNorm(3),
        )
        return nn.Sequential(*layers)

    def agree():
        expected = theirs.eval()(torch.tensor(x)).detach()
        np.testing.assert_allclose(ours.eval()(x).numpy(), expected, atol=1e-5)

    torch.manual_seed(0)
    ours, theirs, x = build(tx.nn), build(torch.nn), tx.randn(5, 1, 3, 3).numpy().astype("f")
    ours(x)
    tx.save(ours, path)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    agree()
    theirs = build(torch.nn)
    theirs(torch.tensor(x))
    safetensors.torch.save_file(theirs.state_dict(), path, {"format": "pt"})
    tx.load(ours, path)
    agree()


def test_bfloat16_weights_load(tmp_path):
    header = json.dumps({"weight": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}})
    path = tmp_path / "weights"
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\xc0\x3f\x20\xc1")
    assert tx.load(tx.nn.Linear(2, 1, bias=False), path).weight.tolist() == [[1.5, -10]]
