import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from mmseg_mining.ops import scan_cpu, scan_routes, selective_scan

BACKENDS = ["cpu", "portable"]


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


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("extras", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1),
        (2, 5, 33, 3),
        (1, 64, 64, 16),
        (3, 140, 71, 16, ((2,), (2,))),
        (2, 12, 9, 4, ((2,), (3,))),
        (2, 8, 17, 4, ((), (4,))),
        (1, 4, 1500, 16),
    ],
)
def test_values_and_every_gradient_match_the_recurrence(shape, extras, backend):
    assert_matches_recurrence(make_inputs(*shape, extras=extras), backend, softplus=extras)


@pytest.mark.parametrize("backend", BACKENDS)
def test_decay_far_below_float32_is_harmless(backend):
    inputs = make_inputs(1, 6, 200, 4, extras=False)
    inputs["A"][:3] *= 5000
    assert_matches_recurrence(inputs, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_precision_is_rounded_only_at_the_end(backend, dtype, rtol):
    inputs = make_inputs(2, 8, 300, 16, extras=False)
    inputs = {name: x if name == "A" else x.to(dtype) for name, x in inputs.items()}
    with torch.autocast("cpu", torch.bfloat16):
        y = selective_scan(**inputs, backend=backend)
    expected = recurrence(**{name: x.double() for name, x in inputs.items()})
    assert y.dtype == dtype
    torch.testing.assert_close(y.double(), expected, rtol=rtol, atol=1e-4)


def test_float64_stays_float64():
    inputs = {name: x.double() for name, x in make_inputs(1, 3, 20, 2, extras=False).items()}
    torch.testing.assert_close(
        selective_scan(**inputs), recurrence(**inputs), rtol=1e-12, atol=1e-12
    )


@pytest.mark.parametrize("name", ["u", "delta", "A", "B", "C"])
def test_nan_is_not_hidden(name):
    inputs = make_inputs(1, 3, 5, 2, extras=False)
    inputs[name].view(-1)[0] = torch.nan
    assert selective_scan(**inputs).isnan().any()


def test_routes_with_a_shared_input_agree_between_back_ends():
    torch.manual_seed(0)
    inputs = [torch.randn(2, 45, 1, 70), torch.rand(2, 45, 3, 70), -torch.rand(3, 70, 4)]
    inputs = [x.requires_grad_() for x in (*inputs, *torch.randn(2, 2, 45, 3, 4))]
    routes = torch.stack([torch.randperm(45) for _ in range(3)])
    ys = [scan_routes(*inputs, routes, backend=backend) for backend in BACKENDS]
    results = [(y, *torch.autograd.grad(F.silu(y).sum(), inputs)) for y in ys]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_the_kernel_is_the_cpu_default_and_other_devices_take_the_portable_path(monkeypatch):
    launches = []
    monkeypatch.setattr(scan_cpu, "_launch", lambda *arguments: launches.append(arguments))
    inputs = make_inputs(1, 4, 9, 2)
    assert selective_scan(**{name: x.to("meta") for name, x in inputs.items()}).shape == (1, 4, 9)
    assert not launches
    selective_scan(**inputs)
    assert launches


@pytest.mark.parametrize("name", ["delta", "A", "B", "C"])
def test_wrong_shapes_are_refused(name):
    inputs = make_inputs(2, 4, 9, 2)
    inputs[name] = inputs[name][:1]
    with pytest.raises(ValueError, match=name):
        selective_scan(**inputs)


def test_torch_keeps_its_thread_count():
    program = (
        "import torch; from mmseg_mining.ops import selective_scan; torch.set_num_threads(1);"
        "x = torch.ones(1, 2, 2); selective_scan(x, x, -x[0], x, x); print(torch.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"
