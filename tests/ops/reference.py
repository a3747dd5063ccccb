"""The scan written out, for every back end to be checked against."""

import torch

from mmseg_mining.ops import selective_scan


def recurrence(u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False):
    """The definition, one step at a time."""
    batch, dim, length = u.shape
    B, C = (w[:, None] if w.ndim == 3 else w for w in (B, C))
    B, C = (w.repeat_interleave(dim // w.shape[1], 1) for w in (B, C))
    dt = delta if delta_bias is None else delta + delta_bias[:, None]
    dt = torch.log1p(dt.exp()) if delta_softplus else dt
    h, ys = u.new_zeros(batch, dim, A.shape[1]), []
    for t in range(length):
        h = (dt[..., t, None] * A).exp() * h + dt[..., t, None] * B[..., t] * u[..., t, None]
        ys.append((h * C[..., t]).sum(-1))
    y = torch.stack(ys, -1)
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * z * z.sigmoid()


def make_inputs(batch, dim, length, states, groups=((), ()), extras=True):
    torch.manual_seed(0)
    inputs = {
        "u": torch.randn(batch, dim, length),
        "delta": torch.rand(batch, dim, length) / 2,
        "A": -2 * torch.rand(dim, states),
        "B": torch.randn(batch, *groups[0], states, length),
        "C": torch.randn(batch, *groups[1], states, length),
    }
    if extras:
        inputs |= {"D": torch.randn(dim), "delta_bias": -3 * torch.rand(dim)}
        inputs["z"] = torch.randn(batch, dim, length)
    return inputs


def assert_matches_recurrence(inputs, backend, softplus=False):
    ours = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    exact = {name: x.double().requires_grad_() for name, x in inputs.items()}
    y = selective_scan(**ours, delta_softplus=softplus, backend=backend)
    expected = recurrence(**exact, delta_softplus=softplus)
    weights = torch.randn_like(expected)
    (y * weights).sum().backward()
    (expected * weights).sum().backward()
    pairs = {"y": (y, expected)} | {name: (ours[name].grad, exact[name].grad) for name in inputs}
    for name, (found, wanted) in pairs.items():
        assert (found - wanted).abs().max() <= 2e-5 * wanted.abs().max() + 1e-12, name
