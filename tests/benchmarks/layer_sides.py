"""A step of SGD on one layer, in float32, for `loops`. Each side starts from the same weights."""

import numpy as np


def _sequences(width, length, batch):
    return length, batch, width


def _images(width, length, batch):
    return batch, width, length, length


# The layer for a width, as text that we and PyTorch can run; and the shape of its input.
LAYERS = {
    "RNN": ("RNN({0}, {0})", _sequences),
    "LSTM": ("LSTM({0}, {0})", _sequences),
    "GRU": ("GRU({0}, {0})", _sequences),
    "MultiheadAttention": ("MultiheadAttention({0}, 4)", _sequences),
    "Conv1d": ("Conv1d({0}, {0}, 5, padding=2)", lambda width, n, batch: (batch, width, n)),
    "BatchNorm2d": ("Sequential(Conv2d({0}, {0}, 1), BatchNorm2d({0}))", _images),
    "AvgPool2d": ("Sequential(Conv2d({0}, {0}, 1), AvgPool2d(2))", _images),
    "SiLU": ("Sequential(Linear({0}, {0}), SiLU())", _sequences),
}
RATE = 0.01


def _output(name, layer, x):
    out = layer(x, x, x, need_weights=False) if name == "MultiheadAttention" else layer(x)
    return out[0] if isinstance(out, tuple) else out


def layer_step(side, name, *sizes):
    import tinygrad_xor as tx

    text, shape = LAYERS[name][0].format(sizes[0]), LAYERS[name][1](*sizes)
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    tx.manual_seed(0)
    layer = eval(text, vars(tx.nn)).astype("float32")
    if side == "jax":
        return _with_jax(name, [p.numpy() for p in layer.parameters()], x)
    if side == "torch":
        import torch

        state = {key: torch.tensor(value.numpy()) for key, value in layer.state_dict().items()}
        layer, x = eval(text, vars(torch.nn)), torch.tensor(x)
        layer.load_state_dict(state)
    optimizer = (torch if side == "torch" else tx).optim.SGD(layer.parameters(), RATE)

    def step(x):
        optimizer.zero_grad()
        loss = ((_output(name, layer, x) - 1) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = tx.compile(step) if side == "ours" else step
    return lambda: step(x)


def _with_jax(name, weights, x):
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    jax.config.update("jax_cpu_enable_async_dispatch", False)

    def recurrent(x, w, u, b, c):
        def step(state, incoming):
            h, memory = state
            back = h @ u.T + c
            if name == "LSTM":
                i, f, g, o = jnp.split(incoming + back, 4, 1)
                memory = sigmoid(f) * memory + sigmoid(i) * jnp.tanh(g)
                h = sigmoid(o) * jnp.tanh(memory)
            elif name == "GRU":
                (r, z, n), (r_back, z_back, n_back) = (jnp.split(s, 3, 1) for s in (incoming, back))
                new = jnp.tanh(n + sigmoid(r + r_back) * n_back)
                h = new + sigmoid(z + z_back) * (h - new)
            else:
                h = jnp.tanh(incoming + back)
            return (h, memory), h

        return jax.lax.scan(step, (0 * x[0], 0 * x[0]), x @ w.T + b)[1]

    def attention(x, w, b, v, c):
        parts = jnp.split(x @ w.T + b, 3, -1)
        heads = (part.reshape(*x.shape[:2], 4, -1).swapaxes(0, 1) for part in parts)
        return jax.nn.dot_product_attention(*heads).swapaxes(0, 1).reshape(x.shape) @ v.T + c

    def mixed(x, w, b):
        return jnp.einsum("oi,nihw->nohw", w[..., 0, 0], x) + b[:, None, None]

    def normalised(x, w, b, scale, shift):
        standard = jax.nn.standardize(mixed(x, w, b), (0, 2, 3))
        return standard * scale[:, None, None] + shift[:, None, None]

    def pooled(x, w, b):
        batch, width, n, _ = x.shape
        return mixed(x, w, b).reshape(batch, width, n // 2, 2, n // 2, 2).mean((3, 5))

    forward = {
        "MultiheadAttention": attention,
        "Conv1d": lambda x, w, b: jax.lax.conv(x, w, (1,), "SAME") + b[:, None],
        "BatchNorm2d": normalised,
        "AvgPool2d": pooled,
        "SiLU": lambda x, w, b: jax.nn.silu(x @ w.T + b),
    }.get(name, recurrent)

    @jax.jit
    def step(weights, x):
        loss, slopes = jax.value_and_grad(lambda w: ((forward(x, *w) - 1) ** 2).mean())(weights)
        return loss, [w - RATE * g for w, g in zip(weights, slopes, strict=True)]

    state, x = [jax.device_put(weights)], jax.device_put(x)

    def run():
        loss, state[0] = step(state[0], x)
        return loss

    return run
