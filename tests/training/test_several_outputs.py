"""Validation of models whose outputs do not all have a row for each sample."""

import numpy as np
import pytest

import tinygrad_xor as tx


@pytest.mark.parametrize("rows", [1000, 1100])
def test_a_last_state_among_the_outputs(rows):
    model, x = tx.nn.GRU(1, 2, batch_first=True), tx.randn(rows, 3, 1).numpy()

    def loss_fn(outputs, y):
        return tx.mse_loss(outputs[1][0], y) + (outputs[0] ** 2).mean()

    data, optimizer = (x, x[:, :2, 0]), tx.optim.SGD(model.parameters(), 0.1)
    history = tx.fit(model, loss_fn, optimizer, *data, 1, validation=data, compile=False)
    assert history["val_loss"][0] == pytest.approx(loss_fn(model(x), data[1]).item())


def test_accuracy_needs_one_array_of_labels():
    model, y = tx.nn.Linear(1, 2), {"label": np.array([0, 1])}
    optimizer = tx.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(tx.Error, match="one array of labels"):
        tx.fit(model, lambda p, y: p.sum(), optimizer, [[0.0], [1.0]], y, metrics="accuracy")
