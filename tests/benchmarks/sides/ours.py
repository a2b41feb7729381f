from types import SimpleNamespace

import numpy as np

import tinygrad_xor as tx
import tinygrad_xor.compiler.native  # imports are not timed, for any side


def _slope(f):
    return tx.grad(lambda t: f(t).sum())


F = SimpleNamespace(
    linear=tx.linear,
    tanh=tx.tanh,
    relu=tx.relu,
    sigmoid=tx.sigmoid,
    softmax=tx.softmax,
    mse=tx.mse_loss,
    cross_entropy=tx.cross_entropy,
    conv=lambda x, w, b: tx.conv2d(x, w, b, padding=1),
    max_pool=lambda x: tx.max_pool2d(x, 2),
    swap=lambda x: x.mT,
    causal_mask=lambda n: np.triu(np.full((n, n), -1e9, np.float32), 1),
    second_derivative=lambda u, t: _slope(_slope(u))(tx.Tensor(t)),
)
_LAYERS = {"tanh": tx.nn.Tanh, "relu": tx.nn.ReLU, "sigmoid": tx.nn.Sigmoid, None: None}


def _model(workload, weights):
    """A Module and a loss function, as `fit` takes them."""
    if workload.layers:
        widths, activation, output, loss = workload.layers
        model = tx.nn.MLP(widths, _LAYERS[activation], _LAYERS[output], dtype=workload.dtype)
        model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
        return model, getattr(F, loss)
    model = tx.nn.Sequential()
    model.weights = [tx.nn.Parameter(w) for w in weights]
    compute = workload.loss
    return model, lambda x, y: compute(F, model.weights, x, y)


def _optimizer(workload, model):
    if workload.optimizer == "momentum":
        return tx.optim.SGD(model.parameters(), 0.1, 0.9)
    return tx.optim.Adam(model.parameters())


def eager(workload, weights):
    model, loss_fn = _model(workload, weights)
    optimizer = _optimizer(workload, model)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step if workload.optimizer else tx.no_grad()(lambda x, y: loss_fn(model(x), y))


def call(workload, weights):
    return tx.compile(eager(workload, weights))


def scan(workload, weights):
    step = call(workload, weights)
    return lambda xs, ys: step.scan(xs, ys).numpy()


def fit(workload, weights):
    model, loss_fn = _model(workload, weights)
    optimizer = _optimizer(workload, model)

    def run(xs, ys):
        # The stand-in model takes floats too, so `fit` cannot tell that these are indices.
        loss = loss_fn if xs.dtype.kind == "f" else lambda x, y: loss_fn(x.astype(int), y)
        x, y = xs.reshape(-1, *xs.shape[2:]), ys.reshape(-1, *ys.shape[2:])
        return tx.fit(
            model, loss, optimizer, x, y, epochs=EPOCHS, batch_size=xs.shape[1], shuffle=False
        ).loss

    return run


EPOCHS = 10
convert = np.asarray
