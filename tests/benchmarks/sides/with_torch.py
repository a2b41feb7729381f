from types import SimpleNamespace

import torch
from torch.nn import functional


def _second_derivative(u, t):
    t = t.detach().requires_grad_()
    (slope,) = torch.autograd.grad(u(t).sum(), t, create_graph=True)
    return torch.autograd.grad(slope.sum(), t, create_graph=True)[0]


F = SimpleNamespace(
    linear=functional.linear,
    tanh=torch.tanh,
    relu=torch.relu,
    sigmoid=torch.sigmoid,
    softmax=lambda x: torch.softmax(x, -1),
    mse=functional.mse_loss,
    cross_entropy=functional.cross_entropy,
    conv=lambda x, w, b: functional.conv2d(x, w, b, padding=1),
    max_pool=lambda x: functional.max_pool2d(x, 2),
    swap=lambda x: x.mT,
    causal_mask=lambda n: torch.full((n, n), -1e9).triu(1),
    second_derivative=_second_derivative,
)


def eager(workload, weights, wrap=lambda f: f):
    p = [torch.tensor(w, requires_grad=bool(workload.optimizer)) for w in weights]
    compute = wrap(lambda x, y: workload.loss(F, p, x, y))
    if not workload.optimizer:
        return compute
    if workload.optimizer == "momentum":
        optimizer = torch.optim.SGD(p, 0.1, 0.9, fused=True)
    else:
        optimizer = torch.optim.Adam(p, fused=True)

    def step(x, y):
        optimizer.zero_grad()
        loss = compute(x, y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def call(workload, weights):
    return eager(workload, weights, torch.compile)


convert = torch.from_numpy
